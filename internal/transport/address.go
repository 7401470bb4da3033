package transport

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"unicode"
)

// The schemes of an Address.
const (
	TCP  = "tcp"
	TLS  = "tls"
	RDMA = "rdma"
	SHM  = "shm"
)

// ErrBadAddress is matched by every error of ParseAddress.
var ErrBadAddress = errors.New("malformed address")

// An Address is a parsed URI: tcp://HOST:PORT, tls://HOST:PORT, shm://PATH or
// rdma://HOST:PORT[?from=ADDRESS][&tos=CLASS].
type Address struct {
	Scheme string
	Host   string // a name or an IP address; empty for every address
	Port   uint16
	Path   string       // shm only
	From   netip.Addr   // rdma only: the source address, which picks the local device
	Class  TrafficClass // rdma only
	// Names, for tls only, are what the server's certificate must have in place of Host: the
	// first, or failing that the second, if any. They are no part of the URI.
	Names [2]string
}

// A TrafficClass is the type-of-service byte of the IP header, if one is set.
type TrafficClass struct {
	TOS uint8
	Set bool
}

// ParseAddress parses uri. It looks nothing up.
func ParseAddress(uri string) (Address, error) {
	addr, err := parse(uri)
	if err != nil {
		return Address{}, fmt.Errorf("%w %q: %w", ErrBadAddress, uri, err)
	}
	return addr, nil
}

func parse(uri string) (a Address, err error) {
	scheme, rest, ok := strings.Cut(uri, "://")
	if !ok {
		return a, errors.New("want SCHEME://..., such as tcp://HOST:PORT")
	}
	if strings.ContainsFunc(rest, unicode.IsControl) {
		return a, errors.New("it holds a control character")
	}
	switch a.Scheme = strings.ToLower(scheme); a.Scheme {
	case SHM:
		if a.Path = rest; rest == "" {
			return a, errors.New("want the path of a socket, as in shm:///run/osd.sock")
		}
		return a, nil
	case TCP, TLS, RDMA:
	default:
		return a, fmt.Errorf("unknown scheme %q: use tcp, tls, shm or rdma", scheme)
	}
	hostPort, query, hasQuery := strings.Cut(rest, "?")
	host, port, err := net.SplitHostPort(hostPort)
	if err != nil {
		return a, errors.New("want HOST:PORT, with an IPv6 address in brackets")
	}
	if strings.ContainsAny(host, " /@") {
		return a, fmt.Errorf("%q is not a host name or an IP address", host)
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil {
		return a, fmt.Errorf("port %q is not a number from 0 to 65535", port)
	}
	a.Host, a.Port = host, uint16(number)
	if hasQuery {
		for option := range strings.SplitSeq(query, "&") {
			if err := a.setOption(option); err != nil {
				return a, err
			}
		}
	}
	return a, nil
}

func (a *Address) setOption(option string) (err error) {
	switch name, value, _ := strings.Cut(option, "="); {
	case a.Scheme != RDMA || name != "from" && name != "tos":
		return fmt.Errorf("unknown option %q: there are only from=ADDRESS and tos=CLASS, for rdma", option)
	case name == "from" && a.From.IsValid() || name == "tos" && a.Class.Set:
		return fmt.Errorf("%s is given twice", name)
	case name == "from":
		if a.From, err = netip.ParseAddr(value); err != nil {
			return fmt.Errorf("from=%s is not an IP address", value)
		}
	default:
		tos, err := strconv.ParseUint(value, 10, 8)
		if err != nil {
			return fmt.Errorf("tos=%s is not a number from 0 to 255", value)
		}
		a.Class = TrafficClass{uint8(tos), true}
	}
	return nil
}

// NetAddress returns the Address of a socket's end.
func NetAddress(scheme string, addr net.Addr) Address {
	if addr == nil {
		return Address{Scheme: scheme}
	}
	if a, err := parse(scheme + "://" + addr.String()); err == nil {
		return a
	}
	return Address{Scheme: scheme, Host: addr.String()}
}

// HostPort returns the form that package net takes.
func (a Address) HostPort() string { return net.JoinHostPort(a.Host, strconv.Itoa(int(a.Port))) }

// Named reports whether Host is a name, which must be looked up.
func (a Address) Named() bool {
	_, err := netip.ParseAddr(a.Host)
	return a.Host != "" && err != nil
}

// ServerNames returns Names, or Host if there are none. No certificate has an IPv6 zone.
func (a Address) ServerNames() [2]string {
	names := a.Names
	names[0] = cmp.Or(names[0], a.Host)
	for i, name := range names {
		if ip, err := netip.ParseAddr(name); err == nil {
			names[i] = ip.WithZone("").Unmap().String()
		}
	}
	return names
}

// Wildcard reports whether a stands for every address of its host.
func (a Address) Wildcard() bool {
	ip, err := netip.ParseAddr(a.Host)
	return a.Scheme != SHM && (a.Host == "" || err == nil && ip.WithZone("").Unmap().IsUnspecified())
}

// String returns the URI.
func (a Address) String() string {
	switch a.Scheme {
	case "":
		return ""
	case SHM:
		return "shm://" + a.Path
	}
	uri, separator := a.Scheme+"://"+a.HostPort(), "?"
	if a.From.IsValid() {
		uri, separator = uri+"?from="+a.From.String(), "&"
	}
	if a.Class.Set {
		uri += separator + "tos=" + strconv.Itoa(int(a.Class.TOS))
	}
	return uri
}
