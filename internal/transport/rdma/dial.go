package rdma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
)

const resolveTimeout = 2 * time.Second

// A route is all that the connection manager is told of a connection.
type route struct {
	from  netip.Addr // or zero, for the kernel's choice
	to    netip.AddrPort
	class transport.TrafficClass
}

// Dial implements transport.Transport.
func (t *Transport) Dial(ctx context.Context, addr transport.Address, log *trace.Log) (transport.Handle, error) {
	routes, err := t.routesTo(ctx, addr)
	if err != nil {
		return nil, err
	}
	if !addr.From.IsValid() {
		routes = append(t.nearRoutes(routes), routes...)
	}
	h, err := firstThatWorks(routes, func(r route) (*handle, error) {
		h, err := t.dial(ctx, r, log)
		if class, ok := errors.AsType[classWanted](err); ok && !r.class.Set {
			r.class = transport.TrafficClass{TOS: uint8(class), Set: true}
			return t.dial(ctx, r, log)
		}
		return h, err
	})
	if err != nil {
		return nil, err
	}
	return h, nil
}

// routesTo opens t and returns a route for each IP address of addr.
func (t *Transport) routesTo(ctx context.Context, addr transport.Address) (routes []route, err error) {
	if err := t.open(); err != nil {
		return nil, err
	}
	if !addr.Class.Set {
		addr.Class = transport.TrafficClass{TOS: t.cfg.TrafficClass, Set: t.cfg.TrafficClass != 0}
	}
	ips, err := lookup(ctx, addr.Host)
	for _, ip := range ips {
		routes = append(routes, route{addr.From, netip.AddrPortFrom(ip.Unmap(), addr.Port), addr.Class})
	}
	return routes, err
}

func lookup(ctx context.Context, host string) ([]netip.Addr, error) {
	if host == "" {
		return []netip.Addr{netip.IPv6Unspecified(), netip.IPv4Unspecified()}, nil
	}
	if ip, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{ip}, nil
	}
	return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
}

func (t *Transport) nearRoutes(routes []route) (near []route) {
	for _, r := range routes {
		if r.from = t.cfg.NearSource(r.to.Addr()); r.from.IsValid() {
			near = append(near, r)
		}
	}
	return near
}

// firstThatWorks returns the first success, or else the first error.
func firstThatWorks[T any](routes []route, try func(route) (T, error)) (result T, first error) {
	for _, r := range routes {
		made, err := try(r)
		if err == nil {
			return made, nil
		} else if first == nil {
			first = err
		}
	}
	return result, first
}

func (t *Transport) dial(ctx context.Context, r route, log *trace.Log) (*handle, error) {
	id, err := t.resolve(ctx, r, nil, log)
	if err != nil {
		return nil, err
	}
	h, err := t.newHandle(id, log)
	if err != nil {
		t.closeID(id)
		return nil, err
	}
	local, _ := id.Addrs()
	h.sides.route = route{local.Addr(), r.to, r.class}
	t.route(id, h.onEvent)
	if err := h.connect(ctx); err != nil {
		h.afterAttempts(func() { h.Close() })
		return nil, err
	}
	return h, nil
}

// resolve lets the connection manager choose the device, GID and path, afresh each time.
// Closing abort ends it as ctx does.
func (t *Transport) resolve(ctx context.Context, r route, abort <-chan struct{}, log *trace.Log) (verbs.ID, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	events := make(chan verbs.Event, 4) // two steps and a removal
	id, err := t.newID(func(e verbs.Event) {
		select {
		case events <- e:
		default:
		}
	})
	if err != nil {
		return nil, err
	}
	step := func(started error, want verbs.EventKind) error {
		if started != nil {
			return withRemedy(started)
		}
		select {
		case e := <-events:
			if traceEvent(log, e); e.Kind != want {
				return eventError(e)
			}
			return nil
		case <-abort:
			return errLinkEnded
		case <-ctx.Done():
			return fmt.Errorf("resolving the address and route: %w", context.Cause(ctx))
		}
	}
	if r.class.Set {
		err = id.SetTrafficClass(r.class.TOS)
	}
	if err == nil {
		err = step(id.ResolveAddr(r.from, r.to, resolveTimeout), verbs.AddrResolved)
	}
	if err == nil {
		err = step(id.ResolveRoute(resolveTimeout), verbs.RouteResolved)
	}
	if err != nil {
		t.closeID(id)
		return nil, err
	}
	return id, nil
}

// connect leaves the call to another goroutine, since on iWARP nothing can hurry it.
func (h *handle) connect(ctx context.Context) (err error) {
	ours := h.offer()
	if !h.sides.route.class.Set {
		ours.features |= featureAnyClass
	}
	answered := make(chan error, 1)
	h.attempts.begin()
	go func() {
		err := h.stream.connect(h.group, ours.encode())
		h.attempts.end()
		answered <- err
	}()
	select {
	case err = <-answered:
	case <-h.health.ended:
	case <-ctx.Done():
		err = fmt.Errorf("waiting for the listener's answer: %w", context.Cause(ctx))
	}
	h.group.mu.Lock()
	defer h.group.mu.Unlock()
	if h.stream.sends.open {
		return nil
	}
	h.health.record(cmp.Or(err, errLinkEnded))
	return h.health.cause
}
