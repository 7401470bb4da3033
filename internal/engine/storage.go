package engine

import (
	"math/bits"
	"sync"
)

const (
	minScratchShift = 8
	maxScratchShift = 15 // holds the largest header and body together
	// PageSize is what Options.Align aligns to.
	PageSize = 4 << 10
)

// Go aligns an allocation of a page or more whose size is a power of two, which AlignData relies on.
var scratch [maxScratchShift - minScratchShift + 1]sync.Pool

// A storage holds a message's copy of small data. It is on the heap, not in the pool,
// so that small messages flow while large ones have the pool exhausted; windows and send
// queues bound it.
type storage struct {
	small    [128]byte
	borrowed *[]byte
}

// take returns an empty slice with room for n bytes.
func (st *storage) take(n int) []byte {
	if n <= len(st.small) {
		return st.small[:0]
	}
	return st.borrow(n)
}

func (st *storage) borrow(n int) []byte {
	shift := max(bits.Len(uint(n-1)), minScratchShift)
	if st.borrowed, _ = scratch[shift-minScratchShift].Get().(*[]byte); st.borrowed == nil {
		p := make([]byte, 0, 1<<shift)
		st.borrowed = &p
	}
	return *st.borrowed
}

func (st *storage) free() {
	if st.borrowed != nil {
		st.giveBack()
	}
}

// giveBack is kept out of free, so that free can be inlined.
//
//go:noinline
func (st *storage) giveBack() {
	scratch[bits.Len(uint(cap(*st.borrowed)-1))-minScratchShift].Put(st.borrowed)
	st.borrowed = nil
}

// keep appends p to room, and returns the copy and what room has become.
func keep(room, p []byte) (kept, rest []byte) {
	start := len(room)
	room = append(room, p...)
	return room[start:len(room):len(room)], room
}
