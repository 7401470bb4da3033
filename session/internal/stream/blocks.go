package stream

import (
	"math/bits"
	"sync"

	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/mempool"
)

// A stream's bytes lie in blocks of the heap, whose sizes are powers of two. They stay readable
// after the session has ended, so a stream that nobody closes must not hold the pool's memory.
const (
	smallestShift = 9
	largestShift  = 18 // wire.MaxStreamChunk
)

type block struct {
	memory []byte
	free   func()
}

var spareBlocks [largestShift + 1]sync.Pool

// newPiece returns n bytes at the start of a block. Their capacity is the block's.
func newPiece(n int) mempool.Segment {
	shift := max(bits.Len(uint(n-1)), smallestShift)
	b, _ := spareBlocks[shift].Get().(*block)
	if b == nil {
		b = &block{memory: make([]byte, 1<<shift)}
		b.free = func() { spareBlocks[shift].Put(b) }
	}
	return mempool.Segment{Bytes: b.memory[:n], Buffer: mempool.Wrap(b.memory, b.free)}
}

// A queue is bytes in order. It alone refers to its pieces, and so may extend the last.
type queue struct{ ring.Ring[mempool.Segment] }

// add copies p, which fits one block.
func (q *queue) add(p []byte) {
	var grown int
	if q.Len() > 0 {
		last := q.At(q.Last())
		n := min(len(p), cap(last.Bytes)-len(last.Bytes))
		last.Bytes, p = append(last.Bytes, p[:n]...), p[n:]
		grown = min(2*cap(last.Bytes), 16<<10) // many small additions make few pieces
	}
	if len(p) > 0 {
		piece := newPiece(max(len(p), grown))
		piece.Bytes = append(piece.Bytes[:0], p...)
		q.Push(piece)
	}
}

// drop empties the queue, and returns how many bytes it had.
func (q *queue) drop() (n int) {
	for q.Len() > 0 {
		piece := q.Pop()
		n += len(piece.Bytes)
		piece.Buffer.Release()
	}
	q.Reset(0)
	return n
}
