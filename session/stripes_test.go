package session_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"strings"
	"testing"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/session"
	"github.com/goxio/goxio/test/sim/script"
)

// join offers the accepting end a stripe, on channel 1 of a new link.
func (r *rig) join(j wire.Join) *script.Peer {
	inUse := r.peer
	r.open(wire.TypeJoin, j)
	stripe := r.peer
	r.peer = inUse
	return stripe
}

func (r *rig) goodJoin(stripe uint64) wire.Join {
	return wire.Join{Token: peerToken, Epoch: r.epoch, Stripe: stripe, Track: 1}
}

func signal(s wire.Signal, stripe uint64) []byte {
	return wire.Prefix{Type: wire.TypeStripe, Channel: 1}.Append(nil, s.Payload(stripe), true)
}

func asksOf(p *script.Peer) (asks []wire.Ask) {
	for _, f := range p.Frames() {
		if f.Type() == wire.TypeStripe && wire.Signal(f.Word(0)) == wire.SignalAsk {
			asks = append(asks, f.Ask())
		}
	}
	return asks
}

// piece answers an ask with bytes that are all v.
func piece(ask wire.Ask, v byte) []byte {
	body := bytes.Repeat([]byte{v}, int(ask.Size))
	chunk := wire.Chunk{Seq: ask.Seq, Offset: ask.Offset, Size: ask.Size, After: wire.Checksum(0, body)}
	return append(chunk.Append(nil, wire.FlagPiece, 1, true), body...)
}

func (r *rig) announce(size int) {
	r.peer.Write(r.message(wire.Message{Type: wire.TypeSend, Seq: 1, Flags: wire.FlagAnnounced}, size))
}

func TestOnlyTheSessionsPeerJoinsIt(t *testing.T) {
	for name, spoil := range map[string]func(*rig, *wire.Join){
		"":                  func(*rig, *wire.Join) {},
		"another token":     func(_ *rig, j *wire.Join) { j.Token[0]++ },
		"an older epoch":    func(_ *rig, j *wire.Join) { j.Epoch-- },
		"the track in use":  func(_ *rig, j *wire.Join) { j.Track = 0 },
		"a track too many":  func(_ *rig, j *wire.Join) { j.Track = wire.MaxTracks },
		"another transport": func(r *rig, _ *wire.Join) { r.Prepare = func(p *script.Peer) { p.Info.Remote.Scheme = transport.TCP } },
	} {
		r := newRig(t, false).toOnline()
		j := r.goodJoin(1)
		spoil(r, &j)
		want := wire.TypeDetach
		if name == "" {
			want = wire.TypeStripe
		}
		if frames := r.join(j).Frames(); len(frames) != 1 || frames[0].Type() != want || r.state() != session.Online {
			t.Errorf("a join with %q gets %v, want one %s frame, and leaves the session in %v", name, frames, want, r.state())
		}
	}
}

// The rest of a piece that was half read must not land in a message that has been handed on.
func TestALostStripeIsCutOffBeforeItsPiecesComeAgain(t *testing.T) {
	r := newRig(t, false).toOnline()
	var got []byte
	r.handle = func(in *engine.Incoming) { got = bytes.Clone(in.Data[0].Bytes) }
	stripe := r.join(r.goodJoin(1))
	r.announce(3000)
	asks := asksOf(stripe)
	if len(asks) == 0 {
		t.Fatal("the stripe is asked for nothing")
	}
	stripe.Write(piece(asks[0], 0xbb)[:200])
	for start := r.Now(); got == nil && r.Now()-start < time.Second; r.Settle() {
		for _, ask := range asksOf(r.peer) {
			if ask.Offset == asks[0].Offset && !stripe.Closed {
				t.Fatal("a piece is asked for again while its stripe can still be read")
			}
			r.peer.Write(piece(ask, 0xaa))
		}
	}
	if seen := session.Inspect(r.s); !bytes.Equal(got, bytes.Repeat([]byte{0xaa}, 3000)) || seen.Stripes[1].Losses != 1 || seen.Reconnects != 0 {
		t.Errorf("got %d bytes, or wrong ones: %+v", len(got), seen)
	}
}

// A store that the lost stripe still holds could otherwise land after the write has returned.
func TestAWriteIsSentAgainOnlyOnceThePeerHasCutItsStripeOff(t *testing.T) {
	r := newRig(t, false).toOnline()
	stripe := r.join(r.goodJoin(7))
	local := mempool.Wrap(make([]byte, 2*wire.MaxBody), nil)
	defer local.Release()
	if err := r.s.Access(context.Background(), true, []core.Transfer{{ID: 9, Local: local.Segment()}}, func(error) {}); err != nil {
		t.Fatal(err)
	}
	stored := 0
	serve := func() {
		for range 200 {
			r.Settle()
			for _, f := range r.peer.Frames() {
				if f.Type() == wire.TypeChunk {
					stored += f.BodySize()
					r.peer.Write(script.Words(wire.TypeRemote, 0, 1, uint64(wire.VerbStored), 9, 0, 0, 0, 0))
				} else if f.Type() == wire.TypeRemote {
					r.peer.Write(script.Words(wire.TypeRemote, 0, 1, uint64(wire.VerbKey), 9, 1<<20, uint64(wire.MayWrite), 0, 0))
				}
			}
		}
	}
	if serve(); !stripe.Closed || stored >= local.Len() || len(r.outcomes) != 0 {
		t.Fatalf("the silent stripe is closed: %v; %d bytes came without it; outcomes %v", stripe.Closed, stored, r.outcomes)
	}
	r.peer.Write(signal(wire.SignalLost, 7))
	if serve(); stored != local.Len() || len(r.outcomes) != 1 || r.outcomes[0] != nil {
		t.Errorf("%d bytes of %d came; outcomes %v", stored, local.Len(), r.outcomes)
	}
}

