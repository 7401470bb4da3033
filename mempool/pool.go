// Package mempool hands out reference-counted buffers from memory that the garbage
// collector does not manage, so that an adapter or the kernel can work on them in place.
//
// A pool maps slabs as it needs them, up to a hard limit, and cuts each into buffers of
// one size class. It unmaps those that have been idle for a few seconds.
// Buffers of 4 KiB and more start on a page boundary, as O_DIRECT needs.
// A new buffer's contents are unspecified.
package mempool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/goxio/goxio/internal/budget"
)

// DefaultLimit is the limit of a pool whose Config sets none.
const DefaultLimit = 4 << 30

var (
	// ErrExhausted says that the pool is at its limit for now.
	ErrExhausted = errors.New("mempool: pool is exhausted")
	// ErrTooLarge says that a size can never be served.
	ErrTooLarge = errors.New("mempool: size exceeds the pool's limit")
	// ErrClosed says that the pool or region was closed.
	ErrClosed = errors.New("mempool: closed")
)

// Config configures a Pool. The zero value is usable.
type Config struct {
	// Limit is the most memory that the pool ever maps. The default is DefaultLimit.
	Limit int64
	// NoHugePages keeps slabs on ordinary pages.
	NoHugePages bool
}

// A Pool is safe for use from any goroutine.
type Pool struct {
	hugePages bool

	mu           sync.Mutex // guards the rest, and each slab's count; taken before a Registrar's lock
	mapped       budget.Usage
	classes      [classCount]class
	waiters      []*waiter
	closed       bool
	sweepPlanned bool
	gets, misses uint64
	hugeFallback error
	oldest       cohort
}

type waiter struct {
	size   int
	result chan error
	buffer *Buffer
}

// New returns an empty pool.
func New(cfg Config) (*Pool, error) {
	if cfg.Limit == 0 {
		cfg.Limit = DefaultLimit
	}
	if cfg.Limit < pageSize {
		return nil, fmt.Errorf("mempool: a limit of %d bytes is less than one page", cfg.Limit)
	}
	return &Pool{hugePages: !cfg.NoHugePages, mapped: budget.Usage{MaxBytes: cfg.Limit &^ (pageSize - 1)}}, nil
}

// Limit returns the most memory that the pool maps, which is also its largest buffer.
func (p *Pool) Limit() int64 { return p.mapped.MaxBytes }

// TryGet returns a buffer of n bytes with one reference, or ErrExhausted.
func (p *Pool) TryGet(n int) (*Buffer, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.get(n)
}

// Get is TryGet that waits for memory. New slabs go to the waiters in order, but a
// later request may take a free buffer of its own size.
func (p *Pool) Get(ctx context.Context, n int) (*Buffer, error) {
	p.mu.Lock()
	b, err := p.get(n)
	if !errors.Is(err, ErrExhausted) {
		p.mu.Unlock()
		return b, err
	}
	w := &waiter{size: n, result: make(chan error, 1)}
	p.waiters = append(p.waiters, w)
	p.mu.Unlock()

	select {
	case err := <-w.result:
		return w.buffer, err
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.Index(p.waiters, w)
	if i < 0 {
		return w.buffer, <-w.result
	}
	p.waiters = slices.Delete(p.waiters, i, i+1)
	p.serveWaiters()
	return nil, fmt.Errorf("%w: %w", ErrExhausted, context.Cause(ctx))
}

// Close fails every waiter and unmaps the pool. A buffer that is still held stays
// valid, and its slab goes with the last release.
func (p *Pool) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.serveWaiters()
	p.reclaim(p.mapped.MaxBytes)
	return nil
}

func (p *Pool) get(n int) (*Buffer, error) {
	if n < 0 {
		return nil, fmt.Errorf("mempool: negative size %d", n)
	}
	if int64(n) > p.Limit() || n > maxBufferSize {
		return nil, fmt.Errorf("%w: %d bytes, limit %d", ErrTooLarge, n, min(p.Limit(), maxBufferSize))
	}
	b, err := p.take(n, len(p.waiters) == 0)
	if err != nil {
		p.misses++
	}
	return b, err
}

// take may map a slab only for the first in line, so that freed memory adds up for it.
func (p *Pool) take(n int, firstInLine bool) (*Buffer, error) {
	if p.closed {
		return nil, ErrClosed
	}
	index, size := classOf(n)
	c := &p.classes[index]
	if len(c.free) == 0 && firstInLine {
		if err := p.grow(c, int(min(int64(size), p.Limit()))); err != nil {
			return nil, err
		}
	}
	for len(c.free) == 0 {
		if index++; index == classCount || !firstInLine {
			return nil, ErrExhausted
		}
		c = &p.classes[index]
	}
	// Last in, first out: the newest buffer is the likeliest to be in cache.
	b := c.free[len(c.free)-1]
	c.free = c.free[:len(c.free)-1]
	b.bytes, b.era = b.bytes[:n], p.oldest.era
	b.refs.Store(1)
	b.slab.inUse, b.slab.stale = b.slab.inUse+1, false
	p.gets++
	return b, nil
}

func (p *Pool) put(b *Buffer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.oldest.release(b)
	s := b.slab
	s.class.free = append(s.class.free, b)
	if s.inUse--; s.inUse == 0 && (p.closed || len(s.memory) > maxIdleSlab) {
		p.unmap(s)
	} else if s.inUse == 0 {
		p.planSweep()
	}
	p.serveWaiters()
}

func (p *Pool) serveWaiters() {
	if len(p.waiters) == 0 {
		return
	}
	first := true
	p.waiters = slices.DeleteFunc(p.waiters, func(w *waiter) bool {
		b, err := p.take(w.size, first)
		if errors.Is(err, ErrExhausted) {
			first = false
			return false
		}
		w.buffer = b
		w.result <- err
		return true
	})
}
