package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/session/internal/lane"
	"github.com/goxio/goxio/session/internal/remote"
	"github.com/goxio/goxio/session/internal/route"
	"github.com/goxio/goxio/session/internal/stream"
	"github.com/goxio/goxio/session/internal/stripe"
)

// A machine is one end of a session. It joins the parts, and moves them from one connection
// to the next. Its exchange's lock guards it, its connections and its parts.
type machine struct {
	exchange atomic.Pointer[engine.Exchange] // changes at most once, when the session is accepted
	table    *table
	cfg      *sessionapi.Config
	owner    sessionapi.Owner
	log      *trace.Log

	lanes   lane.Pair
	route   *route.Route   // nil on the accepting end
	memory  *remote.Memory // nil until it is used
	streams *stream.Set    // nil until one is opened
	stripes *stripe.Set    // nil unless the connection in use has any
	outage  route.Outage

	identity identity
	conns    connections
	closing  closing
	clock    clock

	state    State
	since    core.Time
	ending   sessionapi.Change // has its Err once the session has ended
	reported core.Traffic
}

// parts is a machine as its parts see it.
type parts machine

func (t *table) newMachine(x *engine.Exchange, log *trace.Log) *machine {
	s := &machine{table: t, cfg: &t.cfg, log: log, since: t.cfg.Host.Now()}
	s.exchange.Store(x)
	s.clock.timer = t.cfg.Host.NewTimer(s.tick)
	s.lanes.Init(&t.lanes, (*parts)(s), x, log)
	return s
}

func (s *machine) lock() *engine.Exchange {
	for {
		x := s.exchange.Load()
		if x.Lock(); s.exchange.Load() == x {
			return x
		}
		x.Unlock()
	}
}

// Locked runs f under the lock, and sees to whatever that lets move on.
func (p *parts) Locked(f func()) {
	x := (*machine)(p).lock()
	defer x.UnlockAndFlush()
	f()
	(*machine)(p).progress()
}

func (s *machine) progress() {
	x := s.exchange.Load()
	if x.Progress(); !x.Carries(&s.lanes) {
		s.lanes.Settle(true)
	}
}

// outbox returns nil unless the session is its exchange's carrier.
func (s *machine) outbox() *engine.Outbox {
	if x := s.exchange.Load(); x.Carries(&s.lanes) {
		return &x.Out
	}
	return nil
}

func (s *machine) ended() error { return s.ending.Err }

func (s *machine) ID() uint64 {
	defer s.lock().Unlock()
	return s.identity.id
}

func (s *machine) Peer() sessionapi.Peer {
	defer s.lock().Unlock()
	return s.identity.peer
}

func (s *machine) Log() *trace.Log {
	defer s.lock().Unlock()
	return s.log
}

func (s *machine) Carrier() engine.Carrier { return &s.lanes }

func (s *machine) Explain(cause error) error {
	defer s.lock().Unlock()
	return s.outage.Fault.Explain(cause)
}

func (s *machine) Admit() {
	(*parts)(s).Locked(func() {
		s.lanes.Admit()
		if s.identity.holding = false; s.streams != nil {
			s.streams.Admit()
		}
	})
}

func (s *machine) Attach() {
	x := s.lock()
	defer x.Unlock()
	if s.ended() == nil {
		x.Attach(&s.lanes, s.terms())
		x.In.SetDialled(s.route != nil)
		s.lanes.SetAttached(true)
		s.shareLink()
	}
}

// terms describe the session to its exchange.
func (s *machine) terms() engine.Terms {
	terms := engine.Terms{Replies: true, MaxMessage: s.cfg.MaxMessage, Traffic: &s.lanes.Traffic, Log: s.log}
	if s.identity.established {
		terms.MaxMessage = int64(s.identity.peer.Terms.MaxMessage)
	}
	return terms
}

// shareLink tells the exchange of the link, or why there is none.
func (s *machine) shareLink() {
	if out, x := s.outbox(), s.exchange.Load(); out != nil {
		out.SetFault(s.outage.Fault)
		if x.SetLink(nil); s.conns.inUse != nil {
			x.SetLink(s.conns.inUse.outlet.Link)
		}
		out.FailFast(s.clock.failingFast)
	}
}

func (p *parts) Changed(change sessionapi.Change) {
	(*machine)(p).shareLink()
	p.owner.Changed(change)
}

func (s *machine) Abort(cause error) {
	s.Refuse(wire.Farewell{Code: wire.CodeReset, Reason: wire.Text(cause.Error())}, cause)
}

func (s *machine) Refuse(farewell wire.Farewell, cause error) {
	defer s.lock().UnlockAndFlush()
	s.end(cause, farewell, false)
}

// fail ends the session for a reason of its own.
func (s *machine) fail(cause error) {
	farewell := core.Farewell(cause)
	if s.identity.established || s.route != nil {
		farewell.Code = wire.CodeReset
	}
	s.end(cause, farewell, false)
}

func (p *parts) Fail(cause error) { (*machine)(p).fail(cause) }

func (p *parts) GiveUp(cause error, restarted bool) {
	p.ending.Restarted = restarted
	p.Fail(cause)
}

func (s *machine) updateState() {
	state := Connecting
	switch {
	case s.ended() != nil:
		state = Closed
	case s.conns.inUse != nil:
		state = s.conns.inUse.state
	case s.conns.joining != nil:
		state = s.conns.joining.state
	case s.identity.established:
		state = Reconnecting
	}
	if state != s.state {
		s.log.Trace("session state", zap.Stringer("from", s.state), zap.Stringer("to", state))
		s.state, s.since = state, s.cfg.Host.Now()
	}
}

// end gives every operation its outcome and frees all that the application does not hold.
// Whoever sees the end finds all freed, and whoever is woken with an error sees the end.
func (s *machine) end(cause error, farewell wire.Farewell, orderly bool) {
	if s.ended() != nil {
		return
	}
	s.unbind(cause)
	// If both FINs were seen and nothing is outstanding, only the last word was lost.
	if !orderly && s.closing.begun && s.closing.peerBegun && s.quiet() {
		cause, orderly = s.closing.refusal, true
	}
	s.ending = sessionapi.Change{Kind: sessionapi.ChangeEnded, Err: cause, Orderly: orderly, Restarted: s.ending.Restarted && !orderly}
	s.outage.File() // cause says it all
	var greetings []context.CancelCauseFunc
	for _, c := range slices.Clone(s.conns.all) {
		if c.greeting != nil {
			greetings, c.greeting = append(greetings, c.endGreeting), nil
		}
		c.close(farewell)
	}
	if s.route != nil {
		s.route.Stop()
	}
	if s.memory != nil {
		s.memory.End(cause)
	}
	s.table.forget(s)
	s.clock.timer.Stop()
	s.updateState()
	s.lanes.End(cause, func(loss error) {
		if s.ending.Loss = loss; loss == nil && !orderly && s.cutsStreams() {
			s.ending.Loss = core.Unknown(fmt.Errorf("streams were cut off: %w", cause))
		}
		if s.streams != nil {
			s.streams.Release()
			defer s.streams.End(cause)
		}
		s.reportEnd()
		for _, end := range greetings {
			end(cause)
		}
	})
}

func (s *machine) reportEnd() {
	s.reportFate()
	if cause := s.ended(); s.ending.Orderly || !s.identity.established || errors.Is(cause, core.ErrClosed) {
		s.log.Debug("session closed", zap.Error(cause))
	} else {
		s.log.Warn("session failed", zap.Error(cause))
	}
	if s.owner != nil {
		s.owner.Changed(s.ending)
	}
}
