package cephwire

import (
	"context"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/messenger/internal/wire"
)

const (
	// A monitor drops a client after five silent minutes.
	maxKeepaliveInterval = 10 * time.Second
	// The ack of an answer waits this long for the next request, on which it can ride, unless ackEvery are due.
	ackDelay = 10 * time.Millisecond
	ackEvery = 64
)

// A link carries a session over one socket. The reader's role owns in, and the writer's
// scratch. The exchange's lock guards the rest.
type link struct {
	*socket
	session *session
	in      parser
	scratch scratch

	queued  bool   // output will be called
	sent    uint64 // the last seq put into a batch
	written func() // made once
	ackSent uint64
	ackDue  bool
	ackWait core.Timer
	ackSoon bool // ackWait is armed

	keepaliveDue, pingDue bool
	ping                  uint64 // the stamp that answers the outbox's pings
	stamped               int64  // the last keepalive, in nanoseconds
	pongDue               bool   // the pings of a deaf peer end with the next write
	echoDue               bool
	echo                  uint64

	watchdog core.Timer
	activity uint32
	silence  time.Duration
	moved    uint64 // messages either way, at the last tick
}

// serve runs a link until it fails. It reports whether a message got through.
func (s *session) serve(ctx context.Context, sock *socket) (progressed bool, err error) {
	defer context.AfterFunc(ctx, func() { sock.Fail(context.Cause(ctx)) })()
	host, x := s.wire.driver, s.x
	l := &link{socket: sock, session: s}
	l.in.link, l.written, l.ackWait, l.watchdog = l, l.acknowledgeWritten, host.NewTimer(l.sendAck), host.NewTimer(l.tick)
	sock.log = sock.log.With(trace.ID("session", s.id()))
	sock.log.Debug(sock.event("link up"), zap.Stringer("peer", s.peer.Name), zap.Bool("dialled", sock.dialled), zap.Bool("secure", sock.secure),
		zap.Bool("rdma", sock.onRDMA()), zap.Bool("lossy", s.peer.Lossy), zap.Stringer("features", s.peer.Features), zap.Uint64("connect_seq", s.connectSeq))
	x.Lock()
	s.latest = sock.info()
	x.Unlock()
	s.conn.Up(s.peer)
	s.conn.Open(s)

	x.Lock()
	mark := s.mark()
	if s.cause == nil {
		s.link, s.seeking, l.sent, l.ackSent = l, false, s.retained.First()-1, s.received
		x.In.SetDialled(sock.dialled)
		x.Out.RepeatPings()
		l.watchdog.Reset(l.interval())
		sock.handOver(l)
		s.Wake(false)
		x.Progress()
	}
	x.UnlockAndFlush()

	<-sock.life.Done()
	x.Lock()
	s.dropLink()
	progressed = s.mark() != mark
	x.Progress()
	x.UnlockAndFlush()
	sock.log.Debug(sock.event("link down"), zap.Error(context.Cause(sock.life)))
	return progressed, context.Cause(sock.life)
}

// dropLink stops using the link, if there is one. The caller holds the lock.
func (s *session) dropLink() {
	if l := s.link; l != nil {
		l.watchdog.Stop()
		l.ackWait.Stop()
		s.link, s.lostAt = nil, time.Now()
		s.x.In.Truncate(s)
	}
}

// lock reports whether the link is still in use.
func (l *link) lock() bool {
	l.session.x.Lock()
	return l.session.link == l
}

func (l *link) interval() time.Duration {
	return max(min(l.session.wire.cfg.PeerTimeout/3, maxKeepaliveInterval), time.Millisecond)
}

// tick probes the peer, and fails the link when that stays silent.
func (l *link) tick() {
	s := l.session
	defer s.x.Unlock()
	if !l.lock() {
		return
	}
	// While we do not read, the peer's silence is our doing.
	activity := l.port.Activity()
	if l.silence += l.interval(); activity != l.activity || activity%2 == 1 || l.in.paused {
		l.silence, l.activity = 0, activity
	}
	if l.silence >= s.wire.cfg.PeerTimeout {
		l.Fail(fmt.Errorf("%w for %v", wire.ErrPeerTimeout, l.silence))
		return
	}
	if moved := s.mark(); moved == l.moved {
		s.x.Trim()
	} else {
		l.moved = moved
	}
	s.x.Watch(s.wire.driver.Now())
	// Sent even while bytes arrive: a peer that only talks must hear from us too.
	l.keepaliveDue = true
	s.Wake(false)
	l.watchdog.Reset(l.interval())
}

// noteReceived plans the ack of a message.
func (l *link) noteReceived(lazy bool) {
	switch s := l.session; {
	case s.peer.Lossy:
	case !lazy || s.received-l.ackSent >= ackEvery:
		l.ackDue = true
	case !l.ackSoon:
		l.ackSoon = true
		l.ackWait.Reset(ackDelay)
	}
}

func (l *link) sendAck() {
	s := l.session
	defer s.x.Unlock()
	if inUse := l.lock(); inUse && l.ackSent < s.received {
		l.ackDue = true
		s.Wake(false)
	}
	l.ackSoon = false
}

func (l *link) traceMessage(event string, h wire.Header, seq uint64, size int, ack uint64) {
	l.log.Trace(l.event(event), zap.Uint64("seq", seq), zap.Uint64("tid", h.Tid), zap.Uint16("type", h.Type), zap.Int("size", size), zap.Uint64("ack", ack))
}
