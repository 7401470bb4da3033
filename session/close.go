package session

import (
	"fmt"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/internal/wire"
)

// closing is how far the session's close has got. Unlike a connection's FIN state, it outlives a link.
type closing struct {
	begun     bool // this end has closed, or sent its FIN
	hurry     bool
	reason    string
	peerBegun bool
	peerLast  uint64 // the last request, by the peer's FIN
	refusal   error  // why no new request is taken
}

// fire feeds the connection's FIN machine. cause explains a timeout or a loss.
func (c *connection) fire(event finEvent, cause error) error {
	s, log := c.s, c.outlet.Log
	next, actions, ok := finStep(c.state, event)
	if !ok {
		return wire.Violation("%v in state %v", event, c.state)
	}
	if actions&sendAck != 0 {
		log.Trace("fin ack sent")
		c.finPending = false
		c.outlet.Channel.Send(wire.TypeFinAck, nil)
	}
	if actions&sendFin != 0 {
		fin := wire.Fin{Reason: s.closing.reason}
		if c.inUse() {
			s.closing.begun, fin.Last = true, s.lanes.Seal()
		}
		log.Trace("fin sent", zap.Uint64("last", fin.Last))
		c.send(wire.TypeFin, fin)
	}
	if actions&sendDetach != 0 {
		c.outlet.Channel.Close(wire.Farewell{})
	}
	switch {
	case next == c.state:
	case next != Closed:
		c.enter(next, s.cfg.CloseTimeout)
	case actions&complete == 0:
		c.lose(cause)
	case c.inUse():
		s.end(s.closing.refusal, wire.Farewell{}, true)
	default:
		c.close(wire.Farewell{})
	}
	return nil
}

func (c *connection) receiveFin(f wire.Frame) error {
	var fin wire.Fin
	if err := f.Decode(&fin); err != nil {
		return err
	}
	c.outlet.Log.Trace("fin received", zap.Uint64("last", fin.Last), zap.String("reason", wire.Text(fin.Reason)))
	if c.finPending {
		return wire.Violation("a second FIN")
	}
	if err := c.fire(eventFin, nil); err != nil {
		return err
	}
	c.finPending = true
	if s := c.s; c.inUse() {
		s.closing.peerBegun, s.closing.peerLast = true, fin.Last
		s.refuse(fmt.Errorf("%w by the peer: %q", core.ErrClosed, wire.Text(fin.Reason)))
	}
	c.checkDrained()
	return nil
}

func (c *connection) receiveFinAck() error {
	c.outlet.Log.Trace("fin ack received")
	if c.inUse() && (c.state == FinWait1 || c.state == Closing || c.state == LastAck) {
		c.s.lanes.AllHandled()
	}
	return c.fire(eventFinAck, nil)
}

// checkDrained acks a FIN once it can. A connection that the session has left has nothing to
// drain; but until the peer has left it too, it would take the ack to mean "all handled".
func (c *connection) checkDrained() {
	s := c.s
	if c.finPending && c != s.conns.retiring && (!c.inUse() || s.lanes.Handled() >= s.closing.peerLast && !s.lanes.OwesReplies() && !s.accessing() && !s.streaming()) {
		_ = c.fire(eventDrained, nil) // valid in every state in which a FIN can be pending
	}
}

func (p *parts) Settled() {
	if s := (*machine)(p); s.conns.inUse != nil {
		s.conns.inUse.checkDrained()
	} else if s.mayGiveUpOnPeer() {
		s.endWithoutPeer()
	}
}

// refuse takes no new request. Those of a lasting exchange wait for its next carrier.
func (s *machine) refuse(cause error) {
	if s.closing.refusal != nil {
		return
	}
	s.closing.refusal = cause
	s.wakeOpeners()
	if s.lanes.Closing(!s.closing.begun); s.route != nil {
		s.route.Stay()
	}
	if x := s.exchange.Load(); !x.Lasting() {
		x.Out.Refuse(cause)
	}
	if s.owner != nil {
		s.owner.Changed(sessionapi.Change{Kind: sessionapi.ChangeDraining, Err: cause})
	}
}

func (s *machine) Close(reason string, hurry bool) {
	defer s.lock().UnlockAndFlush()
	if s.ended() != nil {
		return
	}
	if s.closing.hurry = s.closing.hurry || hurry; !s.closing.begun {
		s.closing.begun, s.closing.reason = true, wire.Text(reason)
		s.refuse(fmt.Errorf("%w: %s", core.ErrClosed, reason))
	}
	switch {
	case s.conns.inUse != nil:
		_ = s.conns.inUse.fire(eventClose, nil) // valid in every state of a bound connection
		s.progress()
	case !s.identity.established && s.quiet():
		farewell := wire.Farewell{Code: wire.CodeReset, Reason: s.closing.reason}
		if s.route == nil {
			farewell.Code = wire.CodeClosing // the dialler may find a successor
		}
		s.end(s.closing.refusal, farewell, true)
	default:
		s.schedule()
	}
}

func (s *machine) StopClosing(cause error) {
	defer s.lock().UnlockAndFlush()
	if s.ended() == nil && s.conns.inUse == nil && s.owesOnlyReplies() {
		s.endWithoutPeer()
	}
	s.end(cause, wire.Farewell{Code: wire.CodeReset, Reason: wire.Text(cause.Error())}, false)
}

// quiet reports whether ending now would lose nothing that this end knows of.
func (s *machine) quiet() bool {
	return !s.lanes.MayLose() && !s.accessing() && !s.cutsStreams() && !s.lanes.OwesReplies() && s.allHandled()
}

func (s *machine) allHandled() bool {
	return s.lanes.Handled() >= max(s.lanes.Arrived(), s.closing.peerLast)
}

// owesOnlyReplies reports whether all that is left here would need the peer, and is for the peer's sake.
func (s *machine) owesOnlyReplies() bool {
	return !s.lanes.MayLose() && !s.accessing() && !s.mayLoseStreamData() && (s.lanes.Handled() >= s.lanes.Arrived() || s.exchange.Load().OwesOnlyReplies())
}

// mayGiveUpOnPeer is false while the peer may be bound to a new connection already, and sending on it.
func (s *machine) mayGiveUpOnPeer() bool {
	joining := s.conns.joining
	return s.clock.graceOver && s.owesOnlyReplies() && (joining == nil || joining.state != Hello)
}

func (s *machine) endWithoutPeer() {
	s.end(s.closing.refusal, wire.Farewell{Code: wire.CodeReset, Reason: s.closing.reason}, true)
}
