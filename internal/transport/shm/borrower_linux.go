package shm

import (
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"github.com/goxio/goxio/internal/race"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/mempool"
)

// A borrower makes buffers of the peer's loans and gives the loans back.
//
// mu is a leaf lock. Giving back does without it.
type borrower struct {
	memory   mapping
	own      *segment
	held     [maxLoans]atomic.Bool
	returned atomic.Uint64 // entries claimed in our returns

	mu       sync.Mutex
	closed   bool
	releases [maxLoans]func() // kept, so that borrow does not allocate
}

func newBorrower(memory []byte, own *segment) *borrower {
	b := &borrower{own: own}
	b.memory.init(memory)
	return b
}

func (b *borrower) borrow(loan transport.Loan, n int) (*mempool.Buffer, error) {
	size := uint64(len(b.memory.bytes))
	if loan.ID >= maxLoans || n < 0 || loan.Offset > size || uint64(n) > size-loan.Offset {
		return nil, fmt.Errorf("%w: loan %d has %d bytes at offset %d, in an arena of %d", errProtocol, loan.ID, n, loan.Offset, size)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil, net.ErrClosed
	}
	if b.held[loan.ID].Swap(true) {
		return nil, fmt.Errorf("%w: it made loan %d twice", errProtocol, loan.ID)
	}
	if id := loan.ID; b.releases[id] == nil {
		b.releases[id] = func() { b.giveBack(id) }
	}
	b.memory.retain()
	return mempool.Wrap(b.memory.bytes[loan.Offset:][:n], b.releases[loan.ID]), nil
}

// giveBack cannot overrun an honest lender, who reuses an id only after reading its return.
func (b *borrower) giveBack(id uint32) {
	b.held[id].Store(false)
	race.Order()
	index := b.returned.Add(1) - 1
	b.own.control.returns[index%maxLoans].Store(tagged(index, id))
	b.memory.release()
}

func (b *borrower) close() {
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()
	b.memory.release()
}
