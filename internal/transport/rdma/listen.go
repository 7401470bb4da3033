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
	portTries      = 8
	rebindInterval = 100 * time.Millisecond
)

var (
	errBacklog         = errors.New("too many connections wait to be accepted")
	errListenerClosing = errors.New("the listener is closing")
)

// A listener answers requests on a goroutine of its own, which owns ids.
type listener struct {
	transport *Transport
	log       *trace.Log
	bound     route      // to itself
	ids       []verbs.ID // none while its device is away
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
	routes, err := t.routesTo(ctx, addr)
	if err != nil {
		return nil, err
	}
	l.mu.Lock() // holds back requests
	defer l.mu.Unlock()
	if l.bound, err = firstThatWorks(routes, l.bindAnyPort); err != nil {
		return nil, err
	}
	l.log = t.cfg.Log.With(zap.Stringer("listener", l.Addr()))
	l.serving.Go(l.serve)
	return l, nil
}

// bindAnyPort allows for a chosen port being taken in the other family or, on iWARP, by TCP.
func (l *listener) bindAnyPort(r route) (bound route, err error) {
	for range portTries {
		if bound, err = l.bind(r); r.to.Port() != 0 || !errors.Is(err, syscall.EADDRINUSE) {
			break
		}
	}
	return bound, err
}

// bind gives the IPv6 wildcard a second ID for IPv4, since an iWARP listener serves one family.
func (l *listener) bind(r route) (bound route, err error) {
	both := r.to.Addr() == netip.IPv6Unspecified()
	if err = l.listenOn(r, both); err == nil {
		r.to, _ = l.ids[0].Addrs()
	}
	if err == nil && both {
		err = l.listenOn(route{to: netip.AddrPortFrom(netip.IPv4Unspecified(), r.to.Port()), class: r.class}, false)
	}
	if err != nil {
		l.unbind()
	}
	return r, withRemedy(err)
}

func (l *listener) listenOn(r route, oneFamily bool) error {
	id, err := l.transport.newID(l.onEvent)
	if err != nil {
		return err
	}
	if l.ids = append(l.ids, id); oneFamily {
		err = id.KeepToFamily()
	}
	if err == nil && r.class.Set {
		err = id.SetTrafficClass(r.class.TOS)
	}
	if err == nil {
		err = id.Listen(r.to, backlog)
	}
	if device, _ := id.Port(); device == nil && r.to.Addr().IsLoopback() {
		err = syscall.ENODEV // the kernel takes a loopback address for a wildcard
	}
	return err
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
			if _, err := l.bind(l.bound); err == nil {
				l.log.Info("rdma listener serves again")
				continue
			}
		}
		retry = time.After(rebindInterval)
	}
}

func (l *listener) unbind() {
	for _, id := range l.ids {
		l.transport.closeID(id)
	}
	l.ids = nil
}

func (l *listener) answer(request verbs.Event) {
	traceEvent(l.log, request)
	t, id := l.transport, request.ID
	peer, err := decodeOffer(request.Params.Data)
	var h *handle
	switch {
	case err != nil:
	case peer.side > 0:
		if h = t.find(peer.token); h != nil {
			m := &sideMaker{handle: h, kind: sideKind(peer.side - 1)}
			m.accept(id, request.Params, func(err error) { l.refuse(id, err) })
			return
		}
		err = errors.New("the side connection belongs to no link")
	case len(l.accepted) == backlog:
		err = errBacklog
	default:
		h, err = t.newHandle(id, l.log)
	}
	if err != nil {
		l.refuse(id, err)
		t.closeID(id)
		return
	}
	// On InfiniBand and RoCE the request decides the class of both directions.
	if class := l.bound.class; class.Set && peer.features&featureAnyClass != 0 && !h.device.limits.IWARP {
		_ = id.Reject(encodeRefusal(classWanted(class.TOS))) // closing the ID rejects too
	} else if err := h.accept(peer, request.Params); err != nil {
		l.refuse(id, err)
	} else {
		l.accepted <- h
		return
	}
	h.Close()
}

func (h *handle) accept(peer offer, asked verbs.ConnParams) error {
	t := h.device.transport
	h.group.mu.Lock()
	h.opening.accepted, h.sides.listener = true, true
	if h.takeOffer(peer); h.sides.agreed {
		h.sides.token = t.register(h)
	}
	h.group.unlock()
	t.route(h.stream.id, h.onEvent)
	return h.stream.accept(h.group, h.offer().encode(), asked)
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

// Addr leaves out the traffic class: peers are told this address, and older ones would not know the option.
func (l *listener) Addr() transport.Address { return address(l.bound.to) }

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
