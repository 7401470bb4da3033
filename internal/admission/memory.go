// Package admission decides when a message may take what peers share: a throttle, and the
// endpoint's pool.
//
// A received message takes, in this order: its throttle or else its session's held bytes,
// a promise if it is huge, and memory. Nobody waits for one of these while holding a later one.
package admission

import (
	"errors"
	"sync/atomic"

	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/mempool"
)

// Memory divides an endpoint's pool. Three uses last for as long as a peer pleases: copies
// of requests, copies of replies, and messages that cannot start yet. Each gets a quarter,
// so that the rest is there for work that can start.
type Memory struct {
	host core.Host
	pool *mempool.Pool
	part int64

	copies, replies, early atomic.Int64
	arrivals               atomic.Int64 // messages that have landed in the pool

	promises *budget.Budget // for huge requests that have yet to arrive
	// A reserve admits one message at a time from outside an exhausted pool.
	requestReserve, replyReserve *budget.Budget
}

// NewMemory returns the memory of an endpoint.
func NewMemory(host core.Host, pool *mempool.Pool) *Memory {
	return &Memory{
		host: host, pool: pool, part: pool.Limit() / 4,
		promises: budget.New(0, pool.Limit()/2), requestReserve: budget.New(1, 0), replyReserve: budget.New(1, 0),
	}
}

// Pool returns the pool.
func (m *Memory) Pool() *mempool.Pool { return m.pool }

// AddCopies accounts for the copies of requests that wait for their acknowledgement.
func (m *Memory) AddCopies(bytes int64) { m.copies.Add(bytes) }

// MayCopy reports whether the pool's part for copies of requests has room for n more bytes.
func (m *Memory) MayCopy(n int) bool {
	copies := m.copies.Load()
	return copies == 0 || copies+int64(n) <= m.part
}

// HoldsArrivals reports whether the pool holds any received message. Whoever has that may
// release it only after sending, so a sender cannot count on its memory.
func (m *Memory) HoldsArrivals() bool { return m.arrivals.Load() > 0 }

// AddReplies accounts for large replies that their peers have yet to take.
func (m *Memory) AddReplies(bytes int64) { m.replies.Add(bytes) }

// Replies returns their size.
func (m *Memory) Replies() int64 { return m.replies.Load() }

// Part returns a quarter of the pool.
func (m *Memory) Part() int64 { return m.part }

// ForReply returns memory for the copy of a reply, which can neither wait nor fail.
func (m *Memory) ForReply(n int) *mempool.Buffer { return m.poolOrHeap(n, m.Replies() < m.part) }

// ForRequest is ForReply for the copy of a request.
func (m *Memory) ForRequest(n int) *mempool.Buffer { return m.poolOrHeap(n, m.MayCopy(n)) }

func (m *Memory) poolOrHeap(n int, withinPart bool) *mempool.Buffer {
	if withinPart {
		if b, err := m.pool.TryGet(n); err == nil {
			return b
		}
	}
	return Heap(n)
}

// From alignedHeapSize on, Go aligns every allocation to a page.
const alignedHeapSize = 64 << 10

// Heap returns a page-aligned buffer from outside the pool.
func Heap(n int) *mempool.Buffer { return mempool.Wrap(make([]byte, n, max(n, alignedHeapSize)), nil) }

// A PoolWait is a place in the pool's own queue. Its owner's lock guards it, but for the
// result, which arrives on any goroutine.
type PoolWait struct {
	cancel func()
	result atomic.Pointer[allocation]
}

type allocation struct {
	buffer *mempool.Buffer
	err    error
}

var abandoned = new(allocation)

// Get returns n bytes of the pool. If it must wait, it returns nil and sets *wait: call it
// again after wake has run, or give up with Stop.
func (m *Memory) Get(n int, wait **PoolWait, wake func()) (*mempool.Buffer, error) {
	if w := *wait; w != nil {
		got := w.result.Load()
		if got == nil {
			return nil, nil
		}
		w.cancel()
		*wait = nil
		return got.buffer, got.err
	}
	if b, err := m.pool.TryGet(n); !errors.Is(err, mempool.ErrExhausted) {
		return b, err
	}
	w := new(PoolWait)
	*wait, w.cancel = w, m.host.Alloc(n, func(b *mempool.Buffer, err error) {
		if w.result.CompareAndSwap(nil, &allocation{b, err}) {
			wake()
		} else if b != nil {
			b.Release()
		}
	})
	return nil, nil
}

// Stop ends the wait, if there is one.
func Stop(wait **PoolWait) {
	if w := *wait; w != nil {
		*wait = nil
		got := w.result.Swap(abandoned)
		if w.cancel(); got != nil && got.buffer != nil {
			got.buffer.Release()
		}
	}
}
