// Package budget limits how much of something is held at once, by count and by bytes.
// It serves windows, throttles and pool limits.
package budget

import (
	"context"
	"slices"
	"sync"
)

// A Budget admits holders first come, first served, so small ones never starve a
// large one. One that exceeds the whole byte limit is admitted alone.
//
// mu is a leaf lock: wake-ups run after it is released.
type Budget struct {
	mu      sync.Mutex
	usage   Usage
	waiters []*Waiter
}

// Usage is a snapshot of a Budget. A limit of zero is no limit.
type Usage struct {
	Count, MaxCount int64
	Bytes, MaxBytes int64
	Waiting         int
}

// A Waiter is a place in the queue, for callers that must not block.
type Waiter struct {
	// Wake says that Request will now succeed. It runs inside whichever call made
	// room, under that caller's locks, so it must do no more than signal.
	Wake func()

	bytes           int64
	queued, granted bool
}

// New returns a budget with the given limits. Zero is no limit.
func New(maxCount, maxBytes int64) *Budget {
	return &Budget{usage: Usage{MaxCount: maxCount, MaxBytes: maxBytes}}
}

// TryAcquire takes one place and n bytes if nobody is ahead and they fit.
func (b *Budget) TryAcquire(n int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.waiters) == 0 && b.take(n)
}

// Request is TryAcquire that queues w on failure. Call it again, with the same n,
// after w.Wake; or give up with Cancel.
func (b *Budget) Request(w *Waiter, n int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case w.granted:
		w.granted = false
		return true
	case w.queued:
		return false
	case len(b.waiters) == 0 && b.take(n):
		return true
	}
	w.bytes, w.queued = n, true
	b.waiters = append(b.waiters, w)
	return false
}

// Cancel withdraws w, and gives back whatever was set aside for it.
func (b *Budget) Cancel(w *Waiter) {
	b.mu.Lock()
	if w.queued {
		i := slices.Index(b.waiters, w)
		b.waiters = slices.Delete(b.waiters, i, i+1)
	} else if w.granted {
		b.usage.Count--
		b.usage.Bytes -= w.bytes
	}
	w.queued, w.granted = false, false
	b.admitAndUnlock()
}

// Acquire waits for one place and n bytes.
func (b *Budget) Acquire(ctx context.Context, n int64) error {
	if b.TryAcquire(n) {
		return nil
	}
	ready := make(chan struct{})
	w := &Waiter{Wake: func() { close(ready) }}
	if b.Request(w, n) {
		return nil
	}
	select {
	case <-ready:
		return nil
	case <-ctx.Done():
		b.Cancel(w)
		return context.Cause(ctx)
	}
}

// Release gives back one place and n bytes.
func (b *Budget) Release(n int64) {
	b.mu.Lock()
	if b.usage.Count == 0 || b.usage.Bytes < n {
		b.mu.Unlock()
		panic("budget: released more than was acquired")
	}
	b.usage.Count--
	b.usage.Bytes -= n
	b.admitAndUnlock()
}

// SetLimits changes the limits. What is held stays held.
func (b *Budget) SetLimits(maxCount, maxBytes int64) {
	b.mu.Lock()
	b.usage.MaxCount, b.usage.MaxBytes = maxCount, maxBytes
	b.admitAndUnlock()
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

func (b *Budget) take(n int64) bool {
	if !b.usage.Admits(n) {
		return false
	}
	b.usage.Count++
	b.usage.Bytes += n
	return true
}

func (b *Budget) admitAndUnlock() {
	wakes := make([]func(), 0, 4)
	for _, w := range b.waiters {
		if !b.take(w.bytes) {
			break
		}
		w.queued, w.granted = false, true
		wakes = append(wakes, w.Wake)
	}
	if len(wakes) > 0 {
		b.waiters = slices.Delete(b.waiters, 0, len(wakes))
	}
	b.mu.Unlock()
	for _, wake := range wakes {
		wake()
	}
}
