package nexus_test

import (
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/driver"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/nexus"
	"github.com/goxio/goxio/test/sim/script"
)

func TestSessionsShareALinkOnlyUnderOneKey(t *testing.T) {
	otherPort, otherUser, own := key, key, key
	otherPort.Addr.Port++
	otherUser.Credentials, own.Own = "other", true
	r := script.NewRig(func(cfg *core.LinkConfig) { cfg.MaxChannels = 3 })
	for i, step := range []struct {
		key   core.LinkKey
		links int
	}{{key, 1}, {key, 1}, {otherPort, 2}, {otherUser, 3}, {otherUser, 3}, {own, 4}, {own, 5}, {key, 5}, {key, 6}} {
		if open(r, step.key); len(r.Dialled) != step.links {
			t.Fatalf("after session %d there are %d links, want %d", i, len(r.Dialled), step.links)
		}
	}
}

func TestALinkLingersAfterItsLastSession(t *testing.T) {
	r := script.NewRig(nil)
	p, streams := connect(r, 2)
	hangUp(p, streams[0])
	chat(r, p, 3*r.Config.Linger)
	wantLink(t, r, nexus.Up, 1)

	hangUp(p, streams[1])
	chat(r, p, r.Config.Linger*3/4)
	wantLink(t, r, nexus.Idle, 0)

	s := open(r, key)
	if !s.ready || !s.Reused() || s.ID() != 3 {
		t.Fatalf("ready: %v, reused: %v, channel %d", s.ready, s.Reused(), s.ID())
	}
	chat(r, p, 3*r.Config.Linger)
	wantLink(t, r, nexus.Up, 1)

	s.Close(wire.Farewell{}) // the peer never heard of it, and need not answer
	chat(r, p, r.Config.Linger*5/4)
	if !p.Closed || len(nexus.Inspect(r.Links)) > 0 {
		t.Fatal("the idle link stays open")
	}
	for _, s := range append(streams, s) {
		if len(s.lost) != 1 {
			t.Errorf("channel %d is lost %d times", s.ID(), len(s.lost))
		}
	}
}

func TestTheAcceptorLetsTheDiallerCloseFirst(t *testing.T) {
	r := script.NewRig(nil)
	p := r.Accept(bindAll).Greet()
	chat(r, p, 2*r.Config.Linger)
	wantLink(t, r, nexus.Idle, 0)
	if chat(r, p, r.Config.HandshakeTimeout+time.Second); !p.Closed {
		t.Fatal("an unused link stays open for ever")
	}
}

func TestAFailedLinkTellsEverySessionAndLeavesTheCache(t *testing.T) {
	r := script.NewRig(nil)
	p, streams := connect(r, 3)
	p.Link.Fail(io.EOF)
	p.Link.Fail(errors.New("a later cause"))
	fresh := open(r, key) // before the cache has been tidied
	for _, s := range streams {
		if len(s.lost) != 1 || !errors.Is(s.lost[0], io.EOF) {
			t.Errorf("channel %d is told %v", s.ID(), s.lost)
		}
	}
	if r.Dialled[1].Greet(); !fresh.ready {
		t.Fatal("no new link")
	}
	open(r, key)
	wantLink(t, r, nexus.Up, 2)
}

func TestAClosedCacheRefusesLinks(t *testing.T) {
	r := script.NewRig(nil)
	_, streams := connect(r, 1)
	r.Links.Close(core.ErrClosed)
	accepted := r.Accept(bindAll)
	for _, s := range append(streams, open(r, key)) {
		if len(s.lost) != 1 || !errors.Is(s.lost[0], core.ErrClosed) {
			t.Errorf("told %v", s.lost)
		}
	}
	if accepted.Farewell().Code != wire.CodeClosing || len(r.Dialled) != 1 || len(nexus.Inspect(r.Links)) > 0 {
		t.Error("a link was made after Close")
	}
}

func TestALinkThatRefusesASessionIsNotReused(t *testing.T) {
	for _, code := range []wire.Code{wire.CodeClosing, wire.CodeLimit} {
		r := script.NewRig(nil)
		p, streams := connect(r, 2)
		p.Write(script.Control(wire.TypeDetach, 0, streams[0].ID(), wire.Farewell{Code: code}))
		if open(r, key); len(r.Dialled) != 2 || p.Closed {
			t.Fatalf("%d links; the old one is closed: %v", len(r.Dialled), p.Closed)
		}
	}
}

func TestWhatMayOpenAChannel(t *testing.T) {
	opening := func(t wire.Type, channel uint32) []byte { return script.Control(t, wire.FlagOpen, channel, nil) }
	for name, frames := range map[string][][]byte{
		"a fin":          {opening(wire.TypeFin, 1)},
		"the link's own": {opening(wire.TypeAuth, 0)},
		"one in use":     {opening(wire.TypeAuth, 1), opening(wire.TypeAuth, 1)},
	} {
		p := script.NewRig(nil).Accept(bindAll).Greet()
		if p.Write(frames...); p.Farewell().Code != wire.CodeProtocol {
			t.Errorf("%s: %+v", name, p.Farewell())
		}
	}
	p, _ := connect(script.NewRig(nil), 1)
	if p.Write(opening(wire.TypeAuth, 9)); p.Farewell().Code != wire.CodeProtocol {
		t.Errorf("the acceptor opens one: %+v", p.Farewell())
	}

	r := script.NewRig(func(cfg *core.LinkConfig) { cfg.MaxChannels = 2 })
	p = r.Accept(bindAll).Greet()
	p.Write(opening(wire.TypeAuth, 1), opening(wire.TypeAuth, 2), opening(wire.TypeAuth, 3))
	if frames := p.Frames(); p.Closed || len(frames) != 1 || frames[0].Type() != wire.TypeDetach || frames[0].Channel() != 3 {
		t.Fatal("the third channel alone should be refused")
	}
	if p.Write(opening(wire.TypeAuth, 4), opening(wire.TypeAuth, 5)); p.Farewell().Code != wire.CodeLimit {
		t.Fatalf("a peer that ignores refusals: %+v", p.Farewell())
	}
}

// A hastyHost's timers fire on another thread, the moment that they are set. Its dials never end.
type hastyHost struct{ *driver.Host }

type hastyTimer func()

func (hastyHost) NewTimer(f func()) core.Timer                         { return hastyTimer(f) }
func (hastyHost) Dial(transport.Address, *trace.Log, core.Link) func() { return func() {} }
func (hastyHost) Go(f func())                                          { go f() }
func (hastyTimer) Stop() bool                                          { return false }

func (f hastyTimer) Reset(time.Duration) bool {
	var running atomic.Bool
	go func() { running.Store(true); f() }()
	for start := time.Now(); !running.Load() && time.Since(start) < 200*time.Microsecond; {
	}
	return false
}

type mourner struct {
	stream
	cause chan error
}

func (m *mourner) Lost(cause error, _ *wire.Farewell) { m.cause <- cause }

func TestALinkThatTimesOutAtOnceStillTellsItsSession(t *testing.T) {
	links := nexus.NewCache(core.LinkConfig{Host: hastyHost{driver.New(driver.Config{})}, MaxChannels: 1})
	for range 500 {
		m := &mourner{cause: make(chan error, 1)}
		links.Open(key, m)
		select {
		case cause := <-m.cause:
			if !errors.Is(cause, core.ErrPeerTimeout) {
				t.Fatal(cause)
			}
		case <-time.After(10 * time.Second):
			t.Fatal("the session waits for a link that has gone")
		}
	}
}
