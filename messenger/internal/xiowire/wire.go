// Package xiowire carries the messenger's messages over xio sessions.
//
// A hello travels as the private data of a session's setup, and a welcome as that of its
// acceptance. A message is one xio message: the header in its header, and front, middle
// and data as its segments, so that xio's checksums are the footer's.
package xiowire

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
	"github.com/goxio/goxio/xio"
)

// Config configures a Wire.
type Config struct {
	Endpoint *xio.Endpoint
	Log      *trace.Log
	// Authenticate, unless nil, returns the authenticator for dialling a peer of the given
	// type or, given zero, for accepting.
	Authenticate func(dialled entity.Type) xio.Authenticator
	// Verify, unless nil, checks what a peer that dialled us claims against its Identity.
	Verify func(wire.Peer) error

	NoUpgrade, OwnLinks, Stripe, NoStripe bool
}

// A Wire implements wire.Wire.
type Wire struct {
	host     wire.Host
	cfg      Config
	instance uint64 // tells this messenger from its successor, and settles crossed dials

	mu        sync.Mutex
	listeners []*xio.Listener
	closed    bool
}

// New returns a wire that serves host.
func New(host wire.Host, cfg Config) *Wire {
	return &Wire{host: host, cfg: cfg, instance: rand.Uint64()}
}

// Bind implements wire.Wire.
func (w *Wire) Bind(ctx context.Context, addrs entity.AddrVec) (entity.AddrVec, error) {
	listener, err := w.cfg.Endpoint.ListenWith(ctx, xio.ListenConfig{Accept: w.accept, Authenticate: w.authenticator(0)}, addrs.Strings()...)
	if err != nil {
		return nil, err
	}
	bound, err := parseAddrs(listener.Addrs())
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		err = wire.ErrClosed
	}
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	w.listeners = append(w.listeners, listener)
	return bound, nil
}

// Dial implements wire.Wire.
func (w *Wire) Dial(peer wire.Peer, policy wire.Policy, c wire.Conn) wire.Session {
	s := w.newSession(peer, policy, c)
	s.dialled, s.lossy = true, policy.Lossy
	s.tasks.Post(s.dial)
	return s
}

// Close implements wire.Wire.
func (w *Wire) Close() (err error) {
	w.mu.Lock()
	listeners := w.listeners
	w.listeners, w.closed = nil, true
	w.mu.Unlock()
	for _, listener := range listeners {
		err = errors.Join(err, listener.Close())
	}
	return err
}

func (w *Wire) authenticator(dialled entity.Type) xio.Authenticator {
	if w.cfg.Authenticate == nil {
		return nil
	}
	return w.cfg.Authenticate(dialled)
}

// Identifying returns those of a peer's xio addresses that mean the same process from
// anywhere: no wildcards, and a socket's path only if there is nothing else.
func Identifying(addrs entity.AddrVec) entity.AddrVec {
	return slices.DeleteFunc(dialable(addrs), func(a entity.Addr) bool {
		_, rest, _ := strings.Cut(a.String(), "://")
		host, _, err := net.SplitHostPort(rest)
		ip, _ := netip.ParseAddr(host)
		return err == nil && a.Scheme() != "shm" && (host == "" || ip.IsUnspecified())
	})
}

// dialable leaves shared memory to the upgrade, which checks that the same process answers.
func dialable(addrs entity.AddrVec) entity.AddrVec {
	addrs = addrs.Only(entity.KindXio)
	isShm := func(a entity.Addr) bool { return a.Scheme() == "shm" }
	if remote := slices.DeleteFunc(slices.Clone(addrs), isShm); len(remote) > 0 {
		return remote
	}
	return addrs
}

// paths returns what to dial. A session cannot move between encrypted paths and others, so
// the policy or else the preferred address picks one sort.
func paths(addrs entity.AddrVec, secure bool) []string {
	addrs = dialable(addrs)
	encrypted := secure || addrs[0].Scheme() == "tls"
	return slices.DeleteFunc(addrs, func(a entity.Addr) bool { return encrypted != (a.Scheme() == "tls") }).Strings()
}

func parseAddrs(uris []string) (entity.AddrVec, error) {
	var addrs entity.AddrVec
	for _, uri := range uris {
		a, err := entity.ParseAddr(uri)
		if err != nil {
			return nil, err
		}
		if a.Kind() != entity.KindXio {
			return nil, fmt.Errorf("%v is not an xio address", a)
		}
		addrs = append(addrs, a)
	}
	return addrs, nil
}
