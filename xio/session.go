package xio

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/session"
)

// A Session is an ordered, resumable stream of messages each way between two endpoints.
type Session struct {
	sealedSession
	endpoint      *Endpoint
	core          sessionapi.Session
	x             *engine.Exchange
	handler       Handler // fixed before the first message or event
	greet         func(*sessionapi.Greeting)
	features      uint64
	trustedFabric bool

	life        context.Context // its cause is why the session ended
	end         context.CancelCauseFunc
	up, settled chan struct{}
	draining    chan struct{}
	value       atomic.Pointer[any]

	// mu is taken under the protocol logic's lock, and before the endpoint's.
	mu       sync.Mutex
	identity any
	wasUp    bool
	loss     error
	orderly  bool
	events   eventQueue
	status   *status
	latest   sessionapi.Change       // that says whether requests can go
	observer func(sessionapi.Change) // a Client's; it runs under mu
}

type sealedSession = core.Sealed[sessionapi.Session]

// Peer describes the other end of a session.
type Peer struct {
	Data     []byte // its private data
	Features uint64 // the application's, that both ends have
	// Identity is what this end's Authenticator returned.
	Identity any
	// Incarnation is the ID of the peer's Endpoint.
	Incarnation uint64
	// Lossy says that the session ends at its first link fault.
	Lossy bool
	// Certificates is the peer's verified chain, leaf first, if the session was set up over tls://.
	Certificates []*x509.Certificate
	// Encrypted says that the session runs over tls:// alone, wherever it moves.
	Encrypted bool
}

func (e *Endpoint) newSession(features uint64, trustedFabric bool) *Session {
	s := &Session{endpoint: e, features: features, trustedFabric: trustedFabric, up: make(chan struct{}), settled: make(chan struct{})}
	s.draining = make(chan struct{})
	s.life, s.end = context.WithCancelCause(context.Background())
	s.x = e.parts.Engine.New((*owner)(s), s.handler.options(&e.parts.Config))
	return s
}

func (s *Session) setCore(c sessionapi.Session) { s.core, s.sealedSession = c, core.Seal(c) }

// ID returns the number by which both ends' logs know the session.
func (s *Session) ID() uint64 { return s.core.ID() }

// Peer returns what setup told of the other end. Before that it is zero.
func (s *Session) Peer() Peer {
	p := s.core.Peer()
	s.mu.Lock()
	defer s.mu.Unlock()
	return Peer{
		Data: p.Terms.Data, Features: s.features & p.Terms.Features, Identity: s.identity, Incarnation: p.Incarnation, Lossy: p.Lossy,
		Certificates: p.Identity.Chain, Encrypted: p.Encrypted && (!s.trustedFabric || !p.Terms.TrustedFabric),
	}
}

// RemoteAddr returns the peer's end of the link in use, or last used. Its network is the scheme.
// It is known in ListenConfig.Accept, and is nil before there has been a link.
func (s *Session) RemoteAddr() net.Addr {
	if _, remote := s.core.Ends(); remote.Scheme != "" {
		return remote.Net()
	}
	return nil
}

// SetValue keeps a value of the application's with the session.
func (s *Session) SetValue(value any) { s.value.Store(&value) }

// Value returns what SetValue last set, or nil.
func (s *Session) Value() any {
	if value := s.value.Load(); value != nil {
		return *value
	}
	return nil
}

// Snapshot returns the session's state, paths and queues, and what it is waiting for.
func (s *Session) Snapshot() session.Snapshot { return session.Inspect(s.core) }

// SetThrottle replaces Handler.Throttle, for requests not yet admitted.
func (s *Session) SetThrottle(t *Throttle) { s.x.In.SetThrottle(t.unwrap()) }

// Draining is closed when the peer, or this end, begins an orderly close. Requests in flight
// then finish, and new ones are not sent. It stays open if the session ends in another way.
func (s *Session) Draining() <-chan struct{} { return s.draining }

// Done is closed when the session has ended.
func (s *Session) Done() <-chan struct{} { return s.life.Done() }

// Err returns why the session ended, or nil. After an orderly close it matches ErrClosed.
func (s *Session) Err() error { return context.Cause(s.life) }

// Close takes no new requests at either end, lets those in flight finish, and ends the
// session. It returns nil if the peer handled every request. It waits out a link fault for
// Config.ResumeWindow. When ctx ends, it aborts.
// A handler that closes its own session must do so on another goroutine.
func (s *Session) Close(ctx context.Context) error {
	s.core.Close("session closed", false)
	return s.awaitEnd(ctx)
}

func (s *Session) awaitEnd(ctx context.Context) error {
	select {
	case <-s.Done():
	case <-ctx.Done():
	}
	var forced error
	if s.Err() == nil {
		forced = fmt.Errorf("%w before it had drained: %w", ErrClosed, core.ContextError(ctx))
		s.core.StopClosing(forced)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.loss == nil && forced != nil && !s.orderly {
		return fmt.Errorf("xio: %w", forced)
	}
	return s.loss
}

// Abort ends the session at once, and tells the peer cause's text if the link is up.
// Operations in flight fail with cause.
func (s *Session) Abort(cause error) { s.core.Abort(cmp.Or(cause, ErrClosed)) }

func (s *Session) setIdentity(identity any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.identity = identity
}

func (o *owner) Greet(g *sessionapi.Greeting) {
	greet := o.greet
	o.endpoint.parts.Host.Go(func() { greet(g) })
}
