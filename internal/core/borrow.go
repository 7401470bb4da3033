package core

import (
	"sync"

	"github.com/goxio/goxio/internal/transport"
)

// A batch can refer to a blocked caller's plain slice, but only for a write that does not block.
// So the caller, who must wait for that before it returns, never waits for a peer.

type borrowing struct {
	piece   int
	readers *sync.WaitGroup
}

// Borrow is Refer for a plain slice. The batch counts among readers until it is written, or kept.
func (b *Batch) Borrow(p []byte, readers *sync.WaitGroup) {
	b.seal()
	readers.Add(1)
	b.borrowed = append(b.borrowed, borrowing{len(b.pieces), readers})
	b.payload += len(p)
	b.pieces = append(b.pieces, transport.Piece{Bytes: p})
}

// Keep copies what is borrowed and not yet written. A writer calls it before it waits.
func (b *Batch) Keep() {
	for _, loan := range b.borrowed {
		piece, start := &b.pieces[loan.piece], len(b.kept)
		if loan.piece >= b.written {
			b.kept = append(b.kept, piece.Bytes...)
		}
		piece.Bytes = b.kept[start:]
		loan.readers.Done()
	}
	clear(b.borrowed)
	b.borrowed = b.borrowed[:0]
}
