package driver

import (
	"testing"
	"time"
)

func TestOnlyRepeatedSlownessSendsHandlersToWorkers(t *testing.T) {
	took := map[rune]time.Duration{'.': quickWork, 's': 300 * time.Microsecond, 'S': time.Second}
	for runs, want := range map[string]time.Duration{
		"....":   0,
		"S":      0,
		"s....s": 0,
		"s...s":  30 * time.Millisecond,
		"sS":     slowFor,
	} {
		var p pace
		var now time.Duration
		for _, run := range runs {
			p.ran(now, now+took[run], 1)
			now += took[run]
		}
		if !p.quick(now+want) || want > 0 && p.quick(now+want-1) {
			t.Errorf("after %q workers take over for %v, want %v", runs, max(p.slowUntil-now, 0), want)
		}
	}
}

func TestOnlyHandlersThatAreStuckAgainAndAgainKeepWorkersForLong(t *testing.T) {
	var p pace
	now := time.Hour
	stuckAfter := func(runs int, over, want time.Duration) {
		t.Helper()
		for range runs {
			p.ran(now, now, 1)
		}
		now += over
		if p.stuck(now); p.slowUntil-now != want {
			t.Errorf("after %d quick runs in %v, workers take over for %v, want %v", runs, over, p.slowUntil-now, want)
		}
		now = p.slowUntil
	}
	stuckAfter(0, 0, 2*time.Millisecond)
	stuckAfter(calmRuns, calmFor, 2*time.Millisecond)
	stuckAfter(0, time.Minute, 16*time.Millisecond)
	stuckAfter(10*calmRuns, calmFor-1, 128*time.Millisecond)
	stuckAfter(0, 0, time.Second)
	stuckAfter(calmRuns-1, calmFor, time.Second)
	stuckAfter(calmRuns, calmFor, 2*time.Millisecond)
}
