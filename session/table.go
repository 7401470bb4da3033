package session

import (
	"container/list"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/wire"
)

// A table has what the sessions of one endpoint share. mu is taken after a session's lock.
type table struct {
	cfg             core.SessionConfig
	standing, grown *budget.Budget // window memory
	promises        *budget.Budget // pool memory for huge requests that have yet to arrive
	replyReserve    *budget.Budget

	mu       sync.Mutex
	accepted map[wire.Token]claim
	setups   list.List // accepted sessions not yet established, oldest first
	totals   core.Totals
}

type claim struct {
	s     *machine
	epoch uint64 // of its setup
}

var errUnknownSession = errors.New("no such session")

// NewTable serves package xio.
func NewTable(cfg core.SessionConfig) core.Sessions {
	return &table{
		cfg:      cfg,
		standing: budget.New(0, cfg.WindowMemory/2), grown: budget.New(0, cfg.WindowMemory/2),
		promises:     budget.New(0, cfg.Pool.Limit()/2),
		replyReserve: budget.New(1, 0),
		accepted:     map[wire.Token]claim{},
	}
}

func (t *table) New(owner core.Owner, dial core.Dial) core.Session {
	s := t.newMachine()
	host := t.cfg.Host
	s.owner, s.dial, s.opts = owner, &dial, dial.Options
	s.id, s.token = host.Random(), wire.Token{host.Random(), host.Random()}
	s.log = s.log.With(trace.ID("session", s.id))
	s.setTerms(dial.Terms)
	s.setPaths(slices.Clone(dial.Paths))
	return s
}

func (t *table) Acceptor(admit func(core.Session) (core.Owner, error)) core.Acceptor {
	return func(ch core.Channel, first wire.Frame) error {
		if first.Type() == wire.TypeHello {
			return t.serveHello(ch, first)
		}
		s := t.newMachine()
		owner, err := admit(s)
		if err != nil {
			ch.Close(core.Farewell(err))
			return nil
		}
		s.mu.Lock()
		defer s.unlock()
		if s.owner = owner; s.ended != nil {
			ch.Close(core.Farewell(s.ended))
			s.reportEnd()
			return nil
		}
		return s.serveSetup(ch, first)
	}
}

func (t *table) Usage() (accepted int, windowBytes int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.accepted), t.standing.Usage().Bytes + t.grown.Usage().Bytes
}

func (t *table) serveHello(ch core.Channel, f wire.Frame) error {
	var hello wire.Hello
	if err := f.Decode(&hello); err != nil {
		return err
	}
	t.mu.Lock()
	s := t.accepted[hello.Token].s
	t.mu.Unlock()
	if s != nil {
		s.mu.Lock()
		defer s.unlock()
		if s.established && s.ended == nil && s.mayResume(ch.Link()) == nil {
			return s.serveHello(ch, &hello)
		}
	}
	ch.Close(wire.Farewell{Code: wire.CodeUnknown, Reason: errUnknownSession.Error()})
	return nil
}

// register lets s be found by its token, in place of a session whose accept was lost.
func (t *table) register(s *machine) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if old, taken := t.accepted[s.token]; taken {
		if old.epoch >= s.epoch {
			return errors.New("a stale setup")
		}
		t.cfg.Host.Go(func() { old.s.Abort(fmt.Errorf("%w: it set up anew", core.ErrReset)) })
	}
	t.accepted[s.token] = claim{s, s.epoch}
	return nil
}

func (t *table) unregister(s *machine) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.accepted[s.token].s == s {
		delete(t.accepted, s.token)
	}
}
