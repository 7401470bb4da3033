package conformance

import (
	"bytes"
	"io"
	"math/rand/v2"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/transporttest"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/xio"
)

// A rawPeer is a link on which the scenario writes the frames.
type rawPeer struct {
	r       *rig
	handle  transport.Handle
	greeted bool
}

func (n *node) rawTransport(uri string) (transport.Transport, transport.Address) {
	addr, err := transport.ParseAddress(uri)
	n.r.must(err)
	return n.transports[addr.Scheme], addr
}

func (r *rig) rawPeer(handle transport.Handle, err error) *rawPeer {
	r.Helper()
	r.must(err)
	r.Cleanup(func() { handle.Close() })
	return &rawPeer{r: r, handle: handle}
}

func (n *node) raw(uri string) *rawPeer {
	t, addr := n.rawTransport(uri)
	return n.r.rawPeer(t.Dial(n.r.ctx, addr, nil))
}

// write may find that the other end has already hung up.
func (p *rawPeer) write(parts ...[]byte) { _ = transporttest.WriteAll(p.handle, parts...) }

func (p *rawPeer) read() wire.Frame {
	p.r.Helper()
	in := transporttest.Reader(p.handle)
	var frame []byte
	if !p.greeted {
		_, err := io.CopyN(io.Discard, in, int64(len(wire.Magic)))
		p.r.must(err)
		p.greeted = true
	}
	for {
		size, err := wire.Measure(frame, false)
		if p.r.must(err); size <= len(frame) {
			return frame
		}
		more := make([]byte, size-len(frame))
		_, err = io.ReadFull(in, more)
		p.r.must(err)
		frame = append(frame, more...)
	}
}

func (p *rawPeer) skipTo(t wire.Type) wire.Frame {
	p.r.Helper()
	for {
		if f := p.read(); f.Type() == t {
			return f
		}
	}
}

// farewell returns the reason that the other end gives for closing the link.
func (p *rawPeer) farewell() error {
	p.r.Helper()
	var farewell wire.Farewell
	p.r.must(p.skipTo(wire.TypeLinkClose).Decode(&farewell))
	p.handle.Close()
	return core.FarewellError(&farewell)
}

func linkSetup(change func(*wire.LinkSetup)) []byte {
	const features = wire.FeatureChecksums | wire.FeatureSessions
	setup := wire.LinkSetup{
		Oldest: wire.Version, Newest: wire.Version, Supported: features, Required: features, MaxBody: wire.MaxBody, TimeoutMS: 600_000,
	}
	if change != nil {
		change(&setup)
	}
	return wire.Prefix{Type: wire.TypeLinkSetup}.Append([]byte(wire.Magic), wire.Marshal(setup), true)
}

func damaged(p []byte, fromEnd int) []byte {
	p = bytes.Clone(p)
	p[len(p)-fromEnd] ^= 1
	return p
}

var badGreetings = []struct {
	bytes []byte
	cause error
	text  string
}{
	{[]byte("GET / HTTP/1.1\r\n\r\n"), xio.ErrProtocol, "does not speak xio"},
	{linkSetup(func(s *wire.LinkSetup) { s.Oldest, s.Newest = 98, 99 }), xio.ErrVersion, "98 to 99"},
	{linkSetup(func(s *wire.LinkSetup) { s.Required |= 1 << 40 }), xio.ErrMissingFeatures, "0x10000000000"},
	{damaged(linkSetup(nil), 1), xio.ErrChecksum, "head"},
	{wire.Prefix{Type: wire.TypeLinkSetup}.Append([]byte(wire.Magic), []byte{0xc1}, true), xio.ErrProtocol, "link-setup"},
}

// bystander runs spoil against a server, whose honest client must notice nothing.
func (r *rig) bystander(cfg xio.Config, spoil func(p *pair, stranger *node)) {
	p := r.connect(plan{server: cfg, handler: xio.Handler{Message: func(request *xio.Request) {
		r.verify(request.Message)
		echo(request)
	}}})
	spoil(p, r.node(xio.Config{}))
	r.roundTrip(p.near, large)
	equal(r, "the bystander's reconnects", p.near.Snapshot().Reconnects, 0)
}

func badGreetingToAListener(r *rig) {
	r.bystander(xio.Config{}, func(p *pair, stranger *node) {
		for _, bad := range badGreetings {
			raw := stranger.raw(p.uri)
			raw.write(bad.bytes)
			err := raw.farewell()
			r.is(err, bad.cause)
			r.says(err, bad.text)
		}
	})
}

