package shm

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/goxio/goxio/internal/transport"
)

// A ring holds records. Each starts a cell with a head word, its length tagged with the
// cell's number since the stream began, and none wraps. The reader polls the next head, so
// a small message moves only its own cache lines. Positions count bytes and never wrap.
const (
	headSize = 8
	// firstLine is how much of a record shares a cache line with its head.
	firstLine = 64 - headSize
	// maxRecord lets the reader copy out the start of a long write while the rest is copied in.
	maxRecord = 32<<10 - headSize
	// publishEvery is how far the reader gets before it tells the writer.
	publishEvery = ringSize / 4
)

func (c *control) word(position uint64) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Pointer(&c.ring[position%ringSize]))
}

// record returns the length of the record at position, if it has been written.
func (c *control) record(position uint64) (length uint32, ok bool) {
	return untag(position/cellSize, c.word(position).Load())
}

func footprint(length int) uint64 { return uint64(headSize+length+cellSize-1) &^ (cellSize - 1) }

// A ringWriter belongs to the handle's writing goroutine.
type ringWriter struct {
	own, peer *control
	position  uint64
	consumed  uint64 // the reader's position when last looked at
}

func (w *ringWriter) room() int { return ringSize - int(w.position-w.consumed) }

// refresh looks at the reader's position, which costs a cache miss.
func (w *ringWriter) refresh() error {
	consumed := w.peer.consumed.Load()
	if consumed < w.consumed || consumed > w.position || consumed%cellSize != 0 {
		return fmt.Errorf("%w: it claims to have read %d bytes, outside %d to %d", errProtocol, consumed, w.consumed, w.position)
	}
	w.consumed = consumed
	return nil
}

// write starts a record with each piece.
func (w *ringWriter) write(pieces []transport.Piece) (written int, err error) {
	for i := range pieces {
		for p := pieces[i].Bytes; len(p) > 0; {
			length := min(len(p), maxRecord, ringSize-int(w.position%ringSize)-headSize)
			if w.room() < headSize+length {
				if err := w.refresh(); err != nil || w.room() == 0 {
					return written, err
				}
				length = min(length, w.room()-headSize)
			}
			w.put(p[:length])
			p, written = p[length:], written+length
		}
	}
	return written, nil
}

func (w *ringWriter) put(p []byte) {
	body := w.own.ring[w.position%ringSize+headSize:]
	next := w.position + footprint(len(p))
	// A payload of the last lap may happen to look like the next record's head.
	if _, mistakable := w.own.record(next); mistakable {
		w.own.word(next).Store(^tagged(next/cellSize, 0))
	}
	// The line that the reader polls is written last, so that it is taken from it only once.
	if len(p) > firstLine {
		copy(body[firstLine:], p[firstLine:])
		*(*[firstLine]byte)(body) = [firstLine]byte(p)
	} else {
		copy(body, p)
	}
	w.own.word(w.position).Store(tagged(w.position/cellSize, uint32(len(p))))
	w.position = next
}

// A ringReader belongs to the handle's reading goroutine.
type ringReader struct {
	own, peer *control
	position  uint64 // of the record being read, or else of the next
	length    int    // of the record being read, or else 0
	taken     int
	published uint64
}

func (r *ringReader) ready() bool {
	_, ok := r.peer.record(r.position)
	return ok || r.length > 0
}

// read copies out what has arrived. It loads each head once, so the peer cannot change a
// length after its check.
func (r *ringReader) read(dst []byte) (n int, err error) {
	for n < len(dst) {
		start := int(r.position%ringSize) + headSize
		if r.length == 0 {
			length, ok := r.peer.record(r.position)
			if !ok {
				break
			}
			if length == 0 || length > uint32(min(maxRecord, ringSize-start)) {
				return 0, fmt.Errorf("%w: a record of %d bytes at position %d", errProtocol, length, r.position)
			}
			r.length = int(length)
		}
		copied := copy(dst[n:], r.peer.ring[start+r.taken:start+r.length])
		n += copied
		if r.taken += copied; r.taken == r.length {
			r.position += footprint(r.length)
			r.length, r.taken = 0, 0
		}
	}
	return n, nil
}

// publish makes room for the writer, now and then, and reports whether it did. The writer
// cannot starve: when the ring is full, most of it is really unread.
func (r *ringReader) publish() bool {
	if r.position-r.published < publishEvery {
		return false
	}
	r.published = r.position
	r.own.consumed.Store(r.position)
	return true
}
