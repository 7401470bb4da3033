package cephwire

import (
	"cmp"
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/chain"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
)

// lastWait bounds the wait, at Close, for the peer to read all that was written.
const lastWait = 5 * time.Second

// A session is one relationship with a peer. The exchange's lock guards it.
//
// Its own goroutine (run.go) finds links and makes every call to conn. It alone changes
// peer, own and numbers, and so reads them freely.
type session struct {
	wire   *Wire
	policy wire.Policy
	conn   wire.Conn
	x      *engine.Exchange
	log    *trace.Log
	wake   signal // For the session's goroutine, while it has no link.
	done   chan struct{}
	kind   entity.Kind // The protocol, which never changes.

	peer wire.Peer
	own  entity.AddrVec // What the peer knows this session by.
	numbers
	opened     bool // It has been open at some time.
	dialling   bool
	seeking    bool // It is dialling, or will after a pause.
	deaf       bool // As the socket that opened it. A RECONNECT has no features.
	lastV1Seq  uint32
	offer      *offer
	link       *link
	lostAt     time.Time               // The last link.
	latest     transport.Info          // Of the present link, or the last.
	interrupt  context.CancelCauseFunc // Ends the present wait, dial or link.
	closing    bool
	cause      error // Why it ended. It never changes once set.
	reconnects uint64

	received      uint64 // The last seq handed on.
	held          chain.List[engine.Incoming]
	retained      ring.Ring[*engine.Outgoing] // Written, and not yet acknowledged.
	retainedBytes int64
	taken         uint64
}

// A signal wakes one waiter, now or later.
type signal chan struct{}

func (c signal) raise() {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (w *Wire) startSession(peer wire.Peer, policy wire.Policy, c wire.Conn, o *offer) *session {
	s := &session{
		wire: w, policy: policy, conn: c, x: c.Exchange(), peer: peer, offer: o, dialling: o == nil,
		log:  w.cfg.Log.With(zap.Stringer("peer_addrs", peer.Addrs)),
		wake: make(signal, 1), done: make(chan struct{}),
		interrupt: func(error) {},
	}
	if s.kind = entity.KindV2; o != nil && o.v1 != nil || o == nil && len(peer.Addrs.Only(entity.KindV1)) == len(peer.Addrs) {
		s.kind = entity.KindV1
	}
	if o != nil {
		s.peerGlobalSeq = o.globalSeq() // At once, so that no older dial replaces it.
	}
	s.x.Lock()
	s.attach()
	s.x.Unlock()
	go s.run()
	return s
}

// Status implements wire.Session.
func (s *session) Status() wire.Status {
	s.x.Lock()
	defer s.x.Unlock()
	status := wire.Status{Session: s.id(), Transport: "v2", Reconnects: s.reconnects}
	if s.kind == entity.KindV1 {
		status.Transport = "v1"
	}
	status.Sent, status.Acknowledged, status.Received = s.retained.Last(), s.retained.First()-1, s.received
	if s.latest.Local.Scheme != "" {
		status.Local, status.Remote = s.latest.Local.HostPort(), s.latest.Remote.HostPort()
	}
	switch l, wait := s.link, cmp.Or(s.x.In.Waiting(false), s.x.In.Waiting(true)); {
	case s.cause != nil:
	case l == nil && (s.retained.Len() > 0 || s.x.Out.Wanted()):
		status.WaitingFor = "a link"
	case l == nil:
	case wait != nil:
		status.WaitingFor = wait.Text
	case l.queued || s.retained.Len() > 0 && s.peer.Lossy:
		status.WaitingFor = "the peer to read"
	case s.retained.Len() > 0:
		status.WaitingFor = "the peer's acknowledgement"
	}
	return status
}

// id is the same at both ends. It is only half of the cookie, which resumes the session.
func (s *session) id() uint64 { return s.clientCookie >> 32 }

// Close implements wire.Session. msgr2 has no goodbye, nor calls that could be drained. So it
// waits for the messages that the application holds, and for the answers to those; and then
// the peer sees a link that ends, after it has read everything.
func (s *session) Close(ctx context.Context, hurry bool) error {
	defer s.Abort(wire.ErrClosed)
	vanished, err := s.drain(ctx, hurry)
	if err != nil {
		return err
	}
	s.x.Lock()
	up := s.link != nil && !vanished
	s.closing = true
	if s.x.Unlock(); up {
		ctx, cancel := context.WithTimeout(ctx, lastWait)
		defer cancel()
		_ = s.x.Out.Ping(ctx) // the session ends in any case
	}
	return nil
}

// In a hurry, drain takes the peer for vanished once it has had no link for core.Grace, or
// has taken nothing for the endpoint's PeerTimeout.
func (s *session) drain(ctx context.Context, hurry bool) (vanished bool, err error) {
	silence := core.Unseal(s.wire.cfg.Endpoint).Config.PeerTimeout
	s.x.Lock()
	last, mark, movedAt := s.received, s.mark(), time.Now()
	for ticks := time.Tick(core.Grace / 8); s.cause == nil; s.x.Lock() {
		if now := s.mark(); now != mark || s.x.Out.Settled(false) {
			mark, movedAt = now, time.Now()
		}
		vanished = hurry && (s.link == nil && time.Since(s.lostAt) >= core.Grace || time.Since(movedAt) >= silence)
		if s.x.Out.Settled(vanished) && (!s.holds(last) || vanished && s.x.OwesOnlyReplies()) {
			break
		}
		changed := s.x.Changed()
		s.x.Unlock()
		select {
		case <-changed:
		case <-ticks:
		case <-ctx.Done():
			return false, core.ContextError(ctx)
		}
	}
	s.x.Unlock()
	return vanished, nil
}

// holds reports whether a request up to number last is still unhandled.
func (s *session) holds(last uint64) bool {
	for in := range s.held.All() {
		if in.Ready && in.Seq <= last && !in.Finished() {
			return true
		}
	}
	return false
}

// Abort implements wire.Session. It acts at once, since the session's goroutine may be held
// up in one of the user's callbacks.
func (s *session) Abort(cause error) {
	s.x.Lock()
	defer s.x.UnlockAndFlush()
	s.Fail(cmp.Or(cause, wire.ErrClosed))
}

// Fail implements engine.Carrier.
func (s *session) Fail(cause error) {
	if s.cause == nil { // Once it is set, the session's goroutine reads it without the lock.
		s.cause = cause
	}
	s.interrupt(s.cause)
	s.detach(s.cause)
}
