package rdma

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
)

const resolveTimeout = 2 * time.Second

// Dial implements transport.Transport.
func (t *Transport) Dial(ctx context.Context, addr transport.Address, log *trace.Log) (transport.Handle, error) {
	h, err := eachAddress(ctx, t, addr, func(to netip.AddrPort) (*handle, error) { return t.dial(ctx, addr.From, to, log) })
	if err != nil {
		return nil, err
	}
	return h, nil
}

// eachAddress opens t and tries the IP addresses of addr. It returns the first success or first error.
func eachAddress[T any](ctx context.Context, t *Transport, addr transport.Address, try func(netip.AddrPort) (T, error)) (result T, first error) {
	if err := t.open(); err != nil {
		return result, err
	}
	ips, err := lookup(ctx, addr.Host)
	if err != nil {
		return result, err
	}
	for _, ip := range ips {
		if result, err = try(netip.AddrPortFrom(ip.Unmap(), addr.Port)); err == nil {
			return result, nil
		} else if first == nil {
			first = err
		}
	}
	return result, first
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

func (t *Transport) dial(ctx context.Context, from netip.Addr, to netip.AddrPort, log *trace.Log) (*handle, error) {
	id, err := t.resolve(ctx, from, to, log)
	if err != nil {
		return nil, err
	}
	h, err := t.newHandle(id, log)
	if err != nil {
		t.closeID(id)
		return nil, err
	}
	t.route(id, h.onEvent)
	if err := h.connect(ctx); err != nil {
		h.Close()
		return nil, err
	}
	return h, nil
}

// resolve lets the connection manager choose the device, GID and path, afresh each time.
func (t *Transport) resolve(ctx context.Context, from netip.Addr, to netip.AddrPort, log *trace.Log) (verbs.ID, error) {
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
		case <-ctx.Done():
			return fmt.Errorf("resolving the address and route: %w", context.Cause(ctx))
		}
	}
	if err = step(id.ResolveAddr(from, to, resolveTimeout), verbs.AddrResolved); err == nil {
		err = step(id.ResolveRoute(resolveTimeout), verbs.RouteResolved)
	}
	if err != nil {
		t.closeID(id)
		return nil, err
	}
	return id, nil
}

func (h *handle) connect(ctx context.Context) error {
	if err := h.stream.join(h.group, offer{baseWindow, packetSize}.encode(), nil); err != nil {
		return err
	}
	select {
	case <-h.opening.done:
	case <-h.health.ended:
	case <-ctx.Done():
	}
	h.group.mu.Lock()
	defer h.group.mu.Unlock()
	switch {
	case h.stream.sends.open:
		return nil
	case h.health.cause != nil:
		return h.health.cause
	}
	return fmt.Errorf("waiting for the listener's answer: %w", context.Cause(ctx))
}
