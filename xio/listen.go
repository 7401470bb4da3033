package xio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
)

// ListenConfig configures the accepting end of sessions. The zero value accepts everybody.
type ListenConfig struct {
	// Handler serves every session for which Accept sets no other.
	Handler Handler
	// Features are the application's own feature bits; RequiredFeatures, those that a peer must have.
	Features, RequiredFeatures uint64
	Authenticate               Authenticator
	// Accept decides on each session, and may block. nil accepts, an error from Redirect
	// redirects, and any other error rejects with its text; see RejectError.
	Accept func(context.Context, *Offer) error
	// TrustedFabric has sessions set up on the tls:// addresses alone. They may then move to
	// RDMA or shared memory, which are not encrypted and take no new session.
	TrustedFabric bool
}

// An Offer is a session that waits for Accept, with the answer that it will get.
type Offer struct {
	// Session has its Peer. What is sent on it waits until it is accepted.
	Session *Session

	Handler Handler
	// Data is private data for the dialler, at most MaxSetupData bytes.
	Data []byte
	// Portals are up to 16 addresses of this endpoint: at first, all of the Listener's. The
	// dialler moves to one on a faster transport, or to any if the one that it dialled is not
	// among them, and keeps the rest for failover.
	Portals []string
	// Lossy ends the session at its first link fault, even if the dialler did not ask for that.
	Lossy bool
}

// A Listener accepts sessions on one or more addresses.
type Listener struct {
	endpoint *Endpoint
	cfg      ListenConfig
	bound    []*countingListener
	uris     []string
	closed   atomic.Bool
}

// Listen is ListenWith a ListenConfig that has only a handler.
func (e *Endpoint) Listen(ctx context.Context, h Handler, uris ...string) (*Listener, error) {
	return e.ListenWith(ctx, ListenConfig{Handler: h}, uris...)
}

// ListenWith binds every URI, or none. ctx bounds only the binding.
func (e *Endpoint) ListenWith(ctx context.Context, cfg ListenConfig, uris ...string) (*Listener, error) {
	addrs, err := parseAddresses(uris)
	if err != nil {
		return nil, err
	}
	if err := checkPortals(uris); err != nil {
		return nil, fmt.Errorf("xio: %w", err)
	}
	if cfg.TrustedFabric && !slices.ContainsFunc(addrs, isTLS) {
		return nil, errFabricWithoutTLS
	}
	cfg.Features |= cfg.RequiredFeatures
	l := &Listener{endpoint: e, cfg: cfg}
	for _, addr := range addrs {
		bound, err := e.parts.Host.Listen(ctx, addr)
		if err != nil {
			_ = l.Close() // the failure to bind is the news
			return nil, fmt.Errorf("xio: listen on %v: %w", addr, err)
		}
		l.bound, l.uris = append(l.bound, countAccepts(bound)), append(l.uris, bound.Addr().String())
	}
	if err := checkPortals(l.uris); err != nil { // every session would be refused for it
		_ = l.Close()
		return nil, fmt.Errorf("xio: the bound address: %w", err)
	}
	if !l.start() {
		_ = l.Close()
		return nil, fmt.Errorf("xio: %w", errEndpointClosed)
	}
	return l, nil
}

func (l *Listener) start() bool {
	e := l.endpoint
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closing {
		return false
	}
	e.listeners[l] = struct{}{}
	for i, bound := range l.bound {
		e.parts.Log.Debug("listening", zap.String("local", l.uris[i]))
		serve := e.table.Acceptor(func() (sessionapi.Admitter, *engine.Exchange) {
			s := e.newSession(l.cfg.Features, l.cfg.TrustedFabric)
			return newcomer{(*owner)(s), l, l.uris[i]}, s.x
		})
		e.parts.Host.Serve(bound, e.parts.Log, func() core.Link { return e.parts.Links.Accept(serve) })
	}
	return true
}

// Addrs returns the bound URIs, with their real ports.
func (l *Listener) Addrs() []string { return slices.Clone(l.uris) }

// Close stops accepting. Its sessions go on, but cannot resume through it.
func (l *Listener) Close() (err error) {
	if l.closed.Swap(true) {
		return nil
	}
	for _, bound := range l.bound {
		err = cmp.Or(err, bound.Close())
	}
	l.endpoint.mu.Lock()
	defer l.endpoint.mu.Unlock()
	delete(l.endpoint.listeners, l)
	return err
}

