package session

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/wire"
)

// A connection is a session's channel on one nexus. Only the one in s.conn carries
// messages: frames on any other are left over from before a move, and are dropped.
type connection struct {
	s    *machine
	ch   core.Channel
	link *core.LinkInfo // nil until the link is up
	log  *trace.Log
	path *path // nil on the accepting end

	state     State
	deadline  core.Time
	queued    bool // waiting for a turn to write
	lingering bool // an ack is due shortly

	greeting    *core.Greeting
	endGreeting context.CancelCauseFunc
	setupDone   bool // the setup was sent, or received

	finPending bool // the peer's FIN awaits our ack
}

func (s *machine) newConnection(p *path) *connection {
	c := &connection{s: s, path: p, log: s.log}
	s.conns = append(s.conns, c)
	return c
}

// acceptConnection takes a channel that the peer opened.
func (s *machine) acceptConnection(ch core.Channel) *connection {
	c := s.newConnection(nil)
	c.ch = ch
	ch.Bind(c)
	c.linkUp()
	return c
}

func (c *connection) linkUp() {
	c.link = c.ch.Link()
	c.log = c.s.log.With(zap.Uint64("handle", c.link.Handle), trace.ID("nexus", c.link.ID), zap.Uint32("connection", c.ch.ID()))
	c.log.SetPeer(c.link.Remote.String())
	c.log.Trace("connection created", zap.Stringer("local", c.link.Local), zap.Stringer("remote", c.link.Remote))
}

// enter moves to a state that may last for limit; for ever, if that is 0.
func (c *connection) enter(state State, limit time.Duration) {
	c.log.Trace("connection state", zap.Stringer("from", c.state), zap.Stringer("to", state))
	c.state = state
	c.allow(limit)
	c.s.updateState()
}

func (c *connection) allow(limit time.Duration) {
	if c.deadline = 0; limit != 0 {
		c.deadline = c.s.cfg.Host.Now() + limit
		c.s.schedule()
	}
}

func (c *connection) timeOut() {
	cause := fmt.Errorf("%w in state %v", core.ErrPeerTimeout, c.state)
	switch s := c.s; {
	case c.state < Online:
		s.lose(c, cause)
	case c == s.conn && c.state != TimeWait:
		s.fail(fmt.Errorf("closing took more than %v: %w", s.cfg.CloseTimeout, cause))
	default:
		_ = c.fire(eventTimeout, cause) // valid in every open state
	}
}

// close ends a connection that is not in use.
func (c *connection) close(farewell wire.Farewell) {
	s := c.s
	if c.state == Closed {
		return
	}
	c.ch.Close(farewell)
	c.stopGreeting(core.ErrClosed)
	s.conns = slices.DeleteFunc(s.conns, func(other *connection) bool { return other == c })
	if c.path != nil && c.path.conn == c {
		c.path.conn = nil
	}
	if s.joining == c {
		s.joining = nil
	}
	c.finPending = false
	c.enter(Closed, 0)
}

func (c *connection) Ready() {
	s := c.s
	s.mu.Lock()
	defer s.unlock()
	if c.state == Connecting {
		c.linkUp()
		s.steer()
	}
}

func (c *connection) Lost(cause error, farewell *wire.Farewell) {
	s := c.s
	s.mu.Lock()
	defer s.unlock()
	switch {
	case c.state == Closed:
	case farewell != nil && c.state != TimeWait && s.heed(c, farewell):
	case c.state >= Online:
		_ = c.fire(eventGone, cause) // valid in every open state
	case (farewell == nil || farewell.Code == wire.CodeClosing) && s.retryStale(c):
	default:
		s.lose(c, cause)
	}
}

// control handles the frames that concern the connection itself.
func (c *connection) control(f wire.Frame) error {
	accepting := c.s.dial == nil
	switch t := f.Type(); {
	case c.state == Closed:
		return nil
	case t == wire.TypeFin:
		return c.receiveFin(f)
	case t == wire.TypeFinAck:
		return c.receiveFinAck()
	case t == wire.TypeAuth && c.state == Setup:
		return c.receiveAuth(f)
	case t == wire.TypeSetup && c.state == Setup && accepting && !c.setupDone:
		return c.receiveSetup(f)
	case t == wire.TypeAccept && c.state == Setup && !accepting && c.setupDone:
		return c.receiveAccept(f)
	case t == wire.TypeWelcome && c.state == Hello && !accepting:
		return c.receiveWelcome(f)
	case t < wire.TypeAuth && c.state >= Online:
		return nil
	default:
		return wire.Violation("%s frame in state %v", t, c.state)
	}
}
