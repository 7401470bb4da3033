package msgr2

import (
	"slices"
	"sync"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger/internal/wire"
)

// An outgoing is a message from TrySend until its outcome. All its bytes are its
// own copies, or lie in buffers that it holds a reference to.
type outgoing struct {
	header  wire.Header
	outcome wire.Outcome
	size    int
	parts   parts
	exposed bool // Some of it may have reached the peer.

	encodedHeader [headerSize]byte
	smallCopies   []byte // Kept for the next message.
	largeCopies   *mempool.Buffer
}

var outgoings = sync.Pool{New: func() any { return new(outgoing) }}

func newOutgoing(pool *mempool.Pool, m *wire.Message) *outgoing {
	o := outgoings.Get().(*outgoing)
	o.header, o.outcome, o.size, o.exposed = m.Header, m.Outcome, m.Len(), false
	o.parts = append(o.parts, mempool.Segment{Bytes: o.encodedHeader[:]}, mempool.Segment{Bytes: m.Front}, mempool.Segment{Bytes: m.Middle})
	o.parts = append(o.parts, m.Data...)

	payload, plain := o.parts[segFront:], 0
	for _, part := range payload {
		if part.Buffer != nil {
			part.Buffer.Retain()
		} else {
			plain += len(part.Bytes)
		}
	}
	var space []byte
	if plain < copyLimit {
		o.smallCopies = slices.Grow(o.smallCopies, plain)
		space = o.smallCopies[:plain]
	} else {
		space, o.largeCopies = allocate(pool, plain)
	}
	for i, part := range payload {
		if part.Buffer == nil {
			n := copy(space, part.Bytes)
			payload[i].Bytes, space = space[:n], space[n:]
		}
	}
	return o
}

// allocate is for callers that can neither wait nor fail. When the pool is
// exhausted it uses the heap; the session's limits and the throttle bound that.
func allocate(pool *mempool.Pool, n int) ([]byte, *mempool.Buffer) {
	if b, err := pool.TryGet(n); err == nil {
		return b.Bytes(), b
	}
	return make([]byte, n), nil
}

func (o *outgoing) free() {
	for _, part := range o.parts {
		if part.Buffer != nil {
			part.Buffer.Release()
		}
	}
	if o.largeCopies != nil {
		o.largeCopies.Release()
	}
	clear(o.parts)
	o.parts, o.outcome, o.largeCopies = o.parts[:0], nil, nil
	outgoings.Put(o)
}

func (o *outgoing) finish(err error) {
	outcome := o.outcome
	o.free()
	if outcome != nil {
		outcome.Finish(err)
	}
}

// finishable reports whether the oldest retained message is done with. An ack
// can overtake the write that still borrows its bytes. The caller holds mu.
func (s *session) finishable() bool {
	last := s.acked
	if l := s.link; l != nil {
		if last = min(last, l.written); s.peer.Lossy {
			last = l.written
		}
	}
	return s.retained.Len() > 0 && s.retained.First() <= last
}

// finishDelivered reports the outcomes of the messages that are done with.
func (s *session) finishDelivered() { s.finishWhile(s.finishable, nil) }

// finishAll gives up on every retained message. There must be no link.
func (s *session) finishAll(cause error) {
	s.finishDelivered()
	s.finishWhile(func() bool { return s.retained.Len() > 0 }, cause)
}

func (s *session) finishWhile(more func() bool, cause error) {
	s.finishing.Lock()
	defer s.finishing.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	for more() {
		ended := make([]*outgoing, 0, 64)
		for len(ended) < cap(ended) && more() {
			o := s.retained.Pop()
			s.retainedBytes -= o.size
			ended = append(ended, o)
		}
		s.mu.Unlock()
		var lost error
		for _, o := range ended {
			var err error
			if cause != nil && o.exposed {
				err = wire.Unknown(cause)
			} else if cause != nil {
				err = wire.NotSent(cause)
			}
			if o.finish(err); lost == nil {
				lost = err
			}
		}
		s.mu.Lock()
		if s.finished += uint64(len(ended)); s.lost == nil {
			s.lost = lost // Exposed messages come first, so the worst outcome is the one kept.
		}
		s.announceChange()
		s.signalRoom()
	}
}

func (s *session) signalRoom() {
	if s.demand > 0 {
		s.room.raise()
	}
}
