package cephrdma

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
)

const resolveTimeout = 3 * time.Second

// A manager is the channel to the connection manager, which is open while there are IDs.
type manager struct {
	provider verbs.Provider

	opening sync.Mutex // held while the channel opens or closes; comes before mu
	channel verbs.Manager

	mu     sync.Mutex
	routes map[verbs.ID]func(verbs.Event) // of every ID; nil drops its events
}

// newID sends the ID's events to onEvent, which must not block.
func (t *Transport) newID(onEvent func(verbs.Event)) (id verbs.ID, err error) {
	m := &t.manager
	m.opening.Lock()
	defer m.opening.Unlock()
	if m.channel == nil {
		if m.channel, err = m.provider.Open(t.onManagerEvent); err != nil {
			return nil, err
		}
	}
	if id, err = m.channel.NewID(); err != nil {
		t.closeIdleChannel()
		return nil, err
	}
	m.route(id, onEvent)
	return id, nil
}

func (m *manager) route(id verbs.ID, onEvent func(verbs.Event)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.routes == nil {
		m.routes = map[verbs.ID]func(verbs.Event){}
	}
	m.routes[id] = onEvent
}

// closeID must not be called from an event's function.
func (t *Transport) closeID(id verbs.ID) {
	m := &t.manager
	m.opening.Lock()
	defer m.opening.Unlock()
	t.destroy(id)
	m.mu.Lock()
	delete(m.routes, id)
	m.mu.Unlock()
	t.closeIdleChannel()
}

func (t *Transport) closeIdleChannel() {
	m := &t.manager
	m.mu.Lock()
	idle := len(m.routes) == 0
	if m.mu.Unlock(); idle {
		t.destroy(m.channel)
		m.channel = nil
	} else {
		m.channel.Refresh() // a device that is being removed may wait for this
	}
}

func (t *Transport) onManagerEvent(e verbs.Event) {
	m := &t.manager
	owner := e.ID
	if e.Kind == verbs.ConnectRequest {
		owner = e.Listener
	}
	m.mu.Lock()
	onEvent := m.routes[owner]
	if onEvent != nil && e.Kind == verbs.ConnectRequest {
		m.routes[e.ID] = nil // it keeps the channel open from now on
	}
	if m.mu.Unlock(); onEvent != nil {
		onEvent(e)
	} else if e.Kind == verbs.ConnectRequest {
		t.destroy(e.ID)
	}
}

func lookUp(ctx context.Context, addr transport.Address) (netip.AddrPort, error) {
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", addr.Host)
	if err != nil {
		return netip.AddrPort{}, err
	}
	return netip.AddrPortFrom(ips[0].Unmap(), addr.Port), nil
}

func address(a netip.AddrPort) transport.Address {
	return transport.Address{Scheme: transport.RDMA, Host: a.Addr().Unmap().String(), Port: a.Port()}
}

func withRemedy(err error) error {
	switch {
	case errors.Is(err, syscall.ENODEV), errors.Is(err, syscall.EADDRNOTAVAIL):
		return fmt.Errorf("with ms_async_rdma_cm, an RDMA device must have or reach the address, and none does (%w)", err)
	case errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("%w; if the peer is up, check its ms_type and ms_async_rdma_cm", err)
	}
	return err
}

func (t *Transport) dialManaged(ctx context.Context, addr transport.Address) (transport.Handle, error) {
	to, err := lookUp(ctx, addr)
	if err != nil {
		return nil, err
	}
	h := t.newHandle()
	events := make(chan verbs.Event, 4) // three steps and a removal
	if h.id, err = t.newID(func(e verbs.Event) {
		h.onManagerEvent(e)
		select {
		case events <- e:
		default:
		}
	}); err != nil {
		return nil, err
	}
	step := func(ctx context.Context, started error, want verbs.EventKind) error {
		if started != nil {
			return started
		}
		select {
		case e := <-events:
			if e.Kind != want {
				return e.Err()
			}
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	err = step(ctx, h.id.ResolveAddr(netip.Addr{}, to, resolveTimeout), verbs.AddrResolved)
	if err == nil {
		err = step(ctx, h.id.ResolveRoute(resolveTimeout), verbs.RouteResolved)
	}
	if err == nil {
		err = h.buildManaged()
	}
	if err != nil {
		h.Close()
		return nil, withRemedy(err)
	}
	return h.connect(ctx, func(ctx context.Context) error {
		return step(ctx, h.join(h.id.Connect(h.connParams())), verbs.Established)
	})
}

// connect closes h unless attempt succeeds in time. On iWARP nothing can hurry an attempt, and
// ending its ID would hold up every other, so there it is left to finish behind the caller's back.
func (h *handle) connect(ctx context.Context, attempt func(context.Context) error) (transport.Handle, error) {
	var err error
	if !h.device.Limits().IWARP {
		err = attempt(ctx)
	} else {
		answered := make(chan error, 1)
		go func() { answered <- attempt(context.WithoutCancel(ctx)) }()
		select {
		case err = <-answered:
		case <-ctx.Done():
			go func() { <-answered; h.Close() }()
			return nil, context.Cause(ctx)
		}
	}
	if err != nil {
		h.Close()
		return nil, withRemedy(err)
	}
	h.shortenRNRPause()
	h.allowSends()
	return h, nil
}

// buildManaged makes the queues on the device that the connection manager chose.
func (h *handle) buildManaged() (err error) {
	cfg := &h.transport.cfg
	local, remote := h.id.Addrs()
	h.info.Local, h.info.Remote = address(local), address(remote)
	if h.device, err = h.id.OpenDevice(h.onDeviceEvent); err != nil {
		return err
	}
	_, port := h.id.Port()
	if name := h.device.Limits().Name; cfg.Device != "" && (name != cfg.Device || port != cfg.Port) {
		return fmt.Errorf("the route to %v takes port %d of %s, and ms_async_rdma_port_num and ms_async_rdma_device_name name port %d of %s",
			remote.Addr(), port, name, cfg.Port, cfg.Device)
	}
	_ = h.id.SetAckTimeout(ackTimeout) // an old kernel keeps its own, which only takes longer
	return h.build(port, func(qp verbs.QPConfig) (verbs.QP, error) { return h.id.CreateQP(h.device, qp) })
}

// connParams let the peer retry for ever when we have no receive. Ceph's allow us no retry.
func (h *handle) connParams() verbs.ConnParams {
	params := verbs.ConnParams{Retries: retries, RNRRetries: rnrRetries}
	if h.device.Limits().IWARP { // which may open a connection with a READ of its own
		params.InitiatorDepth, params.ResponderResources = 1, 1
	}
	return params
}

// join takes the result of Connect or Accept.
func (h *handle) join(err error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.joined = err == nil
	return err
}

// shortenRNRPause replaces the connection manager's 655 ms.
func (h *handle) shortenRNRPause() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.device.Limits().IWARP {
		_ = h.queues.qp.SetRNRTimer(rnrTimer) // it fails only if the link has
	}
}

func (h *handle) onManagerEvent(e verbs.Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch e.Kind {
	case verbs.AddrResolved, verbs.RouteResolved, verbs.TimewaitExit:
	case verbs.Established:
		// On iWARP the end that accepted may send only once it has received.
		h.open = h.open || h.built && !h.device.Limits().IWARP
		h.changed.Broadcast()
	case verbs.Disconnected:
		h.stop(io.EOF)
	default:
		h.stop(e.Err())
	}
}
