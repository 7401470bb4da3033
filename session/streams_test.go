package session_test

import (
	"testing"

	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/session"
)

func (r *rig) records(records ...wire.Record) {
	for _, record := range records {
		r.peer.Write(record.Append(nil, r.channel, true))
	}
}

func TestStreamRecordsThatEndTheLink(t *testing.T) {
	open := func(id uint64) wire.Record { return wire.Record{Step: wire.StepOpen, ID: id} }
	data := func(offset uint64, size int) wire.Record {
		return wire.Record{Step: wire.StepData, ID: 1, Value: offset, Bytes: make([]byte, size)}
	}
	end, abort := wire.Record{Step: wire.StepEnd, ID: 1}, wire.Record{Step: wire.StepClose, ID: 1, Value: uint64(wire.Aborted)}
	for name, records := range map[string][]wire.Record{
		"an id out of turn":        {open(5)},
		"too many":                 {open(3), open(5), open(7), abort, open(9)},
		"a long header":            {{Step: wire.StepOpen, ID: 3, Bytes: make([]byte, wire.MaxData+1)}},
		"beyond the credit":        {data(0, 15000), data(15000, 15000), data(30000, 2769)},
		"a gap":                    {data(1, 1)},
		"no data":                  {data(0, 0)},
		"data after the end":       {end, data(0, 1)},
		"an early end":             {data(0, 1), end},
		"finished without an end":  {{Step: wire.StepClose, ID: 1}},
		"a record after the close": {abort, end},
		"an ack for nothing":       {{Step: wire.StepAck, Acked: 1}},
		"an unknown step":          {{Step: 99, ID: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			r, last := newRig(t, false).toOnline(), len(records)-1
			r.records(open(1))
			if r.records(records[:last]...); r.state() != session.Online {
				t.Fatal("the link ended too early")
			}
			if r.records(records[last]); r.state() != session.Reconnecting {
				t.Errorf("the session is %v", r.state())
			}
		})
	}
}

func TestStreamsCountUntilTheirCloseIsAcknowledged(t *testing.T) {
	r := newRig(t, false).toOnline()
	_, idle := r.table.Usage()
	for id := uint64(1); id < 40; id += 2 {
		r.records(wire.Record{Step: wire.StepOpen, ID: id}, wire.Record{Step: wire.StepClose, ID: id, Value: uint64(wire.Aborted)})
		r.streams[len(r.streams)-1].Close(nil)
		r.Settle()
	}
	if want := int(r.cfg.StreamMemory / 2 / wire.StreamWindow); len(r.streams) != want {
		t.Errorf("%d streams were taken from a peer that acknowledges nothing, want %d", len(r.streams), want)
	}
	r.records(wire.Record{Step: wire.StepAck, Acked: 20})
	if _, held := r.table.Usage(); held != idle || r.state() != session.Online {
		t.Errorf("%d bytes are still held, and the session is %v", held-idle, r.state())
	}
}
