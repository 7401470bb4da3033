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
	m       *engine.Outgoing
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
	open  ring.Ring[*transfer] // by the numbers of their messages, with nil for those between
	due   ring.Ring[uint64]    // the messages that are sending, in turn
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

func (t *transfers) shrink() {
	if t.spare, t.credit = nil, min(t.credit, firstEagerCredit); t.open.Len() == 0 {
		t.open.Reset(0)
	}
}

// transferOf returns nil unless message seq is announced on this connection, and still wanted.
func (t *transfers) transferOf(seq uint64) *transfer {
	if !t.open.Has(seq) {
		return nil
	}
	return *t.open.At(seq)
}

// announce takes the messages of a connection in order.
func (t *transfers) announce(m *engine.Outgoing, spread bool) {
	var tr *transfer
	if last := len(t.spare) - 1; last >= 0 {
		tr, t.spare = t.spare[last], t.spare[:last]
	} else {
		tr = new(transfer)
	}
	if t.open.Len() == 0 {
		t.open.PassTo(m.Seq)
	}
	for t.open.Last()+1 < m.Seq {
		t.open.Push(nil)
	}
	t.open.Push(tr)
	tr.m = m
	m.Flags |= wire.FlagAnnounced
	if size := int64(m.Size); spread {
		tr.spread, t.spread = true, t.spread+size
	} else if t.mayBeEager && t.pending+size <= t.credit {
		m.Flags |= wire.FlagEager
		tr.sending, tr.eager, t.pending = true, true, t.pending+size
		t.due.Push(m.Seq)
	}
}

// delivered ends the transfers through seq, which was acknowledged.
func (t *transfers) delivered(seq uint64) {
	for ; t.open.Len() > 0 && t.open.First() <= seq; t.open.Pop() {
		if tr := t.transferOf(t.open.First()); tr != nil && tr.eager {
			t.penalty = max(t.penalty-1, 0)
		}
		t.endTransfer(t.open.First())
	}
}

func (t *transfers) endTransfers() {
	for ; t.open.Len() > 0; t.open.Pop() {
		t.endTransfer(t.open.First())
	}
}

func (t *transfers) endTransfer(seq uint64) {
	if tr := t.transferOf(seq); tr != nil {
		t.stop(tr)
		t.spare, tr.m, *t.open.At(seq) = append(t.spare, tr), nil, nil
	}
}

func (t *transfers) stop(tr *transfer) {
	if tr.eager {
		t.pending -= int64(tr.m.Size)
	} else if tr.spread {
		t.spread -= int64(tr.m.Size)
	}
	*tr = transfer{m: tr.m}
}

// promptly is for a message that waited for its grant in vain. Credit grows by each such
// message, and so follows the path's bandwidth times its round trip.
func (t *transfers) promptly(size int64) {
	if t.doubt = max(t.doubt-1, 0); t.doubt == 0 {
		t.credit = max(t.credit+size, 2*size, firstEagerCredit)
	}
}

func (t *transfers) declined(tr *transfer) {
	if t.credit > 0 {
		t.penalty = min(2*t.penalty+1, maxDoubt)
		t.credit, t.doubt = 0, t.penalty
	}
	tr.m.Exposed = tr.pulled // an ask on a stripe can pass the decline
	t.stop(tr)
}

// offer decides how a large message travels: lent if it can be, and otherwise announced.
func (p *Pair) offer(b *core.Batch, l *sender, m *engine.Outgoing) {
	link, last := p.conn.Link, m.Data[len(m.Data)-1]
	if link.Lender != nil && last.Buffer != nil && m.Size-len(last.Bytes) <= link.MaxBody {
		var ok bool
		if m.Loan, ok = link.Lender.Lend(last.Buffer, last.Bytes); ok {
			m.Flags |= wire.FlagLent
			b.Charge(len(last.Bytes))
			return
		}
	}
	l.announce(m, p.spreads(l, m.Size))
}

func (p *Pair) receiveGrant(f wire.Frame) error {
	l, seq := &p.out[laneOf(f)], f.Word(0)
	if seq >= l.next {
		return wire.Violation("a grant for message %d, which was not announced", seq)
	}
	t, declined := l.transferOf(seq), l.mayBeEager && f.Has(wire.FlagDeclined)
	if t == nil { // it was cancelled while the grant was on its way
		return nil
	}
	if declined && !t.eager || !declined && t.sending || f.Has(wire.FlagPlaced) && p.conn.Link.Placer == nil {
		return wire.Violation("a bad grant for message %d", seq)
	}
	if declined {
		p.conn.Log.Trace("decline received", zap.Stringer("kind", t.m.Type), zap.Uint64("seq", seq))
		l.declined(t)
		return nil
	}
	if f.Has(wire.FlagPrompt) {
		l.promptly(int64(t.m.Size))
	}
	t.sending, t.placed = true, f.Has(wire.FlagPlaced)
	t.target = transport.Target{Addr: f.Word(1), Key: uint32(f.Word(2))}
	l.due.Push(seq)
	if p.log.On() {
		p.conn.Log.Trace("grant received", zap.Stringer("kind", t.m.Type), zap.Uint64("seq", seq), zap.Bool("placed", t.placed))
	}
	p.Wake(false)
	return nil
}

func (p *Pair) writeChunks(b *core.Batch, lane int) (more bool) {
	l := &p.out[lane]
	for first := true; l.due.Len() > 0; {
		t := l.transferOf(*l.due.At(l.due.First()))
		if t == nil || !t.sending || t.sent == t.m.Size { // cancelled, declined or done
			l.due.Pop()
			continue
		}
		if !first && b.Full() {
			return true
		}
		first, l.risked = false, true
		if p.writeChunk(b, lane, t); t.sent == t.m.Size {
			t.m.Exposed = true
		}
	}
	return false
}

func (p *Pair) writeChunk(b *core.Batch, lane int, t *transfer) {
	m := t.m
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
