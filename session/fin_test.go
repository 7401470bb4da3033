package session

import (
	"strings"
	"testing"
)

// The table follows the diagram in docs/wire.md. A cell is the next state and what is done:
// a(ck), f(in), d(etach), and ! for an orderly end. "." changes nothing, and "x" cannot happen.
const finTable = `
             close         fin         drained       fin-ack      timeout   gone
CONNECTING   x             x           x             x            x         x
SETUP        x             x           x             x            x         x
HELLO        x             x           x             x            x         x
RECONNECTING x             x           x             x            x         x
ONLINE       FIN_WAIT_1/f  CLOSE_WAIT  x             x            CLOSED    CLOSED
FIN_WAIT_1   .             .           CLOSING/a     FIN_WAIT_2   CLOSED    CLOSED
FIN_WAIT_2   .             .           TIME_WAIT/ad  x            CLOSED    CLOSED
CLOSING      .             x           x             TIME_WAIT/d  CLOSED    CLOSED
TIME_WAIT    .             x           x             x            CLOSED/!  CLOSED/!
CLOSE_WAIT   .             x           LAST_ACK/af   x            CLOSED    CLOSED
LAST_ACK     .             x           x             CLOSED/d!    CLOSED    CLOSED
CLOSED       x             x           x             x            x         x`

func finCell(state State, event finEvent) string {
	next, actions, ok := finStep(state, event)
	switch {
	case next == state && actions == 0 && ok:
		return "."
	case next == state && actions == 0:
		return "x"
	}
	cell := next.String() + "/"
	for i, action := range []finActions{sendAck, sendFin, sendDetach, complete} {
		if actions&action != 0 {
			cell += "afd!"[i : i+1]
		}
	}
	return strings.TrimSuffix(cell, "/")
}

func TestFinMachineInEveryStateAndEvent(t *testing.T) {
	rows := strings.Split(finTable, "\n")[2:]
	for state := Connecting; state <= Closed; state++ {
		row := strings.Fields(rows[state])
		if row[0] != state.String() {
			t.Fatalf("row %d is %s, not %v", state, row[0], state)
		}
		for event := eventClose; event <= eventGone; event++ {
			if got, want := finCell(state, event), row[1+event]; got != want {
				t.Errorf("%v in %v gives %s, want %s", event, state, got, want)
			}
		}
	}
}
