package nexus_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/test/sim/script"
)

func TestChannelsTakeTurnsAndControlGoesFirst(t *testing.T) {
	r := script.NewRig(nil)
	p, streams := connect(r, 3)
	p.Deaf = true
	for i, turns := range []int{4, 1, 2} {
		streams[i].turns = turns
		streams[i].Wake()
	}
	var order []string
	for more := true; more; {
		var b core.Batch
		more = p.Link.Output(&b)
		for rest := wire.Frame(b.Frames); len(rest) > 0; rest = rest[rest.Size():] {
			if order = append(order, fmt.Sprint(rest.Type(), " ", rest.Channel())); len(order) == 2 {
				streams[1].Send(wire.TypeFin, nil)
			}
		}
	}
	want := []string{"probe 1", "probe 2", "fin 2", "probe 3", "probe 1", "probe 3", "probe 1", "probe 1"}
	if !slices.Equal(order, want) {
		t.Fatalf("written %q, want %q", order, want)
	}
}

func TestOnlyALoneSessionWritesSeveralChunksAtOnce(t *testing.T) {
	for sessions, want := range map[int]int{1: 4, 2: 1} {
		p, streams := connect(script.NewRig(nil), sessions)
		p.Deaf = true
		const turns = 10
		streams[0].turns = turns
		streams[0].Wake()
		if p.Link.Output(new(core.Batch)); turns-streams[0].turns != want {
			t.Errorf("with %d sessions a batch took %d chunks, want %d", sessions, turns-streams[0].turns, want)
		}
	}
}

func TestADetachWaitsForPinsAndNothingFollowsIt(t *testing.T) {
	for _, peerFirst := range []bool{false, true} {
		r := script.NewRig(nil)
		p, streams := connect(r, 1)
		s := streams[0]
		s.Pin()
		if s.Wake(); peerFirst {
			p.Write(script.Control(wire.TypeDetach, 0, s.ID(), wire.Farewell{}))
		}
		s.Close(wire.Farewell{})
		s.Send(wire.TypeFin, nil)
		if r.Settle(); len(p.Frames()) > 0 {
			t.Fatal("a frame is written while the detach waits")
		}
		s.Unpin()
		r.Settle()
		if frames := p.Frames(); len(frames) != 1 || frames[0].Type() != wire.TypeDetach {
			t.Fatalf("%d frames, want one detach", len(frames))
		}
	}
}

func TestFramesSurviveAnySplit(t *testing.T) {
	data := []byte("the body of a chunk")
	message := wire.AppendMessage(nil, &wire.Message{Type: wire.TypeSend, Data: []mempool.Segment{{Bytes: data}}}, 1, true)
	head := wire.Chunk{Size: uint64(len(data)), After: wire.Checksum(0, data)}.Append(nil, 0, 1, true)
	stray := wire.Chunk{Size: uint64(len(data))}.Append(nil, 0, 77, true)
	all := slices.Concat(message, head, data, stray, data, script.Words(wire.TypeProbe, 0, 77, 0), message)
	for size := 1; size <= len(all); size++ {
		p, streams := connect(script.NewRig(nil), 1)
		s := streams[0]
		s.landing = mempool.Wrap(make([]byte, len(data)), nil)
		for piece := range slices.Chunk(all, size) {
			direct, _ := p.Link.Next()
			n := copy(direct, piece)
			p.Link.Input(n, piece[n:], new(core.Turn))
		}
		if !bytes.Equal(s.received, slices.Concat(message, head, message)) || !bytes.Equal(s.landing.Bytes(), data) {
			t.Fatalf("in reads of %d bytes: received %q, landed %q", size, s.received, s.landing.Bytes())
		}
	}
}

func TestNoFlippedBitIsDelivered(t *testing.T) {
	data := []byte("data")
	good := script.Words(wire.TypeProbe, 0, 1, 7)
	for _, frame := range [][]byte{
		wire.AppendMessage(nil, &wire.Message{Type: wire.TypeCall, Header: data, Data: []mempool.Segment{{Bytes: data}}}, 1, true),
		append(wire.Chunk{Size: uint64(len(data)), After: wire.Checksum(0, data)}.Append(nil, 0, 1, true), data...),
	} {
		for bit := range 8 * len(frame) {
			p, streams := connect(script.NewRig(nil), 1)
			s, freed := streams[0], false
			s.landing = mempool.Wrap(make([]byte, len(data)), func() { freed = true })
			bad := slices.Clone(frame)
			bad[bit/8] ^= 1 << (bit % 8)
			p.Write(good, bad, make([]byte, wire.MaxHead))
			if s.landing.Release(); !freed || !bytes.Equal(s.received, good) || len(s.lost) != 1 || !errors.Is(s.lost[0], wire.ErrChecksum) {
				t.Fatalf("bit %d: received %x, lost %v, freed %v", bit, s.received, s.lost, freed)
			}
		}
	}
}

func TestASilentPeerIsNoticedInTime(t *testing.T) {
	for phase := range 16 {
		r := script.NewRig(nil)
		p, streams := connect(r, 1)
		s, timeout := streams[0], r.Config.PeerTimeout
		p.Deaf = phase%2 == 0 // the timer runs while the writer is blocked
		chat(r, p, timeout+timeout*time.Duration(phase)/60)
		p.Write([]byte{0}) // any byte is proof of life
		if r.Run(timeout * 2 / 3); len(s.lost) > 0 {
			t.Fatalf("phase %d: given up early: %v", phase, s.lost)
		}
		if r.Run(timeout / 3); len(s.lost) != 1 || !errors.Is(s.lost[0], core.ErrPeerTimeout) {
			t.Fatalf("phase %d: after the timeout: %v", phase, s.lost)
		}
	}
}

func TestAPeerIsNotBlamedWhileWeDoNotRead(t *testing.T) {
	r := script.NewRig(nil)
	p, streams := connect(r, 1)
	streams[0].onReceive = func() { r.Run(5 * r.Config.PeerTimeout) }
	if p.Write(script.Words(wire.TypeProbe, 0, 1, 0)); p.Closed || len(p.Frames()) < 10 {
		t.Fatalf("lost: %v; or the beats stopped", streams[0].lost)
	}
}

func TestBeatsSuitTheMoreImpatientEnd(t *testing.T) {
	r := script.NewRig(nil)
	p := r.Accept(bindAll)
	p.Write(greeting(func(s *wire.LinkSetup) { s.TimeoutMS = 100 }))
	for range 20 {
		p.Frames()
		if r.Run(50 * time.Millisecond); len(p.Frames()) == 0 {
			t.Fatal("silent for half of the peer's timeout")
		}
	}
	if p.Closed {
		t.Fatal("the peer is held to its own timeout, not ours")
	}
}

func TestAnUnansweredDetachEndsTheLink(t *testing.T) {
	r := script.NewRig(nil)
	p, streams := connect(r, 1)
	streams[0].Close(wire.Farewell{})
	if chat(r, p, 2*r.Config.PeerTimeout); len(streams[0].lost) != 1 || !errors.Is(streams[0].lost[0], core.ErrPeerTimeout) {
		t.Fatalf("told %v", streams[0].lost)
	}
}

func TestAPeerThatAsksAndNeverReadsIsDropped(t *testing.T) {
	r := script.NewRig(nil)
	p, streams := connect(r, 1)
	p.Deaf = true
	p.Write(bytes.Repeat(script.Control(wire.TypeBeat, wire.FlagAnnounced, 0, nil), 20000))
	if len(streams[0].lost) != 1 || !errors.Is(streams[0].lost[0], core.ErrLimit) {
		t.Fatalf("told %v", streams[0].lost)
	}
}
