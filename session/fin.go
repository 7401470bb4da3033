package session

import (
	"fmt"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
)

// A FIN says "no request will follow number N", and goes out at once, so that the peer
// stops sending too. Its ack says "I have handled them all, and you have my replies".
//
//	ONLINE ──close──▶ FIN_WAIT_1 ──ack──▶ FIN_WAIT_2 ──drained──▶ TIME_WAIT ──gone──▶ CLOSED
//	   │                   └──drained──▶ CLOSING ──ack───────────────▲                 ▲
//	   └──fin──▶ CLOSE_WAIT ──drained──▶ LAST_ACK ──ack────────────────────────────────┘
//
// Timeout and gone lead from every state to CLOSED.
type finEvent uint8

const (
	eventClose   finEvent = iota // this end closes
	eventFin                     // the peer's FIN arrived
	eventDrained                 // all that the peer's FIN covers is done
	eventFinAck
	eventTimeout
	eventGone // the link failed, or the peer detached
)

func (e finEvent) String() string {
	return [...]string{"close", "fin", "drained", "fin ack", "timeout", "gone"}[e]
}

type finActions uint8

const (
	sendAck finActions = 1 << iota
	sendFin
	sendDetach
	complete // the close was orderly
)

// finStep is the whole FIN machine. ok is false for an event that cannot happen in that state.
func finStep(state State, event finEvent) (next State, actions finActions, ok bool) {
	type on struct {
		State
		finEvent
	}
	if state < Online || state == Closed {
		return state, 0, false
	}
	switch (on{state, event}) {
	case on{Online, eventClose}:
		return FinWait1, sendFin, true
	case on{Online, eventFin}:
		return CloseWait, 0, true
	case on{CloseWait, eventDrained}:
		return LastAck, sendAck | sendFin, true
	case on{LastAck, eventFinAck}:
		return Closed, sendDetach | complete, true
	case on{FinWait1, eventFin}, on{FinWait2, eventFin}:
		return state, 0, true
	case on{FinWait1, eventFinAck}:
		return FinWait2, 0, true
	case on{FinWait1, eventDrained}:
		return Closing, sendAck, true
	case on{FinWait2, eventDrained}:
		return TimeWait, sendAck | sendDetach, true
	case on{Closing, eventFinAck}:
		return TimeWait, sendDetach, true
	case on{TimeWait, eventTimeout}, on{TimeWait, eventGone}:
		return Closed, complete, true
	}
	switch event {
	case eventClose:
		return state, 0, true
	case eventTimeout, eventGone:
		return Closed, 0, true
	default:
		return state, 0, false
	}
}

// fire feeds the connection's FIN machine. cause explains a timeout or a loss.
func (c *connection) fire(event finEvent, cause error) error {
	s := c.s
	next, actions, ok := finStep(c.state, event)
	if !ok {
		return wire.Violation("%v in state %v", event, c.state)
	}
	if actions&sendAck != 0 {
		c.log.Trace("fin ack sent")
		c.finPending = false
		c.ch.Send(wire.TypeFinAck, nil)
	}
	if actions&sendFin != 0 {
		fin := wire.Fin{Last: s.out[requests].ring.Last(), Reason: s.closeReason}
		c.log.Trace("fin sent", zap.Uint64("last", fin.Last))
		s.closing = s.closing || c == s.conn
		c.ch.Send(wire.TypeFin, wire.Marshal(fin))
	}
	if actions&sendDetach != 0 {
		c.ch.Close(wire.Farewell{})
	}
	switch {
	case next == c.state:
	case next != Closed:
		c.enter(next, s.cfg.CloseTimeout)
	case actions&complete == 0:
		s.lose(c, cause)
	case c == s.conn:
		s.endOrderly()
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
	c.log.Trace("fin received", zap.Uint64("last", fin.Last), zap.String("reason", wire.Text(fin.Reason)))
	if c.finPending {
		return wire.Violation("a second FIN")
	}
	if err := c.fire(eventFin, nil); err != nil {
		return err
	}
	c.finPending = true
	if s := c.s; c == s.conn {
		s.peerClosing, s.peerLast = true, fin.Last
		s.refuse(fmt.Errorf("%w by the peer: %q", core.ErrClosed, wire.Text(fin.Reason)))
	}
	c.checkDrained()
	return nil
}

func (c *connection) receiveFinAck() error {
	c.log.Trace("fin ack received")
	if s := c.s; c == s.conn && (c.state == FinWait1 || c.state == Closing || c.state == LastAck) {
		s.peerHandledThrough(s.out[requests].ring.Last())
	}
	return c.fire(eventFinAck, nil)
}

// checkDrained acks a FIN once it can. A connection that the session has left has nothing to
// drain; but until the peer has left it too, it would take the ack to mean "all handled".
func (c *connection) checkDrained() {
	s := c.s
	if c.finPending && c != s.retiring && (c != s.conn || s.handled() >= s.peerLast && s.out[replies].ring.Len() == 0 && !s.accessing()) {
		_ = c.fire(eventDrained, nil) // valid in every state in which a FIN can be pending
	}
}

func (s *machine) Close(reason string) {
	s.mu.Lock()
	defer s.unlock()
	if s.closing || s.ended != nil {
		return
	}
	s.closing, s.closeReason = true, wire.Text(reason)
	s.refuse(fmt.Errorf("%w: %s", core.ErrClosed, reason))
	switch {
	case s.conn != nil:
		_ = s.conn.fire(eventClose, nil) // valid in every state of a bound connection
		s.settle(true)
	case !s.established && s.quiet():
		farewell := wire.Farewell{Code: wire.CodeReset, Reason: s.closeReason}
		if s.dial == nil {
			farewell.Code = wire.CodeClosing // the dialler may find a successor
		}
		s.end(s.refusal, farewell, true)
	default:
		s.schedule()
	}
}

// quiet reports whether ending now would lose nothing that this end knows of.
func (s *machine) quiet() bool {
	return s.loss() == nil && !s.accessing() && s.out[replies].ring.Len() == 0 &&
		s.handled() >= max(s.in[requests].queue.Last(), s.peerLast)
}

func (s *machine) endOrderly() { s.end(s.refusal, wire.Farewell{}, true) }
