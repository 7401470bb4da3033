package session_test

import (
	"context"
	"errors"
	"io"
	"testing"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/session"
	"github.com/goxio/goxio/test/sim/script"
)

func TestAHelloNeedsTheTokenAndANewEpoch(t *testing.T) {
	for name, c := range map[string]struct {
		hello wire.Hello
		want  wire.Code
	}{
		"another token": {wire.Hello{Token: wire.Token{1, 3}, Epoch: 2}, wire.CodeUnknown},
		"an old epoch":  {wire.Hello{Token: peerToken, Epoch: 1}, wire.CodeFault},
		"a false claim": {wire.Hello{Token: peerToken, Epoch: 2, Position: wire.Position{Received: [2]uint64{1, 0}}}, wire.CodeProtocol},
	} {
		r := newRig(t, false).toOnline()
		first := r.peer
		r.open(wire.TypeHello, c.hello)
		var told wire.Farewell
		if err := r.peer.Frames()[0].Decode(&told); err != nil || told.Code != c.want {
			t.Errorf("%s: answered %+v", name, told)
		}
		if first.Write(r.sample(wire.TypeSend)); session.Inspect(r.s).Requests.Started != 1 {
			t.Errorf("%s: the session has left its connection", name)
		}
	}
}

// The acceptor still uses the old connection, where an ack would say that its requests are handled.
func TestAFinThatCrossesAHelloIsAckedOnlyAfterTheWelcome(t *testing.T) {
	r := newRig(t, true)
	r.toSetup()
	lead, leadChannel := r.peer, r.channel
	r.say(wire.TypeAccept, wire.Accept{Terms: peerTerms, Portals: []string{transport.RDMA + "://peer:2"}})
	r.answerDial()
	lead.Frames()
	if lead.Write(script.Control(wire.TypeFin, 0, leadChannel, wire.Fin{Last: 3})); len(lead.Frames()) > 0 {
		t.Fatal("the FIN is answered")
	}
	r.say(wire.TypeWelcome, wire.Position{})
	if frames := lead.Frames(); len(frames) != 2 || frames[0].Type() != wire.TypeFinAck || r.state() != session.Online {
		t.Fatalf("%d frames on the lead, in state %v", len(frames), r.state())
	}
}

func TestRepeatedFailureAtOneMessageEndsTheSession(t *testing.T) {
	bothEnds(t, func(t *testing.T, r *rig) {
		if err := r.toOnline().x.Out.Send(context.Background(), nil, nil, &engine.Op{Type: wire.TypeCall, Callback: r}, false); err != nil {
			t.Fatal(err)
		}
		tries := 0
		for ; len(r.endings) == 0 && tries < 1000; tries++ {
			r.peer.Link.Fail(io.EOF)
			r.Settle()
			r.resume(wire.Position{})
		}
		if tries != 100 || len(r.outcomes) != 1 || !errors.Is(r.outcomes[0], core.ErrOutcomeUnknown) || !errors.Is(r.outcomes[0], io.EOF) {
			t.Fatalf("after %d tries: %v", tries, r.outcomes)
		}
	})
}

func TestAGrantThatIsNotUsedIsTakenBack(t *testing.T) {
	bothEnds(t, func(t *testing.T, r *rig) {
		r.toOnline().peer.Write(r.message(wire.Message{Type: wire.TypeSend, Seq: 1, Flags: wire.FlagAnnounced}, 5000))
		if r.Run(r.cfg.GrantTimeout / 2); r.Pool.Stats().Buffers != 1 {
			t.Fatal("nothing is granted")
		}
		if r.Run(r.cfg.GrantTimeout); r.Pool.Stats().Buffers != 0 || !errors.Is(session.Inspect(r.s).FirstError, core.ErrPeerTimeout) {
			t.Fatalf("%+v", session.Inspect(r.s))
		}
	})
}

func TestAHandlersPanicIsNotMasked(t *testing.T) {
	r := newRig(t, false)
	r.opts.Inline, r.handle = false, func(*engine.Incoming) { panic("the handler's") }
	defer func() {
		if cause := recover(); cause != "the handler's" {
			t.Errorf("recovered %v", cause)
		}
	}()
	r.toOnline().peer.Write(r.sample(wire.TypeSend))
}

