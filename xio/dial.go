package xio

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
)

// upgradeGrace is how long Dial waits for a better path that neither works nor fails. The session goes on trying it.
const upgradeGrace = 2 * time.Second

// DialConfig configures the dialling end of a session. The zero value is usable.
type DialConfig struct {
	// Handler serves the requests that the other end makes.
	Handler Handler
	// Data is private data for the server's Accept, at most MaxSetupData bytes.
	Data []byte
	// Features are the application's own feature bits; RequiredFeatures, those that the peer must have.
	Features, RequiredFeatures uint64
	Authenticate               Authenticator
	// Lossy ends the session at its first link fault.
	Lossy bool
	// NoUpgrade uses only the dialled addresses, and no portal of the server's.
	NoUpgrade bool
	// OwnLink shares the session's link with no other, for the sake of a core or a queue of its own.
	OwnLink bool
	// Stripe spreads large messages, streams and remote memory over all paths that have the
	// transport of the one in use. An address that is given twice gets two connections. Without
	// Stripe only paths over different RDMA adapters are used together, and with NoStripe none.
	Stripe, NoStripe bool
	// LinkKey keeps sessions apart: they share a link only if it is equal. Give it the credentials' name.
	LinkKey string
	// TrustedFabric lets a session that is set up over tls:// move to RDMA or shared memory,
	// which are not encrypted, if the listener allows that too.
	TrustedFabric bool
}

// Dial is DialWith the zero DialConfig.
func (e *Endpoint) Dial(ctx context.Context, uris ...string) (*Session, error) {
	return e.DialWith(ctx, DialConfig{}, uris...)
}

// DialWith sets up a session. The URIs are paths to one endpoint: shared memory is
// preferred, then RDMA, and otherwise their order. It fails once each has failed. It
// returns when the session has moved to the best portal that it can reach.
func (e *Endpoint) DialWith(ctx context.Context, cfg DialConfig, uris ...string) (*Session, error) {
	s, err := e.open(cfg, uris, false, nil)
	if err != nil {
		return nil, err
	}
	if !s.awaitSetup(ctx) {
		return nil, dialError(uris, s.Err())
	}
	grace := time.NewTimer(upgradeGrace)
	defer grace.Stop()
	select {
	case <-s.settled:
	case <-s.Done():
	case <-grace.C:
	case <-ctx.Done():
	}
	return s, nil
}

// awaitSetup returns false only once the session has ended.
func (s *Session) awaitSetup(ctx context.Context) bool {
	select {
	case <-s.up:
	case <-s.Done():
	case <-ctx.Done():
		s.Abort(s.core.Explain(core.ContextError(ctx)))
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.wasUp
}

// Open is DialWith that returns at once. Messages queue until the peer is reached, which
// the session keeps trying for Config.ResumeWindow.
func (e *Endpoint) Open(cfg DialConfig, uris ...string) (*Session, error) {
	return e.open(cfg, uris, true, nil)
}

func (e *Endpoint) open(cfg DialConfig, uris []string, persist bool, hopeless func(error) bool) (*Session, error) {
	addrs, err := parseAddresses(uris)
	if err != nil {
		return nil, err
	}
	for _, addr := range addrs {
		if addr.Scheme != transport.SHM && (addr.Host == "" || addr.Port == 0) {
			return nil, fmt.Errorf("xio: %w %q: dialling needs a host and a port", ErrBadAddress, addr)
		}
	}
	if cfg.Stripe && cfg.NoStripe {
		return nil, errors.New("xio: DialConfig has both Stripe and NoStripe")
	}
	if err := checkEncryptedPaths(addrs, cfg.TrustedFabric); err != nil {
		return nil, err
	}
	if err := checkSetupData(cfg.Data); err != nil {
		return nil, fmt.Errorf("xio: %w", err)
	}
	s := e.newSession(cfg.Features|cfg.RequiredFeatures, cfg.TrustedFabric)
	s.greet = func(g *sessionapi.Greeting) {
		identity, err := cfg.Authenticate(g.Context, &Exchange{g})
		if g.Context.Err() == nil {
			s.setIdentity(identity)
		}
		g.Finish(err)
	}
	x := *core.Unseal(&cfg.Handler)
	if x == nil {
		x = s.x
	} else {
		s.x.Out.End(core.ErrMessengers)
	}
	s.setCore(e.table.New((*owner)(s), x, sessionapi.Dial{
		Paths: addrs, Hold: cfg.Handler.Event != nil, Credentials: cfg.LinkKey,
		Terms:        wire.Terms{Features: s.features, Required: cfg.RequiredFeatures, Lossy: cfg.Lossy, Data: bytes.Clone(cfg.Data), TrustedFabric: cfg.TrustedFabric},
		Authenticate: cfg.Authenticate != nil, Persist: persist, Hopeless: hopeless, NoUpgrade: cfg.NoUpgrade, OwnLink: cfg.OwnLink,
		Stripe: cfg.Stripe, NoStripe: cfg.NoStripe,
	}))
	s.attach(cfg.Handler)
	s.mu.Lock()
	if err = e.remember(s); err == nil {
		s.status = e.watch.publish(nil, &Event{Kind: EventConnecting, Session: s, Path: uris[0]})
	}
	s.mu.Unlock()
	if err != nil {
		return nil, fmt.Errorf("xio: %w", err)
	}
	s.core.Connect()
	return s, nil
}

// dialError names the addresses once. The fault of a path already begins with its own.
func dialError(uris []string, cause error) error {
	where := strings.Join(uris, ", ")
	if strings.HasPrefix(cause.Error(), where+": ") {
		return fmt.Errorf("xio: dial %w", cause)
	}
	return fmt.Errorf("xio: dial %s: %w", where, cause)
}

func checkSetupData(data []byte) error {
	if len(data) > MaxSetupData {
		return fmt.Errorf("%w: %d bytes of private data, limit %d", ErrTooLarge, len(data), MaxSetupData)
	}
	return nil
}
