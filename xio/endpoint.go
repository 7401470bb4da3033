package xio

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/driver"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/rdma"
	"github.com/goxio/goxio/internal/transport/secure"
	"github.com/goxio/goxio/internal/transport/shm"
	"github.com/goxio/goxio/internal/transport/stream"
	"github.com/goxio/goxio/internal/transport/tcp"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/nexus"
	"github.com/goxio/goxio/session"
)

// chunkSize is the most of one message that goes out before others get a turn.
const chunkSize = 256 << 10

// minStallTimeout keeps a short PeerTimeout from costing stripes at every hiccup.
const minStallTimeout = 100 * time.Millisecond

var errEndpointClosed = fmt.Errorf("%w: the endpoint is shutting down", ErrClosed)

// An Endpoint listens, dials, and owns the links and memory that its sessions share.
type Endpoint struct {
	sealedEndpoint //nolint:unused // core.Unseal reaches it
	parts          *endpointParts
	ownsPool       bool
	id             uint64
	table          sessionapi.Table
	watch          watchTable
	teardown       func() error
	working        context.Context // ends when it begins to close
	shut           context.CancelCauseFunc

	mu        sync.Mutex // a leaf, but for starting to serve a listener
	sessions  map[*Session]struct{}
	listeners map[*Listener]struct{}
	closing   bool
}

// endpointParts are what the messenger, the admin socket and the tests share with an endpoint.
type endpointParts struct {
	Config Config // with its defaults
	Log    *trace.Log
	Host   *driver.Host
	Door   *core.Door
	Links  core.Links
	Engine *engine.Shared
}

type sealedEndpoint = core.Sealed[endpointParts] //nolint:unused // it is embedded

// New returns an endpoint. It opens no socket and no device until it listens or dials.
func New(cfg Config) (*Endpoint, error) {
	log, err := trace.New(cfg.Logger)
	if err != nil {
		return nil, fmt.Errorf("xio: %w", err)
	}
	e := &Endpoint{ownsPool: cfg.Pool == nil, sessions: map[*Session]struct{}{}, listeners: map[*Listener]struct{}{}}
	if e.ownsPool {
		if cfg.Pool, err = mempool.New(mempool.Config{}); err != nil {
			return nil, err
		}
	}
	if err := cfg.complete(); err != nil {
		return nil, err
	}
	e.working, e.shut = context.WithCancelCause(context.Background())
	transports := map[string]transport.Transport{}
	e.parts, e.teardown = core.Unseal(e), sync.OnceValue(e.close)
	e.parts.Config, e.parts.Door = cfg, core.NewDoor(cfg.MaxConnections, cfg.MaxHandshakes)
	e.parts.Host = driver.New(driver.Config{Pool: cfg.Pool, Transports: transports, Poll: cfg.Poll})
	e.id = e.parts.Host.Random()
	if e.parts.Log = log.With(trace.ID("endpoint", e.id)); cfg.Name != "" {
		e.parts.Log = e.parts.Log.With(zap.String("name", cfg.Name))
	}
	e.addTransports(transports)
	e.parts.Links = nexus.NewCache(core.LinkConfig{
		Host: e.parts.Host, Log: e.parts.Log, Incarnation: e.id, Machine: driver.Machine(), Checksums: !cfg.NoCRC, MaxBody: maxSmall,
		MaxChannels: cfg.MaxSessionsPerLink, Door: e.parts.Door,
		HandshakeTimeout: cfg.HandshakeTimeout, PeerTimeout: cfg.PeerTimeout, Linger: cfg.Linger,
	})
	e.parts.Engine = engine.NewShared(e.parts.Host, cfg.Pool, engine.Limits{
		MaxMessage: cfg.MaxMessageSize, MaxHeld: cfg.MaxHeldBytes, MaxCalls: cfg.MaxCalls, ReplyBytes: cfg.SendQueueBytes, Small: maxSmall,
	})
	e.table = session.NewTable(sessionapi.Config{
		Host: e.parts.Host, Log: e.parts.Log, Links: e.parts.Links, Alternatives: e.alternatives(),
		MaxMessage: cfg.MaxMessageSize, Window: cfg.Window, MaxWindow: cfg.MaxWindow, WindowMemory: cfg.WindowMemory,
		ChunkSize: chunkSize, MaxAccesses: cfg.MaxCalls, ResumeTries: cfg.ResumeTries, MaxStreams: cfg.MaxStreams, StreamMemory: cfg.StreamMemory,
		HandshakeTimeout: cfg.HandshakeTimeout, GrantTimeout: cfg.PeerTimeout + cfg.HandshakeTimeout, CloseTimeout: cfg.CloseTimeout,
		ResumeWindow: cfg.ResumeWindow, FailFastAfter: cfg.FailFastAfter, MinBackoff: cfg.MinBackoff, MaxBackoff: cfg.MaxBackoff,
		StallTimeout: max(cfg.PeerTimeout/50, minStallTimeout),
	})
	e.parts.Log.Trace("pool created", zap.String("allocator", "mmap"), zap.Int64("limit", cfg.Pool.Limit()), zap.Bool("shared", !e.ownsPool))
	return e, nil
}