func badGreetingToADialler(r *rig) {
	t, addr := r.node(xio.Config{}).rawTransport(r.network.Listen())
	l, client := transporttest.Listen(r, t, addr.String()), r.node(xio.Config{})
	for _, bad := range badGreetings {
		dialled := background(func() error { _, err := client.Dial(r.ctx, r.dialURI(l.Addr().String())); return err })
		r.rawPeer(l.Accept()).write(bad.bytes)
		err := receive(r, dialled)
		r.is(err, bad.cause)
		r.says(err, bad.text)
	}
}

// rawSession sets up a lossy session on channel 1.
func (n *node) rawSession(uri string) *rawPeer {
	raw := n.raw(uri)
	setup := wire.Setup{Session: 1, Token: wire.Token{rand.Uint64(), 1}, Epoch: 1, Terms: wire.Terms{Window: 1 << 20, MaxMessage: 1 << 30, Lossy: true}}
	raw.write(linkSetup(nil), wire.Prefix{Type: wire.TypeSetup, Flags: wire.FlagOpen, Channel: 1}.Append(nil, wire.Marshal(setup), true))
	raw.skipTo(wire.TypeAccept)
	return raw
}

func badFramesInASession(r *rig) {
	message := func(seq uint64, size int, flags wire.Flags) []byte {
		m := stamped(0, size)
		return wire.AppendMessage(nil, &wire.Message{Type: wire.TypeCall, Flags: flags, Seq: seq, Header: m.Header, Data: m.Data}, 1, true)
	}
	words := func(t wire.Type, words ...uint64) []byte {
		return wire.Prefix{Type: t, Channel: 1}.AppendWords(nil, 0, true, words...)
	}
	r.bystander(xio.Config{MaxMessageSize: 1 << 20}, func(p *pair, stranger *node) {
		for _, bad := range []struct {
			bytes []byte
			cause error
			text  string
		}{
			{damaged(message(1, 100, 0), 1), xio.ErrChecksum, "segment"},
			{damaged(message(1, 100, 0), 101), xio.ErrChecksum, "head"},
			{message(1, 1<<20+1, wire.FlagAnnounced), xio.ErrProtocol, "too large"},
			{message(2, 100, 0), xio.ErrProtocol, "follows number 0"},
			{words(wire.TypeAck, 5, 5, 0, 0, 0), xio.ErrProtocol, "not sent"},
			{words(wire.TypeGrant, 1, 0, 0), xio.ErrProtocol, "not announced"},
			{words(wire.TypeChunk, 1, 0, 0, 0), xio.ErrProtocol, "not granted"},
			{words(wire.TypeYield, 1<<40), xio.ErrProtocol, "credit"},
		} {
			raw := stranger.rawSession(p.uri)
			raw.write(bad.bytes)
			err := raw.farewell()
			r.is(err, bad.cause)
			r.says(err, bad.text)
		}
		r.until("their sessions are gone", func() bool { return len(p.server.Snapshot().Sessions) == 1 })
	})
}

func missingFeatures(r *rig) {
	r.bystander(xio.Config{}, func(p *pair, _ *node) {
		_, err := p.client.DialWith(r.ctx, xio.DialConfig{RequiredFeatures: 0x40}, p.uri)
		r.is(err, xio.ErrMissingFeatures)
		r.says(err, "0x40")
		_, picky := p.server.listenWith(xio.ListenConfig{RequiredFeatures: 0x80})
		_, err = p.client.Dial(r.ctx, picky)
		r.is(err, xio.ErrMissingFeatures)
		r.says(err, "0x80")
	})
}

func addressInUse(r *rig) {
	r.bystander(xio.Config{}, func(p *pair, stranger *node) {
		free, _ := stranger.listenWith(xio.ListenConfig{})
		r.must(free.Close())
		taken := p.listener.Addrs()[0]
		_, err := stranger.Listen(r.ctx, xio.Handler{}, free.Addrs()[0], taken)
		r.says(err, taken)
		r.says(err, "in use")
		stranger.listenWith(xio.ListenConfig{}, free.Addrs()...) // the failure bound none
		r.roundTrip(stranger.dial(p.uri), 10)
	})
}

func silentDiallersLockNobodyOut(r *rig) {
	r.bystander(xio.Config{MaxHandshakes: 2}, func(p *pair, stranger *node) {
		oldest := stranger.raw(p.uri)
		for links := 2; links < 4; links++ {
			r.until("the server has the link", func() bool { return len(p.server.Snapshot().Nexuses) == links })
			stranger.raw(p.uri)
		}
		r.is(oldest.farewell(), xio.ErrLimit)
		r.roundTrip(stranger.dial(p.uri), 10)
	})
}
