package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/race"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/transporttest"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/xio"
)

// patience bounds a scenario. It is never waited out by one that passes.
const patience = 40 * time.Second

// A rig is one run of a scenario.
type rig struct {
	*testing.T
	Transport
	network Network
	ctx     context.Context
}

func newRig(t *testing.T, description Transport) *rig {
	warmUp(t)
	r := &rig{T: t, Transport: description, network: description.Open(t)}
	r.Slowness = max(r.Slowness, 1)
	var cancel func()
	r.ctx, cancel = context.WithTimeout(t.Context(), r.stretch(patience)*time.Duration(soak(20, 1)))
	t.Cleanup(cancel)

	goroutines, descriptors := goleak.IgnoreCurrent(), transporttest.Descriptors(t)
	t.Cleanup(func() {
		r.settle(func() error { return goleak.Find(goroutines) })
		r.settle(func() error {
			if now := transporttest.Descriptors(t); now > descriptors {
				return fmt.Errorf("%d descriptors are open, and %d were", now, descriptors)
			}
			return nil
		})
	})
	return r
}

// count scales down a count or a size, as far as least.
func (r *rig) count(n, least int) int {
	if race.Enabled {
		n /= 5
	}
	return max(n/r.Slowness, least)
}

// links is count for something that takes a new link each time.
func (r *rig) links(n, least int) int {
	if r.CostlyLinks {
		n /= 10
	}
	return r.count(n, least)
}

// soak is n, or the full count of the field report if SoakVar is set.
func soak(full, n int) int {
	if os.Getenv(SoakVar) != "" {
		return full
	}
	return n
}

// stretch scales up a timeout. Only part of any wait is computing.
func (r *rig) stretch(d time.Duration) time.Duration { return d * time.Duration(1+r.Slowness/8) }

// within returns a context that is meant to expire.
func (r *rig) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(r.ctx, r.stretch(d))
	r.Cleanup(cancel)
	return ctx
}

// settle reports problem's error, unless that goes away.
func (r *rig) settle(problem func() error) {
	r.Helper()
	deadline := time.Now().Add(r.stretch(patience / 4))
	for err := problem(); err != nil; err = problem() {
		if r.Failed() || time.Now().After(deadline) {
			r.Error(err)
			return
		}
		time.Sleep(time.Millisecond)
	}
}

func (r *rig) until(what string, condition func() bool) {
	r.Helper()
	for !condition() {
		if r.ctx.Err() != nil {
			r.Fatalf("timed out waiting until %s", what)
		}
		time.Sleep(time.Millisecond)
	}
}

func receive[T any](r *rig, c <-chan T) (v T) {
	r.Helper()
	select {
	case v = <-c:
	case <-r.ctx.Done():
		r.Fatalf("timed out waiting for a %T", v)
	}
	return v
}

// background runs f on a goroutine of its own.
func background(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// is demands that err matches every cause, and never both outcomes. Like equal and says, it is safe on any goroutine.
func (r *rig) is(err error, causes ...error) {
	r.Helper()
	for _, cause := range causes {
		if !errors.Is(err, cause) {
			r.Errorf("got error %v, want one that matches %q", err, cause)
		}
	}
	if errors.Is(err, xio.ErrNotSent) && errors.Is(err, xio.ErrOutcomeUnknown) {
		r.Errorf("error %v has two outcomes", err)
	}
}

func (r *rig) says(err error, text string) {
	r.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		r.Errorf("got error %v, want one that says %q", err, text)
	}
}

