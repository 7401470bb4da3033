package driver

import (
	"context"
	"time"

	"github.com/goxio/goxio/internal/core"
)

const (
	// pollsPerClock is how many empty reads go by between looks at the clock.
	pollsPerClock = 32
	// After each spin that found nothing, twice as many waits go without one, up to this many.
	maxSpinSkips = 512
	// A spin offers its core to other threads from yieldAfter on, since the kernel may have
	// put the peer there. An offer that lasts for yieldTaken was taken.
	yieldAfter = 20 * time.Microsecond
	yieldTaken = 3 * time.Microsecond
	// A loop that inline code keeps busy offers it too, now and then. Otherwise the collector's
	// thread waits for a time slice at each step, and all that while every store of a pointer is slow.
	offerEvery    = 200 * time.Microsecond
	turnsPerClock = 32
	// Losing a whole time slice costs as much as hundreds of parks. If that happens again before
	// spins have had rivalShare times as long, four times as many waits go without one. So a
	// process that wants the core counts as a rival, and a collector that comes and goes does not.
	timeSlice     = 700 * time.Microsecond
	rivalShare    = 4
	maxRivalSkips = 2048
	// The times above suit this limit. A longer one says that the machine is slower, and stretches them.
	usualSpinLimit = 200 * time.Microsecond
)

// A spinner belongs to the reader's role.
type spinner struct {
	spinning bool // it counts among the host's spinners
	sharing  bool // another thread wants this core
	skips    int  // waits left without a spin
	penalty  int  // what skips will be after the next miss

	resumedAt  core.Time // when the last skips ran out
	rivalSkips int

	inlineTurns int
	offeredAt   core.Time
}

// A caller is a goroutine that reads the link for its own reply.
type caller struct {
	ctx  context.Context
	done chan struct{}
}

// spin reads until something arrives or the caller, if any, is done, for as long as that is likely to
// beat parking. It fails to when the peer is slow or idle, or the core is needed for other work.
func (p *port) spin(c *caller) (got, drained bool) {
	var done chan struct{}
	if c != nil {
		done = c.done
	}
	if p.skips > 0 {
		if p.skips--; p.skips == 0 {
			p.resumedAt = p.host.Now()
		}
		return false, true
	}
	if p.spinLimit <= 0 || p.turn.Park && c == nil || !p.spinning && (p.turn.Keepalive && done == nil || !p.startSpinning()) {
		return false, true
	}
	if c == nil && p.offerDue() && !p.yield(p.offeredAt) {
		return false, true
	}
	var since core.Time
	for polls := 1; p.readErr == nil && len(done) == 0; polls++ {
		if got, drained = p.read(c == nil); got {
			p.penalty /= 2
			return true, drained
		}
		// A write may bring an answer. But a caller must get back to its context, however much there is to write.
		if p.flushIfDirty() && done == nil {
			since = 0
		}
		if polls%pollsPerClock != 0 && !p.sharing {
			continue
		}
		if c != nil && c.ctx.Err() != nil {
			break
		}
		now := p.host.Now()
		if since == 0 {
			since = now
		}
		if now-since > p.spinLimit {
			p.skips, p.penalty = p.penalty, min(2*p.penalty+1, maxSpinSkips)
			break
		}
		if (p.sharing || now-since > p.stretched(yieldAfter)) && !p.yield(now) {
			break
		}
	}
	return false, true
}

func (p *port) offerDue() bool {
	if p.turn.Woken > 0 || p.turn.Work != nil {
		return false
	}
	if p.inlineTurns++; p.inlineTurns%turnsPerClock != 0 {
		return false
	}
	now := p.host.Now()
	if now-p.offeredAt < p.stretched(offerEvery) {
		return false
	}
	p.offeredAt = now
	return true
}

// yield reports whether the spin may go on. A thread that keeps the core for long is no
// peer but a rival, which a parked reader would have preempted.
func (p *port) yield(now core.Time) bool {
	yieldCore()
	away := p.host.Now() - now
	if p.sharing = away > p.stretched(yieldTaken); away > p.stretched(timeSlice) {
		if now-p.resumedAt > rivalShare*away {
			p.rivalSkips = 2
		}
		p.rivalSkips = min(4*max(p.rivalSkips, 2), maxRivalSkips)
		p.sharing, p.skips = false, p.rivalSkips
	}
	return p.skips == 0
}

func (p *port) stretched(d time.Duration) time.Duration {
	return d * max(1, p.spinLimit/usualSpinLimit)
}

func (p *port) startSpinning() bool {
	if p.spinning = p.host.spinners.Add(1) <= p.host.maxSpinners; !p.spinning {
		p.host.spinners.Add(-1)
	}
	return p.spinning
}

func (p *port) stopSpinning() {
	if p.spinning {
		p.spinning = false
		p.host.spinners.Add(-1)
	}
}
