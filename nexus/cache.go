package nexus

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
)

// A cache holds every nexus of an endpoint. Its lock is taken before a nexus's.
type cache struct {
	cfg              core.LinkConfig
	failedHandshakes atomic.Uint64

	mu      sync.Mutex
	shared  map[core.LinkKey]*nexus
	all     map[*nexus]struct{}
	handles uint64
	closed  error
}

// NewCache serves package xio.
func NewCache(cfg core.LinkConfig) core.Links {
	return &cache{cfg: cfg, shared: map[core.LinkKey]*nexus{}, all: map[*nexus]struct{}{}}
}

func (c *cache) Open(key core.LinkKey, stream core.Stream) core.Channel {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := c.shared[key]; n != nil {
		if ch := n.open(stream); ch != nil {
			return ch
		}
	}
	n := c.add(key, nil)
	if !key.Own {
		c.shared[key] = n
	}
	ch := n.open(stream)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.arm(n.since) // no sooner, or the link could end with nobody to tell
	if c.closed != nil {
		n.fail(c.closed)
	} else {
		n.cancelDial = c.cfg.Host.Dial(key.Addr, n.log, n)
	}
	return ch
}

func (c *cache) Accept(serve core.Acceptor) core.Link {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.add(core.LinkKey{}, serve)
	n.mu.Lock()
	n.arm(n.since)
	n.mu.Unlock()
	if c.cfg.Door.Enter(&n.pass, n); c.closed != nil {
		n.Fail(c.closed)
	}
	return n
}

func (c *cache) Close(cause error) {
	c.mu.Lock()
	c.closed = cause
	c.mu.Unlock()
	for _, n := range c.list() {
		n.Fail(cause)
	}
}

// add returns a nexus that only the holder of the lock can reach, and whose timer is not yet armed.
func (c *cache) add(key core.LinkKey, serve core.Acceptor) *nexus {
	c.handles++
	n := &nexus{cache: c, cfg: &c.cfg, key: key, serve: serve, channels: map[uint32]*channel{}}
	n.info.Handle, n.in.recent = c.handles, make([]*channel, 1)
	n.log = c.cfg.Log.With(zap.Uint64("handle", c.handles))
	if serve == nil {
		n.info.ID = c.cfg.Host.Random()
		n.log = n.log.With(trace.ID("nexus", n.info.ID))
		n.log.SetPeer(key.Addr.String())
		n.log.Trace("nexus created", zap.Stringer("remote", key.Addr), zap.String("cache", "miss"))
	}
	c.all[n] = struct{}{}
	n.since = c.cfg.Host.Now()
	n.deadline = n.since + c.cfg.HandshakeTimeout
	n.timer = c.cfg.Host.NewTimer(n.tick)
	return n
}

func (c *cache) remove(n *nexus, cause error, peer transport.Address) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.all, n)
	if n.pass.Leave(cause, peer); c.shared[n.key] == n {
		delete(c.shared, n.key)
	}
}

func (c *cache) list() []*nexus {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.SortedFunc(maps.Keys(c.all), func(a, b *nexus) int { return cmp.Compare(a.info.Handle, b.info.Handle) })
}
