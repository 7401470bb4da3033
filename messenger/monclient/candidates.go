package monclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/goxio/goxio/messenger/entity"
)

// A target is a monitor's address, or a name to look up: a host's, or that of SRV records.
type target struct {
	addr    entity.Addr
	service string
}

func (t target) isName() bool { return !t.addr.AddrPort().Addr().IsValid() }

// A preference is as in an SRV record: the lowest priority goes first, and among equals
// the chance to go first follows the weight.
type preference struct{ priority, weight int }

// A map or a record states priorities in 16 bits. Configured monitors follow those, and msgr1 follows all of msgr2.
const (
	configured = 1 << 16
	afterMsgr2 = 1 << 17
)

type candidate struct {
	target
	preference
}

// order is a weighted shuffle within each priority. A weight of 0 follows all others.
func order(candidates []candidate) []candidate {
	draws := map[candidate]float64{}
	for _, c := range candidates {
		draws[c] = rand.ExpFloat64() / max(float64(c.weight), 1e-12)
	}
	return slices.SortedFunc(slices.Values(candidates), func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.priority, b.priority), cmp.Compare(draws[a], draws[b]))
	})
}

// candidates lists the map's monitors, and after them the configured ones: all may have
// moved, and a map in an old encoding has no msgr2 address.
func (c *Client) candidates() (all []candidate) {
	add := func(addrs entity.AddrVec, p preference) {
		for _, a := range addrs.Ceph() {
			c := candidate{target{addr: a}, p}
			if a.Kind() == entity.KindV1 {
				c.priority += afterMsgr2
			}
			all = append(all, c)
		}
	}
	c.mu.Lock()
	for _, mon := range c.monMap.Monitors {
		add(mon.Addrs, c.preferences[mon.Name])
	}
	c.mu.Unlock()
	last := preference{priority: configured}
	for _, addrs := range c.cfg.Monitors {
		add(addrs, last)
	}
	if c.service != "" {
		all = append(all, candidate{target{service: c.service}, last})
	}
	return order(all)
}

// serviceName reads mon_dns_srv_name, which is SERVICE or SERVICE_DOMAIN.
func serviceName(option string) string {
	service, domain, hasDomain := strings.Cut(cmp.Or(option, "ceph-mon"), "_")
	if hasDomain {
		return "_" + service + "._tcp." + domain
	}
	return "_" + service + "._tcp"
}

var errNoService = errors.New("DNS names no monitor")

// lookUp returns what a name stands for.
func (c *Client) lookUp(ctx context.Context, name target) (found []candidate, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.cfg.Timeout)
	defer cancel()
	if name.service != "" {
		if found, err = c.lookUpService(ctx, name.service); err != nil {
			return nil, fmt.Errorf("%w: %w", errNoService, err)
		}
		return found, nil
	}
	ips, err := c.cfg.Resolver.LookupNetIP(ctx, "ip", name.addr.Host())
	for _, ip := range ips {
		at := netip.AddrPortFrom(ip, name.addr.AddrPort().Port())
		found = append(found, candidate{target: target{addr: entity.CephAddr(name.addr.Kind(), at, name.addr.Nonce())}})
	}
	return order(found), err
}

func (c *Client) lookUpService(ctx context.Context, service string) (found []candidate, err error) {
	const portMsgr1 = 6789
	records, err := lookUpSRV(ctx, c.cfg.Resolver, service) // Good records may come with an error about others.
	for _, r := range records {
		scheme := "v2:"
		if r.Port == portMsgr1 {
			scheme = "v1:"
		}
		addr, addrErr := entity.ParseAddr(scheme + net.JoinHostPort(r.Target, strconv.Itoa(int(r.Port))))
		if addrErr != nil {
			err = addrErr
			continue
		}
		p := preference{int(r.Priority), int(r.Weight)}
		if r.Port == portMsgr1 {
			p.priority += afterMsgr2
		}
		found = append(found, candidate{target{addr: addr}, p})
	}
	if len(found) == 0 {
		return nil, cmp.Or(err, fmt.Errorf("%s has no record", service))
	}
	return order(found), nil
}

// lookUpSRV returns when ctx ends, which LookupSRV does not while it awaits an answer.
func lookUpSRV(ctx context.Context, resolver *net.Resolver, name string) ([]*net.SRV, error) {
	var records []*net.SRV
	done := make(chan error, 1)
	go func() {
		var err error
		_, records, err = resolver.LookupSRV(ctx, "", "", name)
		done <- err
	}()
	select {
	case err := <-done:
		return records, err
	case <-ctx.Done():
		return nil, fmt.Errorf("lookup %s: %w", name, context.Cause(ctx))
	}
}
