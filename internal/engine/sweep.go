package engine

import (
	"context"
	"time"

	"github.com/goxio/goxio/internal/core"
)

// Waiting on a context costs an allocation and a select. So while callers
// come in crowds they wait for their outcome alone, and a sweep looks at their contexts.
const (
	sweepEvery = time.Millisecond
	// A call that has outlasted so many sweeps gets a watch, so that slow calls keep no timer running.
	maxSweeps = 16
	// maxSwept bounds the slots that a sweep visits.
	maxSwept = 1024
)

type sweeper struct {
	timer core.Timer
	armed bool
}

// sweepLater is for a blocking call.
func (o *Outbox) sweepLater(ctx context.Context, c *call) {
	if o.calls.open <= 2 || c.slot >= maxSwept {
		return
	}
	c.waiter.swept, c.sweeps = ctx, 0
	if s := &o.sweeper; !s.armed {
		if s.armed = true; s.timer == nil {
			s.timer = o.x.shared.host.NewTimer(o.sweep)
		}
		s.timer.Reset(sweepEvery)
	}
}

// dropIfEnded fails a swept call whose context has ended, and reports whether it did. It also
// precedes a call's leaving the queue, so that one that was cancelled there never runs.
func (o *Outbox) dropIfEnded(c *call) bool {
	if c.waiter == nil || c.waiter.swept == nil || c.waiter.swept.Err() == nil {
		return false
	}
	o.abandon(c, core.ContextError(c.waiter.swept))
	return true
}

func (o *Outbox) sweep() {
	x := o.x
	x.mu.Lock()
	o.sweeper.armed = false
	for _, c := range o.calls.slots[:min(len(o.calls.slots), maxSwept)] {
		if !c.open || c.waiter == nil || c.waiter.swept == nil || c.watch != nil {
			continue
		}
		switch ctx := c.waiter.swept; {
		case o.dropIfEnded(c):
		case c.sweeps < maxSweeps:
			c.sweeps, o.sweeper.armed = c.sweeps+1, true
		case ctx.Done() != nil:
			c.watch = o.newWatch(ctx)
			c.watch.calls.Push(&c.node, c)
		}
	}
	if o.sweeper.armed {
		o.sweeper.timer.Reset(sweepEvery)
	}
	x.Progress()
	x.UnlockAndFlush()
}
