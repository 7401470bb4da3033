package sim

import (
	"errors"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/admission"
	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/nexus"
	"github.com/goxio/goxio/session"
	"github.com/goxio/goxio/test/sim/virtual"
)

var (
	errRefused = errors.New("connection refused")
	errKilled  = errors.New("killed")
)

// otherAdapter ends the host name of an endpoint's second RDMA adapter.
const otherAdapter = "-2"

// An endpoint is one life of a process, which both listens and dials.
type endpoint struct {
	virtual.Host
	w    *world
	name string
	settings
	links     core.Links
	table     sessionapi.Table
	engine    *engine.Shared
	workers   *budget.Budget // of the messenger's ends
	serve     core.Acceptor
	addrs     []transport.Address
	downUntil map[transport.Address]core.Time
	hasty     bool // its resume window is shorter than an outage can be
	dead      bool

	throttle  admission.Throttle
	throttled int // requests that handlers hold under it
}

// settings are what a user could set.
type settings struct {
	cfg    sessionapi.Config
	link   core.LinkConfig
	limits engine.Limits

	pool, throttleMessages, throttleBytes, maxWorkers int64
	maxHandlers                                       int
}

func (w *world) someSettings() settings {
	window := pick[int64](w, 1, 600, 2000, 16000)
	return settings{
		cfg: sessionapi.Config{
			MaxMessage: pick[int64](w, usualSize, maxSize), Window: window, MaxWindow: window * pick[int64](w, 1, 4, 64),
			WindowMemory: window * pick[int64](w, 200, 4000), ChunkSize: pick(w, 200, 1000, 8000), MaxAccesses: pick(w, 1, 64), ResumeTries: 2,
			HandshakeTimeout: handshakeTimeout, GrantTimeout: peerTimeout + handshakeTimeout, CloseTimeout: 2 * patience,
			ResumeWindow: w.storm + 2*aftermath, FailFastAfter: pick(w, 0, 0, 0, 30*time.Millisecond),
			MaxStreams: pick(w, 1, 3, 100), StreamMemory: pick[int64](w, 140_000, 8<<20, 8<<20),
			MinBackoff: 2 * time.Millisecond, MaxBackoff: maxBackoff, StallTimeout: pick(w, 5*time.Millisecond, stallTimeout),
		},
		link: core.LinkConfig{
			Incarnation: w.Random(), Machine: 1, Checksums: true, MaxBody: pick(w, 32, 256, 1024),
			MaxChannels: pick(w, 3, 100, 100), Door: core.NewDoor(1000, pick(w, 2, 100, 100)),
			HandshakeTimeout: handshakeTimeout, PeerTimeout: peerTimeout, Linger: pick(w, time.Millisecond, 200*time.Millisecond),
		},
		limits: engine.Limits{
			MaxHeld: pick[int64](w, 1, 4000, 64000), MaxCalls: pick(w, 1, 4, 64, 64),
			ReplyBytes: pick[int64](w, 1, 4000, 64000, 64000), Small: pick(w, 1024, 1024, 16<<10),
		},
		pool:             pick[int64](w, 16<<10, 48<<10, 512<<10),
		throttleMessages: pick[int64](w, 1, 3, 16), throttleBytes: pick[int64](w, 0, 500, 8000),
		maxWorkers: pick[int64](w, 1, 4, 64), maxHandlers: pick(w, 1, 2, 16),
	}
}

// start returns a new endpoint. adjust may be nil.
func (w *world) start(name string, adjust func(*settings)) *endpoint {
	ep := &endpoint{w: w, name: name, settings: w.someSettings(), hasty: w.OneIn(12), downUntil: map[transport.Address]core.Time{}}
	if adjust != nil {
		adjust(&ep.settings)
	}
	if ep.hasty {
		ep.cfg.ResumeWindow = 150 * time.Millisecond
	}
	pool, err := mempool.New(mempool.Config{Limit: ep.pool, NoHugePages: true})
	w.require(err == nil, "no pool: %v", err)
	ep.Host = virtual.Host{Clock: w.Clock, Pool: pool, Connect: ep.connect}
	ep.addrs = []transport.Address{
		{Scheme: transport.TCP, Host: name, Port: 1}, {Scheme: transport.TCP, Host: name, Port: 2},
		{Scheme: transport.RDMA, Host: name, Port: 1}, {Scheme: transport.SHM, Path: name},
		{Scheme: transport.RDMA, Host: name + otherAdapter, Port: 1},
	}
	ep.throttle.SetLimits(ep.throttleMessages, ep.throttleBytes)
	ep.workers = budget.New(ep.maxWorkers, 0)
	ep.link.Host, ep.link.Log = ep, w.log.With(zap.String("endpoint", name))
	ep.links = nexus.NewCache(ep.link)
	ep.cfg.Host, ep.cfg.Log, ep.cfg.Links, ep.limits.MaxMessage = ep, ep.link.Log, ep.links, ep.cfg.MaxMessage
	ep.engine, ep.table = engine.NewShared(ep, pool, ep.limits), session.NewTable(ep.cfg)
	ep.serve = ep.table.Acceptor(func() (sessionapi.Admitter, *engine.Exchange) {
		e := ep.newEnd()
		e.x = ep.engine.New(e, e.opts)
		return e, e.x
	})
	w.endpoints = append(w.endpoints, ep)
	return ep
}

// Go lets f block.
func (ep *endpoint) Go(f func()) { ep.w.Go(func() { ep.w.Spawn(f) }) }

func (w *world) living() (all []*endpoint) {
	for _, ep := range w.endpoints {
		if !ep.dead {
			all = append(all, ep)
		}
	}
	return all
}

func (ep *endpoint) connect(addr transport.Address, link core.Link) {
	w := ep.w
	w.After(w.UpTo(2*w.latency), func() {
		for _, server := range w.living() {
			if server.name != strings.TrimSuffix(addr.Host, otherAdapter)+addr.Path || ep.dead {
				continue
			}
			if w.healedAt != 0 || w.Now() >= server.downUntil[addr] {
				near, far := w.newLink(ep, server, addr)
				near.start(link)
				w.Go(func() { far.start(server.links.Accept(server.serve)) })
				return
			}
			if w.OneIn(4) {
				return // the dial hangs
			}
		}
		link.Fail(errRefused)
	})
}

// restart puts a new endpoint in this one's place. A crash tells the peers nothing. The
// dead endpoint is still closed in good order, so that its leaks show too.
func (ep *endpoint) restart(crash bool) {
	w := ep.w
	ep.dead = true
	for _, p := range w.ports {
		if crash && p.ep == ep {
			p.cut()
		}
	}
	w.start(ep.name, nil)
	for _, e := range w.ends {
		if e.ep == ep {
			e.abort(errKilled)
		}
	}
	ep.links.Close(errKilled)
}

// someAddresses returns n different addresses in a random order.
func (ep *endpoint) someAddresses(n int) (addrs []transport.Address) {
	for _, i := range ep.Rand.Perm(len(ep.addrs))[:n] {
		addrs = append(addrs, ep.addrs[i])
	}
	return addrs
}

func (ep *endpoint) someURIs(n int) (uris []string) {
	for _, addr := range ep.someAddresses(n) {
		uris = append(uris, addr.String())
	}
	return uris
}
