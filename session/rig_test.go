package session_test

import (
	"errors"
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

var (
	peerTerms = wire.Terms{Window: 4000, MaxMessage: 1 << 20, Streams: 4}
	peerToken = wire.Token{1, 2}
)

// A rig is one end of a real session, and its owner. The test plays the other end.
type rig struct {
	*script.Rig
	cfg    sessionapi.Config
	table  sessionapi.Table
	engine *engine.Shared
	dials  bool
	opts   engine.Options

	s       sessionapi.Session
	x       *engine.Exchange
	peer    *script.Peer
	channel uint32
	epoch   uint64

	handle   func(*engine.Incoming)
	onEnd    func()
	greeting *sessionapi.Greeting
	outcomes []error
	endings  []sessionapi.Change
	streams  []sessionapi.Stream
}

func newRig(t testing.TB, dials bool) *rig {
	r := &rig{Rig: script.NewRig(nil), dials: dials, opts: engine.Options{Inline: true, SendQueue: 8, SendQueueBytes: 30000, Handlers: 2}}
	var err error
	if r.Pool, err = mempool.New(mempool.Config{Limit: 32 << 10}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.Pool.Close() })
	r.cfg = sessionapi.Config{
		Host: r.Host, Links: r.Links, MaxMessage: 20000, Window: 4000, MaxWindow: 16000, WindowMemory: 1 << 20,
		ChunkSize: 2000, MaxAccesses: 4, MaxStreams: 4, StreamMemory: 400_000,
		HandshakeTimeout: 2 * time.Second, GrantTimeout: 2 * time.Second, CloseTimeout: 2 * time.Second,
		ResumeWindow: time.Minute, MinBackoff: time.Second, MaxBackoff: time.Second, StallTimeout: 100 * time.Millisecond,
	}
	r.engine = engine.NewShared(r.Host, r.Pool, engine.Limits{MaxMessage: 20000, MaxHeld: 30000, MaxCalls: 4, ReplyBytes: 30000, Small: wire.MaxBody})
	r.table = session.NewTable(r.cfg)
	return r
}

func (r *rig) Handle(in *engine.Incoming) {
	if r.handle != nil {
		r.handle(in)
	}
}

func (r *rig) Inline(in *engine.Incoming) bool {
	r.Handle(in)
	return true
}

func (r *rig) Complete(_ any, _ *engine.Incoming, err error) { r.outcomes = append(r.outcomes, err) }

func (r *rig) Changed(c sessionapi.Change) {
	if c.Kind == sessionapi.ChangeEnded {
		if r.endings = append(r.endings, c); r.onEnd != nil {
			r.onEnd()
		}
	}
}

func (*rig) Place([]byte, int) *mempool.Buffer  { return nil }
func (r *rig) Greet(g *sessionapi.Greeting)     { r.greeting = g }
func (*rig) RemoteError(v core.Verdict) error   { return errors.New(v.Text) }
func (*rig) RejectError(f *wire.Farewell) error { return errors.New(f.Reason) }

func (r *rig) state() session.State { return session.Inspect(r.s).State }

// say sends a control frame on the session's channel.
func (r *rig) say(t wire.Type, v any) { r.peer.Write(script.Control(t, 0, r.channel, v)) }

func (r *rig) dial(paths ...transport.Address) {
	r.x = r.engine.New(r, r.opts)
	r.s = r.table.New(r, r.x, sessionapi.Dial{Paths: paths, Persist: true})
	r.s.Connect()
	r.Settle()
}

// answerDial takes the last link that was dialled, and reports whether the session has opened a channel there.
func (r *rig) answerDial() bool {
	if last := r.Dialled[len(r.Dialled)-1]; last != r.peer {
		r.peer = last.Greet()
	}
	for _, f := range r.peer.Frames() {
		if f.Has(wire.FlagOpen) {
			r.channel = f.Channel()
			return true
		}
	}
	return false
}

// An admitter takes one session at a time.
type admitter struct {
	*rig
	own *engine.Exchange
}

func (a admitter) Admit(s sessionapi.Session) error {
	if a.s != nil && a.state() != session.Closed {
		return core.ErrLimit
	}
	a.s, a.x = s, a.own
	return nil
}

// open sends the first frame of a channel, on a new link.
func (r *rig) open(t wire.Type, v any) {
	r.peer = r.Accept(r.table.Acceptor(func() (sessionapi.Admitter, *engine.Exchange) {
		x := r.engine.New(r, r.opts)
		return admitter{r, x}, x
	})).Greet()
	r.channel = 1
	r.peer.Write(script.Control(t, wire.FlagOpen, r.channel, v))
}

// toSetup has the setup sent, and not yet answered.
func (r *rig) toSetup() {
	if r.dials {
		r.dial(transport.Address{Scheme: transport.TCP, Host: "peer", Port: 1})
		r.answerDial()
	} else {
		r.epoch++
		r.open(wire.TypeSetup, wire.Setup{Token: peerToken, Epoch: r.epoch, Terms: peerTerms})
	}
}

func (r *rig) toOnline() *rig {
	if r.toSetup(); r.dials {
		r.say(wire.TypeAccept, wire.Accept{Terms: peerTerms})
	} else if r.state() == session.Setup {
		_ = r.s.Accept(sessionapi.Answer{}) // the state shows a failure
		r.Settle()
	}
	return r
}

// resume binds a new connection. On the dialling end, the old one must be lost.
func (r *rig) resume(at wire.Position) {
	at.Credit = [2]uint64{4000, 4000}
	if !r.dials {
		r.epoch++
		r.open(wire.TypeHello, wire.Hello{Token: peerToken, Epoch: r.epoch, Position: at})
	} else if r.Run(r.cfg.MaxBackoff); r.answerDial() {
		r.say(wire.TypeWelcome, at)
	}
}

func (r *rig) message(m wire.Message, sizes ...int) []byte {
	for _, size := range sizes {
		m.Data = append(m.Data, mempool.Segment{Bytes: make([]byte, size)})
	}
	return wire.AppendMessage(nil, &m, r.channel, true)
}

func bothEnds(t *testing.T, test func(*testing.T, *rig)) {
	t.Run("dialler", func(t *testing.T) { test(t, newRig(t, true)) })
	t.Run("acceptor", func(t *testing.T) { test(t, newRig(t, false)) })
}
