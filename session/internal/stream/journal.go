package stream

import (
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// maxJournal bounds the records that a peer which acknowledges nothing makes us keep.
const maxJournal = 4096

// A journal keeps records until they are acknowledged.
type journal struct {
	ring.Ring[entry]
	written uint64 // the last on the connection in use
}

type entry struct {
	stream *Stream
	step   wire.Step
	value  uint64
	data   mempool.Segment
}

func (e entry) release() {
	if s := e.stream; e.step == wire.StepClose {
		if s.closeAcked = true; s.peerLeft {
			s.set.discharge(s)
		}
	}
	if e.data.Buffer != nil {
		e.stream.hold(-len(e.data.Bytes))
		e.data.Buffer.Release()
	}
}

// Output replays what the peer lacks, and then gives the streams turns. It adds at least
// one record, however full the batch.
func (t *Set) Output(b *core.Batch) (more bool) {
	j := &t.journal
	for first := true; j.written < j.Last() || t.ready.Len() > 0 && j.Len() < maxJournal; first = false {
		if more = !first && b.Full(); more || t.parcels != nil && t.parcels.full() {
			break
		}
		if j.written == j.Last() {
			t.takeTurn(t.ready.First())
		}
		if j.written < j.Last() {
			j.written++
			t.write(b, j.At(j.written))
		}
	}
	if t.arrived.ackDue {
		t.writeFrame(b, wire.Record{Step: wire.StepAck})
	}
	return more
}

// takeTurn adds the records that s has ready, with at most one piece of data.
func (t *Set) takeTurn(s *Stream) {
	t.ready.Remove(&s.turn)
	in, out := &s.in, &s.out
	record := func(due *bool, step wire.Step, value uint64) {
		if *due {
			*due = false
			t.journal.Push(entry{stream: s, step: step, value: value})
		}
	}
	record(&s.openDue, wire.StepOpen, 0)
	record(&in.creditDue, wire.StepCredit, in.limit)
	if out.queue.Len() > 0 {
		piece := out.queue.Pop()
		t.journal.Push(entry{stream: s, step: wire.StepData, value: out.sent, data: piece})
		out.sent += uint64(len(piece.Bytes))
	}
	if out.queue.Len() > 0 {
		t.ready.Push(&s.turn, s)
		return
	}
	record(&out.wantDue, wire.StepWant, 0)
	record(&out.endDue, wire.StepEnd, out.sent)
	if s.left {
		t.journal.Push(entry{stream: s, step: wire.StepClose, value: uint64(s.ending)})
		if s.over = true; s.peerLeft {
			t.forget(s)
		}
	}
}

func (t *Set) write(b *core.Batch, e *entry) {
	r := wire.Record{Step: e.step, ID: e.stream.id, Value: e.value, Bytes: e.data.Bytes}
	switch e.step {
	case wire.StepOpen:
		r.Bytes = e.stream.header
	case wire.StepClose:
		r.Bytes = []byte(e.stream.reason)
	}
	if t.parcels != nil {
		t.parcels.wrap(&r, t.journal.written, t.held)
	}
	if c := t.conn; len(r.Bytes) > wire.MaxStreamInline {
		chunk := wire.Chunk{Seq: r.ID, Offset: r.Value, Size: uint64(len(r.Bytes))}
		if c.Link.Checksums {
			chunk.After = wire.Checksum(0, r.Bytes)
		}
		b.Frames = chunk.Append(b.Frames, wire.FlagStream, c.Channel.ID(), c.Link.Checksums)
		b.Refer(e.data, false, transport.Target{})
		t.trace("stream record sent", &r)
		return
	}
	t.writeFrame(b, r)
}

func (t *Set) writeFrame(b *core.Batch, r wire.Record) {
	r.Acked = t.arrived.tell()
	b.Frames = r.Append(b.Frames, t.conn.Channel.ID(), t.conn.Link.Checksums)
	t.trace("stream record sent", &r)
}

func (t *Set) acknowledge(through uint64) {
	j := &t.journal
	for j.First() <= through {
		e := j.Pop()
		if e.release(); e.stream.out.written < e.stream.out.limit {
			e.stream.wakeWriter()
		}
	}
	if t.parcels != nil && t.parcels.acknowledge(through) {
		t.cfg.Session.Wake(false)
	}
}

// Position says how many records have arrived.
func (t *Set) Position() uint64 { return t.arrived.tell() }

// Check returns an error for a position that the peer cannot be at.
func (t *Set) Check(position uint64) error {
	if j := &t.journal; position < j.First()-1 || position > j.Last() {
		return wire.Violation("the peer claims stream record %d, of %d sent and %d acknowledged", position, j.Last(), j.First()-1)
	}
	return nil
}

// Bind starts on conn from the peer's position, which has passed Check.
func (t *Set) Bind(conn *core.Outlet, position uint64) {
	t.acknowledge(position)
	t.conn, t.journal.written = conn, position
}

// Unbind forgets the chunk that was arriving.
func (t *Set) Unbind() {
	t.dropLanding()
	t.dropParcels()
	t.conn, t.arrived.reminding = nil, false
}

// Mark changes whenever a record gets through, in either direction.
func (t *Set) Mark() uint64 { return t.journal.First() - 1 + t.arrived.count }
