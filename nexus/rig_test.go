package nexus_test

import (
	"testing"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/nexus"
	"github.com/goxio/goxio/test/sim/script"
)

var key = core.LinkKey{Addr: transport.Address{Scheme: transport.TCP, Host: "peer", Port: 1}}

// A stream stands in for a session's connection.
type stream struct {
	core.Channel
	ready     bool
	received  []byte
	onReceive func()
	landing   *mempool.Buffer
	turns     int // that it still wants; it writes a chunk in each
	lost      []error
}

func (s *stream) Ready()  { s.ready = true }
func (s *stream) Remind() {}

func (s *stream) Lost(cause error, _ *wire.Farewell) { s.lost = append(s.lost, cause) }

func (s *stream) Receive(frames []byte, _ *mempool.Buffer, _ *core.Turn) error {
	if s.received = append(s.received, frames...); s.onReceive != nil {
		s.onReceive()
	}
	return nil
}

func (s *stream) Land(wire.Frame) (mempool.Segment, bool, error) {
	s.landing.Retain()
	return s.landing.Segment(), true, nil
}

func (s *stream) Output(b *core.Batch) bool {
	b.Frames = append(b.Frames, script.Words(wire.TypeProbe, 0, s.ID(), 0)...)
	b.Charge(256 << 10)
	s.turns--
	return s.turns > 0
}

func open(r *script.Rig, key core.LinkKey) *stream {
	s := new(stream)
	s.Channel = r.Links.Open(key, s)
	r.Settle()
	return s
}

// connect returns n streams that the peer knows of, on one link that is up.
func connect(r *script.Rig, n int) (p *script.Peer, streams []*stream) {
	for range n {
		streams = append(streams, open(r, key))
	}
	p = r.Dialled[len(r.Dialled)-1].Greet()
	for _, s := range streams {
		s.Send(wire.TypeAuth, nil)
	}
	r.Settle()
	p.Frames()
	return p, streams
}

// hangUp closes a stream, and has the peer answer.
func hangUp(p *script.Peer, s *stream) {
	s.Close(wire.Farewell{})
	p.Write(script.Control(wire.TypeDetach, 0, s.ID(), wire.Farewell{}))
}

// chat lets d pass, with the peer alive.
func chat(r *script.Rig, p *script.Peer, d time.Duration) {
	for end := r.Now() + d; r.Now() < end; r.Run(min(time.Second, end-r.Now())) {
		p.Write(script.Control(wire.TypeBeat, 0, 0, nil))
	}
}

func bindAll(ch core.Channel, _ wire.Frame) error {
	ch.Bind(&stream{Channel: ch})
	return nil
}

func wantLink(t *testing.T, r *script.Rig, state nexus.State, sessions int) {
	t.Helper()
	if links := nexus.Inspect(r.Links); len(links) != 1 || links[0].State != state || links[0].Sessions != sessions {
		t.Fatalf("links %+v, want one that is %v with %d sessions", links, state, sessions)
	}
}
