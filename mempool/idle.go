package mempool

import (
	"slices"
	"time"
)

const (
	// A slab goes back to the system once nobody has used it for one to two sweeps.
	sweepPeriod = 2 * time.Second
	// keptIdle stays mapped, so that a quiet program does not map anew for each message.
	keptIdle = 4 << 20
)

// planSweep sets a timer only while there may be something to give back.
func (p *Pool) planSweep() {
	if !p.sweepPlanned && p.mapped.Bytes > keptIdle {
		p.sweepPlanned = true
		time.AfterFunc(sweepPeriod, p.sweep)
	}
}

func (p *Pool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sweepPlanned = false
	for i := classCount - 1; i >= 0; i-- {
		for _, s := range slices.Clone(p.classes[i].slabs) {
			switch {
			case s.inUse > 0 || p.mapped.Bytes <= keptIdle:
			case s.stale:
				p.unmap(s)
			default:
				s.stale = true
				p.planSweep()
			}
		}
	}
}
