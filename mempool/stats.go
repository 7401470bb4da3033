package mempool

import "time"

// Stats is a snapshot of a pool.
type Stats struct {
	Limit   int64 // the most that may be mapped
	Mapped  int64 // bytes in slabs
	Slabs   int
	InUse   int64 // bytes of held buffers, at their class's size
	Buffers int   // held buffers
	Waiting int   // callers blocked in Get
	Gets    uint64
	Misses  uint64 // requests that could not be served at once

	// OldestHeld is a lower bound on the age of the oldest held buffer. It counts from an
	// earlier call of Stats, so it is as precise as those are frequent.
	OldestHeld time.Duration

	// HugeMapped is the part of Mapped on reserved huge pages, and TransparentMapped the
	// part for which the kernel was asked to use transparent ones.
	HugeMapped, TransparentMapped int64
	// HugeFallback says why a slab last went without reserved huge pages, if one did.
	HugeFallback string
}

// Stats returns the pool's current figures.
func (p *Pool) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := Stats{
		Limit: p.mapped.MaxBytes, Mapped: p.mapped.Bytes, Slabs: int(p.mapped.Count),
		Waiting: len(p.waiters), Gets: p.gets, Misses: p.misses,
	}
	if p.hugeFallback != nil {
		stats.HugeFallback = p.hugeFallback.Error()
	}
	for i := range p.classes {
		for _, s := range p.classes[i].slabs {
			stats.Buffers += s.inUse
			stats.InUse += int64(s.inUse * s.class.size)
			switch s.pages {
			case reservedHugePages:
				stats.HugeMapped += int64(len(s.memory))
			case transparentHugePages:
				stats.TransparentMapped += int64(len(s.memory))
			}
		}
	}
	stats.OldestHeld = p.oldest.age(stats.Buffers)
	return stats
}
