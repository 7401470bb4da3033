package shm

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/goxio/goxio/internal/race"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/mempool"
)

// unitSize is the grain of an arena. Blocks start on a page, as O_DIRECT needs.
const unitSize = 16 << 10

// An arena hands out blocks of our own segment and tracks their loans. All its books are
// in private memory: the peer contributes only the ids of loans that it is done with.
//
// mu is a leaf lock, and is not held while a payload is copied.
type arena struct {
	memory mapping
	peer   *segment

	mu        sync.Mutex
	closed    bool
	space     freeSpace
	units     []unit
	loans     [maxLoans]*unit // the block of each loan that is out
	idleIDs   []uint32
	collected uint64 // entries taken from the peer's returns
}

// A unit names the first unit of its block, which holds the block's state.
type unit struct {
	first   *unit
	extent  extent
	holds   int    // loans, and one for the buffer of Alloc
	release func() // for that buffer; kept, so that Alloc does not allocate
}

func newArena(memory []byte, peer *segment) *arena {
	count := len(memory) / unitSize
	a := &arena{peer: peer, space: freeSpace{{0, count}}, units: make([]unit, count), idleIDs: make([]uint32, maxLoans)}
	a.memory.init(memory)
	for id := range a.idleIDs {
		a.idleIDs[id] = uint32(id)
	}
	return a
}

func (a *arena) alloc(n int) (*mempool.Buffer, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.collect(); err != nil || a.closed {
		return nil, err
	}
	block := a.take(n)
	if block == nil {
		return nil, nil
	}
	if block.release == nil {
		block.release = a.releaser(block)
	}
	block.holds++
	a.memory.retain()
	return mempool.Wrap(a.memory.bytes[block.extent.start*unitSize:][:n], block.release), nil
}

func (a *arena) releaser(block *unit) func() {
	return func() {
		a.mu.Lock()
		a.drop(block)
		a.mu.Unlock()
		a.memory.release()
	}
}

func (a *arena) lend(p []byte) (loan transport.Loan, ok bool, err error) {
	a.mu.Lock()
	if err := a.collect(); err != nil || a.closed || len(a.idleIDs) == 0 {
		a.mu.Unlock()
		return loan, false, err
	}
	block, offset := a.find(p)
	inPlace := block != nil
	if !inPlace {
		if block = a.take(len(p)); block == nil {
			a.mu.Unlock()
			return loan, false, nil
		}
		offset = block.extent.start * unitSize
		a.memory.retain()
	}
	last := len(a.idleIDs) - 1
	loan = transport.Loan{ID: a.idleIDs[last], Offset: uint64(offset)}
	a.idleIDs, a.loans[loan.ID] = a.idleIDs[:last], block
	block.holds++
	a.mu.Unlock()
	if !inPlace {
		copy(a.memory.bytes[offset:], p)
		a.memory.release()
	}
	return loan, true, nil
}

// collect ends the loans that the peer has given back.
func (a *arena) collect() error {
	for ; !a.closed; a.collected++ {
		id, ok := untag(a.collected, a.peer.control.returns[a.collected%maxLoans].Load())
		if !ok {
			break
		}
		if id >= maxLoans || a.loans[id] == nil {
			return fmt.Errorf("%w: it gave back loan %d, which is not out", errProtocol, id)
		}
		race.Order()
		a.drop(a.loans[id])
		a.loans[id], a.idleIDs = nil, append(a.idleIDs, id)
	}
	return nil
}

// find returns the block that p lies in, if there is one, and p's offset in the arena.
func (a *arena) find(p []byte) (*unit, int) {
	offset := uintptr(unsafe.Pointer(unsafe.SliceData(p))) - uintptr(unsafe.Pointer(&a.memory.bytes[0]))
	if offset >= uintptr(len(a.memory.bytes)) {
		return nil, 0
	}
	block := a.units[offset/unitSize].first
	if block == nil || block.holds == 0 || int(offset)+len(p) > block.extent.end*unitSize {
		return nil, 0
	}
	return block, int(offset)
}

func (a *arena) take(n int) *unit {
	if n < 0 || n > len(a.memory.bytes) {
		return nil
	}
	e, ok := a.space.take(max(1, (n+unitSize-1)/unitSize))
	if !ok {
		return nil
	}
	block := &a.units[e.start]
	block.extent = e
	for i := e.start; i < e.end; i++ {
		a.units[i].first = block
	}
	return block
}

func (a *arena) drop(block *unit) {
	if block.holds--; block.holds == 0 {
		a.space.give(block.extent)
	}
}

// close hands out no block again, so what the peer has borrowed stays as it is.
func (a *arena) close() {
	a.mu.Lock()
	a.closed = true
	a.mu.Unlock()
	a.memory.release()
}
