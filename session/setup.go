package session

import (
	"bytes"
	"context"
	"fmt"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/chain"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/wire"
)

// The lead connection carries any number of auth frames, then the setup, then an accept
// or a detach that says why not. The dialler sends the setup only once its authenticator
// is satisfied, so private data never reaches an impostor.
const maxUnreadAuth = 8

// An identity is what setup settles.
type identity struct {
	id          uint64
	token       wire.Token
	epoch       uint64
	dial        *sessionapi.Dial // nil on the accepting end
	terms       wire.Terms
	peer        sessionapi.Peer
	established bool
	holding     bool                // nothing is handed on until Admit
	streams     bool                // both ends have them
	inSetup     chain.Node[machine] // guarded by the table's lock
}

func (s *machine) setTerms(terms wire.Terms, hold bool) {
	terms.Window, terms.MaxMessage = uint32(s.cfg.Window), uint32(s.cfg.MaxMessage)
	terms.Streams = uint32(s.cfg.MaxStreams)
	if s.identity.terms, s.identity.holding = terms, hold; hold {
		s.lanes.Hold()
	}
}

func termsFields(t wire.Terms) []zap.Field {
	return []zap.Field{
		zap.Uint64("features", t.Features), zap.Uint64("required", t.Required), zap.Uint32("window", t.Window),
		zap.Uint32("max_message", t.MaxMessage), zap.Bool("lossy", t.Lossy), zap.Int("private_bytes", len(t.Data)),
	}
}

func (s *machine) Connect() {
	defer s.lock().UnlockAndFlush()
	s.log.Trace("session created", zap.Stringers("paths", s.identity.dial.Paths))
	if s.ended() != nil {
		return
	}
	if err := s.lanes.ChargeWindows(); err != nil {
		s.fail(err)
		return
	}
	s.outage.Begin(s.cfg.Host.Now())
	s.steer()
}

func (c *connection) beginSetup() {
	s := c.s
	s.conns.joining = c
	s.route.Joining(c.path)
	c.enter(Setup, s.cfg.HandshakeTimeout)
	if !s.identity.dial.Authenticate {
		c.sendSetup()
		return
	}
	// This opens the channel, so that either end's authenticator can speak first.
	c.outlet.Channel.Send(wire.TypeAuth, nil)
	c.greet()
}

func (s *machine) serveSetup(ch core.Channel, first wire.Frame) error {
	c := s.acceptConnection(ch)
	s.conns.joining, s.conns.local, s.conns.remote = c, c.Link().Local, c.Link().Remote
	s.meet(c.Link())
	c.enter(Setup, s.cfg.HandshakeTimeout)
	s.table.enterSetup(s)
	if err := s.lanes.ChargeWindows(); err != nil {
		s.fail(err)
		return nil
	}
	c.greet()
	if first.Type() == wire.TypeSetup {
		return c.receiveSetup(first)
	}
	return nil
}

func (c *connection) greet() {
	var ctx context.Context
	ctx, c.endGreeting = context.WithCancelCause(context.Background())
	c.greeting = &sessionapi.Greeting{Context: ctx, Inbox: make(chan []byte, maxUnreadAuth), Send: c.sendAuth, Finish: c.finishAuth}
	c.s.owner.Greet(c.greeting)
}

func (c *connection) stopGreeting(cause error) {
	if c.greeting != nil {
		c.endGreeting(cause)
		c.greeting, c.endGreeting = nil, nil
	}
}

func (c *connection) sendAuth(data []byte) error {
	defer c.s.lock().Unlock()
	if len(data) > wire.MaxData {
		return fmt.Errorf("%w: %d bytes for authentication, limit %d", core.ErrTooLarge, len(data), wire.MaxData)
	}
	if c.state != Setup {
		return core.ErrClosed
	}
	c.outlet.Log.Trace("auth sent", zap.Int("bytes", len(data)))
	c.outlet.Channel.Send(wire.TypeAuth, data)
	return nil
}

func (c *connection) receiveAuth(f wire.Frame) error {
	c.outlet.Log.Trace("auth received", zap.Int("bytes", len(f.Payload())))
	switch {
	case c.greeting == nil || c.setupDone:
		c.s.fail(fmt.Errorf("%w: the peer goes on authenticating, and this end does not", wire.ErrProtocol))
	case len(c.greeting.Inbox) == maxUnreadAuth:
		return wire.Violation("more than %d unread authentication messages", maxUnreadAuth)
	default:
		c.greeting.Inbox <- bytes.Clone(f.Payload())
	}
	return nil
}

func (c *connection) finishAuth(err error) {
	defer c.s.lock().UnlockAndFlush()
	switch {
	case c.state != Setup:
	case err != nil:
		c.deny(fmt.Errorf("authentication: %w", err), wire.Farewell{Code: wire.CodeReset, Reason: "authentication failed"})
	default:
		c.sendSetup()
	}
}

// deny gives up a path on which one end refused the other.
func (c *connection) deny(cause error, farewell wire.Farewell) {
	c.stopGreeting(cause)
	c.close(farewell)
	c.s.route.Denied(c.path, c.Link().Incarnation, cause)
}

