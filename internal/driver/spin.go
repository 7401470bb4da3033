package driver

import (
	"context"
	"time"

	"github.com/goxio/goxio/internal/backoff"
	"github.com/goxio/goxio/internal/core"
)

const (
	// pollsPerClock is how many empty reads go by between looks at the clock.
	pollsPerClock = 32
	// The times of a spin suit this limit. A longer one says that the machine is slower, and stretches them.
	usualSpinLimit = 200 * time.Microsecond
)

// A spinner belongs to the reader's role.
type spinner struct {
	spinning bool          // it counts among the host's spinners
	skips    backoff.Skips // waits without a spin
	neighbours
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
	if p.skips.Skip() {
		if p.skips.Left == 0 {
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
			p.skips.Hit()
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
			p.skips.Miss()
			break
		}
		if (p.sharing || now-since > p.stretched(yieldAfter)) && !p.yield(now) {
			break
		}
	}
	return false, true
}

// writeEarly gains only while both ends have a core. A peer that shares this one would interrupt the turn.
func (p *port) writeEarly() {
	if p.spinning && !p.sharing {
		p.flushIfDirty()
	}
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
