package core

import (
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

const (
	// BatchBytes of frames fill a batch, and so does batchPayload of referenced data. Both
	// bound how long a control frame waits for the next one. TCP works on a write in segments of
	// just under 64 KiB, each at much the same cost; with the frame that fills it, a batch makes two.
	BatchBytes   = 110 << 10
	batchPayload = 256 << 10
	batchPieces  = 64
	// Writes this large cost TCP a fifth less for each byte.
	lonePayload = 1 << 20
)

// A Batch is one write: frames, with large payloads among them by reference.
type Batch struct {
	// Frames is appended to directly.
	Frames []byte
	// Lone says that the link has one session, so that a larger batch delays no other.
	Lone bool
	// Written, if set, runs once the handle has taken the whole batch.
	Written func()

	cut     int // Frames[:cut] is in pieces
	payload int
	pieces  []transport.Piece
	written int // pieces[:written] are done with

	borrowed []borrowing
	kept     []byte
}

// NewBatch returns a batch whose Frames need not grow.
func NewBatch() *Batch {
	return &Batch{Frames: make([]byte, 0, BatchBytes+2*(wire.MaxHead+wire.MaxBody))}
}

// Full reports whether the batch should be written before more is added.
func (b *Batch) Full() bool {
	return len(b.Frames) >= BatchBytes || len(b.pieces) >= batchPieces ||
		b.payload >= batchPayload && (!b.Lone || b.payload >= lonePayload)
}

// Refer adds a payload without copying it, and holds its buffer until it is written.
func (b *Batch) Refer(data mempool.Segment, placed bool, target transport.Target) {
	b.seal()
	data.Buffer.Retain()
	b.payload += len(data.Bytes)
	b.pieces = append(b.pieces, transport.Piece{Bytes: data.Bytes, Buffer: data.Buffer, Placed: placed, Target: target})
}

// Charge counts n bytes that were made ready beside the batch, and wait for it.
func (b *Batch) Charge(n int) { b.payload += n }

// Pending returns what is still to be written.
func (b *Batch) Pending() []transport.Piece {
	b.seal()
	return b.pieces[b.written:]
}

// Advance drops n written bytes, and reports whether that emptied the batch for reuse.
func (b *Batch) Advance(n int) (empty bool) {
	for ; b.written < len(b.pieces); b.written++ {
		p := &b.pieces[b.written]
		if n < len(p.Bytes) {
			p.Bytes = p.Bytes[n:]
			p.Target.Addr += uint64(n)
			return false
		}
		n -= len(p.Bytes)
		if p.Buffer != nil {
			p.Buffer.Release()
			*p = transport.Piece{}
		}
	}
	if len(b.borrowed) > 0 {
		b.Keep()
	}
	b.Frames, b.pieces, b.kept = b.Frames[:0], b.pieces[:0], b.kept[:0]
	b.cut, b.payload, b.written = 0, 0, 0
	if written := b.Written; written != nil {
		b.Written = nil
		written()
	}
	return true
}

// Discard empties the batch.
func (b *Batch) Discard() {
	b.seal()
	b.Written = nil
	b.Advance(len(b.Frames) + b.payload)
}

func (b *Batch) seal() {
	if b.cut < len(b.Frames) {
		b.pieces = append(b.pieces, transport.Piece{Bytes: b.Frames[b.cut:]})
		b.cut = len(b.Frames)
	}
}