func TestBadFramesOnAStripeEndOnlyThat(t *testing.T) {
	ask := func(a wire.Ask) []byte { return a.Append(nil, 1, true) }
	for cause, frame := range map[string]func(asked wire.Ask) []byte{
		"is not what was asked for": func(a wire.Ask) []byte { a.Offset++; return piece(a, 0) },
		"fits no ask":               func(wire.Ask) []byte { return bytes.Repeat(signal(wire.SignalVoid, 0), 20) },
		"which was not announced":   func(wire.Ask) []byte { return ask(wire.Ask{Seq: 1, Size: 1}) },
		"a bad ask":                 func(wire.Ask) []byte { return ask(wire.Ask{Source: wire.Sources, Size: 1}) },
		"there are no streams":      func(wire.Ask) []byte { return ask(wire.Ask{Source: wire.FromStreams, Size: 1}) },
		"asks unanswered":           func(wire.Ask) []byte { return bytes.Repeat(ask(wire.Ask{Size: 1}), wire.MaxAsks+1) },
		"out of turn":               func(wire.Ask) []byte { return signal(wire.SignalLose, 1) },
		"ack frame on a stripe":     func(wire.Ask) []byte { return script.Words(wire.TypeAck, 0, 1, 0, 0, 0, 0, 0) },
	} {
		r := newRig(t, false).toOnline()
		stripe := r.join(r.goodJoin(1))
		r.announce(3000)
		stripe.Write(frame(asksOf(stripe)[0]))
		if reason := stripe.Farewell().Reason; !strings.Contains(reason, cause) || r.peer.Closed {
			t.Errorf("want a violation %q of the stripe alone, got %q", cause, reason)
		}
	}
}

func parcel(stream, offset uint64, size int) []byte {
	record := wire.Record{Step: wire.StepParcel, ID: stream, Value: offset, Bytes: binary.LittleEndian.AppendUint32(nil, uint32(size))}
	return record.Append(nil, 1, true)
}

func TestWhatWaitsBehindAParcelIsBounded(t *testing.T) {
	open, want := wire.Record{Step: wire.StepOpen, ID: 1}, wire.Record{Step: wire.StepWant, ID: 1}
	for cause, frames := range map[string][]byte{
		"a parcel of 20000 bytes at offset 20000": parcel(1, 20000, 20000), // beyond the credit
		"a parcel of 20000 bytes at offset 0":     parcel(1, 0, 20000),     // the same again
		"behind a parcel":                         bytes.Repeat(want.Append(nil, 1, true), wire.MaxBehind/want.Cost()+1),
	} {
		r := newRig(t, false).toOnline()
		r.join(r.goodJoin(1))
		r.peer.Write(open.Append(nil, 1, true), parcel(1, 0, 20000), frames)
		if reason := r.peer.Farewell().Reason; !strings.Contains(reason, cause) {
			t.Errorf("want a violation %q, got %q", cause, reason)
		}
	}
}

func TestAParcelOfAClosedStreamIsNotAskedFor(t *testing.T) {
	r := newRig(t, false).toOnline()
	stripe := r.join(r.goodJoin(1))
	r.records(wire.Record{Step: wire.StepOpen, ID: 1})
	r.streams[0].Close(nil)
	r.peer.Write(parcel(1, 0, 20000))
	if asks := len(asksOf(stripe)) + len(asksOf(r.peer)); asks > 0 || r.peer.Closed {
		t.Errorf("%d asks; the link is closed: %v", asks, r.peer.Closed)
	}
}

func TestPiecesOfACancelledMessageAreNotAwaitedForEver(t *testing.T) {
	r := newRig(t, false).toOnline()
	r.join(r.goodJoin(1))
	r.announce(15000)
	if len(asksOf(r.peer)) == 0 {
		t.Fatal("nothing is asked for")
	}
	r.peer.Write(script.Words(wire.TypeCancel, 0, 1, 1))
	for start := r.Now(); r.Now()-start < 3*r.cfg.GrantTimeout; r.Run(time.Second) {
		r.peer.Write(script.Words(wire.TypeProbe, 0, 1, 0)) // the link stays alive
	}
	if held := r.Pool.Stats().Buffers; held > 0 {
		t.Errorf("the peer still holds %d buffers, in state %v", held, r.state())
	}
}

func TestAPeerWithoutTheFeatureGetsNoStripes(t *testing.T) {
	r, addr := newRig(t, true), transport.Address{Scheme: transport.TCP, Host: "peer", Port: 1}
	r.x = r.engine.New(r, r.opts)
	r.s = r.table.New(r, r.x, sessionapi.Dial{Paths: []transport.Address{addr, addr}, Stripe: true})
	r.s.Connect()
	r.Settle()
	setup := script.LinkSetup()
	setup.Supported &^= wire.FeatureStripes
	r.peer, r.channel = r.Dialled[0], 1
	r.peer.Write(script.Greeting(setup))
	r.say(wire.TypeAccept, wire.Accept{Terms: peerTerms})
	r.Run(time.Second)
	for _, f := range r.peer.Frames() {
		if f.Type() >= wire.TypeStripe {
			t.Errorf("the peer gets a %s frame", f.Type())
		}
	}
	if seen := session.Inspect(r.s); seen.State != session.Online || len(seen.Stripes) != 0 || len(r.Dialled) != 1 {
		t.Errorf("after %d dials: %+v", len(r.Dialled), seen)
	}
}
