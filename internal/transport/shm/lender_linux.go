package shm

import (
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/mempool"
)

var _ transport.Lender = (*handle)(nil)

func (h *handle) Trusted() bool { return h.trusted }

func (h *handle) Alloc(n int) *mempool.Buffer {
	if h.failure.Err() != nil {
		return nil
	}
	b, err := h.arena.alloc(n)
	if err != nil {
		_ = h.fail(err) // the next Read or Write reports it
	}
	return b
}

// Lend knows a buffer of Alloc by its address, and counts the loan on the arena's block.
// So it holds no reference to b, whose owner need not wait for a loan to be collected.
func (h *handle) Lend(_ *mempool.Buffer, p []byte) (transport.Loan, bool) {
	if h.failure.Err() != nil {
		return transport.Loan{}, false
	}
	loan, ok, err := h.arena.lend(p)
	if err != nil {
		_ = h.fail(err) // the next Read or Write reports it
	}
	return loan, ok
}

func (h *handle) Borrow(loan transport.Loan, n int) (*mempool.Buffer, error) {
	if err := h.failure.Err(); err != nil {
		return nil, err
	}
	b, err := h.borrower.borrow(loan, n)
	if err != nil {
		return nil, h.fail(err)
	}
	return b, nil
}
