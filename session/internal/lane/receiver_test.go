package lane

import (
	"testing"

	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/wire"
)

// A request that Place still has stays held across a resume, ahead of the replays.
func TestAReplayIsNotTakenForItsDiscardedTwin(t *testing.T) {
	var p Pair
	l := &p.in[Requests]
	hold := func(seq uint64) *engine.Incoming {
		in := &engine.Incoming{Arrival: engine.Arrival{Type: wire.TypeCall, Seq: seq}}
		l.held.Push(&in.Held, in)
		l.count(in, 0)
		return in
	}
	discarded, _, replay := hold(2), hold(1), hold(2)
	l.pending.PassTo(3)
	p.Released(replay, replay, 0)
	p.Released(discarded, discarded, 0)
	if got := p.Handled(); got != 0 {
		t.Errorf("it would tell the peer that request %d is handled, while the first is not", got)
	}
}
