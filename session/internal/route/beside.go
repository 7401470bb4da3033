package route

import (
	"slices"

	"github.com/goxio/goxio/internal/transport"
)

// Beside returns the addresses on which to stripe beside the path in use. They have its
// transport. Unasked, only RDMA is striped, and only where the address suggests another adapter.
func (r *Route) Beside() (addrs []transport.Address) {
	inUse := r.inUse.addr
	if r.dial.NoStripe || inUse.Scheme == transport.SHM || !r.dial.Stripe && inUse.Scheme != transport.RDMA {
		return nil
	}
	for _, p := range r.paths {
		if p == r.inUse || p == r.inUse.name || p.name != nil || p.unusable || p.addr.Scheme != inUse.Scheme {
			continue
		}
		sameAdapters := func(a transport.Address) bool { return a.Host == p.addr.Host && a.From == p.addr.From }
		if r.dial.Stripe || !sameAdapters(inUse) && !slices.ContainsFunc(addrs, sameAdapters) {
			addrs = append(addrs, p.addr)
		}
	}
	return addrs
}
