package session

import (
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
)

// Each end leaves its old connection before it states its position, in the hello or the
// welcome. So the position is exact: the peer replays from just after it, nothing arrives
// twice, and windows start afresh.

// An outage is the time between losing one connection and binding the next.
type outage struct {
	downSince             core.Time // 0 while up
	firstCause, lastCause error
	firstError, lastError error // of earlier outages
	failingFast           bool
	graceOver             bool // a closing session has waited long enough for its peer
	tries                 uint64
	reconnects            uint64
	retiring              *connection // left by a move; closed by FIN once the next is bound

	boundAt       core.Time
	boundMark     uint64
	local, remote transport.Address // of the last connection
}

func positionFields(p *wire.Position) []zap.Field {
	return []zap.Field{
		zap.Uint64s("received", p.Received[:]), zap.Uint64s("credit", p.Credit[:]), zap.Uint64("handled", p.Handled),
	}
}

func (s *machine) beginHello(c *connection) {
	if s.conn != nil {
		s.retiring, s.conn.path.conn = s.conn, nil
		s.unbind(errMoved)
	}
	s.epoch++
	hello := wire.Hello{Token: s.token, Epoch: s.epoch, Position: s.position()}
	c.enter(Hello, s.cfg.HandshakeTimeout)
	c.log.Trace("hello sent", positionFields(&hello.Position)...)
	c.ch.Send(wire.TypeHello, wire.Marshal(hello))
}

func (s *machine) serveHello(ch core.Channel, hello *wire.Hello) error {
	if hello.Epoch <= s.epoch {
		ch.Close(wire.Farewell{Code: wire.CodeFault, Reason: "a stale hello"})
		return nil
	}
	if err := s.checkPosition(&hello.Position); err != nil {
		return err
	}
	s.epoch = hello.Epoch
	if old := s.conn; old != nil {
		s.unbind(errMoved)
		old.allow(s.cfg.HandshakeTimeout) // for its FIN
		old.checkDrained()
	}
	c := s.acceptConnection(ch)
	c.log.Trace("hello received", positionFields(&hello.Position)...)
	own := s.position()
	c.log.Trace("welcome sent", positionFields(&own)...)
	ch.Send(wire.TypeWelcome, wire.Marshal(own))
	return s.bind(c, &hello.Position)
}

func (c *connection) receiveWelcome(f wire.Frame) error {
	var peer wire.Position
	if err := f.Decode(&peer); err != nil {
		return err
	}
	c.log.Trace("welcome received", positionFields(&peer)...)
	return c.s.bind(c, &peer)
}

func (s *machine) checkPosition(p *wire.Position) error {
	for lane := range s.out {
		if l, got := &s.out[lane], p.Received[lane]; got+1 < l.ring.First() || got > l.highest {
			return wire.Violation("the peer claims message %d, of %d sent and %d acknowledged", got, l.highest, l.ring.First()-1)
		}
	}
	if p.Handled > p.Received[requests] {
		return wire.Violation("the peer handled message %d without receiving it", p.Handled)
	}
	return nil
}

// bind makes c the connection in use.
func (s *machine) bind(c *connection, peer *wire.Position) error {
	if err := s.checkPosition(peer); err != nil {
		return err
	}
	if s.firstCause != nil && s.boundAt != 0 {
		s.reconnects++
		s.logOutage(c.log.Info, "session resumed", zap.Stringer("remote", c.link.Remote), zap.Uint64("tries", s.tries))
	}
	s.conn, s.joining = c, nil
	s.downSince, s.failingFast, s.graceOver, s.tries = 0, false, false, 0
	s.local, s.remote = c.link.Local, c.link.Remote
	c.enter(Online, 0)
	s.log.SetPeer(s.remote.String())
	c.log.Debug("connection established", zap.Stringer("local", s.local), zap.Stringer("remote", s.remote))
	s.peerHandledThrough(peer.Handled)
	if err := s.rewind(peer); err != nil {
		s.fail(err)
		return nil
	}
	s.closeOutage()
	s.boundAt, s.boundMark = s.cfg.Host.Now(), s.mark()
	if old := s.retiring; old != nil {
		s.retiring = nil
		_ = old.fire(eventClose, nil) // refused if it has closed meanwhile
		old.checkDrained()
	}
	if s.closing {
		_ = c.fire(eventClose, nil)
	}
	path := s.remote
	if c.path != nil {
		path = c.path.addr
		s.pathWorks(c.path)
	}
	s.owner.Changed(core.Change{Kind: core.ChangeUp, Path: path.String()})
	s.wake(false)
	s.progress()
	s.steer()
	return nil
}

