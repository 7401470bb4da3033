package nexus_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/nexus"
	"github.com/goxio/goxio/test/sim/script"
)

func greeting(change func(*wire.LinkSetup)) []byte {
	setup := script.LinkSetup()
	change(&setup)
	return script.Greeting(setup)
}

func TestABadLinkSetupIsRefusedWithItsCause(t *testing.T) {
	good := script.Greeting(script.LinkSetup())
	flipped := func(at int) []byte {
		p := script.Greeting(script.LinkSetup())
		p[at] ^= 1
		return p
	}
	first := func(frame []byte) []byte { return append([]byte(wire.Magic), frame...) }
	for name, c := range map[string]struct {
		bytes []byte
		err   error
		text  string
	}{
		"too new":           {greeting(func(s *wire.LinkSetup) { s.Oldest, s.Newest = 7, 9 }), core.ErrVersion, "7 to 9"},
		"too old":           {greeting(func(s *wire.LinkSetup) { s.Oldest, s.Newest = 0, 0 }), core.ErrVersion, "0 to 0"},
		"lacks a feature":   {greeting(func(s *wire.LinkSetup) { s.Supported = wire.FeatureChecksums }), core.ErrMissingFeatures, "lacks 0x2"},
		"demands a feature": {greeting(func(s *wire.LinkSetup) { s.Required = 1 << 40 }), core.ErrMissingFeatures, "requires 0x10000000000"},
		"bad CRC":           {flipped(len(good) - 1), wire.ErrChecksum, "head"},
		"damaged size":      {flipped(len(wire.Magic) + 5), wire.ErrChecksum, "size"},
		"not xio":           {[]byte("HTTP/1.1 400 Bad Request\r\n"), wire.ErrProtocol, "HTTP/1.1"},
		"not msgpack":       {first(wire.Prefix{Type: wire.TypeLinkSetup}.Append(nil, []byte{0xc1}, true)), wire.ErrProtocol, "link-setup"},
		"huge":              {first(wire.Prefix{Type: wire.TypeLinkSetup}.Append(nil, make([]byte, 9000), true))[:100], wire.ErrProtocol, "9020 bytes"},
		"skipped":           {first(script.Control(wire.TypeBeat, 0, 0, nil)), wire.ErrProtocol, "before link setup"},
		"repeated":          {append(good, good[len(wire.Magic):]...), wire.ErrProtocol, "second"},
	} {
		t.Run(name, func(t *testing.T) {
			r := script.NewRig(nil)
			s := open(r, key)
			accepted := r.Accept(bindAll)
			for _, p := range []*script.Peer{r.Dialled[0], accepted} {
				p.Write(c.bytes)
				told := p.Farewell()
				if !p.Closed || !errors.Is(core.FarewellError(&told), c.err) || !strings.Contains(told.Reason, c.text) {
					t.Errorf("closed: %v, with %+v", p.Closed, told)
				}
			}
			if len(s.lost) != 1 || !errors.Is(s.lost[0], c.err) {
				t.Errorf("the session is told %v", s.lost)
			}
			if links := nexus.Inspect(r.Links); len(links) > 0 {
				t.Errorf("left: %+v", links)
			}
		})
	}
}

func TestANewerPeerIsUnderstood(t *testing.T) {
	r := script.NewRig(nil)
	s := open(r, key)
	r.Dialled[0].Write([]byte(wire.Magic), script.Control(wire.TypeLinkSetup, 0, 0, map[string]any{
		"oldest": 1, "newest": 5, "supported": 0xff, "max_body": 100, "timeout_ms": 1000, "novelty": []string{"x"},
	}))
	if !s.ready || s.Link().MaxBody != 100 {
		t.Fatalf("ready: %v, lost: %v", s.ready, s.lost)
	}
}

func TestChecksumsAreOnIfEitherEndWantsThem(t *testing.T) {
	for _, c := range []struct{ own, peer, intact, want bool }{
		{false, false, false, false}, {true, false, false, true}, {false, true, false, true}, {true, false, true, false},
	} {
		r := script.NewRig(func(cfg *core.LinkConfig) { cfg.Checksums = c.own })
		r.Prepare = func(p *script.Peer) { p.Info.Intact = c.intact }
		p := r.Accept(bindAll)
		p.Write(greeting(func(s *wire.LinkSetup) {
			if c.peer {
				s.Required = wire.FeatureChecksums
			}
		}))
		if _, err := wire.Measure(p.Frames()[0], true); err != nil {
			t.Errorf("%+v: the answer to the setup: %v", c, err)
		}
		if p.Write(wire.Prefix{Type: wire.TypeBeat}.Append(nil, nil, false)); p.Closed != c.want {
			t.Errorf("%+v: a frame without a checksum closes the link: %v", c, p.Closed)
		}
	}
}

func TestOneDeadlineCoversTheHandshake(t *testing.T) {
	r := script.NewRig(nil)
	s := open(r, key)
	accepted := r.Accept(bindAll)
	for _, b := range script.Greeting(script.LinkSetup())[:5] { // a trickle buys no time
		if len(s.lost) > 0 || accepted.Closed {
			t.Fatal("given up early")
		}
		r.Dialled[0].Write([]byte{b})
		accepted.Write([]byte{b})
		r.Run(r.Config.HandshakeTimeout / 5)
	}
	if len(s.lost) != 1 || !errors.Is(s.lost[0], core.ErrPeerTimeout) || !accepted.Closed {
		t.Fatalf("lost: %v; the accepted link is closed: %v", s.lost, accepted.Closed)
	}
}

func TestStalledHandshakesGiveWayAndLinksAreLimited(t *testing.T) {
	r := script.NewRig(func(cfg *core.LinkConfig) { cfg.Door, cfg.Linger = core.NewDoor(3, 2), time.Hour })
	oldest, second, third := r.Accept(bindAll), r.Accept(bindAll), r.Accept(bindAll)
	if r.Settle(); oldest.Farewell().Code != wire.CodeLimit || second.Greet().Closed || third.Greet().Closed {
		t.Fatal("the oldest handshake, and no other, should give way")
	}
	if r.Accept(bindAll).Greet().Closed || r.Accept(bindAll).Greet().Farewell().Code != wire.CodeLimit {
		t.Fatal("three links, and no more, should be admitted")
	}
}
