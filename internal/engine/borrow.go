package engine

import (
	"bytes"
	"sync"

	"github.com/goxio/goxio/mempool"
)

// A blocked caller cannot touch its slices, so the record of a large call refers to them where it
// would otherwise copy them. Reclaim ends that, and copies only what the carrier may yet read.

// mayBorrow reports whether a request with so much plain data needs no copy. The links that
// lend or place memory need one, into memory of their own.
func (o *Outbox) mayBorrow(op *Op, plain int) bool {
	x := o.x
	return op.Waiter != nil && op.Draft == nil && plain > x.shared.Small && x.byteStream && x.terms.Replies
}

// borrow is hold, without the copies of data.
func (m *Outgoing) borrow(header []byte, data []mempool.Segment) {
	m.Header, _ = keep(m.take(len(header)), header)
	m.Data, m.counted, m.short = append(m.segments[:0], data...), true, false
	for _, segment := range data {
		if segment.Buffer != nil {
			segment.Buffer.Retain()
		}
	}
}

func (w *Waiter) lend(m *Outgoing) { m.owner, w.borrower, w.lent = w, m, true }

// Readers returns nil unless the plain segments are a caller's. Whoever reads those without
// the lock must count among the result meanwhile, and must not block.
func (m *Outgoing) Readers() *sync.WaitGroup {
	if m.owner == nil {
		return nil
	}
	return &m.owner.readers
}

func (m *Outgoing) endLoan() {
	if m.owner != nil {
		m.owner.borrower, m.owner = nil, nil
	}
}

// Reclaim follows a blocked caller's outcome. Once it returns, nothing reads the caller's slices.
func (o *Outbox) Reclaim(w *Waiter) {
	if !w.lent {
		return
	}
	o.x.mu.Lock()
	if m := w.borrower; m != nil { // it was answered before it was acknowledged
		for i := range m.Data {
			if segment := &m.Data[i]; segment.Buffer == nil {
				segment.Bytes = bytes.Clone(segment.Bytes)
			}
		}
		m.endLoan()
	}
	o.x.mu.Unlock()
	w.readers.Wait()
	w.lent = false
}
