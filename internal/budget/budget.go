// Package budget limits how much of something is held at once, by count and by bytes, and
// shares it fairly among peers. It serves throttles, workers, windows and reserves.
package budget

import (
	"slices"
	"sync"
	"sync/atomic"
)

// A Budget serves its waiters by priority, and among equals in order, so that small ones
// never starve a large one. Only a waiter whose Share has its part already can be passed.
// Whoever wants more than is ever free is admitted alone.
//
// mu is a leaf lock: wake-ups run after it is released.
type Budget struct {
	mu        sync.Mutex
	usage     Usage
	shares    int64 // that hold something, or wait
	parked    int64 // places; see Share.Park
	waiters   []*Share
	contended atomic.Bool // there are waiters
}

// Usage is a snapshot of a Budget. A limit of zero is no limit.
type Usage struct {
	Count, MaxCount int64
	Bytes, MaxBytes int64
	Waiting         int
}

// New returns a budget with the given limits. Zero is no limit.
func New(maxCount, maxBytes int64) *Budget {
	return &Budget{usage: Usage{MaxCount: maxCount, MaxBytes: maxBytes}}
}

// TryAcquire takes one place and n bytes, outside any Share, if nobody waits and they fit.
func (b *Budget) TryAcquire(n int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	fits := len(b.waiters) == 0 && b.usage.Admits(n)
	if fits {
		b.usage.Add(1, n)
	}
	return fits
}

// Release undoes TryAcquire.
func (b *Budget) Release(n int64) {
	b.mu.Lock()
	b.giveBack(n)
	b.serveAndUnlock(nil)
}

// Resize changes what is held outside any Share by delta bytes. Growth fails if it would pass the limit.
func (b *Budget) Resize(delta int64) bool {
	b.mu.Lock()
	fits := delta <= 0 || b.usage.MaxBytes == 0 || b.usage.Bytes+delta <= b.usage.MaxBytes
	if fits {
		b.usage.Bytes += delta
	}
	b.serveAndUnlock(nil)
	return fits
}

// SetLimits changes the limits. What is held stays held.
func (b *Budget) SetLimits(maxCount, maxBytes int64) {
	b.mu.Lock()
	b.usage.MaxCount, b.usage.MaxBytes = maxCount, maxBytes
	b.serveAndUnlock(nil)
}

// Usage returns what is held now.
func (b *Budget) Usage() Usage {
	b.mu.Lock()
	defer b.mu.Unlock()
	u := b.usage
	u.Waiting = len(b.waiters)
	return u
}

// Admits reports whether one more holder of n bytes fits.
func (u *Usage) Admits(n int64) bool {
	return u.Count == 0 ||
		(u.MaxCount == 0 || u.Count < u.MaxCount) && (u.MaxBytes == 0 || n <= u.MaxBytes-u.Bytes)
}

// Add changes what is held.
func (u *Usage) Add(count, bytes int64) {
	u.Count += count
	u.Bytes += bytes
}

func (b *Budget) admits(n int64) bool { return b.usage.Count == b.parked || b.usage.Admits(n) }

func (b *Budget) giveBack(n int64) {
	if b.usage.Count == 0 || b.usage.Bytes < n {
		b.mu.Unlock()
		panic("budget: released more than was acquired")
	}
	b.usage.Add(-1, -n)
}

// nextWaiter returns the index of the waiter whose turn it is.
func (b *Budget) nextWaiter() int {
	for i, s := range b.waiters {
		if s.priority != b.waiters[0].priority {
			break
		}
		if !s.hasItsPart() {
			return i
		}
	}
	return 0
}

// serveAndUnlock grants what fits, and wakes all but the caller. It reports whether the caller was served.
func (b *Budget) serveAndUnlock(caller *Share) (served bool) {
	if !b.contended.Load() {
		b.mu.Unlock()
		return false
	}
	woken := make([]*Share, 0, 4)
	for len(b.waiters) > 0 {
		i := b.nextWaiter()
		s := b.waiters[i]
		if !b.admits(s.wanted) {
			break
		}
		b.waiters = slices.Delete(b.waiters, i, i+1)
		s.take(s.wanted)
		if s.queued = false; s == caller {
			served = true
		} else {
			s.granted, woken = true, append(woken, s)
		}
	}
	b.contended.Store(len(b.waiters) > 0)
	b.mu.Unlock()
	for _, s := range woken {
		s.wake()
	}
	return served
}
