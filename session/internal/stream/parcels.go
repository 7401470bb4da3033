package stream

import (
	"bytes"
	"encoding/binary"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/session/internal/stripe"
)

// In a session that stripes, a large record of data may go as a parcel: the record has only its
// size, and the receiver asks for the bytes. Records count in order, so those behind a parcel are
// held until it is whole. Credit bounds the parcels among them, and wire.MaxBehind the rest.
type parcels struct {
	stripes *stripe.Set

	sent ring.Ring[sentParcel] // and not acknowledged
	cost int                   // of all records that were written behind any

	held     ring.Ring[*heldRecord]
	heldCost int
}

type sentParcel struct {
	number uint64
	cost   int // of what went before it
}

type heldRecord struct {
	wire.Record
	data    mempool.Segment
	cost    int
	missing *Stream // nil unless it is a parcel that is not whole
}

// unwanted stands for a parcel of a stream that this end has left. Such a stream is charged
// for no memory, so it must take none.
var unwanted [wire.MaxStreamChunk]byte

// Stripe lets records go as parcels until Unbind.
func (t *Set) Stripe(stripes *stripe.Set) { t.parcels = &parcels{stripes: stripes} }

// full reports whether the peer might have no room to hold another record.
func (p *parcels) full() bool {
	return p.sent.Len() > 0 && p.cost-p.sent.At(p.sent.First()).cost >= wire.MaxBehind
}

// wrap turns record number into a parcel if that pays, and counts it either way. Data within a
// stream's first window stays as it is: the peer may not know the stream yet, to check its credit.
func (p *parcels) wrap(r *wire.Record, number uint64, underWay int64) {
	size := len(r.Bytes)
	if r.Step == wire.StepData && size > wire.MaxStreamInline && r.Value+uint64(size) > wire.StreamWindow && p.stripes.Pays(underWay) {
		p.sent.Push(sentParcel{number, p.cost})
		r.Step, r.Bytes = wire.StepParcel, binary.LittleEndian.AppendUint32(nil, uint32(size))
	}
	p.cost += r.Cost()
}

// acknowledge reports whether that made room.
func (p *parcels) acknowledge(through uint64) (freed bool) {
	wasFull := p.full()
	for p.sent.Len() > 0 && p.sent.At(p.sent.First()).number <= through {
		p.sent.Pop()
	}
	return wasFull && !p.full()
}

// Serve returns the piece of a parcel that the peer asks for; none, if it was acknowledged.
func (t *Set) Serve(ask *wire.Ask) (data mempool.Segment, err error) {
	if ask.Seq < t.journal.First() {
		return data, nil
	}
	if ask.Seq <= t.journal.written {
		data = t.journal.At(ask.Seq).data
	}
	if size := uint64(len(data.Bytes)); ask.Offset > size || ask.Size > size-ask.Offset {
		return data, wire.Violation("an ask for %d bytes at %d of stream record %d, which has %d", ask.Size, ask.Offset, ask.Seq, size)
	}
	data.Bytes = data.Bytes[ask.Offset:][:ask.Size]
	return data, nil
}

// holding reports whether the next record has to wait.
func (t *Set) holding() bool { return t.parcels != nil && t.parcels.held.Len() > 0 }

func (t *Set) holdBack(r wire.Record, landed mempool.Segment) error {
	p, h := t.parcels, &heldRecord{Record: r, data: landed, cost: r.Cost()}
	switch {
	case p.heldCost >= wire.MaxBehind:
		return wire.Violation("more than %d bytes of stream records behind a parcel", wire.MaxBehind)
	case r.Step == wire.StepParcel:
		if err := t.askFor(h); err != nil {
			return err
		}
	case landed.Buffer != nil:
		landed.Buffer.Retain()
	default:
		h.Bytes = bytes.Clone(r.Bytes)
	}
	p.held.Push(h)
	p.heldCost += h.cost
	return nil
}

func (t *Set) askFor(h *heldRecord) error {
	s, err := t.find(h.ID)
	if err != nil {
		return err
	}
	var size uint64
	if len(h.Bytes) == 4 {
		size = uint64(binary.LittleEndian.Uint32(h.Bytes))
	}
	in := &s.in
	if size <= wire.MaxStreamInline || size > wire.MaxStreamChunk || h.Value < max(in.received, in.promised) || h.Value > in.limit || size > in.limit-h.Value {
		return wire.Violation("a parcel of %d bytes at offset %d of stream %d, which is at %d of %d", size, h.Value, s.id, in.received, in.limit)
	}
	if in.promised, h.Step = h.Value+size, wire.StepData; s.left {
		h.Bytes = unwanted[:size]
		return nil
	}
	h.missing, h.data = s, newPiece(int(size))
	h.Bytes = h.data.Bytes
	number := t.arrived.count + uint64(t.parcels.held.Len()) + 1
	t.parcels.stripes.Pull(&stripe.Pull{Source: wire.FromStreams, Seq: number, Arrived: func() { h.missing = nil }}, []mempool.Segment{h.data})
	return nil
}

// Proceed follows the arrival of any piece or held record. It takes in the records that no longer have to wait.
func (t *Set) Proceed(turn *core.Turn) error {
	for p := t.parcels; t.holding() && (*p.held.At(p.held.First())).missing == nil; {
		h := *p.held.At(p.held.First())
		if err := t.apply(&h.Record, h.data, turn); err != nil {
			return err // it stays, and so nothing passes it
		}
		p.held.Pop().release()
		p.heldCost -= h.cost
		turn.Messages++
		t.planAck(&h.Record)
	}
	return nil
}

func (h *heldRecord) release() {
	if h.data.Buffer != nil {
		h.data.Buffer.Release()
	}
}

// dropParcels forgets the records that are held, which the peer will send again.
func (t *Set) dropParcels() {
	for t.holding() {
		h := t.parcels.held.Pop()
		if h.release(); t.streams[h.ID] != nil {
			t.streams[h.ID].in.promised = 0
		}
	}
	t.parcels = nil
}
