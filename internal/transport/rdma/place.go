package rdma

import (
	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/mempool"
)

const (
	maxRequestSize = 1 << 20
	maxPlacing     = 4 << 20 // bytes of payloads that a later packet may have to wait behind
)

// placements holds the buffers of placed pieces until their requests have completed.
type placements struct {
	alarm   *alarm
	settler *settler
	held    ring.Ring[placement]
	bytes   int
}

type placement struct {
	buffer *mempool.Buffer
	length int
}

func (p *placements) full() bool { return p.bytes >= maxPlacing }

func (p *placements) empty() bool { return p.held.Len() == 0 }

func (p *placements) hold(b *mempool.Buffer, length int) {
	b.Retain()
	p.alarm.need()
	p.bytes += length
	p.held.Push(placement{b, length})
}

// write stages WRITEs of up to limit bytes each for a prefix of piece, whose local key is key.
func (p *placements) write(q *sendQueue, piece *transport.Piece, key uint32, limit int) (n int) {
	for n < len(piece.Bytes) && q.room() > reservedSends && !p.full() {
		part := piece.Bytes[n:min(len(piece.Bytes), n+limit)]
		p.hold(piece.Buffer, len(part))
		q.stage(verbs.SendRequest{Op: verbs.OpWrite, Addr: piece.Target.Addr + uint64(n), Key: piece.Target.Key}, verbs.Segment{Bytes: part, Key: key}, p)
		n += len(part)
	}
	return n
}

func (p *placements) retire() { p.settler.add(ending{buffer: p.pop()}) }

func (p *placements) pop() *mempool.Buffer {
	oldest := p.held.Pop()
	p.bytes -= oldest.length
	p.alarm.release()
	return oldest.buffer
}

func (p *placements) close(release bool) {
	for p.held.Len() > 0 {
		if b := p.pop(); release {
			p.settler.add(ending{buffer: b})
		}
	}
}
