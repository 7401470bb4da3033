package cephrdma

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
)

const backlog = 1024

// A managedListener answers the connection manager's requests from within Accept.
type managedListener struct {
	transport *Transport
	bound     netip.AddrPort
	lost      chan struct{} // its device has gone
	stop      chan struct{}
	closeOnce sync.Once

	binding sync.Mutex // guards id
	id      verbs.ID   // nil while its device is away

	mu       sync.Mutex // makes stopping and adding a request exclude each other
	requests chan verbs.Event
}

func (t *Transport) listenManaged(ctx context.Context, addr transport.Address) (transport.Listener, error) {
	at, err := lookUp(ctx, addr)
	if err != nil {
		return nil, err
	}
	l := &managedListener{transport: t, bound: at, lost: make(chan struct{}, 1), stop: make(chan struct{}), requests: make(chan verbs.Event, backlog)}
	if err := l.bind(); err != nil {
		return nil, err
	}
	l.bound, _ = l.id.Addrs()
	return l, nil
}

func (l *managedListener) stopped() bool {
	select {
	case <-l.stop:
		return true
	default:
		return false
	}
}

// bind makes sure that an ID listens.
func (l *managedListener) bind() error {
	l.binding.Lock()
	defer l.binding.Unlock()
	if l.stopped() {
		return net.ErrClosed
	} else if l.id != nil {
		return nil
	}
	id, err := l.transport.newID(l.onEvent)
	if err != nil {
		return err
	}
	err = id.Listen(l.bound, backlog)
	if device, _ := id.Port(); device == nil && l.bound.Addr().IsLoopback() {
		err = syscall.ENODEV // the kernel takes a loopback address for a wildcard
	}
	if err != nil {
		l.transport.closeID(id)
		return withRemedy(err)
	}
	l.id = id
	return nil
}

func (l *managedListener) unbind() {
	l.binding.Lock()
	defer l.binding.Unlock()
	if l.id != nil {
		l.transport.closeID(l.id)
		l.id = nil
	}
}

func (l *managedListener) onEvent(e verbs.Event) {
	switch e.Kind {
	case verbs.DeviceRemoval, verbs.AddrChange:
		select {
		case l.lost <- struct{}{}:
		default:
		}
	case verbs.ConnectRequest:
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.stopped() || len(l.requests) == backlog {
			go l.transport.closeID(e.ID) // which rejects it
		} else {
			l.requests <- e
		}
	}
}

// Accept fails for as long as the listener's device is away, and binds again when that is back.
func (l *managedListener) Accept() (transport.Handle, error) {
	if err := l.bind(); err != nil {
		return nil, err
	}
	select {
	case request := <-l.requests:
		return l.answer(request)
	case <-l.lost:
		l.unbind()
		return nil, fmt.Errorf("the RDMA device of %v has gone", l.bound)
	case <-l.stop:
		return nil, net.ErrClosed
	}
}

func (l *managedListener) answer(request verbs.Event) (transport.Handle, error) {
	h := l.transport.newHandle()
	h.id = request.ID
	l.transport.manager.route(h.id, h.onManagerEvent)
	err := h.buildManaged()
	if err == nil {
		params := h.connParams()
		params.InitiatorDepth = min(params.InitiatorDepth, request.Params.InitiatorDepth)
		err = h.join(h.id.Accept(params))
	}
	if err != nil {
		h.Close()
		return nil, err
	}
	h.shortenRNRPause()
	return h, nil
}

func (l *managedListener) Addr() transport.Address { return address(l.bound) }

func (l *managedListener) Close() error {
	l.closeOnce.Do(func() {
		l.mu.Lock()
		close(l.stop)
		l.mu.Unlock()
		l.unbind()
		for {
			select {
			case request := <-l.requests:
				l.transport.closeID(request.ID)
			default:
				return
			}
		}
	})
	return nil
}