// mark changes whenever a message gets through, in either direction.
func (s *machine) mark() (sum uint64) {
	for lane := range s.out {
		sum += s.out[lane].ring.First() + s.in[lane].complete
	}
	return sum
}

// unbind stops using the connection, and forgets what arrived on it but is not whole.
func (s *machine) unbind(cause error) {
	if s.conn == nil {
		return
	}
	s.dropUnacknowledged()
	s.unbindRemote(cause)
	s.dispatchSoon()
	s.conn, s.grantCheckAt = nil, 0
	s.downSince = s.cfg.Host.Now()
}

// lose ends a connection that failed, and decides what becomes of the session.
func (s *machine) lose(c *connection, cause error) {
	inUse, attempt := c == s.conn, c.state < Online
	farewell := wire.Farewell{Code: wire.CodeFault, Reason: wire.Text(cause.Error())}
	if inUse && s.peer.Lossy || !s.established && s.dial == nil {
		s.fail(cause)
		return
	}
	if inUse {
		s.unbind(cause)
	} else if c.state == Setup {
		farewell.Code = wire.CodeReset // in case the peer has accepted
	}
	c.stopGreeting(cause)
	c.close(farewell)
	switch {
	case inUse:
		s.firstCause, s.lastCause = cause, cause
		s.logOutage(c.log.Warn, "link lost", zap.Stringer("remote", s.remote), zap.Error(cause))
		s.owner.Changed(core.Change{Kind: core.ChangeDown, Err: cause})
		if c.path != nil {
			s.pathLost(c.path, cause)
		}
	case attempt:
		s.pathFailed(c.path, cause)
		s.settle(false) // a closing session may have waited only for this try
	}
	s.steer()
}

// logOutage keeps a link that fails again and again from flooding the log.
func (s *machine) logOutage(write func(string, ...zap.Field), event string, fields ...zap.Field) {
	if s.reconnects < 4 || trace.Worth(s.reconnects) || s.downSince-s.boundAt > s.cfg.ResumeWindow {
		write(event, append(fields, zap.Uint64("reconnects", s.reconnects))...)
	} else {
		s.log.Debug(event, fields...)
	}
}

func (s *machine) outageDeadline() core.Time {
	if s.downSince == 0 {
		return 0
	}
	limit := s.cfg.ResumeWindow
	if !s.established && !s.dial.Persist {
		return 0 // every path's one try has its own deadline
	}
	if s.cfg.FailFastAfter > 0 && !s.failingFast {
		limit = min(limit, s.cfg.FailFastAfter)
	}
	if s.closing && !s.graceOver {
		limit = min(limit, s.cfg.MaxBackoff)
	}
	return s.downSince + limit
}

// awaitsWelcome reports whether the peer may be bound to a new connection already, and sending on it.
func (s *machine) awaitsWelcome() bool { return s.joining != nil && s.joining.state == Hello }

func (s *machine) checkOutage(now core.Time) {
	down := now - s.downSince
	s.graceOver = s.closing && down >= s.cfg.MaxBackoff
	switch {
	case s.graceOver && s.quiet() && !s.awaitsWelcome():
		s.end(s.refusal, wire.Farewell{Code: wire.CodeReset, Reason: s.closeReason}, true)
	case down >= s.cfg.ResumeWindow && s.established:
		s.fail(s.explain(fmt.Errorf("%w (%v)", core.ErrResumeExpired, s.cfg.ResumeWindow)))
	case down >= s.cfg.ResumeWindow:
		s.fail(s.explain(fmt.Errorf("%w (%d tries in %v)", core.ErrUnreachable, s.tries, s.cfg.ResumeWindow)))
	case s.cfg.FailFastAfter > 0 && down >= s.cfg.FailFastAfter && !s.failingFast:
		s.failingFast = true
		for slot := range s.slots {
			s.abandon(uint32(slot), core.ErrUnreachable)
		}
		s.openRooms()
		s.progress()
	}
}

// errStuck ends a session that resumes again and again without getting one message through.
var errStuck = errors.New("the link keeps failing at the same message")
