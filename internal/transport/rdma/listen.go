package rdma

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
)

const (
	backlog        = 1024 // requests that wait for an answer, and handles that wait for Accept
	rebindInterval = 100 * time.Millisecond
)

var (
	errBacklog         = errors.New("too many connections wait to be accepted")
	errListenerClosing = errors.New("the listener is closing")
)

// A listener answers requests on a goroutine of its own, which owns id.
type listener struct {
	transport *Transport
	log       *trace.Log
	bound     netip.AddrPort
	id        verbs.ID // nil while its device is away
	refusals  atomic.Uint64

	lost     chan struct{}
	accepted chan *handle
	stop     chan struct{}
	serving  sync.WaitGroup
	closing  sync.Once

	mu       sync.Mutex // makes stopping and adding a request exclude each other
	requests chan verbs.Event
}

// Listen implements transport.Transport. A wildcard address serves every device, also
// those that are added later.
func (t *Transport) Listen(ctx context.Context, addr transport.Address) (transport.Listener, error) {
	l := &listener{
		transport: t, lost: make(chan struct{}, 1), stop: make(chan struct{}),
		requests: make(chan verbs.Event, backlog), accepted: make(chan *handle, backlog),
	}
	l.mu.Lock() // holds back requests
	defer l.mu.Unlock()
	var err error
	if l.id, err = eachAddress(ctx, t, addr, l.bind); err != nil {
		return nil, err
	}
	l.bound, _ = l.id.Addrs()
	l.log = t.cfg.Log.With(zap.Stringer("listener", l.Addr()))
	l.serving.Go(l.serve)
	return l, nil
}

func (l *listener) bind(addr netip.AddrPort) (verbs.ID, error) {
	id, err := l.transport.newID(l.onEvent)
	if err != nil {
		return nil, err
	}
	err = id.Listen(addr, backlog)
	if device, _ := id.Port(); err == nil && device == nil && !addr.Addr().IsUnspecified() {
		err = syscall.ENODEV // the kernel takes a loopback address for a wildcard
	}
	if err != nil {
		l.transport.closeID(id)
		return nil, withRemedy(err)
	}
	return id, nil
}

func (l *listener) onEvent(e verbs.Event) {
	switch e.Kind {
	case verbs.DeviceRemoval, verbs.AddrChange:
		select {
		case l.lost <- struct{}{}:
		default:
		}
	case verbs.ConnectRequest:
		if err := l.enqueue(e); err != nil {
			l.refuse(e.ID, err)
			l.transport.closeID(e.ID)
		}
	}
}

func (l *listener) enqueue(request verbs.Event) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopped() {
		return errListenerClosing
	}
	select {
	case l.requests <- request:
		return nil
	default:
		return errBacklog
	}
}

func (l *listener) stopped() bool {
	select {
	case <-l.stop:
		return true
	default:
		return false
	}
}

func (l *listener) serve() {
	var retry <-chan time.Time
	for {
		select {
		case request := <-l.requests:
			l.answer(request)
			continue
		case <-l.stop:
			return
		case <-l.lost:
			l.log.Warn("rdma listener lost its device")
			l.unbind()
		case <-retry:
			var err error
			if l.id, err = l.bind(l.bound); err == nil {
				l.log.Info("rdma listener serves again")
				continue
			}
		}
		retry = time.After(rebindInterval)
	}
}

func (l *listener) unbind() {
	if l.id != nil {
		l.transport.closeID(l.id)
		l.id = nil
	}
}

func (l *listener) answer(request verbs.Event) {
	traceEvent(l.log, request)
	t, id := l.transport, request.ID
	peer, err := decodeOffer(request.Params.Data)
	if len(l.accepted) == backlog {
		err = errBacklog
	}
	var h *handle
	if err == nil {
		h, err = t.newHandle(id, l.log)
	}
	if err != nil {
		l.refuse(id, err)
		t.closeID(id)
		return
	}
	if err := h.accept(peer, request.Params); err != nil {
		l.refuse(id, err)
		h.Close()
		return
	}
	l.accepted <- h
}

// accept does not wait for Established: the first packet says as much, and may come sooner.
func (h *handle) accept(peer offer, asked verbs.ConnParams) error {
	h.group.mu.Lock()
	h.opening.accepted = true
	h.takeOffer(peer)
	h.group.unlock()
	h.device.transport.route(h.stream.id, h.onEvent)
	return h.stream.join(h.group, offer{baseWindow, packetSize}.encode(), &asked)
}

// refuse tells the dialler the cause, which it would otherwise never learn.
func (l *listener) refuse(id verbs.ID, cause error) {
	_ = id.Reject(encodeRefusal(cause)) // closing the ID rejects too, without the text
	if count := l.refusals.Add(1); trace.Worth(count) {
		l.log.Warn("rdma connection refused", zap.Uint64("count", count), zap.Error(cause))
	}
}

func (l *listener) Accept() (transport.Handle, error) {
	if !l.stopped() {
		select {
		case h := <-l.accepted:
			return h, nil
		case <-l.stop:
		}
	}
	return nil, net.ErrClosed
}

func (l *listener) Addr() transport.Address { return address(l.bound) }

func (l *listener) Close() error {
	l.closing.Do(func() {
		l.mu.Lock()
		close(l.stop)
		l.mu.Unlock()
		l.serving.Wait()
		l.unbind()
		for {
			select {
			case request := <-l.requests:
				l.refuse(request.ID, errListenerClosing)
				l.transport.closeID(request.ID)
			case h := <-l.accepted:
				h.Close()
			default:
				return
			}
		}
	})
	return nil
}
