package session_test

import (
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/session"
)

func (*rig) TakesStreams() bool           { return true }
func (r *rig) Stream(s sessionapi.Stream) { r.streams = append(r.streams, s) }

// A streamFuzzer plays records that are mostly plausible. It starts afresh whenever one ends the link.
type streamFuzzer struct {
	*fuzzer
	ids     []uint64          // that either end has opened
	next    [2]uint64         // the peer's next id, and the application's
	offsets map[uint64]uint64 // of what the peer has sent
	heard   uint64            // records
}

func (z *streamFuzzer) restart() {
	z.ids, z.offsets, z.heard, z.next = nil, map[uint64]uint64{}, 0, [2]uint64{1, 2}
	if z.dials {
		z.next = [2]uint64{2, 1}
	}
	z.toOnline()
}

func (z *streamFuzzer) opened(by int) uint64 {
	z.ids = append(z.ids, z.next[by])
	z.next[by] += 2
	return z.next[by] - 2
}

func (z *streamFuzzer) record() []byte {
	r := wire.Record{Step: wire.StepOpen, Acked: z.near(z.heard)}
	if len(z.ids) == 0 || z.byte()%8 == 0 {
		r.ID, r.Bytes = z.near(z.opened(0)), make([]byte, z.size())
		return r.Append(nil, z.channel, true)
	}
	r.Step, r.ID = wire.Step(z.near(uint64([...]wire.Step{1, 3, 3, 3, 3, 4, 5, 5, 6, 7}[z.byte()%10]))), z.near(z.ids[int(z.byte())%len(z.ids)])
	switch r.Value = z.near(z.offsets[r.ID]); r.Step {
	case wire.StepData:
		if r.Bytes = make([]byte, z.size()); z.byte()%4 == 0 {
			body := make([]byte, 2*len(r.Bytes))
			z.offsets[r.ID] += uint64(len(body))
			chunk := wire.Chunk{Seq: r.ID, Offset: r.Value, Size: uint64(len(body)), After: wire.Checksum(0, body)}
			return append(chunk.Append(nil, wire.FlagStream|z.flags(0), z.channel, true), body...)
		}
		z.offsets[r.ID] += uint64(len(r.Bytes))
	case wire.StepCredit:
		r.Value = z.near(uint64(z.byte()) << 12)
	case wire.StepClose:
		r.Value, r.Bytes = z.near(uint64(z.byte()%4)), make([]byte, z.size())
	}
	return r.Append(nil, z.channel, true)
}

func (z *streamFuzzer) use() {
	choice := z.byte() % 12
	if choice == 0 || len(z.streams) == 0 {
		if s, _, _ := z.s.OpenStream(nil); s != nil {
			z.streams = append(z.streams, s)
			z.opened(1)
		}
		return
	}
	switch s := z.streams[len(z.streams)-1-int(z.byte())%min(len(z.streams), 4)]; choice {
	case 1, 2, 3, 4:
		if piece, _ := s.Take(); piece.Buffer != nil {
			piece.Buffer.Release()
		}
	case 5, 6, 7:
		_, _ = s.Put(make([]byte, 5*z.size())) // the peer may have ended it
	case 8:
		_ = s.CloseWrite()
	case 9:
		s.Close([...]error{nil, io.EOF}[z.byte()%2])
	case 10:
		z.Run(20 * time.Millisecond)
	default:
		z.peer.Link.Fail(io.EOF)
		z.Settle()
		z.heard = z.near(z.heard)
		z.resume(wire.Position{Records: z.heard})
	}
}

func fuzzStreams(t *testing.T, dials bool, input []byte) {
	z := &streamFuzzer{fuzzer: &fuzzer{rig: newRig(t, dials), t: t, input: input[:min(len(input), 4096)]}}
	for z.restart(); len(z.input) > 0; {
		if z.byte()%2 == 0 {
			z.use()
			z.Settle()
		} else {
			z.peer.Write(z.record())
		}
		for _, f := range z.peer.Frames() {
			if f.IsStream() && (f.Type() == wire.TypeChunk || f.Record().Step != wire.StepAck) {
				z.heard++
			}
		}
		if _, held := z.table.Usage(); held < 0 || held > z.cfg.StreamMemory+4*z.cfg.MaxWindow+8*wire.StreamWindow {
			t.Fatalf("%d bytes are held", held)
		}
		if z.peer.Closed || z.state() != session.Online {
			z.peer.Link.Fail(io.EOF)
			z.s.Abort(io.EOF)
			z.Settle()
			z.restart()
		}
	}
	z.checkNothingIsLeft()
	for _, s := range z.streams {
		if s.Err() == nil {
			t.Error("a stream outlives its session")
		}
	}
}

// FuzzStreams plays a dishonest peer against a session's streams.
func FuzzStreams(f *testing.F) {
	random := rand.NewChaCha8([32]byte{})
	for i := range 100 {
		input := make([]byte, 600)
		_, _ = random.Read(input) // it never fails
		f.Add(i%2 == 0, input)
	}
	f.Fuzz(fuzzStreams)
}
