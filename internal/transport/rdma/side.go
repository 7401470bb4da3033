package rdma

import (
	"sync/atomic"
	"time"
)

// Where windows cannot serve, a link gets side connections, each when it is first needed.
// The dialler makes them. Until one is up, and if it cannot be made, the stream carries the bytes.
//
// A QP reaches only its own protection domain. The owner of exposed memory keeps its end in
// the peer's domain, and the other end needs the shared one, so each owner has a connection.
type sideKind uint8

const (
	payloadSide sideKind = iota
	diallersMemorySide
	listenersMemorySide
	sideKinds
)

const (
	sideDepth = 16 // of a send queue
	// sideCompletions is what all of a link's side connections may have in the completion queue.
	sideCompletions = (sideDepth + maxWindow + 1) + (sideDepth + 1) + (1 + 1)
	sideRetry       = 5 * time.Second

	// viaSide marks the address of a Target that is reached through a side connection.
	viaSide = 1 << 63
)

// sides says which of a link's side connections exist.
type sides struct {
	listener bool // this end is
	agreed   bool // both ends know them
	token    token
	route    route // the dialler's

	pairs   [sideKinds]*queuePair
	making  [sideKinds]bool
	askedAt [sideKinds]time.Time
	// lacking says that the peer has exposed memory, and the connection to it is not up.
	lacking atomic.Bool
}

// up returns the side connection if it may be used.
func (s *sides) up(kind sideKind) *queuePair {
	if p := s.pairs[kind]; p != nil && p.sends.open {
		return p
	}
	return nil
}

// ask reports whether it is time to ask for a side connection.
func (s *sides) ask(kind sideKind, now time.Time) bool {
	if !s.agreed || s.pairs[kind] != nil || s.making[kind] || now.Sub(s.askedAt[kind]) < sideRetry {
		return false
	}
	s.askedAt[kind] = now
	return true
}

// memoryKinds returns the connections to this end's exposed memory, and to its peer's.
func (s *sides) memoryKinds() (own, peers sideKind) {
	if s.listener {
		return listenersMemorySide, diallersMemorySide
	}
	return diallersMemorySide, listenersMemorySide
}

// pump posts what m has for the side connections. Once the link is closing, only the pieces
// that were written still leave. ready is where ready packets arrive.
func (s *sides) pump(m *memory, ready *receiveQueue, closing bool) error {
	if p := s.up(payloadSide); p != nil {
		if err := m.landings.post(p.qp, kindReceive|p.serial); err != nil {
			return err
		}
		if m.departures.released > 0 {
			// A piece tells the peer that the receive for its next ready packet is posted.
			if err := ready.post(); err != nil {
				return err
			}
			m.departures.stage(&p.sends)
		}
	}
	if _, kind := s.memoryKinds(); !closing && s.up(kind) != nil {
		s.lacking.Store(false)
		m.sideAccesses.stage(&s.pairs[kind].sends)
	}
	for _, p := range s.pairs {
		if p != nil {
			if err := p.sends.post(); err != nil {
				return err
			}
		}
	}
	return nil
}
