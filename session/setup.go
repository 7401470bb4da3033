package session

import (
	"bytes"
	"context"
	"fmt"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
)

// The lead connection carries any number of auth frames, then the setup, then an accept
// or a detach that says why not. The dialler sends the setup only once its authenticator
// is satisfied, so private data never reaches an impostor.
const (
	maxUnreadAuth = 8
	maxRedirects  = 8
)

func (s *machine) setTerms(terms wire.Terms) {
	s.terms = terms
	s.terms.Window, s.terms.MaxMessage = uint32(s.cfg.Window), uint32(s.cfg.MaxMessage)
}

func termsFields(t wire.Terms) []zap.Field {
	return []zap.Field{
		zap.Uint64("features", t.Features), zap.Uint64("required", t.Required), zap.Uint32("window", t.Window),
		zap.Uint32("max_message", t.MaxMessage), zap.Bool("lossy", t.Lossy), zap.Int("private_bytes", len(t.Data)),
	}
}

func (s *machine) beginSetup(c *connection) {
	c.enter(Setup, s.cfg.HandshakeTimeout)
	if !s.dial.Authenticate {
		c.sendSetup()
		return
	}
	// This opens the channel, so that either end's authenticator can speak first.
	c.ch.Send(wire.TypeAuth, nil)
	c.greet()
}

