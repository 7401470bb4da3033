package session

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/session/internal/route"
)

// connections are those of one session. Only the one in use carries messages: frames on any
// other are left over from before a move, and are dropped.
type connections struct {
	all      []*connection // that are not closed
	inUse    *connection
	joining  *connection // in setup or hello
	retiring *connection // left by a move; closed by FIN once the next is bound

	local, remote transport.Address // of the last one in use
	boundMark     uint64            // the session's mark when that was bound
}

// A connection is a session's channel on one nexus. It is a core.Stream, and on the dialling end a route.Try.
type connection struct {
	s      *machine
	outlet core.Outlet
	path   *route.Path // nil on the accepting end

	state    State
	deadline core.Time

	greeting    *sessionapi.Greeting
	endGreeting context.CancelCauseFunc
	setupDone   bool // the setup was sent, or received
	finPending  bool // the peer's FIN awaits our ack
}

func (s *machine) newConnection(p *route.Path) *connection {
	c := &connection{s: s, path: p, outlet: core.Outlet{Log: s.log}}
	s.conns.all = append(s.conns.all, c)
	return c
}

func (p *parts) Dial(path *route.Path, key core.LinkKey) route.Try {
	c := (*machine)(p).newConnection(path)
	c.outlet.Channel = p.cfg.Links.Open(key, c)
	return c
}

// acceptConnection takes a channel that the peer opened.
func (s *machine) acceptConnection(ch core.Channel) *connection {
	c := s.newConnection(nil)
	c.outlet.Channel = ch
	ch.Bind(c)
	c.linkUp()
	return c
}

func (c *connection) linkUp() {
	o := &c.outlet
	o.Link = o.Channel.Link()
	o.Log = c.s.log.With(zap.Uint64("handle", o.Link.Handle), trace.ID("nexus", o.Link.ID), zap.Uint32("connection", o.Channel.ID()))
	o.Log.SetPeer(o.Link.Remote.String())
	o.Log.Trace("connection created", zap.Stringer("local", o.Link.Local), zap.Stringer("remote", o.Link.Remote))
}

func (c *connection) Link() *core.LinkInfo { return c.outlet.Link }
func (c *connection) Waiting() bool        { return c.state == Connecting }
func (c *connection) Drop()                { c.close(wire.Farewell{}) }
func (c *connection) Deny(cause error)     { c.deny(cause, wire.Farewell{}) }

func (c *connection) Join() {
	if c.s.identity.established {
		c.beginHello()
	} else {
		c.beginSetup()
	}
}

func (c *connection) inUse() bool { return c == c.s.conns.inUse }

func (c *connection) send(t wire.Type, v any) { c.outlet.Channel.Send(t, wire.Marshal(v)) }

// enter moves to a state that may last for limit; for ever, if that is 0.
func (c *connection) enter(state State, limit time.Duration) {
	c.outlet.Log.Trace("connection state", zap.Stringer("from", c.state), zap.Stringer("to", state))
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
		c.lose(cause)
	case c.inUse() && c.state != TimeWait:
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
	c.outlet.Channel.Close(farewell)
	c.stopGreeting(core.ErrClosed)
	s.conns.all = slices.DeleteFunc(s.conns.all, func(other *connection) bool { return other == c })
	if c.path != nil {
		s.route.Closed(c.path, c)
	}
	if s.conns.joining == c {
		s.conns.joining = nil
	}
	c.finPending = false
	c.enter(Closed, 0)
}

func (c *connection) Ready() {
	defer c.s.lock().UnlockAndFlush()
	if c.state == Connecting {
		c.linkUp()
		c.s.steer()
	}
}

func (c *connection) Lost(cause error, farewell *wire.Farewell) {
	defer c.s.lock().UnlockAndFlush()
	// A cached link, or the listener behind it, may have died unnoticed.
	stale := c.path != nil && c.outlet.Channel.Reused() && (farewell == nil || farewell.Code == wire.CodeClosing)
	switch {
	case c.state == Closed:
	case farewell != nil && c.state != TimeWait && c.heed(farewell):
	case c.state >= Online:
		_ = c.fire(eventGone, cause) // valid in every open state
	case stale && c.path.RetryStale():
		c.Drop()
		c.s.steer()
	default:
		c.lose(cause)
	}
}

// control handles the frames that concern the connection itself.
func (c *connection) control(f wire.Frame) error {
	accepting := c.path == nil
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
	case (t < wire.TypeAuth || t == wire.TypeStream || t == wire.TypeStripe) && c.state >= Online:
		return nil
	default:
		return wire.Violation("%s frame in state %v", t, c.state)
	}
}
