package nexus

import (
	"cmp"
	"container/list"
	"fmt"
	"maps"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/trace"
)

// A cache holds every nexus of an endpoint. Its lock is taken before a nexus's.
type cache struct {
	cfg core.LinkConfig

	mu         sync.Mutex
	shared     map[core.LinkKey]*nexus
	all        map[*nexus]struct{}
	handshakes list.List // accepted nexuses that are not yet set up, oldest first
	accepted   int
	refused    core.Failures
	handles    uint64
	closed     error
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
	n.handshake = c.handshakes.PushBack(n)
	// The oldest handshake gives way, so that stalled ones cannot lock out a live peer.
	if c.handshakes.Len() > c.cfg.MaxHandshakes {
		oldest := c.handshakes.Front().Value.(*nexus)
		c.endHandshake(oldest)
		oldest.Fail(fmt.Errorf("%w: %d handshakes in progress", core.ErrLimit, c.cfg.MaxHandshakes))
	}
	if c.accepted++; c.closed != nil {
		n.Fail(c.closed)
	} else if c.accepted > c.cfg.MaxLinks {
		n.Fail(fmt.Errorf("%w: %d connections", core.ErrLimit, c.cfg.MaxLinks))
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
	n.info.Handle = c.handles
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

func (c *cache) established(n *nexus) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endHandshake(n)
}

func (c *cache) endHandshake(n *nexus) {
	if n.handshake != nil {
		c.handshakes.Remove(n.handshake)
		n.handshake = nil
	}
}

func (c *cache) remove(n *nexus) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endHandshake(n)
	delete(c.all, n)
	if n.serve != nil {
		c.accepted--
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.interval == 0 {
			c.refused.Add(n.cause, n.info.Remote)
		}
	} else if c.shared[n.key] == n {
		delete(c.shared, n.key)
	}
}

func (c *cache) Refused() core.Failures {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.refused
}

func (c *cache) list() []*nexus {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.SortedFunc(maps.Keys(c.all), func(a, b *nexus) int { return cmp.Compare(a.info.Handle, b.info.Handle) })
}
