package engine

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestHeadroomLastsOnlyAsLongAsAFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h headroom
		h.timer = time.AfterFunc(time.Hour, h.endPeriod)
		for _, phase := range []struct {
			perMillisecond int
			held           bool
		}{{10 << 10, false}, {100 << 10, true}, {30 << 10, true}, {10 << 10, false}, {100 << 10, true}, {0, false}} {
			for range 300 {
				if phase.perMillisecond > 0 {
					h.addGarbage(phase.perMillisecond)
				}
				time.Sleep(time.Millisecond)
			}
			h.mu.Lock()
			held := h.block != nil
			if h.mu.Unlock(); held != phase.held {
				t.Errorf("at %d bytes a millisecond, want the block held: %v", phase.perMillisecond, phase.held)
			}
		}
	})
}
