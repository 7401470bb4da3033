package xiotest

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	firstFreePort = 1 << 15
	backlog       = 1024
)

// A Host dials and listens as one machine of a [Network]. It can be the network of an
// xio endpoint. Both methods take the networks "tcp", "tcp4" and "tcp6", and to both an
// empty, wildcard or loopback host in the address means this host.
type Host struct {
	network   *Network
	name      string
	listeners map[uint16]*listener
	portsUsed uint16
}

type address struct {
	host string
	port uint16
}

func (address) Network() string  { return "tcp" }
func (a address) String() string { return net.JoinHostPort(a.host, strconv.Itoa(int(a.port))) }

// DialContext connects to a listener, as [net.Dialer.DialContext] does.
func (h *Host) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	h.network.mu.Lock()
	defer h.network.mu.Unlock()
	target, port, err := h.resolve(network, address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	c, err := h.dial(ctx, target, port)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Addr: target.address(port), Err: err}
	}
	return c, nil
}

func (h *Host) dial(ctx context.Context, target *Host, port uint16) (*conn, error) {
	n := h.network
	forth, back := n.link(h, target), n.link(target, h)
	for _, link := range []*Link{forth, back} {
		if err := link.cross(ctx); err != nil {
			return nil, err
		}
	}
	l := target.listeners[port]
	if l == nil || forth.faults.Refuse || len(l.queue) == backlog {
		return nil, syscall.ECONNREFUSED
	}
	out, in := forth.open(), back.open()
	out.reverse, in.reverse = in, out
	local := h.address(h.freePort())
	l.queue = append(l.queue, &conn{network: n, local: l.addr, remote: local, in: out, out: in})
	l.changed.fire()
	return &conn{network: n, local: local, remote: l.addr, in: in, out: out}, nil
}

// cross waits for as long as a packet takes over l.
func (l *Link) cross(ctx context.Context) error {
	for arrival := time.Now().Add(l.faults.Delay); ctx.Err() == nil; {
		switch {
		case l.faults.Stall:
			l.network.wait(ctx, &l.changed, time.Time{})
		case arrival.After(time.Now()):
			l.network.wait(ctx, &l.changed, arrival)
		default:
			return nil
		}
	}
	return ctx.Err()
}

// Listen listens on this host, as [net.ListenConfig.Listen] does. Port 0 picks a free one.
// The listener's address has the host's name.
func (h *Host) Listen(_ context.Context, network, address string) (net.Listener, error) {
	h.network.mu.Lock()
	defer h.network.mu.Unlock()
	target, port, err := h.resolve(network, address)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	if port == 0 {
		port = h.freePort()
	}
	switch {
	case target != h:
		err = syscall.EADDRNOTAVAIL
	case h.listeners[port] != nil:
		err = syscall.EADDRINUSE
	default:
		h.listeners[port] = &listener{host: h, addr: h.address(port)}
		return h.listeners[port], nil
	}
	return nil, &net.OpError{Op: "listen", Net: network, Addr: target.address(port), Err: err}
}

func (h *Host) address(port uint16) address { return address{h.name, port} }

func (h *Host) resolve(network, address string) (*Host, uint16, error) {
	if network != "tcp" && network != "tcp4" && network != "tcp6" {
		return nil, 0, net.UnknownNetworkError(network)
	}
	name, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, 0, err
	}
	port, err := strconv.ParseUint(service, 10, 16)
	if err != nil {
		return nil, 0, &net.AddrError{Err: "invalid port", Addr: address}
	}
	name = strings.ToLower(name)
	target := h.network.hosts[name]
	if ip, _ := netip.ParseAddr(name); name == "" || name == "localhost" || ip.IsUnspecified() || ip.IsLoopback() {
		target = cmp.Or(target, h)
	}
	if target == nil {
		return nil, 0, &net.DNSError{Err: "no such host", Name: name, IsNotFound: true}
	}
	return target, uint16(port), nil
}

// freePort returns a port that is in use only if all are.
func (h *Host) freePort() (port uint16) {
	for range firstFreePort {
		port = firstFreePort | h.portsUsed
		if h.portsUsed++; h.listeners[port] == nil {
			break
		}
	}
	return port
}