func (s *machine) serveSetup(ch core.Channel, first wire.Frame) error {
	c := s.acceptConnection(ch)
	s.joining, s.opts.SendQueue = c, s.cfg.SendQueue
	s.local, s.remote = c.link.Local, c.link.Remote
	s.meet(c.link)
	c.enter(Setup, s.cfg.HandshakeTimeout)
	s.table.enterSetup(s)
	if err := s.chargeWindows(); err != nil {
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
	c.greeting = &core.Greeting{Context: ctx, Inbox: make(chan []byte, maxUnreadAuth), Send: c.sendAuth, Finish: c.finishAuth}
	c.s.owner.Greet(c.greeting)
}

func (c *connection) stopGreeting(cause error) {
	if c.greeting != nil {
		c.endGreeting(cause)
		c.greeting, c.endGreeting = nil, nil
	}
}

func (c *connection) sendAuth(data []byte) error {
	c.s.mu.Lock()
	defer c.s.unlock()
	if len(data) > wire.MaxData {
		return fmt.Errorf("%w: %d bytes for authentication, limit %d", core.ErrTooLarge, len(data), wire.MaxData)
	}
	if c.state != Setup {
		return core.ErrClosed
	}
	c.log.Trace("auth sent", zap.Int("bytes", len(data)))
	c.ch.Send(wire.TypeAuth, data)
	return nil
}

func (c *connection) receiveAuth(f wire.Frame) error {
	c.log.Trace("auth received", zap.Int("bytes", len(f.Payload())))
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
	c.s.mu.Lock()
	defer c.s.unlock()
	switch {
	case c.state != Setup:
	case err != nil:
		c.s.deny(c, fmt.Errorf("authentication: %w", err), wire.Farewell{Code: wire.CodeReset, Reason: "authentication failed"})
	default:
		c.sendSetup()
	}
}

func (c *connection) sendSetup() {
	s := c.s
	s.epoch++
	c.setupDone = true
	c.log.Trace("setup sent", termsFields(s.terms)...)
	c.ch.Send(wire.TypeSetup, wire.Marshal(wire.Setup{Session: s.id, Token: s.token, Epoch: s.epoch, Terms: s.terms}))
}

func (c *connection) receiveSetup(f wire.Frame) error {
	s := c.s
	var setup wire.Setup
	if err := f.Decode(&setup); err != nil {
		return err
	}
	s.id, s.token, s.epoch = setup.Session, setup.Token, setup.Epoch
	s.log, c.log = s.log.With(trace.ID("session", s.id)), c.log.With(trace.ID("session", s.id))
	c.log.Trace("setup received", termsFields(setup.Terms)...)
	s.peer.Terms, s.peer.Lossy = setup.Terms, setup.Terms.Lossy
	if err := s.table.register(s); err != nil {
		s.fail(err)
		return nil
	}
	c.setupDone = true
	close(c.greeting.Inbox)
	return nil
}

func (s *machine) Accept(answer core.Answer) error {
	s.mu.Lock()
	defer s.unlock()
	if s.ended != nil {
		return s.ended
	}
	c := s.joining
	s.opts = answer.Options
	s.setTerms(answer.Terms)
	c.log.Trace("accept sent", append(termsFields(s.terms), zap.Strings("portals", answer.Portals))...)
	c.ch.Send(wire.TypeAccept, wire.Marshal(wire.Accept{Terms: s.terms, Portals: answer.Portals, Move: answer.Move}))
	s.establish(c)
	return nil
}

func (c *connection) receiveAccept(f wire.Frame) error {
	s := c.s
	var accept wire.Accept
	if err := f.Decode(&accept); err != nil {
		return err
	}
	accept.Portals = accept.Portals[:min(len(accept.Portals), wire.MaxAddresses)]
	c.log.Trace("accept received", append(termsFields(accept.Terms), zap.Strings("portals", accept.Portals))...)
	if err := core.CheckFeatures(s.terms.Features, s.terms.Required, accept.Terms.Features, accept.Terms.Required); err != nil {
		s.deny(c, err, wire.Farewell{Code: wire.CodeReset, Reason: wire.Text(err.Error())})
		return nil
	}
	s.peer.Terms = accept.Terms
	s.meet(c.link)
	s.metPeer(c.link)
	if !s.dial.NoUpgrade {
		s.learnPortals(c, accept.Portals, accept.Move)
	}
	for _, p := range s.paths {
		if err := s.mayCarry(p.addr.Scheme); err != nil {
			c.log.Info("path passed over", zap.Stringer("path", p.addr), zap.Error(err))
			p.unusable, p.err = true, err
		}
	}
	s.establish(c)
	return nil
}

func (s *machine) establish(c *connection) {
	c.stopGreeting(context.Canceled)
	s.established = true
	s.table.leaveSetup(s)
	s.peer.Features = s.terms.Features & s.peer.Terms.Features
	s.peer.Lossy = s.terms.Lossy || s.peer.Terms.Lossy
	c.log.Trace("session established", zap.Uint64("features", s.peer.Features), zap.Bool("lossy", s.peer.Lossy))
	s.position()
	if s.refuseOversized(); s.ended != nil {
		return
	}
	window := uint64(s.peer.Terms.Window)
	_ = s.bind(c, &wire.Position{Credit: [2]uint64{window, window}}) // nothing was sent, so this position is valid
}

// heed acts on a farewell that concerns the whole session, and reports whether it was one.
func (s *machine) heed(c *connection, farewell *wire.Farewell) bool {
	answersSetup := c.state == Setup && s.dial != nil
	switch code := farewell.Code; {
	case code == wire.CodeReject && answersSetup:
		s.deny(c, s.owner.RejectError(farewell), wire.Farewell{})
	case code == wire.CodeRedirect && answersSetup:
		s.redirect(c, farewell.Addresses)
	case (code == wire.CodeReset || code == wire.CodeFeatures) && answersSetup:
		s.deny(c, core.FarewellError(farewell), wire.Farewell{Code: wire.CodeReset})
	case code == wire.CodeReset:
		s.end(core.FarewellError(farewell), wire.Farewell{Code: wire.CodeReset}, false)
	case code == wire.CodeUnknown && c.state == Hello:
		s.end(s.explain(core.FarewellError(farewell)), wire.Farewell{Code: wire.CodeReset}, false)
	default:
		return false
	}
	return true
}

func (s *machine) redirect(c *connection, uris []string) {
	uris = uris[:min(len(uris), wire.MaxAddresses)]
	c.log.Trace("redirect received", zap.Strings("addresses", uris))
	var addrs []transport.Address
	problem := wire.Violation("no address")
	for _, uri := range uris {
		if addr, err := offered(c, uri, false); err != nil {
			problem = err
		} else if c.link.Encrypted && addr.Scheme != transport.TLS {
			problem = fmt.Errorf("%v: %w", addr, errDropsEncryption)
		} else {
			addrs = append(addrs, addr)
		}
	}
	if s.redirects++; s.redirects > maxRedirects {
		addrs, problem = nil, fmt.Errorf("%w: %d redirects", core.ErrLimit, maxRedirects)
	}
	if len(addrs) == 0 {
		s.deny(c, fmt.Errorf("following a redirect: %w", problem), wire.Farewell{})
		return
	}
	for len(s.conns) > 0 {
		s.conns[0].close(wire.Farewell{})
	}
	s.setPaths(addrs)
	s.steer()
}
