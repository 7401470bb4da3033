package cephconf

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/goxio/goxio/messenger/entity"
)

const portMsgr2, portMsgr1 = "3300", "6789"

// ErrNoMonitors says that no option lists the monitors. They are then in the file that
// the option monmap names, or else in DNS; package monclient looks in both.
var ErrNoMonitors = errors.New("no monitor is listed")

// Monitors returns the addresses of each monitor in the first of these that is set:
// mon_host_override, monmap (which gives [ErrNoMonitors]), mon_host, and the mon_addr of
// each [mon.ID] section. Host names are not looked up.
// A monitor that offers msgr2 is listed without its msgr1 addresses.
func (c *Config) Monitors() ([]entity.AddrVec, error) {
	override, overrideErr := c.safeguard("mon_host_override")
	monmap, monmapErr := c.safeguard("monmap")
	host, hostErr := c.get("mon_host")
	if err := cmp.Or(overrideErr, monmapErr, hostErr); err != nil {
		return nil, err
	}
	var lists []setting
	switch {
	case override.value != "":
		lists = []setting{override}
	case monmap.value != "":
		return nil, monmap.errorf("%w: monmap names a file that has them", ErrNoMonitors)
	case host.value != "":
		lists = []setting{host}
	default:
		lists = slices.DeleteFunc(slices.Clone(c.file.settings), func(s setting) bool {
			return !strings.HasPrefix(s.section, "mon.") || canonical(s.name) != "mon_addr"
		})
	}
	if len(lists) == 0 {
		absent := fmt.Sprintf("mon_host is not set%s", c.nearMiss("mon_host"))
		if _, err := c.safeguard("mon_host"); err != nil { // DNS could lead to another cluster than was meant.
			return nil, fmt.Errorf("%s: %s", c.file.path, absent)
		}
		if _, err := c.safeguard("mon_dns_srv_name"); err != nil {
			return nil, err
		}
		return nil, fmt.Errorf("%s: %w: %s", c.file.path, ErrNoMonitors, absent)
	}
	var monitors []entity.AddrVec
	for _, s := range lists {
		listed, err := parseMonitors(s.value)
		if err != nil {
			return nil, s.errorf("%s: %w", s.name, err)
		}
		for _, v := range listed {
			if v = v.Ceph(); !slices.ContainsFunc(monitors, func(m entity.AddrVec) bool { return slices.Equal(m, v) }) {
				monitors = append(monitors, v)
			}
		}
	}
	return monitors, nil
}

func parseMonitors(list string) (monitors []entity.AddrVec, err error) {
	items, err := splitOutsideBrackets(list)
	if err != nil {
		return nil, err
	}
	if len(items) == 0 {
		return nil, errors.New("no address is given")
	}
	for _, item := range items {
		addrs := []string{item}
		// Brackets hold either one IPv6 address or the addresses of one monitor.
		if inner, ok := strings.CutPrefix(item, "["); ok && strings.HasSuffix(inner, "]") {
			inner = inner[:len(inner)-1]
			if ip, err := netip.ParseAddr(inner); err != nil || ip.Is4() {
				addrs = strings.FieldsFunc(inner, isSeparator)
			}
		}
		if len(addrs) == 0 {
			return nil, errors.New("a pair of brackets is empty")
		}
		var v entity.AddrVec
		for _, text := range addrs {
			a, err := parseMonitorAddr(text)
			if err != nil {
				return nil, err
			}
			v = append(v, a)
		}
		monitors = append(monitors, v)
	}
	return monitors, nil
}

func splitOutsideBrackets(list string) (items []string, err error) {
	depth, start := 0, 0
	for i, r := range list + " " {
		switch {
		case r == '[':
			depth++
		case r == ']':
			depth--
		case depth == 0 && isSeparator(r):
			if i > start {
				items = append(items, list[start:i])
			}
			start = i + 1
		}
		if depth < 0 {
			break
		}
	}
	if depth != 0 {
		return nil, errors.New("the brackets do not match")
	}
	return items, nil
}

// parseMonitorAddr fills in what Ceph does: without a protocol, port 6789 means msgr1 and any other msgr2.
func parseMonitorAddr(text string) (entity.Addr, error) {
	scheme, rest, found := strings.Cut(text, ":")
	if !found || scheme != "v1" && scheme != "v2" && scheme != "any" {
		scheme, rest = "any", text
	}
	if strings.Contains(rest, "//") {
		return entity.Addr{}, fmt.Errorf("%q is a URI: a monitor's address is HOST, HOST:PORT or v2:HOST:PORT", text)
	}
	rest, nonce, hasNonce := strings.Cut(rest, "/")
	if ip, err := netip.ParseAddr(rest); err == nil && ip.Is6() {
		rest = "[" + rest + "]"
	}
	if !strings.Contains(rest, ":") || strings.HasSuffix(rest, "]") {
		port := portMsgr2
		if scheme == "v1" {
			port = portMsgr1
		}
		rest += ":" + port
	}
	if scheme == "any" {
		if scheme = "v2"; strings.HasSuffix(rest, ":"+portMsgr1) {
			scheme = "v1"
		}
	}
	if hasNonce {
		rest += "/" + nonce
	}
	a, err := entity.ParseAddr(scheme + ":" + rest)
	if err != nil {
		return a, fmt.Errorf("%q: %w", text, errors.Unwrap(err))
	}
	if a.Host() == "" || a.AddrPort().Port() == 0 {
		return a, fmt.Errorf("%q needs a host, and a port other than 0", text)
	}
	return a, nil
}
