package session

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
