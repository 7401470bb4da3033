package lane

import (
	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// This file sends the data of large messages.
//
// Waiting for a grant costs a round trip. So on a byte stream, a message that fits the lane's
// eager credit is sent at once. The receiver admits it exactly as it would otherwise. If it
// cannot, it drops the data and says so, and grants the message later. So the credit ties up
// no memory: it bounds only what may be sent in vain.
const (
	// firstEagerCredit is what a lane gets once the peer has shown that it keeps up.
	firstEagerCredit = 4 << 20
	// After a decline, up to maxDoubt messages must be granted promptly before the next is eager.
	maxDoubt = 64
)

// A transfer is the progress of an announced message on this connection.
type transfer struct {
	sending bool // it is granted, or eager
	eager   bool
	placed  bool
	spread  bool // it was left for the stripes
	pulled  bool // the peer has asked for a piece
	target  transport.Target

	sent            int // of the message
	segment, offset int
	sum             uint32
}

// transfers are a sender's.
type transfers struct {
	due   ring.Ring[uint64] // the messages that are sending, in turn
	spare []*transfer

	mayBeEager      bool
	credit, pending int64 // for eager data, and what of that is not yet acknowledged
	spread          int64 // what was left for the stripes, and is not yet acknowledged
	doubt, penalty  int32 // prompt grants that are still needed, and that the next decline will cost
}

func (t *transfers) restart(mayBeEager, warm bool) {
	t.due.Reset(0)
	if t.mayBeEager = mayBeEager; warm {
		t.warm()
	}
}

// warm is for any sign that the peer takes what it is sent.
func (t *transfers) warm() {
	if t.doubt == 0 {
		t.credit = max(t.credit, firstEagerCredit)
	}
}

func (t *transfers) shrink() { t.spare, t.credit = nil, min(t.credit, firstEagerCredit) }

func (t *transfers) announce(e *entry, spread bool) {
	if last := len(t.spare) - 1; last >= 0 {
		e.transfer, t.spare = t.spare[last], t.spare[:last]
	} else {
		e.transfer = new(transfer)
	}
	e.m.Flags |= wire.FlagAnnounced
	if size := int64(e.m.Size); spread {
		e.transfer.spread, t.spread = true, t.spread+size
	} else if t.mayBeEager && t.pending+size <= t.credit {
		e.m.Flags |= wire.FlagEager
		e.transfer.sending, e.transfer.eager, t.pending = true, true, t.pending+size
		t.due.Push(e.m.Seq)
	}
}

// delivered is for a message that was acknowledged.
func (t *transfers) delivered(e *entry) {
	if e.transfer.eager {
		t.penalty = max(t.penalty-1, 0)
	}
	t.endTransfer(e)
}

func (t *transfers) endTransfer(e *entry) {
	if e.transfer != nil {
		t.stop(e)
		t.spare, e.transfer = append(t.spare, e.transfer), nil
	}
}

func (t *transfers) stop(e *entry) {
	if e.transfer.eager {
		t.pending -= int64(e.m.Size)
	} else if e.transfer.spread {
		t.spread -= int64(e.m.Size)
	}
	*e.transfer = transfer{}
}

// promptly is for a message that waited for its grant in vain. Credit grows by each such
// message, and so follows the path's bandwidth times its round trip.
func (t *transfers) promptly(size int64) {
	if t.doubt = max(t.doubt-1, 0); t.doubt == 0 {
		t.credit = max(t.credit+size, 2*size, firstEagerCredit)
	}
}

func (t *transfers) declined(e *entry) {
	if t.credit > 0 {
		t.penalty = min(2*t.penalty+1, maxDoubt)
		t.credit, t.doubt = 0, t.penalty
	}
	e.m.Exposed = e.transfer.pulled // an ask on a stripe can pass the decline
	t.stop(e)
}

// offer decides how a large message travels: lent if it can be, and otherwise announced.
func (p *Pair) offer(b *core.Batch, l *sender, e *entry) {
	m, link := e.m, p.conn.Link
	last := m.Data[len(m.Data)-1]
	if link.Lender != nil && last.Buffer != nil && m.Size-len(last.Bytes) <= link.MaxBody {
		var ok bool
		if m.Loan, ok = link.Lender.Lend(last.Buffer, last.Bytes); ok {
			m.Flags |= wire.FlagLent
			b.Charge(len(last.Bytes))
			return
		}
	}
	l.announce(e, p.spreads(l, m.Size))
}

func (p *Pair) receiveGrant(f wire.Frame) error {
	l, seq := &p.out[laneOf(f)], f.Word(0)
	if seq >= l.next {
		return wire.Violation("a grant for message %d, which was not announced", seq)
	}
	// It may have been cancelled while the grant was on its way.
	if !l.ring.Has(seq) || l.ring.At(seq).transfer == nil {
		return nil
	}
	e, declined := l.ring.At(seq), l.mayBeEager && f.Has(wire.FlagDeclined)
	t := e.transfer
	if declined && !t.eager || !declined && t.sending || f.Has(wire.FlagPlaced) && p.conn.Link.Placer == nil {
		return wire.Violation("a bad grant for message %d", seq)
	}
	if declined {
		p.conn.Log.Trace("decline received", zap.Stringer("kind", e.m.Type), zap.Uint64("seq", seq))
		l.declined(e)
		return nil
	}
	if f.Has(wire.FlagPrompt) {
		l.promptly(int64(e.m.Size))
	}
	t.sending, t.placed = true, f.Has(wire.FlagPlaced)
	t.target = transport.Target{Addr: f.Word(1), Key: uint32(f.Word(2))}
	l.due.Push(seq)
	if p.log.On() {
		p.conn.Log.Trace("grant received", zap.Stringer("kind", e.m.Type), zap.Uint64("seq", seq), zap.Bool("placed", t.placed))
	}
	p.Wake(false)
	return nil
}

func (p *Pair) writeChunks(b *core.Batch, lane int) (more bool) {
	l := &p.out[lane]
	for first := true; l.due.Len() > 0; {
		var e entry
		if seq := *l.due.At(l.due.First()); l.ring.Has(seq) {
			e = *l.ring.At(seq)
		}
		if e.transfer == nil || !e.transfer.sending || e.transfer.sent == e.m.Size { // cancelled, declined or done
			l.due.Pop()
			continue
		}
		if !first && b.Full() {
			return true
		}
		first, l.risked = false, true
		if p.writeChunk(b, lane, e.m, e.transfer); e.transfer.sent == e.m.Size {
			e.m.Exposed = true
		}
	}
	return false
}

func (p *Pair) writeChunk(b *core.Batch, lane int, m *engine.Outgoing, t *transfer) {
	for t.offset == len(m.Data[t.segment].Bytes) {
		t.segment, t.offset, t.sum = t.segment+1, 0, 0
	}
	whole, link := m.Data[t.segment], p.conn.Link
	piece := mempool.Segment{Bytes: whole.Bytes[t.offset:], Buffer: whole.Buffer}
	piece.Bytes = piece.Bytes[:min(len(piece.Bytes), p.cfg.ChunkSize)]
	chunk := wire.Chunk{Seq: m.Seq, Offset: uint64(t.sent), Size: uint64(len(piece.Bytes)), Before: t.sum}
	if link.Checksums {
		t.sum = wire.Checksum(t.sum, piece.Bytes)
	}
	chunk.After = t.sum
	flags := laneFlag(lane)
	if t.eager {
		flags |= wire.FlagUnasked
	}
	placed := t.placed && piece.Buffer != nil && link.Placer.CanPlace(piece.Buffer)
	if placed {
		// The head follows placed data, and so says that it has arrived.
		b.Refer(piece, true, transport.Target{Addr: t.target.Addr + chunk.Offset, Key: t.target.Key})
		flags |= wire.FlagPlaced
	}
	b.Frames = chunk.Append(b.Frames, flags, p.conn.Channel.ID(), link.Checksums)
	switch {
	case placed:
	case piece.Buffer != nil:
		b.Refer(piece, false, transport.Target{})
	case m.Readers() != nil && link.Placer == nil && len(piece.Bytes) >= engine.CopyBelow:
		b.Borrow(piece.Bytes, m.Readers())
	default:
		b.Frames = append(b.Frames, piece.Bytes...)
	}
	t.sent += len(piece.Bytes)
	t.offset += len(piece.Bytes)
}