func TestAGrantOutlastsASlowLinkAndABusyReader(t *testing.T) {
	r := newRig(t, false).toOnline()
	r.handle = func(*engine.Incoming) { r.Run(3 * r.cfg.GrantTimeout) }
	body := make([]byte, 8)
	r.peer.Write(r.sample(wire.TypeSend), r.message(wire.Message{Type: wire.TypeSend, Seq: 2, Flags: wire.FlagAnnounced}, len(body)))
	r.handle = nil
	r.peer.Write(wire.Chunk{Seq: 2, Size: uint64(len(body)), After: wire.Checksum(0, body)}.Append(nil, 0, r.channel, true))
	for i := range body {
		r.Run(r.cfg.GrantTimeout * 3 / 4)
		r.peer.Write(body[i : i+1])
	}
	if seen := session.Inspect(r.s); seen.FirstError != nil || seen.Requests.Started != 2 {
		t.Fatalf("%+v", seen)
	}
}

func TestTheEndComesAfterAllIsFreedAndBeforeAnyoneIsWoken(t *testing.T) {
	r := newRig(t, false).toOnline()
	var handling context.Context
	r.handle = func(in *engine.Incoming) {
		in.Ref().Retain()
		handling = in.Ref().Context()
	}
	r.peer.Write(r.sample(wire.TypeCall), r.message(wire.Message{Type: wire.TypeSend, Seq: 2, Flags: wire.FlagAnnounced}, 5000))
	b, _ := r.Pool.TryGet(5000)
	caller := engine.NewWaiter()
	if err := r.x.Out.Send(context.Background(), nil, []mempool.Segment{b.Segment()}, &engine.Op{Type: wire.TypeCall, Waiter: caller}, false); err != nil {
		t.Fatal(err)
	}
	b.Release()
	r.onEnd = func() {
		if held := r.Pool.Stats().Buffers; held > 0 || len(caller.Done) > 0 || handling.Err() != nil {
			t.Errorf("%d buffers are held, %d callers are woken, and the handler sees %v", held, len(caller.Done), handling.Err())
		}
	}
	if r.s.Abort(io.EOF); !errors.Is(caller.Err, core.ErrNotSent) || !errors.Is(context.Cause(handling), io.EOF) {
		t.Errorf("the caller gets %v, and the handler %v", caller.Err, context.Cause(handling))
	}

	r = newRig(t, false)
	r.toSetup()
	if r.s.Abort(io.EOF); !errors.Is(context.Cause(r.greeting.Context), io.EOF) {
		t.Errorf("the authenticator gets %v", context.Cause(r.greeting.Context))
	}
}

func TestAnEndIsNotOrderlyWhileThePeersFinCoversMore(t *testing.T) {
	bothEnds(t, func(t *testing.T, r *rig) {
		r.toOnline().s.Close("", false)
		r.say(wire.TypeFin, wire.Fin{Last: 1})
		if r.s.Abort(io.EOF); r.endings[0].Orderly {
			t.Fatal("request 1 was never handled")
		}
	})
}

func TestAShutdownWaitsForTheAnswerToItsHello(t *testing.T) {
	r := newRig(t, true)
	situations["hello"].reach(r)
	r.s.Close("", true)
	if r.Run(r.cfg.HandshakeTimeout / 2); r.state() != session.Hello {
		t.Fatalf("the state is %v", r.state())
	}
	if r.Run(r.cfg.HandshakeTimeout / 2); len(r.endings) != 1 || !r.endings[0].Orderly {
		t.Fatalf("after that try: %v", r.state())
	}
}

func TestADelayedSetupDoesNotReviveAnEndedSession(t *testing.T) {
	r := newRig(t, false)
	r.epoch = 1 // the first try is held up on its link
	r.toOnline().s.Abort(core.ErrReset)
	r.Settle()
	r.open(wire.TypeSetup, wire.Setup{Token: peerToken, Epoch: 1, Terms: peerTerms})
	if r.state() != session.Closed {
		t.Errorf("the delayed setup left a session in %v", r.state())
	}
	if r.toOnline().state() != session.Online {
		t.Errorf("a later setup left its session in %v", r.state())
	}
}
