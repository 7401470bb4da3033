package entity

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// A Kind says which protocol an address speaks.
type Kind uint8

// The kinds of address. All but KindXio have Ceph's numbers.
const (
	KindNone Kind = 0 // The zero Addr.
	KindV1   Kind = 1 // Ceph's msgr1.
	KindV2   Kind = 2 // Ceph's msgr2.
	KindAny  Kind = 3 // Identifies a Ceph peer that does not listen.
	KindXio  Kind = 255
)

var cephSchemes = [...]string{KindNone: "none", KindV1: "v1", KindV2: "v2", KindAny: "any"}

// An Addr is a Ceph address, v2:HOST:PORT[/NONCE] or the same with v1, or an xio URI:
// tcp://HOST:PORT,
// tls://HOST:PORT, shm://PATH or rdma://HOST:PORT[?from=ADDRESS]. The nonce tells
// apart the processes that have had one port, and is part of a peer's identity.
// Addrs can be compared with == and used as map keys.
type Addr struct {
	ip    netip.Addr
	text  string // The whole URI of an xio address; the host name, if any, of a Ceph address.
	nonce uint32
	port  uint16
	kind  Kind
}

// CephAddr returns a Ceph address of the given kind, which must not be KindXio.
func CephAddr(kind Kind, at netip.AddrPort, nonce uint32) Addr {
	return Addr{kind: kind, ip: at.Addr().Unmap().WithZone(""), port: at.Port(), nonce: nonce}
}

// ParseAddr reads an address. It does not look host names up.
func ParseAddr(s string) (Addr, error) {
	a, err := parseAddr(s)
	if err != nil {
		return Addr{}, fmt.Errorf("address %q: %w", s, err)
	}
	return a, nil
}

// MustParseAddr is [ParseAddr] for constants. It panics on an error.
func MustParseAddr(s string) Addr {
	a, err := ParseAddr(s)
	if err != nil {
		panic(err)
	}
	return a
}

func parseAddr(s string) (Addr, error) {
	scheme, rest, _ := strings.Cut(s, ":")
	switch scheme {
	case "v1":
		return parseCeph(KindV1, rest)
	case "v2":
		return parseCeph(KindV2, rest)
	case "any":
		return parseCeph(KindAny, rest)
	case "tcp", "tls", "rdma", "shm":
		if rest, ok := strings.CutPrefix(rest, "//"); ok {
			return Addr{kind: KindXio, text: s}, checkURI(scheme, rest)
		}
	}
	return Addr{}, errors.New("want v2:HOST:PORT, v1:HOST:PORT, tcp://HOST:PORT, tls://HOST:PORT, rdma://HOST:PORT or shm://PATH")
}

func parseCeph(kind Kind, s string) (Addr, error) {
	if strings.HasPrefix(s, "//") {
		return Addr{}, errors.New("a Ceph address has no slashes after its colon: write v2:HOST:PORT")
	}
	a := Addr{kind: kind}
	s, nonce, hasNonce := strings.Cut(s, "/")
	if hasNonce {
		n, err := strconv.ParseUint(nonce, 10, 32)
		if err != nil {
			return Addr{}, fmt.Errorf("nonce %q is not a 32-bit number", nonce)
		}
		a.nonce = uint32(n)
	}
	host, port, err := splitHostPort(s)
	if err != nil {
		return Addr{}, err
	}
	a.port = port
	switch ip, err := netip.ParseAddr(host); {
	case err == nil && ip.Zone() != "":
		return Addr{}, errors.New("a Ceph address cannot carry an IPv6 zone")
	case err == nil:
		a.ip = ip.Unmap()
	default:
		a.text = host
	}
	return a, nil
}

// checkURI rejects what is plainly malformed. The transport has the last word.
func checkURI(scheme, rest string) error {
	if scheme == "shm" {
		if rest == "" {
			return errors.New("the socket's path is missing")
		}
		return nil
	}
	rest, query, hasQuery := strings.Cut(rest, "?")
	if hasQuery {
		from, ok := strings.CutPrefix(query, "from=")
		if _, err := netip.ParseAddr(strings.Trim(from, "[]")); !ok || err != nil || scheme != "rdma" {
			return errors.New("the only option is from=ADDRESS, on rdma")
		}
	}
	_, _, err := splitHostPort(rest)
	return err
}

// splitHostPort accepts an IP address, a host name or nothing before the port.
func splitHostPort(s string) (string, uint16, error) {
	host, portText, err := net.SplitHostPort(s)
	if err != nil {
		return "", 0, errors.New("want HOST:PORT, with an IPv6 address in brackets")
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return "", 0, fmt.Errorf("port %q is not a number from 0 to 65535", portText)
	}
	if _, err := netip.ParseAddr(host); err != nil && host != "" && !isHostName(host) {
		return "", 0, fmt.Errorf("%q is neither an IP address nor a host name", host)
	}
	return host, uint16(port), nil
}

// isHostName takes digits and dots alone for a mistyped IPv4 address.
func isHostName(s string) bool {
	const digits, letters = "0123456789.", "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_"
	return strings.Trim(s, digits) != "" && strings.Trim(s, digits+letters) == ""
}

// Kind returns the protocol of a.
func (a Addr) Kind() Kind { return a.kind }

// IsZero reports whether a is the zero Addr.
func (a Addr) IsZero() bool { return a == Addr{} }

// Scheme returns what precedes the first colon, such as "v2" or "rdma".
func (a Addr) Scheme() string {
	if int(a.kind) < len(cephSchemes) {
		return cephSchemes[a.kind]
	}
	scheme, _, _ := strings.Cut(a.text, ":")
	return scheme
}

// AddrPort returns the IP address and port of a Ceph address. The IP address is
// invalid if a holds a host name or none.
func (a Addr) AddrPort() netip.AddrPort { return netip.AddrPortFrom(a.ip, a.port) }

// Host returns the IP address or host name of a Ceph address, or "".
func (a Addr) Host() string {
	switch {
	case a.ip.IsValid():
		return a.ip.String()
	case a.kind == KindXio:
		return ""
	}
	return a.text
}

// Nonce returns the nonce of a Ceph address.
func (a Addr) Nonce() uint32 { return a.nonce }

// String returns the form that [ParseAddr] reads, or "-" for the zero Addr.
// A nonce of 0 is left out.
func (a Addr) String() string {
	switch {
	case a.IsZero():
		return "-"
	case a.kind == KindXio:
		return a.text
	}
	s := a.Scheme() + ":" + net.JoinHostPort(a.Host(), strconv.Itoa(int(a.port)))
	if a.nonce != 0 {
		s += "/" + strconv.FormatUint(uint64(a.nonce), 10)
	}
	return s
}

// Compare orders addresses as Ceph does to settle crossed dials: by their
// encoded bytes, so that the nonce's low byte outranks IP address and port.
// xio addresses follow Ceph's, in the order of their text.
func (a Addr) Compare(b Addr) int {
	x, y := a.sortKey(), b.sortKey()
	return cmp.Or(bytes.Compare(x[:], y[:]), strings.Compare(a.text, b.text), cmp.Compare(a.port, b.port))
}

// MarshalText implements [encoding.TextMarshaler]. The zero Addr gives no text.
func (a Addr) MarshalText() ([]byte, error) {
	if a.IsZero() {
		return nil, nil
	}
	return []byte(a.String()), nil
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (a *Addr) UnmarshalText(text []byte) (err error) {
	if *a = (Addr{}); len(text) > 0 {
		*a, err = ParseAddr(string(text))
	}
	return err
}