func (c *connection) sendSetup() {
	id := &c.s.identity
	id.epoch++
	c.setupDone = true
	c.outlet.Log.Trace("setup sent", termsFields(id.terms)...)
	c.send(wire.TypeSetup, wire.Setup{Session: id.id, Token: id.token, Epoch: id.epoch, Terms: id.terms})
}

func (c *connection) receiveSetup(f wire.Frame) error {
	s, id := c.s, &c.s.identity
	var setup wire.Setup
	if err := f.Decode(&setup); err != nil {
		return err
	}
	id.id, id.token, id.epoch = setup.Session, setup.Token, setup.Epoch
	s.log, c.outlet.Log = s.log.With(trace.ID("session", id.id)), c.outlet.Log.With(trace.ID("session", id.id))
	c.outlet.Log.Trace("setup received", termsFields(setup.Terms)...)
	id.peer.Terms, id.peer.Lossy = setup.Terms, setup.Terms.Lossy
	if err := s.table.register(s); err != nil {
		s.fail(err)
		return nil
	}
	c.setupDone = true
	close(c.greeting.Inbox)
	return nil
}

func (s *machine) Accept(answer sessionapi.Answer) error {
	x := s.lock()
	if err := s.ended(); err != nil {
		x.Unlock()
		return err
	}
	if answer.Exchange != nil {
		x = s.changeExchange(x, answer.Exchange)
	}
	defer x.UnlockAndFlush()
	s.lanes.Move(x, s.log)
	s.setTerms(answer.Terms, answer.Hold)
	c := s.conns.joining
	c.outlet.Log.Trace("accept sent", append(termsFields(s.identity.terms), zap.Strings("portals", answer.Portals))...)
	c.send(wire.TypeAccept, wire.Accept{Terms: s.identity.terms, Portals: answer.Portals, Move: answer.Move})
	c.establish()
	return nil
}

// changeExchange is called with the old lock, and returns with the new one.
func (s *machine) changeExchange(own, lasting *engine.Exchange) *engine.Exchange {
	s.lanes.SetAttached(false)
	own.Detach(&s.lanes, core.ErrMessengers, func(error) {})
	lasting.Lock()
	s.exchange.Store(lasting)
	own.Unlock()
	return lasting
}

func (c *connection) receiveAccept(f wire.Frame) error {
	s, id := c.s, &c.s.identity
	var accept wire.Accept
	if err := f.Decode(&accept); err != nil {
		return err
	}
	accept.Portals = accept.Portals[:min(len(accept.Portals), wire.MaxAddresses)]
	c.outlet.Log.Trace("accept received", append(termsFields(accept.Terms), zap.Strings("portals", accept.Portals))...)
	if err := core.CheckFeatures(id.terms.Features, id.terms.Required, accept.Terms.Features, accept.Terms.Required); err != nil {
		c.deny(err, wire.Farewell{Code: wire.CodeReset, Reason: wire.Text(err.Error())})
		return nil
	}
	id.peer.Terms = accept.Terms
	s.meet(c.Link())
	s.route.MetPeer(c.Link())
	if !id.dial.NoUpgrade {
		s.route.LearnPortals(c.path, accept.Portals, accept.Move)
	}
	s.route.Exclude(s.mayCarry)
	c.establish()
	return nil
}

func (c *connection) establish() {
	s, id := c.s, &c.s.identity
	c.stopGreeting(context.Canceled)
	id.established, id.streams = true, c.Link().Streams && id.peer.Terms.Streams > 0
	s.table.leaveSetup(s)
	id.peer.Features = id.terms.Features & id.peer.Terms.Features
	id.peer.Lossy = id.terms.Lossy || id.peer.Terms.Lossy
	c.outlet.Log.Trace("session established", zap.Uint64("features", id.peer.Features), zap.Bool("lossy", id.peer.Lossy))
	s.lanes.Position()
	if out := s.outbox(); out != nil {
		s.exchange.Load().SetTerms(s.terms())
		if out.Open(0); s.ended() != nil {
			return
		}
	}
	window := uint64(id.peer.Terms.Window)
	s.lanes.SetPeerWindow(int64(window))
	c.bind(&wire.Position{Credit: [2]uint64{window, window}})
}

// heed acts on a farewell that concerns the whole session, and reports whether it was one.
func (c *connection) heed(farewell *wire.Farewell) bool {
	s, answersSetup := c.s, c.state == Setup && c.path != nil
	switch code := farewell.Code; {
	case code == wire.CodeReject && answersSetup:
		c.Deny(s.owner.RejectError(farewell))
	case code == wire.CodeRedirect && answersSetup:
		uris := farewell.Addresses[:min(len(farewell.Addresses), wire.MaxAddresses)]
		c.outlet.Log.Trace("redirect received", zap.Strings("addresses", uris))
		if err := s.route.Redirect(c.path, uris); err != nil {
			c.Deny(err)
		}
	case (code == wire.CodeReset || code == wire.CodeFeatures) && answersSetup:
		c.deny(core.FarewellError(farewell), wire.Farewell{Code: wire.CodeReset})
	case code == wire.CodeReset:
		s.end(core.FarewellError(farewell), wire.Farewell{Code: wire.CodeReset}, false)
	case code == wire.CodeUnknown && c.state == Hello:
		s.end(s.outage.Fault.Explain(core.FarewellError(farewell)), wire.Farewell{Code: wire.CodeReset}, false)
	default:
		return false
	}
	return true
}
