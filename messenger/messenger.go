package messenger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
	"github.com/goxio/goxio/messenger/internal/xiowire"
	"github.com/goxio/goxio/xio"
)

// A Messenger is one identity, with its addresses and its connections.
type Messenger struct {
	cfg        Config
	endpoint   *xio.Endpoint
	log        *trace.Log
	wires      map[entity.Kind]wire.Wire
	policies   *policies
	workers    *budget.Budget
	background sync.WaitGroup // every Conn until its last callback
	release    func() error
	denials    atomic.Uint64
	unhandled  atomic.Uint64

	bound atomic.Pointer[entity.AddrVec] // read under any lock

	// mu guards the peer table and comes before every other lock.
	mu       sync.Mutex
	table    map[peerKey]*Conn
	conns    map[*Conn]struct{}
	stopping bool
}

// New returns a messenger that can dial. Bind makes it listen as well.
func New(cfg Config) (*Messenger, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	log, err := trace.New(cfg.Logger)
	if err != nil {
		return nil, fmt.Errorf("messenger: %w", err)
	}
	endpoint := cfg.Endpoint
	if endpoint == nil {
		if endpoint, err = xio.New(xio.Config{Name: cfg.Name.String(), Logger: cfg.Logger}); err != nil {
			return nil, fmt.Errorf("messenger: %w", err)
		}
	}
	log = log.Under(core.Unseal(endpoint).Log).With(trace.ID("endpoint", endpoint.ID()), zap.Stringer("messenger", cfg.Name))
	m := &Messenger{
		cfg: cfg, endpoint: endpoint, log: log,
		policies: newPolicies(log),
		workers:  budget.New(int64(cfg.Workers), 0),
		table:    make(map[peerKey]*Conn),
		conns:    make(map[*Conn]struct{}),
	}
	m.bound.Store(new(entity.AddrVec))
	ceph, err := m.newCephWire()
	if err != nil {
		if cfg.Endpoint == nil {
			endpoint.Close()
		}
		return nil, fmt.Errorf("messenger: %w", err)
	}
	m.release = sync.OnceValue(m.closeWires)
	m.wires = map[entity.Kind]wire.Wire{
		entity.KindXio: xiowire.New(host{m}, xiowire.Config{
			Endpoint: endpoint, Log: log, NoUpgrade: cfg.NoUpgrade, OwnLinks: cfg.OwnLinks, Stripe: cfg.Stripe, NoStripe: cfg.NoStripe,
			Authenticate: m.authenticator, Verify: m.verifyClaim,
		}),
		entity.KindV2: ceph,
		entity.KindV1: ceph,
	}
	return m, nil
}

// Name returns the messenger's name. An unnumbered client takes the global id of Config.Auth.
func (m *Messenger) Name() entity.Name {
	name := m.cfg.Name
	if name == entity.Client(entity.Unnumbered) && m.cfg.Auth != nil && m.cfg.Auth.GlobalID() != 0 {
		name.Num = int64(m.cfg.Auth.GlobalID())
	}
	return name
}

// Addrs returns the addresses that peers are told: Config.Advertise, or else the bound
// ones with their real ports.
func (m *Messenger) Addrs() entity.AddrVec {
	if len(m.cfg.Advertise) > 0 {
		return slices.Clone(m.cfg.Advertise)
	}
	return slices.Clone(*m.bound.Load())
}

// Endpoint returns the endpoint that the messenger was given, or else the one that it made and will close.
func (m *Messenger) Endpoint() *xio.Endpoint { return m.endpoint }

// Pool returns the pool whose buffers the messenger sends without copying them.
func (m *Messenger) Pool() *mempool.Pool { return m.endpoint.Pool() }

// Bind listens on addresses such as "tcp://10.0.0.1:7000", "rdma://10.0.0.1:7000",
// "shm:///run/osd.sock", "v2:10.0.0.1:6800" and "v1:10.0.0.1:6801".
// A peer that dials one of the xio addresses
// of a call moves to the best of them that it can reach. Bind before the first dial: the
// addresses are how peers know a session for theirs. After an error, Addrs tells what is bound.
func (m *Messenger) Bind(ctx context.Context, addrs ...string) error {
	if err := m.bind(ctx, addrs); err != nil {
		return fmt.Errorf("messenger: bind: %w", err)
	}
	return nil
}

func (m *Messenger) bind(ctx context.Context, texts []string) error {
	switch {
	case len(texts) == 0:
		return errors.New("no address given")
	case m.cfg.Auth == nil && !m.cfg.AllowUnauthenticated:
		return errors.New("peers cannot be authenticated: set Config.Auth, or Config.AllowUnauthenticated to accept them all the same")
	}
	var addrs entity.AddrVec
	var kinds []entity.Kind
	for _, text := range texts {
		addr, err := entity.ParseAddr(text)
		if err != nil {
			return fmt.Errorf("%w: %w", xio.ErrBadAddress, err)
		}
		if m.wires[addr.Kind()] == nil {
			return fmt.Errorf("%w: cannot listen on %s addresses", xio.ErrBadAddress, addr.Scheme())
		}
		if addrs = append(addrs, addr); !slices.Contains(kinds, addr.Kind()) {
			kinds = append(kinds, addr.Kind())
		}
	}
	for _, kind := range kinds {
		bound, err := m.wires[kind].Bind(ctx, addrs.Only(kind))
		if err != nil {
			return err
		}
		m.mu.Lock()
		all := slices.Concat(*m.bound.Load(), bound)
		m.bound.Store(&all)
		m.mu.Unlock()
		m.log.Debug("bound", zap.Stringer("addrs", bound))
	}
	return nil
}

// Shutdown admits no more connections, closes each as Conn.Close does, and waits for the
// dispatcher. When ctx ends first, it marks down the rest and leaves running handlers behind.
// It reports the losses of connections that were still open. For a peer that has vanished, and
// is owed nothing but replies, it waits only two seconds.
func (m *Messenger) Shutdown(ctx context.Context) error {
	conns := m.stop()
	errs := make([]error, len(conns))
	var closing sync.WaitGroup
	for i, c := range conns {
		closing.Go(func() {
			if c.Err() == nil {
				errs[i] = c.close(ctx, true)
			}
		})
	}
	closing.Wait()
	idle := make(chan struct{})
	go func() {
		m.background.Wait()
		close(idle)
	}()
	select {
	case <-idle:
	case <-ctx.Done():
		errs = append(errs, core.ContextError(ctx))
		m.abortAll(ErrClosed)
	}
	return errors.Join(append(errs, m.release())...)
}

// Close marks every connection down, stops listening and waits for running handlers.
func (m *Messenger) Close() error {
	m.stop()
	m.abortAll(ErrClosed)
	m.background.Wait()
	return m.release()
}

func (m *Messenger) stop() []*Conn {
	m.mu.Lock()
	m.stopping = true
	m.mu.Unlock()
	return m.allConns()
}

func (m *Messenger) closeWires() (err error) {
	err = errors.Join(m.wires[entity.KindXio].Close(), m.wires[entity.KindV2].Close())
	if m.cfg.Endpoint == nil {
		err = errors.Join(err, m.endpoint.Close())
	}
	return err
}