func (e *Endpoint) addTransports(all map[string]transport.Transport) {
	all[transport.TCP] = tcp.New()
	all[transport.SHM] = shm.New(shm.Config{Log: e.parts.Log, Admit: e.parts.Config.AdmitUser, HandshakeTimeout: e.parts.Config.HandshakeTimeout})
	all[transport.RDMA] = rdma.New(rdma.Config{Log: e.parts.Log, MaxPinned: e.parts.Config.MaxPinnedMemory, TrafficClass: e.parts.Config.RDMATrafficClass})
	all[transport.TLS] = secure.New(e.parts.Config.TLS, nil)
	if network := e.parts.Config.Network; network != nil {
		all[transport.TCP] = stream.New(transport.TCP, network.DialContext, network.Listen)
		all[transport.TLS] = secure.New(e.parts.Config.TLS, network)
	}
}

// alternatives is nil under a Network, which alone knows what its names mean.
func (e *Endpoint) alternatives() func(string, func([]netip.Addr)) func() {
	if e.parts.Config.Network != nil {
		return nil
	}
	return e.parts.Host.Alternatives
}

// ID returns the endpoint's incarnation: a random number, by which peers tell a restart
// from a link fault, and which its log lines have in the field "endpoint".
func (e *Endpoint) ID() uint64 { return e.id }

// Pool returns the pool that holds the endpoint's large messages.
func (e *Endpoint) Pool() *mempool.Pool { return e.parts.Config.Pool }

// Shutdown admits no new session, closes every session as Session.Close does, and then
// closes the endpoint. It returns the first loss. When ctx ends, it aborts the rest. For a peer
// that has vanished, and is owed nothing but replies, it waits only two seconds.
func (e *Endpoint) Shutdown(ctx context.Context) (err error) {
	sessions, _ := e.members(true)
	for _, s := range sessions {
		s.core.Close("the endpoint is shutting down", true)
	}
	for _, s := range sessions {
		err = cmp.Or(err, s.awaitEnd(ctx))
	}
	return cmp.Or(err, e.teardown())
}

// Close aborts every session, and closes every listener and link.
func (e *Endpoint) Close() error { return e.teardown() }

func (e *Endpoint) close() error {
	sessions, listeners := e.members(true)
	// Peers that redial at once are then refused, and do not reach a closing endpoint.
	for _, l := range listeners {
		_ = l.Close() // nothing more can be done for it
	}
	for _, s := range sessions {
		s.Abort(errEndpointClosed)
	}
	e.parts.Links.Close(errEndpointClosed)
	err := e.parts.Host.Close()
	e.watch.close()
	if e.ownsPool {
		err = cmp.Or(err, e.parts.Config.Pool.Close())
	}
	return err
}

func (e *Endpoint) members(closing bool) ([]*Session, []*Listener) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closing = e.closing || closing; closing {
		e.shut(errEndpointClosed)
	}
	return slices.Collect(maps.Keys(e.sessions)), slices.Collect(maps.Keys(e.listeners))
}

func (e *Endpoint) remember(s *Session) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closing {
		return errEndpointClosed
	}
	e.sessions[s] = struct{}{}
	return nil
}

func (e *Endpoint) forget(s *Session) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.sessions, s)
}

func parseAddresses(uris []string) ([]transport.Address, error) {
	if len(uris) == 0 {
		return nil, fmt.Errorf("xio: %w: none was given", ErrBadAddress)
	}
	addrs := make([]transport.Address, len(uris))
	for i, uri := range uris {
		var err error
		if addrs[i], err = transport.ParseAddress(uri); err != nil {
			return nil, fmt.Errorf("xio: %w", err)
		}
	}
	return addrs, nil
}
