package driver

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"
)

// otherFamilyGrace is how long the addresses of one IP version wait for those of the other.
const otherFamilyGrace = 100 * time.Millisecond

// Alternatives is core.SessionConfig.Alternatives.
func (h *Host) Alternatives(host string, done func([]netip.Addr)) (cancel func()) {
	ctx, cancel := context.WithCancel(context.Background())
	h.Go(func() { done(alternatives(ctx, host)) })
	return cancel
}

// alternatives asks for each IP version apart, since name servers may leave one question
// unanswered. A sole address is then an alternative too: dialling the name waits for both answers.
func alternatives(ctx context.Context, host string) []netip.Addr {
	answers := make(chan []netip.Addr, 2)
	for _, family := range []string{"ip4", "ip6"} {
		go func() {
			ips, _ := net.DefaultResolver.LookupNetIP(ctx, family, host) // dialling the name reports any error
			for i, ip := range ips {
				ips[i] = ip.Unmap()
			}
			answers <- ips
		}()
	}
	first := <-answers
	var impatience <-chan time.Time
	if len(first) > 0 {
		impatience = time.After(otherFamilyGrace)
	}
	select {
	case <-impatience:
		return first
	case second := <-answers:
		all := append(first, second...)
		if len(all) < 2 {
			return nil
		}
		slices.SortStableFunc(all, func(a, b netip.Addr) int { return b.BitLen() - a.BitLen() })
		return all
	}
}