func equal[T comparable](r *rig, what string, got, want T) {
	r.Helper()
	if got != want {
		r.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// A node is an endpoint, with the faults of its links.
type node struct {
	*xio.Endpoint
	*faults
	r          *rig
	transports map[string]transport.Transport
}

func (r *rig) pool(limit int64) *mempool.Pool {
	pool, err := mempool.New(mempool.Config{Limit: limit})
	r.must(err)
	return pool
}

// node returns an endpoint that the end of the scenario closes, along with its pool.
func (r *rig) node(cfg xio.Config) *node {
	n := &node{faults: newFaults(), r: r}
	cfg.MinBackoff = cmp.Or(cfg.MinBackoff, time.Millisecond)
	cfg.MaxBackoff = cmp.Or(cfg.MaxBackoff, r.stretch(20*time.Millisecond))
	cfg.PeerTimeout = cmp.Or(cfg.PeerTimeout, r.stretch(2*patience))
	cfg.HandshakeTimeout = cmp.Or(cfg.HandshakeTimeout, r.stretch(2*patience))
	cfg.ResumeWindow = cmp.Or(cfg.ResumeWindow, r.stretch(2*patience))
	var err error
	n.Endpoint, err = xio.New(cfg)
	r.must(err)
	inside := core.Unseal(n.Endpoint)
	if n.transports = inside.Host.Transports(); r.network.Install != nil {
		r.network.Install(n.transports, inside.Log)
	}
	for scheme, inner := range n.transports {
		n.transports[scheme] = &faultyTransport{inner, n.faults}
	}
	r.Cleanup(func() {
		if r.Failed() {
			r.Logf("%.6000s", fmt.Sprintf("%+v", n.Snapshot()))
		}
		if err := n.Close(); err != nil {
			r.Error(err)
		}
		r.settle(n.heldBuffers)
		n.Pool().Close()
	})
	return n
}

func (n *node) heldBuffers() error {
	if stats := n.Pool().Stats(); stats.Buffers != 0 {
		return fmt.Errorf("%d buffers, of %d bytes, are still held", stats.Buffers, stats.InUse)
	}
	return nil
}

func (r *rig) dialURI(bound string) string {
	if r.network.Dial != nil {
		return r.network.Dial(bound)
	}
	return bound
}

// listenWith returns the listener and the URI to dial. Without uris, it listens on one new address.
func (n *node) listenWith(cfg xio.ListenConfig, uris ...string) (*xio.Listener, string) {
	n.r.Helper()
	if len(uris) == 0 {
		uris = []string{n.r.network.Listen()}
	}
	l, err := n.ListenWith(n.r.ctx, cfg, uris...)
	n.r.must(err)
	return l, n.r.dialURI(l.Addrs()[0])
}

func (n *node) listen(h xio.Handler) string {
	n.r.Helper()
	_, uri := n.listenWith(xio.ListenConfig{Handler: h})
	return uri
}

func (n *node) dialWith(cfg xio.DialConfig, uris ...string) *xio.Session {
	n.r.Helper()
	s, err := n.DialWith(n.r.ctx, cfg, uris...)
	n.r.must(err)
	return s
}

func (n *node) dial(uris ...string) *xio.Session {
	n.r.Helper()
	return n.dialWith(xio.DialConfig{}, uris...)
}

// A pair is one session, seen from both of its ends.
type pair struct {
	client, server *node
	near, far      *xio.Session // the client's and the server's
	listener       *xio.Listener
	uri            string
}

// A plan describes a pair.
type plan struct {
	client, server xio.Config
	dial           xio.DialConfig
	handler        xio.Handler // the server's
}

func (r *rig) connect(plan plan) *pair {
	r.Helper()
	p := &pair{server: r.node(plan.server), client: r.node(plan.client)}
	accepted := make(chan *xio.Session, 1)
	p.listener, p.uri = p.server.listenWith(xio.ListenConfig{Handler: plan.handler, Accept: func(_ context.Context, offer *xio.Offer) error {
		select {
		case accepted <- offer.Session:
		default:
		}
		return nil
	}})
	p.near = p.client.dialWith(plan.dial, p.uri)
	p.far = receive(r, accepted)
	return p
}

func (r *rig) serve(handle func(*xio.Request)) *pair {
	r.Helper()
	return r.connect(plan{handler: xio.Handler{Message: handle}})
}

func (r *rig) waitsFor(s *xio.Session, what string) {
	r.Helper()
	r.until("the session waits for "+what, func() bool { return strings.Contains(s.Snapshot().WaitingFor, what) })
}
