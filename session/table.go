package session

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/goxio/goxio/internal/chain"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/session/internal/lane"
	"github.com/goxio/goxio/session/internal/route"
	"github.com/goxio/goxio/session/internal/stream"
)

// A table has what the sessions of one endpoint share. mu is taken after a session's lock.
type table struct {
	cfg     sessionapi.Config
	lanes   lane.Config
	streams *stream.Memory

	mu       sync.Mutex
	accepted map[wire.Token]claim
	setups   chain.List[machine] // accepted sessions not yet established, oldest first
	totals   core.Totals

	// The epochs of the setups of sessions that have ended, the newer map first. A setup that was
	// held up on another link must not revive a token: its dialler could resume there, and replay.
	ended [2]map[wire.Token]uint64
}

// endedKept is how many ended sessions are remembered at least.
const endedKept = 4096

type claim struct {
	s     *machine
	epoch uint64 // of its setup
}

var (
	errUnknownSession = errors.New("no such session")
	errStaleSetup     = errors.New("a stale setup")
)

// NewTable serves package xio.
func NewTable(cfg sessionapi.Config) sessionapi.Table {
	return &table{cfg: cfg, accepted: map[wire.Token]claim{}, streams: stream.NewMemory(cfg.StreamMemory, cfg.MaxWindow), lanes: lane.Config{
		Host: cfg.Host, Windows: lane.NewWindows(cfg.Window, cfg.MaxWindow, cfg.WindowMemory),
		MaxMessage: cfg.MaxMessage, ChunkSize: cfg.ChunkSize, GrantTimeout: cfg.GrantTimeout,
	}}
}

func (t *table) New(owner sessionapi.Owner, x *engine.Exchange, dial sessionapi.Dial) sessionapi.Session {
	host := t.cfg.Host
	id := host.Random()
	dial.Paths = slices.Clone(dial.Paths)
	s := t.newMachine(x, t.cfg.Log.With(trace.ID("session", id)))
	s.owner, s.identity = owner, identity{id: id, token: wire.Token{host.Random(), host.Random()}, dial: &dial}
	s.setTerms(dial.Terms, dial.Hold)
	if s.route = route.New(&t.cfg, &dial, (*parts)(s), &s.outage, s.log); !x.Lasting() {
		s.Attach()
	}
	return s
}

func (t *table) Acceptor(newOwner func() (sessionapi.Admitter, *engine.Exchange)) core.Acceptor {
	return func(ch core.Channel, first wire.Frame) error {
		switch first.Type() {
		case wire.TypeHello:
			return t.serveHello(ch, first)
		case wire.TypeJoin:
			return t.serveJoin(ch, first)
		}
		owner, x := newOwner()
		s := t.newMachine(x, t.cfg.Log)
		s.Attach()
		if err := owner.Admit(s); err != nil {
			ch.Close(core.Farewell(err))
			return nil
		}
		defer s.lock().UnlockAndFlush()
		if s.owner = owner; s.ended() != nil {
			ch.Close(core.Farewell(s.ended()))
			owner.Changed(s.ending)
			return nil
		}
		return s.serveSetup(ch, first)
	}
}

func (t *table) Usage() (accepted int, windowBytes int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.accepted), t.lanes.Windows.Bytes() + t.streams.Bytes()
}

func (t *table) serveHello(ch core.Channel, f wire.Frame) error {
	var hello wire.Hello
	if err := f.Decode(&hello); err != nil {
		return err
	}
	if s := t.find(hello.Token); s != nil {
		defer s.lock().UnlockAndFlush()
		if s.identity.established && s.ended() == nil && s.mayResume(ch.Link()) == nil {
			return s.serveHello(ch, &hello)
		}
	}
	ch.Close(wire.Farewell{Code: wire.CodeUnknown, Reason: errUnknownSession.Error()})
	return nil
}

func (t *table) find(token wire.Token) *machine {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.accepted[token].s
}

// register lets s be found by its token, in place of a session whose accept was lost.
func (t *table) register(s *machine) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, ended := range t.ended {
		if epoch, known := ended[s.identity.token]; known && epoch >= s.identity.epoch {
			return errStaleSetup
		}
	}
	if old, taken := t.accepted[s.identity.token]; taken {
		if old.epoch >= s.identity.epoch {
			return errStaleSetup
		}
		t.cfg.Host.Go(func() { old.s.Abort(fmt.Errorf("%w: it set up anew", core.ErrReset)) })
	}
	t.accepted[s.identity.token] = claim{s, s.identity.epoch}
	return nil
}

// forget is for a session that has ended.
func (t *table) forget(s *machine) {
	t.leaveSetup(s)
	t.mu.Lock()
	defer t.mu.Unlock()
	own := t.accepted[s.identity.token]
	if own.s != s {
		return
	}
	delete(t.accepted, s.identity.token)
	if s.identity.established {
		if t.ended[0] == nil || len(t.ended[0]) == endedKept {
			t.ended = [2]map[wire.Token]uint64{{}, t.ended[0]}
		}
		t.ended[0][s.identity.token] = own.epoch
	}
}
