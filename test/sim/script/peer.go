// Package script lets a test play the other end of a real nexus, frame by frame, on a virtual clock.
package script

import (
	"bytes"
	"context"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/nexus"
	"github.com/goxio/goxio/test/sim/virtual"
)

// moment is long enough for all that is ready to run, and too short for any timeout.
const moment = 9 * time.Millisecond

// A Rig is an endpoint's nexus cache, whose links all lead to the test.
type Rig struct {
	*virtual.Host
	Config core.LinkConfig
	Links  core.Links
	// Dialled has a peer for each dial, in order.
	Dialled []*Peer
	// Prepare, if set, sees each peer before its link starts.
	Prepare func(*Peer)
}

// NewRig returns a rig whose timeouts are whole seconds. adjust may be nil.
func NewRig(adjust func(*core.LinkConfig)) *Rig {
	r := &Rig{Host: &virtual.Host{Clock: virtual.NewClock(1)}}
	r.Connect = func(_ transport.Address, link core.Link) { r.Dialled = append(r.Dialled, r.start(link)) }
	r.Config = core.LinkConfig{
		Host: r.Host, Incarnation: 1, Checksums: true, MaxBody: 1000, MaxChannels: 8, Door: core.NewDoor(8, 4),
		HandshakeTimeout: 3 * time.Second, PeerTimeout: 8 * time.Second, Linger: 2 * time.Second,
	}
	if adjust != nil {
		adjust(&r.Config)
	}
	r.Links = nexus.NewCache(r.Config)
	return r
}

// Settle runs all that is ready.
func (r *Rig) Settle() { r.Run(moment) }

// Accept returns a peer that has connected, and said nothing yet.
func (r *Rig) Accept(serve core.Acceptor) *Peer { return r.start(r.Links.Accept(serve)) }

func (r *Rig) start(link core.Link) *Peer {
	p := &Peer{rig: r, Link: link}
	if r.Prepare != nil {
		r.Prepare(p)
	}
	link.Start(port{p})
	return p
}

// A Peer is the far end of one link.
type Peer struct {
	Link   core.Link
	Info   transport.Info
	Placer transport.Placer
	Lender transport.Lender
	// Deaf stops the link's writes, as a full socket would.
	Deaf bool
	// Closed says that the nexus has closed its port.
	Closed bool

	rig      *Rig
	turn     core.Turn
	unread   []byte
	farewell wire.Farewell
}

// LinkSetup returns a setup that a Rig agrees to.
func LinkSetup() wire.LinkSetup {
	return wire.LinkSetup{
		Oldest: wire.OldestVersion, Newest: wire.Version, Supported: wire.FeatureChecksums | wire.FeatureSessions | wire.FeatureStreams | wire.FeatureStripes,
		Incarnation: 2, Link: 3, MaxBody: wire.MaxBody, TimeoutMS: 8000,
	}
}

// Control encodes a frame whose payload is v, or empty if that is nil.
func Control(t wire.Type, flags wire.Flags, channel uint32, v any) []byte {
	var payload []byte
	if v != nil {
		payload = wire.Marshal(v)
	}
	return wire.Prefix{Type: t, Flags: flags, Channel: channel}.Append(nil, payload, true)
}

// Words encodes a frame of numbers.
func Words(t wire.Type, flags wire.Flags, channel uint32, words ...uint64) []byte {
	return wire.Prefix{Type: t, Flags: flags, Channel: channel}.AppendWords(nil, 0, true, words...)
}

// Greeting encodes the magic and a link setup.
func Greeting(setup wire.LinkSetup) []byte {
	return append([]byte(wire.Magic), Control(wire.TypeLinkSetup, 0, 0, setup)...)
}

// Greet completes link setup, and forgets the nexus's half of it.
func (p *Peer) Greet() *Peer {
	p.Write(Greeting(LinkSetup()))
	if f := wire.Frame(bytes.TrimPrefix(p.unread, []byte(wire.Magic))); len(f) > 0 && f.Type() == wire.TypeLinkSetup {
		p.unread = f[f.Size():]
	}
	return p
}

// Write gives the nexus the pieces in one read, and settles.
func (p *Peer) Write(pieces ...[]byte) {
	if !p.Closed {
		data := bytes.Join(pieces, nil)
		p.turn.Begin(true)
		p.turn.Feed(p.Link, 0, data)
		if clear(data); p.turn.Work != nil {
			p.rig.Go(p.turn.Work.Job())
		}
	}
	p.rig.Settle()
}

// Frames returns, with their bodies, those that the nexus has written since the last call.
func (p *Peer) Frames() (frames []wire.Frame) {
	for p.unread = bytes.TrimPrefix(p.unread, []byte(wire.Magic)); len(p.unread) > 0; {
		f := wire.Frame(p.unread)
		frames, p.unread = append(frames, f[:f.Size()]), f[f.Size():]
		if f.Type() == wire.TypeLinkClose {
			_ = f.Decode(&p.farewell) // a test that cares finds it empty
		}
	}
	return frames
}

// Farewell reads all that is left, and returns why the nexus closed the link.
func (p *Peer) Farewell() wire.Farewell {
	p.Frames()
	return p.farewell
}

// A port is a Peer as the nexus sees it.
type port struct{ p *Peer }

func (p port) Info() transport.Info                 { return p.p.Info }
func (p port) Placer() transport.Placer             { return p.p.Placer }
func (p port) Lender() transport.Lender             { return p.p.Lender }
func (p port) Await(context.Context, chan struct{}) { p.Flush() }
func (p port) Activity() uint32                     { return p.p.turn.Activity() }
func (port) Resume()                                { panic("a nexus never pauses") }
func (p port) Notify()                              { p.p.rig.After(0, p.Flush) }

func (p port) Flush() {
	for more := !p.p.Deaf && !p.p.Closed; more; {
		var b core.Batch
		more = p.p.Link.Output(&b)
		for _, piece := range b.Pending() {
			if !piece.Placed {
				p.p.unread = append(p.p.unread, piece.Bytes...)
			}
		}
		b.Discard()
	}
}

func (p port) Close() {
	p.p.rig.After(0, func() {
		p.Flush()
		p.p.Closed = true
		p.p.Link.Stopped()
	})
}
