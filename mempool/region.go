package mempool

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// A Region is memory of the program's own, such as a cache arena, whose parts are used
// like pool buffers. It is registered once with each device that needs it.
type Region struct {
	slab    slab
	release func()
	idle    chan struct{} // closed once the region is closed and no buffer is left

	mu      sync.Mutex
	buffers int
	closed  bool
}

// NewRegion adopts memory, which must be a mapping outside the Go heap and stay mapped
// until Close has succeeded.
func NewRegion(memory []byte) (*Region, error) {
	if len(memory) == 0 {
		return nil, errors.New("mempool: a region cannot be empty")
	}
	r := &Region{slab: slab{memory: memory}, idle: make(chan struct{})}
	r.release = r.put
	return r, nil
}

// Buffer returns a buffer for n bytes at offset, with one reference. free, unless nil,
// is as for Wrap.
func (r *Region) Buffer(offset, n int, free func()) (*Buffer, error) {
	if offset < 0 || n < 0 || n > len(r.slab.memory)-offset {
		return nil, fmt.Errorf("mempool: %d bytes at offset %d lie outside a region of %d", n, offset, len(r.slab.memory))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil, ErrClosed
	}
	r.buffers++
	release := r.release
	if free != nil {
		release = func() { free(); r.put() }
	}
	b := Wrap(r.slab.memory[offset:][:n], release)
	b.slab = &r.slab
	return b, nil
}

// Close waits until every buffer is released, then deregisters the memory. Once it has
// returned nil, nothing touches the memory again.
func (r *Region) Close(ctx context.Context) error {
	r.mu.Lock()
	if !r.closed && r.buffers == 0 {
		close(r.idle)
	}
	r.closed = true
	inUse := r.buffers > 0
	r.mu.Unlock()
	if inUse {
		select {
		case <-r.idle:
		case <-ctx.Done():
			return fmt.Errorf("mempool: the region's buffers are still held: %w", context.Cause(ctx))
		}
	}
	r.slab.deregister()
	return nil
}

func (r *Region) put() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.buffers--; r.buffers == 0 && r.closed {
		close(r.idle)
	}
}
