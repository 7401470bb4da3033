package route

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/backoff"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
)

// This file has the paths that the peer names: portals and redirects.

const maxRedirects = 8

// ErrDropsEncryption is why a session that was set up over TLS does not take a path.
var ErrDropsEncryption = errors.New("it would drop encryption")

// offered turns an address from the peer into one that reaches the peer from here.
func offered(lead *Path, uri string, portal bool) (transport.Address, error) {
	link := lead.try.Link()
	if len(uri) > wire.MaxAddress {
		return transport.Address{}, wire.Violation("an address of %d bytes", len(uri))
	}
	addr, err := transport.ParseAddress(uri)
	if err != nil {
		return addr, err
	}
	sameHost := addr.Wildcard()
	if sameHost {
		addr.Host = cmp.Or(link.Remote.Host, "localhost")
	}
	addr.Names = namesToVerify(addr, lead.addr, portal || sameHost)
	ip, _ := netip.ParseAddr(addr.Host)
	switch local := addr.Scheme == transport.SHM || ip.IsLoopback() || addr.Host == "localhost"; {
	case local && !link.SameMachine && addr.Host != link.Remote.Host || addr.Scheme == transport.SHM && !link.SameMachine:
		return addr, errors.New("the peer is on another machine")
	}
	return addr, nil
}

// LearnPortals adds the addresses that the peer offers on lead.
func (r *Route) LearnPortals(lead *Path, uris []string, move bool) {
	var portals []*Path
	for _, uri := range uris {
		addr, err := offered(lead, uri, true)
		known := slices.ContainsFunc(r.paths, func(p *Path) bool {
			given := p.addr
			given.From, given.Class, given.Names = addr.From, addr.Class, addr.Names
			return given == addr && p.name == nil
		})
		if err != nil {
			r.log.Info("portal passed over", zap.String("path", wire.Text(uri)), zap.Error(err))
		}
		if !known && addr.Scheme != "" {
			slow := backoff.Backoff{Min: r.cfg.MaxBackoff, Max: portalPatience * r.cfg.MaxBackoff}
			portals = append(portals, &Path{addr: addr, portal: true, unusable: err != nil, err: err, backoff: slow})
		}
	}
	if move {
		r.paths = append(portals, r.paths...)
	} else {
		r.paths = append(r.paths, portals...)
	}
	r.rankPaths()
	r.lineUp(slices.DeleteFunc(slices.Clone(r.paths), func(p *Path) bool { return !p.portal }), nil)
}

// namesToVerify says what the certificate at an offered address must have. A listener knows
// its addresses as numbers, and its certificate may have only the name that was dialled: whoever
// proves that name is the one that the user asked for. A redirect to a name means that name alone.
func namesToVerify(addr, dialled transport.Address, sameServer bool) (names [2]string) {
	asked := dialled.ServerNames()
	own, lead := addr.ServerNames()[0], asked[0]
	switch {
	case addr.Scheme != transport.TLS || lead == "" || addr.Named() && !sameServer:
		return names
	case own == lead:
		return dialled.Names
	case sameServer && !addr.Named():
		return [2]string{lead, cmp.Or(asked[1], own)}
	}
	return [2]string{own, lead}
}

// Exclude passes over the paths whose scheme is unfit for the session.
func (r *Route) Exclude(unfit func(scheme string) error) {
	for _, p := range r.paths {
		if err := unfit(p.addr.Scheme); err != nil {
			r.log.Info("path passed over", zap.Stringer("path", p.addr), zap.Error(err))
			p.unusable, p.err = true, err
		}
	}
}

// Redirect replaces all paths by those that the peer names on lead, unless it fails.
func (r *Route) Redirect(lead *Path, uris []string) error {
	var addrs []transport.Address
	problem := wire.Violation("no address")
	for _, uri := range uris {
		if addr, err := offered(lead, uri, false); err != nil {
			problem = err
		} else if lead.try.Link().Encrypted && addr.Scheme != transport.TLS {
			problem = fmt.Errorf("%v: %w", addr, ErrDropsEncryption)
		} else {
			addrs = append(addrs, addr)
		}
	}
	if r.redirects++; r.redirects > maxRedirects {
		addrs, problem = nil, fmt.Errorf("%w: %d redirects", core.ErrLimit, maxRedirects)
	}
	if len(addrs) == 0 {
		return fmt.Errorf("following a redirect: %w", problem)
	}
	for _, p := range r.paths {
		if p.try != nil {
			p.try.Drop()
		}
	}
	r.setPaths(addrs)
	r.Steer()
	return nil
}
