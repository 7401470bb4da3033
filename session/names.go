package session

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/goxio/goxio/internal/backoff"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
)

// Dialling a host name reaches the first of its addresses that takes the connection, and hangs
// on one that drops it. So when a try of a name is slow or fails, each address becomes a path.

// A lookup is the search for the addresses of a path's name. Each try makes at most one.
type lookup struct {
	at     core.Time // when the try counts as slow; 0 if none is planned
	cancel func()    // nil unless it runs
}

func (s *machine) planLookup(p *path, at core.Time) {
	if s.cfg.Alternatives != nil && p.addr.Named() {
		p.lookup.at = at
	}
}

// lookupDue returns 0 unless p waits for its link.
func (p *path) lookupDue() core.Time {
	if p.conn == nil || p.conn.link != nil {
		return 0
	}
	return p.lookup.at
}

func (s *machine) lookUp(p *path) {
	planned := p.lookup.at != 0
	if p.lookup.at = 0; !planned || p.lookup.cancel != nil {
		return
	}
	stop := s.cfg.Alternatives(p.addr.Host, func(ips []netip.Addr) {
		s.mu.Lock()
		defer s.unlock()
		if p.lookup.cancel == nil {
			return
		}
		p.lookup.cancel()
		s.setAddresses(p, ips[:min(len(ips), wire.MaxAddresses)])
		s.giveUpSetup()
		s.steer()
	})
	limit := s.cfg.Host.NewTimer(stop)
	limit.Reset(s.cfg.HandshakeTimeout)
	p.lookup.cancel = func() {
		p.lookup.cancel = nil
		limit.Stop()
		stop()
	}
}

func (s *machine) stopLookups() {
	for _, p := range s.paths {
		if p.lookup.cancel != nil {
			p.lookup.cancel()
		}
	}
}

// setAddresses puts the paths of a name's addresses behind it, and drops idle ones that it has lost.
func (s *machine) setAddresses(name *path, ips []netip.Addr) {
	s.paths = slices.DeleteFunc(s.paths, func(p *path) bool {
		return p.name == name && p.conn == nil && !slices.ContainsFunc(ips, func(ip netip.Addr) bool { return ip.String() == p.addr.Host })
	})
	var added []*path
	for _, ip := range ips {
		addr := name.addr
		if addr.Host = ip.String(); addr.Scheme == transport.TLS {
			addr.Names = name.addr.ServerNames() // nobody vouches for what a look-up says
		}
		if !slices.ContainsFunc(s.paths, func(p *path) bool { return p.addr == addr }) {
			added = append(added, &path{
				addr: addr, name: name, portal: name.portal, helloOnly: name.helloOnly, unusable: name.unusable,
				backoff: backoff.Backoff{Min: name.backoff.Min, Max: name.backoff.Max},
			})
		}
	}
	s.paths = slices.Insert(s.paths, slices.Index(s.paths, name)+1, added...)
	s.rankPaths()
	// The name itself is stuck on the first, or has failed there.
	if len(added) > 1 {
		added = append(added[1:], added[0])
	}
	s.lineUp(added, nil)
}

// deniedAlready returns the refusal of the listener that c has reached, if it gave one
// under another address of the same name. It is not asked twice.
func (s *machine) deniedAlready(c *connection) error {
	family := func(p *path) *path {
		if p.name != nil {
			return p.name
		}
		return p
	}
	for _, p := range s.paths {
		if p.denied && p.deniedBy == c.link.Incarnation && family(p) == family(c.path) {
			return errors.Unwrap(p.err)
		}
	}
	return nil
}
