package mempool

import (
	"fmt"
	"math/bits"
	"slices"
	"sync/atomic"
)

const (
	pageSize      = 4 << 10
	hugePageSize  = 2 << 20
	maxIdleSlab   = 128 << 20 // a larger slab is unmapped as soon as it is free
	maxBufferSize = 1 << 36
	maxPerSlab    = 1024

	minShift   = 6  // the smallest class is 64 bytes
	fineShift  = 14 // above 16 KiB there are four classes to a doubling
	classCount = fineShift - minShift + 1 + 4*(36-fineShift)
)

// classOf returns the smallest class that holds n bytes.
func classOf(n int) (index, size int) {
	shift := bits.Len(uint(max(n, 1<<minShift) - 1))
	if shift <= fineShift {
		return shift - minShift, 1 << shift
	}
	step := 1 << (shift - 3)
	steps := (n + step - 1) / step // 5 to 8
	return fineShift - minShift + 4*(shift-fineShift-1) + steps - 4, steps * step
}

type class struct {
	size  int
	slabs []*slab
	free  []*Buffer
}

// A slab is one mapping, and the unit of registration. That of a Region has no pool.
type slab struct {
	memory        []byte
	pool          *Pool
	class         *class
	inUse         int
	stale         bool // nobody has used it since the last sweep
	pages         pageKind
	registrations atomic.Pointer[[]registration]
}

type pageKind uint8

const (
	ordinaryPages pageKind = iota
	transparentHugePages
	reservedHugePages
)

// grow adds a slab to c if the limit allows it.
func (p *Pool) grow(c *class, size int) error {
	// No slab of small buffers takes more than a sixteenth of the pool.
	count := max(1, min(int(min(hugePageSize, p.Limit()/16))/size, maxPerSlab))
	length := (count*size + pageSize - 1) &^ (pageSize - 1)
	if p.reclaim(int64(length)); !p.mapped.Admits(int64(length)) {
		return nil
	}
	s := &slab{pool: p, class: c}
	var err error
	if p.hugePages && length >= hugePageSize {
		var fallback error
		if s.memory, s.pages, fallback, err = mapHuge(length); fallback != nil {
			p.hugeFallback = fallback
		}
	} else {
		s.memory, err = mapOrdinary(length)
	}
	if err != nil {
		return fmt.Errorf("mempool: mapping %d bytes: %w", length, err)
	}
	p.mapped.Count++
	p.mapped.Bytes += int64(length)
	c.size = size
	c.slabs = append(c.slabs, s)
	buffers := make([]Buffer, count)
	for i := count - 1; i >= 0; i-- {
		b := &buffers[i]
		b.slab, b.bytes = s, s.memory[i*size:][:size:size]
		c.free = append(c.free, b)
	}
	return nil
}

// reclaim unmaps idle slabs, largest first, until n more bytes fit or none is left.
func (p *Pool) reclaim(n int64) {
	for i := classCount - 1; i >= 0 && !p.mapped.Admits(n); i-- {
		for _, s := range slices.Clone(p.classes[i].slabs) {
			if s.inUse == 0 && !p.mapped.Admits(n) {
				p.unmap(s)
			}
		}
	}
}

func (p *Pool) unmap(s *slab) {
	c := s.class
	c.slabs = slices.DeleteFunc(c.slabs, func(other *slab) bool { return other == s })
	c.free = slices.DeleteFunc(c.free, func(b *Buffer) bool { return b.slab == s })
	p.mapped.Count--
	p.mapped.Bytes -= int64(len(s.memory))
	s.deregister()
	unmap(s.memory)
}
