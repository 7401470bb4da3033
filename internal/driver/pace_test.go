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
