package route

import (
	"errors"
	"slices"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
)

// Another endpoint where the peer was means a restart, or only that a balancer chose another
// server. So the session tries new links there, and its other paths, before it gives up.

// otherPathsGrace is how long paths that neither work nor fail may put off that verdict.
const otherPathsGrace = 2 * stagger

// ErrOtherEndpoint says that a link does not lead to the session's peer.
var ErrOtherEndpoint = errors.New("another endpoint answers there")

// A suspicion is what the dialler knows of a restart.
type suspicion struct {
	lastLink  uint64    // the last one that reached the peer
	verdictAt core.Time // 0 until a path is exhausted
}

// MetPeer is for a link that has reached the peer.
func (r *Route) MetPeer(link *core.LinkInfo) {
	r.lastLink, r.verdictAt = link.ID, 0
	for _, p := range r.paths {
		p.strangers = 0
	}
}

// MetStranger is for a link that reached another endpoint while the session has none. It
// returns false if that is only one more way for the path to fail.
func (r *Route) MetStranger(p *Path) (handled bool) {
	if p.strangers++; !p.worked {
		return false
	}
	now := r.cfg.Host.Now()
	r.log.Debug("another endpoint answered", zap.Stringer("path", p.addr), zap.Int("links", p.strangers))
	p.try.Drop()
	p.err, p.retryAt = ErrOtherEndpoint, now
	if r.exhausted(p) && r.verdictAt == 0 {
		r.verdictAt = now + otherPathsGrace
		r.lookUp(p)
		for _, other := range r.paths {
			other.retryAt = min(other.retryAt, now)
		}
	}
	return true
}

// exhausted reports whether p, where the peer once was, has led to others too often. The first
// link does not count, since it may be an old one from the cache.
func (r *Route) exhausted(p *Path) bool {
	return p.worked && p.strangers > r.cfg.ResumeTries
}

// freshness keeps the next try of p off the links that have led elsewhere.
func (r *Route) freshness(p *Path) uint64 {
	if p.strangers == 0 || r.inUse != nil {
		return 0
	}
	return r.lastLink + uint64(p.strangers)
}

func (r *Route) restartIsProven(now core.Time) bool {
	hopeful := func(p *Path) bool { return p.lookup.cancel != nil || r.wants(p) && p.failedAt < r.outage.since }
	return r.verdictAt != 0 && (now >= r.verdictAt || !slices.ContainsFunc(r.paths, hopeful))
}
