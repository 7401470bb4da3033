package route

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

func (r *Route) planLookup(p *Path, at core.Time) {
	if r.cfg.Alternatives != nil && p.addr.Named() {
		p.lookup.at = at
	}
}

// lookupDue returns 0 unless p waits for its link.
func (p *Path) lookupDue() core.Time {
	if p.try == nil || p.try.Link() != nil {
		return 0
	}
	return p.lookup.at
}

func (r *Route) lookUp(p *Path) {
	planned := p.lookup.at != 0
	if p.lookup.at = 0; !planned || p.lookup.cancel != nil {
		return
	}
	stop := r.cfg.Alternatives(p.addr.Host, func(ips []netip.Addr) {
		r.session.Locked(func() {
			if p.lookup.cancel != nil {
				p.lookup.cancel()
				r.setAddresses(p, ips[:min(len(ips), wire.MaxAddresses)])
				r.giveUpSetup()
				r.Steer()
			}
		})
	})
	limit := r.cfg.Host.NewTimer(stop)
	limit.Reset(r.cfg.HandshakeTimeout)
	p.lookup.cancel = func() {
		p.lookup.cancel = nil
		limit.Stop()
		stop()
	}
}

func (r *Route) stopLookups() {
	for _, p := range r.paths {
		if p.lookup.cancel != nil {
			p.lookup.cancel()
		}
	}
}

// setAddresses puts the paths of a name's addresses behind it, and drops idle ones that it has lost.
func (r *Route) setAddresses(name *Path, ips []netip.Addr) {
	r.paths = slices.DeleteFunc(r.paths, func(p *Path) bool {
		return p.name == name && p.try == nil && !slices.ContainsFunc(ips, func(ip netip.Addr) bool { return ip.String() == p.addr.Host })
	})
	var added []*Path
	for _, ip := range ips {
		addr := name.addr
		if addr.Host = ip.String(); addr.Scheme == transport.TLS {
			addr.Names = name.addr.ServerNames() // nobody vouches for what a look-up says
		}
		if !slices.ContainsFunc(r.paths, func(p *Path) bool { return p.addr == addr }) {
			added = append(added, &Path{
				addr: addr, name: name, portal: name.portal, helloOnly: name.helloOnly, unusable: name.unusable,
				backoff: backoff.Backoff{Min: name.backoff.Min, Max: name.backoff.Max},
			})
		}
	}
	r.paths = slices.Insert(r.paths, slices.Index(r.paths, name)+1, added...)
	r.rankPaths()
	// The name itself is stuck on the first, or has failed there.
	if len(added) > 1 {
		added = append(added[1:], added[0])
	}
	r.lineUp(added, nil)
}

// deniedAlready returns the refusal of the listener that a path has reached, if it gave one
// under another address of the same name. It is not asked twice.
func (r *Route) deniedAlready(tried *Path) error {
	family := func(p *Path) *Path {
		if p.name != nil {
			return p.name
		}
		return p
	}
	for _, p := range r.paths {
		if p.denied && p.deniedBy == tried.try.Link().Incarnation && family(p) == family(tried) {
			return errors.Unwrap(p.err)
		}
	}
	return nil
}
