package session

import (
	"errors"
	"slices"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
)

// Another endpoint where the peer was means a restart, or only that a balancer chose another
// server. So the session tries new links there, and its other paths, before it gives up.

// otherPathsGrace is how long paths that neither work nor fail may put off that verdict.
const otherPathsGrace = 2 * stagger

var errOtherEndpoint = errors.New("another endpoint answers there")

// A suspicion is what the dialler knows of a restart.
type suspicion struct {
	lastLink      uint64    // the last one that reached the peer
	verdictAt     core.Time // 0 until a path is exhausted
	peerRestarted bool
}

func (s *machine) metPeer(link *core.LinkInfo) {
	s.lastLink, s.verdictAt = link.ID, 0
	for _, p := range s.paths {
		p.strangers = 0
	}
}

// metStranger handles a link that reached another endpoint while the session has none.
func (s *machine) metStranger(c *connection) {
	p, now := c.path, s.cfg.Host.Now()
	if p.strangers++; !p.worked {
		s.lose(c, errOtherEndpoint)
		return
	}
	c.log.Debug("another endpoint answered", zap.Stringer("path", p.addr), zap.Int("links", p.strangers))
	c.close(wire.Farewell{})
	p.err, p.retryAt = errOtherEndpoint, now
	if s.exhausted(p) && s.verdictAt == 0 {
		s.verdictAt = now + otherPathsGrace
		s.lookUp(p)
		for _, other := range s.paths {
			other.retryAt = min(other.retryAt, now)
		}
	}
}

// exhausted reports whether p, where the peer once was, has led to others too often. The first
// link does not count, since it may be an old one from the cache.
func (s *machine) exhausted(p *path) bool {
	return p.worked && p.strangers > s.cfg.ResumeTries
}

// freshness keeps the next try of p off the links that have led elsewhere.
func (s *machine) freshness(p *path) uint64 {
	if p.strangers == 0 || s.conn != nil {
		return 0
	}
	return s.lastLink + uint64(p.strangers)
}

func (s *machine) restartIsProven(now core.Time) bool {
	hopeful := func(p *path) bool { return p.lookup.cancel != nil || s.wants(p) && p.failedAt < s.downSince }
	return s.verdictAt != 0 && (now >= s.verdictAt || !slices.ContainsFunc(s.paths, hopeful))
}
