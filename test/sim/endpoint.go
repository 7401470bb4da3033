package sim

import (
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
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

// An endpoint is one life of a process, which both listens and dials.
type endpoint struct {
	virtual.Host
	w         *world
	name      string
	cfg       core.SessionConfig
	links     core.Links
	table     core.Sessions
	serve     core.Acceptor
	addrs     []transport.Address
	downUntil map[transport.Address]core.Time
	hasty     bool // its resume window is shorter than an outage can be
	dead      bool

	throttle  core.Throttle
	throttled int // requests that handlers hold under it
}

func (w *world) start(name string) *endpoint {
	pool, err := mempool.New(mempool.Config{Limit: pick[int64](w, 16<<10, 48<<10, 512<<10), NoHugePages: true})
	w.require(err == nil, "no pool: %v", err)
	ep := &endpoint{w: w, name: name, hasty: w.OneIn(12), downUntil: map[transport.Address]core.Time{}}
	ep.Host = virtual.Host{Clock: w.Clock, Pool: pool, Connect: ep.connect}
	ep.addrs = []transport.Address{
		{Scheme: transport.TCP, Host: name, Port: 1}, {Scheme: transport.TCP, Host: name, Port: 2},
		{Scheme: transport.RDMA, Host: name, Port: 1}, {Scheme: transport.SHM, Path: name},
	}
	ep.throttle.Budget.SetLimits(pick[int64](w, 1, 3, 16), pick[int64](w, 0, 500, 8000))
	ep.throttle.Reserve.SetLimits(1, 0)
	log := w.log.With(zap.String("endpoint", name))
	ep.links = nexus.NewCache(core.LinkConfig{
		Host: ep, Log: log, Incarnation: w.Random(), Machine: 1, Checksums: true, MaxBody: pick(w, 32, 256, 1024),
		MaxChannels: pick(w, 3, 100, 100), MaxLinks: 1000, MaxHandshakes: pick(w, 2, 100, 100),
		HandshakeTimeout: handshakeTimeout, PeerTimeout: peerTimeout, Linger: pick(w, time.Millisecond, 200*time.Millisecond),
	})
	window := pick[int64](w, 1, 600, 2000, 16000)
	ep.cfg = core.SessionConfig{
		Host: ep, Log: log, Links: ep.links, Pool: pool,
		MaxMessage: pick[int64](w, usualSize, maxSize), Window: window, MaxWindow: window * pick[int64](w, 1, 4, 64),
		WindowMemory: window * pick[int64](w, 200, 4000), MaxHeld: pick[int64](w, 1, 4000, 64000),
		SendQueue: 4, SendQueueBytes: pick[int64](w, 1, 4000, 64000, 64000), ChunkSize: pick(w, 200, 1000, 8000),
		MaxCalls: pick(w, 1, 4, 64, 64), MaxHandlers: pick(w, 1, 2, 16),
		HandshakeTimeout: handshakeTimeout, GrantTimeout: peerTimeout + handshakeTimeout, CloseTimeout: 2 * patience,
		ResumeWindow: w.storm + 2*aftermath, FailFastAfter: pick(w, 0, 0, 0, 30*time.Millisecond),
		MinBackoff: 2 * time.Millisecond, MaxBackoff: maxBackoff,
	}
	if ep.hasty {
		ep.cfg.ResumeWindow = 150 * time.Millisecond
	}
	ep.table = session.NewTable(ep.cfg)
	ep.serve = ep.table.Acceptor(func(s core.Session) (core.Owner, error) {
		if ep.dead {
			return nil, core.ErrClosed
		}
		e := ep.newEnd()
		e.s = s
		return e, nil
	})
	w.endpoints = append(w.endpoints, ep)
	return ep
}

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
			if server.name != addr.Host+addr.Path || ep.dead {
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
	w.start(ep.name)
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
