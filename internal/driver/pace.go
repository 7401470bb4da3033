package driver

import (
	"time"

	"github.com/goxio/goxio/internal/core"
)

const (
	// The handlers of one read are slow if they take longer than quickWork, and each longer than
	// quickHandler, which is about what it costs to wake a worker.
	quickWork    = 200 * time.Microsecond
	quickHandler = 10 * time.Microsecond
	// One slow run may be the kernel's doing. Another within slowMemory runs is the handlers'.
	slowMemory = 4
	// Slow handlers get workers for a hundred times as long as they took, and at most for slowFor.
	slowFor = 100 * time.Millisecond
	// A run that outlasts the watchdog may be the kernel's doing too, so at first handlers get workers
	// only briefly. That lasts eight times as long each time, until a calm: so many quick runs, over so long.
	leastStuckFor, mostStuckFor = 2 * time.Millisecond, time.Second
	calmRuns, calmFor           = 64, 50 * time.Millisecond
)

// A pace decides whether the loop runs handlers itself, or leaves them to workers.
type pace struct {
	slowUntil core.Time
	wary      int // runs left in which a slow one is not the first
	stuckFor  time.Duration
	calm      int // quick runs since a handler was stuck
}

func (p *pace) quick(now core.Time) bool { return now >= p.slowUntil }

func (p *pace) ran(start, end core.Time, messages int) {
	if end-start <= max(quickWork, time.Duration(messages)*quickHandler) {
		p.wary, p.calm = max(p.wary-1, 0), min(p.calm+1, calmRuns)
		return
	}
	if p.wary > 0 {
		p.slowUntil = max(p.slowUntil, end+min(100*(end-start), slowFor))
	}
	p.wary = slowMemory
}

// stuck is for a handler that outlasted the watchdog.
func (p *pace) stuck(now core.Time) {
	if p.calm == calmRuns && now-p.slowUntil >= calmFor {
		p.stuckFor = 0
	}
	p.calm, p.stuckFor = 0, min(max(8*p.stuckFor, leastStuckFor), mostStuckFor)
	p.slowUntil = max(p.slowUntil, now+p.stuckFor)
}
