package mempool

import (
	"sync"
	"sync/atomic"

	"github.com/goxio/goxio/internal/race"
)

// poison fills freed pool buffers in the race build, where a late reader then fails visibly.
const poison = 0xdb

// A Buffer is a run of bytes with a reference count. Whoever gets one holds a reference.
// Its methods are safe from any goroutine that holds one.
type Buffer struct {
	refs  atomic.Int32
	era   uint32 // see cohort
	bytes []byte
	slab  *slab
	free  func()
}

var wrappers = sync.Pool{New: func() any { return new(Buffer) }}

// Wrap makes a Buffer of memory that the caller owns. free, unless nil, runs at the last
// release, on any goroutine and possibly inside the library: it must do no more than
// signal. Adapters reach such a buffer only through a copy; see Region.
func Wrap(memory []byte, free func()) *Buffer {
	b := wrappers.Get().(*Buffer)
	b.bytes, b.free = memory, free
	b.refs.Store(1)
	return b
}

// Bytes returns the buffer's memory, which is valid while a reference is held.
func (b *Buffer) Bytes() []byte { return b.bytes[:len(b.bytes):len(b.bytes)] }

// Len returns the size that was asked for.
func (b *Buffer) Len() int { return len(b.bytes) }

// Retain adds a reference. It panics if the buffer was already freed.
func (b *Buffer) Retain() {
	if b.refs.Add(1) <= 1 {
		panic("mempool: Retain of a freed buffer")
	}
}

// Release drops a reference; the last one frees the buffer. It panics if there was none.
func (b *Buffer) Release() {
	if refs := b.refs.Add(-1); refs <= 0 {
		b.recycle(refs)
	}
}

func (b *Buffer) recycle(refs int32) {
	if refs < 0 {
		panic("mempool: buffer released twice")
	}
	if b.slab != nil && b.slab.pool != nil {
		if race.Enabled {
			fill(b.bytes, poison)
		}
		b.slab.pool.put(b)
		return
	}
	free := b.free
	b.bytes, b.slab, b.free = nil, nil, nil
	wrappers.Put(b)
	if free != nil {
		free()
	}
}

func fill(p []byte, v byte) {
	if len(p) > 0 {
		p[0] = v
	}
	for done := 1; done < len(p); done *= 2 {
		copy(p[done:], p[:done])
	}
}

// A Segment is a run of bytes, with the buffer that holds them. For a plain slice, Buffer is nil.
type Segment struct {
	Bytes  []byte
	Buffer *Buffer
}

// Segment returns all of b as a Segment. It adds no reference.
func (b *Buffer) Segment() Segment { return Segment{Bytes: b.Bytes(), Buffer: b} }
