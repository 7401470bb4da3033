package stream

import (
	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// An ack waits a few milliseconds for a frame to ride on, unless it covers this much.
const (
	ackRecords = 64
	ackBytes   = 1 << 20
)

type arrivals struct {
	count, told       uint64 // records
	bytes             uint64 // since told
	ackDue, reminding bool
}

func (a *arrivals) tell() uint64 {
	a.told, a.bytes, a.ackDue = a.count, 0, false
	return a.count
}

// Receive takes a stream frame, or a stream's chunk whose body has landed.
func (t *Set) Receive(f wire.Frame, turn *core.Turn) error {
	var r wire.Record
	var landed mempool.Segment
	if f.Type() == wire.TypeChunk {
		if t.landing.Buffer == nil || f.BodySize() != len(t.landing.Bytes) {
			return wire.Violation("a stream's chunk without a body")
		}
		chunk := f.Chunk()
		r, landed = wire.Record{Step: wire.StepData, ID: chunk.Seq, Value: chunk.Offset, Bytes: t.landing.Bytes}, t.landing
		defer t.dropLanding()
	} else {
		if r = f.Record(); r.Acked > t.journal.written {
			return wire.Violation("an ack for stream records that were not sent")
		}
		if t.acknowledge(r.Acked); t.ready.Len() > 0 {
			t.cfg.Session.Wake(false) // the journal may have been full
		}
	}
	if t.trace("stream record received", &r); r.Step == wire.StepAck {
		return nil
	}
	if t.parcels != nil && (r.Step == wire.StepParcel || t.holding()) {
		if err := t.holdBack(r, landed); err != nil {
			return err
		}
		return t.Proceed(turn)
	}
	if err := t.apply(&r, landed, turn); err != nil {
		return err
	}
	turn.Messages++
	t.planAck(&r)
	return nil
}

func (t *Set) find(id uint64) (*Stream, error) {
	if s := t.streams[id]; s != nil && !s.openDue && !s.peerLeft {
		return s, nil
	}
	return nil, wire.Violation("stream %d is not open", id)
}

func (t *Set) apply(r *wire.Record, landed mempool.Segment, turn *core.Turn) error {
	if r.Step == wire.StepOpen {
		return t.accept(r.ID, r.Bytes)
	}
	s, err := t.find(r.ID)
	if err != nil {
		return err
	}
	switch in := &s.in; r.Step {
	case wire.StepData:
		if err := s.checkData(r.Value, uint64(len(r.Bytes))); err != nil {
			return err
		}
		switch in.received += uint64(len(r.Bytes)); {
		case s.left:
		case landed.Buffer != nil:
			landed.Buffer.Retain()
			in.queue.Push(landed)
		default:
			in.queue.add(r.Bytes)
		}
	case wire.StepEnd:
		if in.ended || r.Value != in.received {
			return wire.Violation("stream %d ends at %d, after %d bytes", s.id, r.Value, in.received)
		}
		in.ended = true
		s.checkActive()
	case wire.StepCredit:
		s.out.limit = max(s.out.limit, r.Value)
		s.wakeWriter()
		return nil
	case wire.StepWant:
		in.wanted = true
		s.offerCredit(false)
		return nil
	case wire.StepClose:
		return s.receiveClose(wire.Ending(r.Value), r.Bytes)
	default:
		return wire.Violation("stream step %d", r.Step)
	}
	if s.wakeReader() {
		// The loop makes way for a reader as for a caller. But no reader polls the link, so this
		// must not look like a turn that did nothing but answer a call.
		turn.Woken++
		turn.Messages++
	}
	return nil
}

func (t *Set) planAck(r *wire.Record) {
	a := &t.arrived
	a.count++
	a.bytes += uint64(len(r.Bytes))
	switch {
	case r.Step == wire.StepWant || a.count-a.told >= ackRecords || a.bytes >= ackBytes,
		t.parcels != nil && len(r.Bytes) > wire.MaxStreamInline: // the peer stripes by what is unacknowledged
		a.ackDue = true
		t.cfg.Session.Wake(false)
	case !a.reminding:
		a.reminding = true
		t.conn.Channel.Later()
	}
}

// Remind answers Channel.Later.
func (t *Set) Remind() {
	a := &t.arrived
	if a.reminding = false; a.count > a.told {
		a.ackDue = true
		t.cfg.Session.Wake(false)
	}
}

// Landing returns where a chunk's body goes. That is a block of its own, as a link that the
// session has left may go on filling it.
func (t *Set) Landing(f wire.Frame) (mempool.Segment, error) {
	chunk := f.Chunk()
	if chunk.Size <= wire.MaxStreamInline || chunk.Size > wire.MaxStreamChunk {
		return mempool.Segment{}, wire.Violation("a stream's chunk of %d bytes", chunk.Size)
	}
	if !t.holding() { // or else it is checked when its turn comes
		s, err := t.find(chunk.Seq)
		if err == nil {
			err = s.checkData(chunk.Offset, chunk.Size)
		}
		if err != nil {
			return mempool.Segment{}, err
		}
	}
	t.dropLanding()
	t.landing = newPiece(int(chunk.Size))
	return t.landing, nil
}

func (t *Set) dropLanding() {
	if t.landing.Buffer != nil {
		t.landing.Buffer.Release()
		t.landing = mempool.Segment{}
	}
}

var stepNames = [...]string{"unknown", "ack", "open", "data", "end", "credit", "want", "close", "parcel"}

func (t *Set) trace(what string, r *wire.Record) {
	if log := t.conn.Log; log.On() {
		name := stepNames[0]
		if r.Step < wire.Step(len(stepNames)) {
			name = stepNames[r.Step]
		}
		log.Trace(what, zap.String("step", name), zap.Uint64("stream", r.ID), zap.Uint64("value", r.Value), zap.Int("bytes", len(r.Bytes)))
	}
}