// A newcomer is a session that a peer asks for, on the address lead.
type newcomer struct {
	*owner
	listener *Listener
	lead     string
}

func (n newcomer) Admit(c sessionapi.Session) error {
	l, s := n.listener, (*Session)(n.owner)
	if l.closed.Load() {
		return fmt.Errorf("%w: the listener takes no more sessions", ErrClosed)
	}
	if l.cfg.TrustedFabric && !strings.HasPrefix(n.lead, transport.TLS+":") {
		return errHellosOnly
	}
	s.setCore(c)
	s.greet = func(g *sessionapi.Greeting) {
		if err := l.answer(s, g, n.lead); err != nil {
			c.Refuse(refusal(err), err)
		}
	}
	return l.endpoint.remember(s)
}

// answer takes a session from its first frame to its accept.
func (l *Listener) answer(s *Session, g *sessionapi.Greeting, lead string) error {
	x := &Exchange{g}
	if l.cfg.Authenticate != nil {
		identity, err := l.cfg.Authenticate(g.Context, x)
		if err != nil {
			return err
		}
		s.setIdentity(identity)
	}
	if _, err := x.Receive(g.Context); !errors.Is(err, errNotAuthenticated) { // the setup ends the exchange
		return cmp.Or(err, errors.New("the dialler goes on authenticating, and this listener does not"))
	}
	peer := s.core.Peer().Terms
	if err := core.CheckFeatures(l.cfg.Features, l.cfg.RequiredFeatures, peer.Features, peer.Required); err != nil {
		return err
	}
	offer := Offer{Session: s, Handler: l.cfg.Handler, Portals: l.Addrs()}
	if l.cfg.Accept != nil {
		if err := l.cfg.Accept(g.Context, &offer); err != nil {
			return err
		}
	}
	s.attach(offer.Handler)
	if err := cmp.Or(checkSetupData(offer.Data), checkPortals(offer.Portals)); err != nil {
		return fmt.Errorf("the server's answer: %w", err)
	}
	portals := slices.DeleteFunc(slices.Clone(offer.Portals), func(uri string) bool { return uri == lead })
	return s.core.Accept(sessionapi.Answer{
		Terms: wire.Terms{Features: l.cfg.Features, Required: l.cfg.RequiredFeatures, Lossy: offer.Lossy, Data: offer.Data, TrustedFabric: l.cfg.TrustedFabric},
		Hold:  offer.Handler.Event != nil, Exchange: *core.Unseal(&offer.Handler), Portals: portals, Move: len(portals) == len(offer.Portals),
	})
}

func checkPortals(uris []string) error {
	if len(uris) > wire.MaxAddresses {
		return fmt.Errorf("%w: %d addresses, limit %d", ErrLimit, len(uris), wire.MaxAddresses)
	}
	for _, uri := range uris {
		if len(uri) > wire.MaxAddress {
			return fmt.Errorf("%w: it has %d bytes, limit %d", ErrBadAddress, len(uri), wire.MaxAddress)
		}
		if _, err := transport.ParseAddress(uri); err != nil {
			return err
		}
	}
	return nil
}

// refusal tells the dialler why it gets no session.
func refusal(cause error) wire.Farewell {
	farewell := wire.Farewell{Code: wire.CodeReject, Reason: wire.Text(cause.Error())}
	if reject, ok := errors.AsType[*RejectError](cause); ok {
		farewell.Status, farewell.Reason = reject.Code, wire.Text(reject.Reason)
		if err := checkSetupData(reject.Data); err != nil {
			farewell.Reason += " (" + err.Error() + ")"
		} else {
			farewell.Data = reject.Data
		}
	} else if to, ok := errors.AsType[redirect](cause); ok {
		if err := checkPortals(to); err != nil {
			farewell.Reason = wire.Text("the server's redirect: " + err.Error())
		} else {
			farewell = wire.Farewell{Code: wire.CodeRedirect, Addresses: to}
		}
	} else if errors.Is(cause, ErrMissingFeatures) {
		farewell.Code = wire.CodeFeatures
	}
	return farewell
}
