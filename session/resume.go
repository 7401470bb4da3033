package session

import (
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/session/internal/route"
)

// Each end leaves its old connection before it states its position, in the hello or the
// welcome. So the position is exact: the peer replays from just after it, nothing arrives
// twice, and windows start afresh.

var errMoved = errors.New("the session moved to another link")

func positionFields(p *wire.Position) []zap.Field {
	return []zap.Field{
		zap.Uint64s("received", p.Received[:]), zap.Uint64s("credit", p.Credit[:]), zap.Uint64("handled", p.Handled),
	}
}

func (s *machine) position() wire.Position {
	at := s.lanes.Position()
	if s.streams != nil {
		at.Records = s.streams.Position()
	}
	return at
}

// check returns an error for a position that the peer cannot be at.
func (s *machine) check(peer *wire.Position) error {
	if s.streams != nil || peer.Records != 0 {
		if err := s.useStreams().Check(peer.Records); err != nil {
			return err
		}
	}
	return s.lanes.Check(peer)
}

// mark changes whenever anything gets through, in either direction.
func (s *machine) mark() uint64 {
	if s.streams != nil {
		return s.lanes.Mark() + s.streams.Mark()
	}
	return s.lanes.Mark()
}

// steer has the dialling end try what is due.
func (s *machine) steer() {
	if s.route != nil {
		s.route.Steer()
	}
	s.schedule()
}

func (c *connection) beginHello() {
	s := c.s
	if err := s.mayResume(c.Link()); err != nil {
		if !errors.Is(err, route.ErrOtherEndpoint) || s.conns.inUse != nil || !s.route.MetStranger(c.path) {
			c.lose(err)
		}
		return
	}
	s.route.Joining(c.path)
	s.route.MetPeer(c.Link())
	if s.conns.joining = c; s.conns.inUse != nil {
		s.conns.retiring = s.conns.inUse
		s.unbind(errMoved)
	}
	s.identity.epoch++
	hello := wire.Hello{Token: s.identity.token, Epoch: s.identity.epoch, Position: s.position()}
	c.enter(Hello, s.cfg.HandshakeTimeout)
	c.outlet.Log.Trace("hello sent", positionFields(&hello.Position)...)
	c.send(wire.TypeHello, hello)
}

func (s *machine) serveHello(ch core.Channel, hello *wire.Hello) error {
	if hello.Epoch <= s.identity.epoch {
		ch.Close(wire.Farewell{Code: wire.CodeFault, Reason: "a stale hello"})
		return nil
	}
	if err := s.check(&hello.Position); err != nil {
		return err
	}
	s.identity.epoch = hello.Epoch
	if old := s.conns.inUse; old != nil {
		s.unbind(errMoved)
		old.allow(s.cfg.HandshakeTimeout) // for its FIN
		old.checkDrained()
	}
	c := s.acceptConnection(ch)
	c.outlet.Log.Trace("hello received", positionFields(&hello.Position)...)
	own := s.position()
	c.outlet.Log.Trace("welcome sent", positionFields(&own)...)
	c.send(wire.TypeWelcome, own)
	c.bind(&hello.Position)
	return nil
}

func (c *connection) receiveWelcome(f wire.Frame) error {
	var peer wire.Position
	if err := f.Decode(&peer); err != nil {
		return err
	}
	c.outlet.Log.Trace("welcome received", positionFields(&peer)...)
	if err := c.s.check(&peer); err != nil {
		return err
	}
	c.bind(&peer)
	return nil
}

// bind makes c the connection in use.
func (c *connection) bind(peer *wire.Position) {
	s, link, log := c.s, c.Link(), c.outlet.Log
	s.outage.End(s.cfg.Host.Now(), log, s.cfg.ResumeWindow, zap.Stringer("remote", link.Remote))
	s.conns.inUse, s.conns.joining, s.conns.local, s.conns.remote = c, nil, link.Local, link.Remote
	s.clock.failingFast, s.clock.graceOver = false, false
	c.enter(Online, 0)
	s.log.SetPeer(link.Remote.String())
	log.Debug("connection established", zap.Stringer("local", link.Local), zap.Stringer("remote", link.Remote))
	if err := s.lanes.Bind(&c.outlet, peer); err != nil {
		s.fail(fmt.Errorf("%w; last: %w", err, s.outage.LastFault()))
		return
	}
	if s.streams != nil {
		s.streams.Bind(&c.outlet, peer.Records)
	}
	if s.conns.boundMark = s.mark(); s.memory != nil {
		s.memory.Bind(&c.outlet)
	}
	if old := s.conns.retiring; old != nil {
		s.conns.retiring = nil
		_ = old.fire(eventClose, nil) // refused if it has closed meanwhile
		old.checkDrained()
	}
	if s.closing.begun {
		_ = c.fire(eventClose, nil)
	}
	path := link.Remote
	if c.path != nil {
		path = c.path.Addr()
		s.route.Bound(c.path)
		c.dialStripes()
	}
	(*parts)(s).Changed(sessionapi.Change{Kind: sessionapi.ChangeUp, Path: path.String()})
	s.progress()
	s.steer()
}

// unbind stops using the connection, and forgets what arrived on it but is not whole.
func (s *machine) unbind(cause error) {
	if s.conns.inUse == nil {
		return
	}
	if s.stripes != nil {
		s.stripes.Close(cause)
		s.stripes = nil
	}
	if s.lanes.Unbind(); s.streams != nil {
		s.streams.Unbind()
	}
	if s.conns.inUse = nil; s.memory != nil {
		s.memory.Unbind(cause)
	}
	s.outage.Begin(s.cfg.Host.Now())
	s.shareLink()
	s.exchange.Load().Advance()
}

// lose ends a connection that failed, and decides what becomes of the session.
func (c *connection) lose(cause error) {
	s, inUse, attempt := c.s, c.inUse(), c.state < Online
	farewell := wire.Farewell{Code: wire.CodeFault, Reason: wire.Text(cause.Error())}
	if inUse && s.identity.peer.Lossy || !s.identity.established && s.route == nil {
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
		s.outage.Lost(cause, c.outlet.Log, s.cfg.ResumeWindow, zap.Stringer("remote", s.conns.remote))
		(*parts)(s).Changed(sessionapi.Change{Kind: sessionapi.ChangeDown, Err: cause})
		if c.path != nil {
			s.route.Lost(c.path, cause, s.mark() != s.conns.boundMark)
		}
	case attempt:
		s.route.Failed(c.path, cause)
		s.shareLink()
		s.lanes.Settle(false) // a closing session may have waited only for this try
	}
	s.steer()
}
