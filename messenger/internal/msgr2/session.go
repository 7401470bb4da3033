package msgr2

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
)

const (
	// What may wait for the socket, beyond the reach of the messenger's priorities.
	maxUnwritten, maxUnwrittenBytes = 1024, 1 << 20
	// What may wait for an ack. One message is always admitted, whatever its size.
	maxRetained, maxRetainedBytes = 8192, 64 << 20

	// lingerTime bounds the wait for the peer to read to the end of a closed link.
	lingerTime = 5 * time.Second
)

// A session is one relationship with a peer.
//
// Its own goroutine (run.go) finds links, reads from them and makes every call to
// conn. It alone changes peer, own, numbers and received, under mu, and so reads
// them freely. Lock order: finishing, then mu. Nothing is called out to under mu.
type session struct {
	wire   *Wire
	policy wire.Policy
	conn   wire.Conn
	log    *trace.Log
	wake   signal // For the session's goroutine, while it has no link.
	room   signal // For Writable.
	done   chan struct{}

	finishing sync.Mutex // Keeps outcomes in order, between the reader and the writer.

	mu   sync.Mutex
	peer wire.Peer
	own  entity.AddrVec // What the peer knows this session by.
	numbers
	opened     bool // It has been open at some time.
	dialling   bool
	offer      *offer
	link       *link
	latest     net.Conn                // Of the present link, or the last.
	interrupt  context.CancelCauseFunc // Ends the present wait, dial or link.
	closing    bool
	cause      error // Why it ended. It never changes once set.
	reconnects uint64

	received      uint64 // The last seq delivered.
	retained      ring.Ring[*outgoing]
	retainedBytes int
	acked         uint64 // The peer needs nothing up to here again.
	demand        int    // Callers that wait for a link.
	pongs         uint64
	pings         int // Callers that wait for one.

	taken, finished uint64        // Messages, for Flush.
	lost            error         // Since the last Flush.
	changed         chan struct{} // Closed when finished or pongs grows; nil if nobody waits.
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
		wire: w, policy: policy, conn: c, peer: peer, offer: o, dialling: o == nil,
		log:  w.cfg.Log.With(zap.Stringer("peer_addrs", peer.Addrs)),
		wake: make(signal, 1), room: make(signal, 1), done: make(chan struct{}),
		interrupt: func(error) {},
	}
	w.goroutines.Go(s.run)
	return s
}

// TrySend implements wire.Session. If the link is idle, it writes on the caller's goroutine.
func (s *session) TrySend(_ context.Context, m wire.Message) error {
	size := m.Len()
	if limit := s.wire.cfg.MaxMessageSize; int64(size) > limit {
		return wire.TooLarge(int64(size), limit)
	}
	if size >= copyLimit { // Look before making a large copy.
		s.mu.Lock()
		err := s.refusal()
		s.mu.Unlock()
		if err != nil {
			return err
		}
	}
	o := newOutgoing(s.wire.cfg.Pool, &m)
	s.mu.Lock()
	if err := s.refusal(); err != nil {
		s.mu.Unlock()
		o.free()
		return err
	}
	s.retained.Push(o)
	s.retainedBytes += size
	s.taken++
	l := s.link
	l.unwrittenBytes += size
	if l.corked && l.unwrittenBytes < corkLimit {
		s.mu.Unlock()
		return nil
	}
	l.writeOnce()
	// Outcomes must not run inside TrySend. A corked link's reader is about to finish them.
	if !l.corked && s.finishable() {
		l.work.raise()
	}
	s.mu.Unlock()
	return nil
}

// refusal returns why TrySend would fail. The caller holds mu.
func (s *session) refusal() error {
	l := s.link
	switch {
	case s.cause != nil:
		return s.cause
	case s.closing:
		return wire.ErrClosed
	case l == nil, s.retained.Len() >= maxRetained, s.retainedBytes >= maxRetainedBytes,
		s.retained.Last()-l.collected >= maxUnwritten, l.unwrittenBytes >= maxUnwrittenBytes:
		return wire.ErrFull
	}
	return nil
}

// Writable implements wire.Session.
func (s *session) Writable(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.wantLink()()
	defer s.room.raise() // For the next waiter.
	for {
		if err := s.refusal(); !errors.Is(err, wire.ErrFull) {
			return err
		}
		if err := s.await(ctx, s.room); err != nil {
			return err
		}
	}
}

// wantLink keeps the session out of standby until the result is called. The caller holds mu for both.
func (s *session) wantLink() (done func()) {
	if s.demand++; s.link == nil {
		s.wake.raise()
	}
	return func() { s.demand-- }
}

// await releases mu until event, or the end of the session.
func (s *session) await(ctx context.Context, event <-chan struct{}) error {
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-event:
	case <-s.done:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return nil
}

func (s *session) awaitChange(ctx context.Context) error {
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return s.await(ctx, s.changed)
}

func (s *session) announceChange() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// Flush implements wire.Session.
func (s *session) Flush(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for target := s.taken; s.finished < target; {
		if err := s.awaitChange(ctx); err != nil {
			return wire.Unknown(err)
		}
	}
	lost := s.lost
	s.lost = nil
	return lost
}

// Ping implements wire.Session.
func (s *session) Ping(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.wantLink()()
	s.pings++
	defer func() { s.pings-- }()
	if l := s.link; l != nil {
		l.keepaliveDue = true
		l.work.raise()
	}
	for before := s.pongs; s.pongs == before; {
		if s.cause != nil {
			return s.cause
		}
		if err := s.awaitChange(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Buffer implements wire.Session.
func (s *session) Buffer(ctx context.Context, n int) (*mempool.Buffer, error) {
	return s.wire.cfg.Pool.Get(ctx, n)
}

// Status implements wire.Session.
func (s *session) Status() wire.Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := wire.Status{Session: s.id(), Transport: "v2", Reconnects: s.reconnects}
	status.Sent, status.Acknowledged, status.Received = s.retained.Last(), s.acked, s.received
	if s.latest != nil {
		status.Local, status.Remote = s.latest.LocalAddr().String(), s.latest.RemoteAddr().String()
	}
	switch l := s.link; {
	case s.cause != nil:
	case l == nil && (s.retained.Len() > 0 || s.demand > 0):
		status.WaitingFor = "a link"
	case l == nil:
	case l.paused.Load():
		status.WaitingFor = "room in the throttle or the pool"
	case l.written < s.retained.Last():
		status.WaitingFor = "the peer to read"
	case s.retained.Len() > 0 && !s.peer.Lossy:
		status.WaitingFor = "the peer's acknowledgement"
	}
	return status
}

// id is the same at both ends. It is only half of the cookie, which resumes the session.
func (s *session) id() uint64 { return s.clientCookie >> 32 }

// Close implements wire.Session. msgr2 has no goodbye: the peer sees a link that
// ends, after it has read everything.
func (s *session) Close(ctx context.Context) error {
	err := s.Flush(ctx)
	s.mu.Lock()
	s.closing = true
	l := s.link
	s.mu.Unlock()
	if l != nil && ctx.Err() == nil {
		l.work.raise()
		linger := time.NewTimer(lingerTime)
		defer linger.Stop()
		select {
		case <-s.done:
		case <-linger.C:
		case <-ctx.Done():
		}
	}
	s.Abort(wire.ErrClosed)
	return err
}

// Abort implements wire.Session.
func (s *session) Abort(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cause == nil {
		s.cause = cmp.Or(cause, wire.ErrClosed)
	}
	s.interrupt(s.cause)
}
