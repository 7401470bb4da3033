package verbstest

import (
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/goxio/goxio/internal/verbs"
)

type manager struct {
	object
	events feed[verbs.Event]
}

// Open implements verbs.Provider.
func (f *Fabric) Open(onEvent func(verbs.Event)) (m verbs.Manager, err error) {
	err = (&object{f: f}).do("rdma_create_event_channel", func() error {
		m = &manager{f.newObject("event channel"), feed[verbs.Event]{f: f, deliver: onEvent}}
		return nil
	})
	return m, err
}

func (m *manager) Refresh() {}

func (m *manager) NewID() (made verbs.ID, err error) {
	err = m.do("rdma_create_id", func() error {
		made = m.newID()
		return nil
	})
	return made, err
}

func (m *manager) newID() *id {
	i := &id{object: m.f.newObject("id"), manager: m}
	m.f.ids[i] = true
	return i
}

func (m *manager) Close() error {
	return m.do("rdma_destroy_event_channel", func() error {
		m.events.stop()
		for i := range m.f.ids {
			if i.manager == m {
				return m.f.breach("event channel destroyed before its ids")
			}
		}
		m.free()
		return nil
	})
}

type state int

const (
	idle state = iota
	listening
	addrResolved
	routeResolved
	connecting
	requested
	connected
	ended
)

type id struct {
	object
	manager       *manager
	state         state
	adapter       *adapter // nil for a wildcard listener
	local, remote netip.AddrPort
	peer          *id
	qp            *qp
	passive       bool
	oneFamily     bool
	tos           uint8
	rnrRetries    uint8 // that it allows its peer
	asked         verbs.ConnParams
	unconfirmed   bool // Established waits for Notify
}

func (i *id) emit(e verbs.Event) {
	if e.ID = i; !i.closed {
		i.manager.events.push(e)
	}
}

// step is do for a call that needs a certain state.
func (i *id) step(call string, from state, body func() error) error {
	return i.do(call, func() error {
		switch {
		case i.state == ended || i.adapter != nil && i.adapter.removed:
			return os.NewSyscallError(call, syscall.EINVAL)
		case i.state != from:
			return i.f.breach("%s out of order", call)
		}
		return body()
	})
}

func (f *Fabric) adapterAt(addr netip.Addr) *adapter {
	for _, a := range f.adapters {
		if a != nil && a.addr == addr {
			return a
		}
	}
	return nil
}

// covers reports whether a listener's port is taken for the family of addr too.
func (i *id) covers(addr netip.Addr) bool {
	return i.local.Addr().Is4() == addr.Is4() || i.local.Addr().Is6() && !i.oneFamily
}

func (f *Fabric) listenerAt(addr netip.AddrPort, matches func(*id) bool) *id {
	for i := range f.ids {
		if i.state == listening && i.local.Port() == addr.Port() && matches(i) &&
			(i.adapter == nil || addr.Addr().IsUnspecified() || i.adapter == f.adapterAt(addr.Addr())) {
			return i
		}
	}
	return nil
}

func (f *Fabric) freshPort() uint16 {
	f.lastPort = (f.lastPort + 1) | 0x8000
	return f.lastPort
}

func (i *id) KeepToFamily() error {
	return i.step("rdma_set_option", idle, func() error {
		i.oneFamily = true
		return nil
	})
}

func (i *id) SetTrafficClass(tos uint8) error {
	return i.do("rdma_set_option", func() error {
		if i.tos = tos; i.state != idle && i.state != addrResolved {
			return i.f.breach("a traffic class set too late")
		}
		return nil
	})
}

func (i *id) Listen(addr netip.AddrPort, _ int) error {
	return i.step("rdma_listen", idle, func() error {
		f := i.f
		if addr.Port() == 0 {
			addr = netip.AddrPortFrom(addr.Addr(), f.freshPort())
		}
		if i.adapter = f.adapterAt(addr.Addr()); i.adapter == nil && !addr.Addr().IsUnspecified() {
			return os.NewSyscallError("rdma_bind_addr", syscall.ENODEV)
		}
		i.local = addr
		if f.listenerAt(addr, func(other *id) bool { return other.covers(addr.Addr()) || i.covers(other.local.Addr()) }) != nil {
			return os.NewSyscallError("rdma_bind_addr", syscall.EADDRINUSE)
		}
		i.state = listening
		return nil
	})
}

func (i *id) ResolveAddr(from netip.Addr, to netip.AddrPort, _ time.Duration) error {
	const call = "rdma_resolve_addr"
	return i.step(call, idle, func() error {
		if !from.IsValid() {
			from = to.Addr()
		}
		i.adapter = i.f.adapterAt(from)
		switch target := i.f.adapterAt(to.Addr()); {
		case i.adapter == nil:
			return os.NewSyscallError(call, syscall.ENODEV)
		case i.adapter.down:
			return os.NewSyscallError(call, syscall.ENETUNREACH)
		case target == nil || !target.passes() || !i.adapter.passes():
			i.emit(verbs.Event{Kind: verbs.AddrError, Status: -int(syscall.ETIMEDOUT)})
		default:
			i.state, i.local, i.remote = addrResolved, netip.AddrPortFrom(from, i.f.freshPort()), to
			i.emit(verbs.Event{Kind: verbs.AddrResolved})
		}
		return nil
	})
}

func (i *id) ResolveRoute(time.Duration) error {
	return i.step("rdma_resolve_route", addrResolved, func() error {
		i.state = routeResolved
		i.emit(verbs.Event{Kind: verbs.RouteResolved})
		return nil
	})
}

func (i *id) Addrs() (local, remote netip.AddrPort) {
	i.f.mu.Lock()
	defer i.f.mu.Unlock()
	return i.local, i.remote
}

func (i *id) Port() (any, uint8) {
	i.f.mu.Lock()
	defer i.f.mu.Unlock()
	if i.adapter == nil {
		return nil, 0
	}
	return i.adapter, 1
}

func (i *id) SetAckTimeout(exponent uint8) error {
	return i.do("rdma_set_option", func() error {
		if exponent > 31 || i.state == connecting || i.state == connected {
			return i.f.breach("ack timeout %d is out of range or set too late", exponent)
		}
		return nil
	})
}

func (i *id) checkParams(p verbs.ConnParams, maxData int) error {
	f := i.f
	switch {
	case i.qp == nil:
		return f.breach("connecting without a QP")
	case len(p.Data) > maxData:
		return f.breach("%d bytes of private data, where %d fit", len(p.Data), maxData)
	case p.Retries > 6 || p.RNRRetries > 7:
		return f.breach("retry counts %d and %d overflow, or never report a dead path", p.Retries, p.RNRRetries)
	case int(p.InitiatorDepth) > f.Profile.MaxInitiatorDepth || int(p.ResponderResources) > f.Profile.MaxResponderResources:
		return f.breach("READ depths %d and %d exceed the device's", p.InitiatorDepth, p.ResponderResources)
	case f.Profile.IWARP && (p.InitiatorDepth == 0 || p.ResponderResources == 0):
		return f.breach("READ depth 0 on iWARP")
	case i.passive && p.InitiatorDepth > i.asked.InitiatorDepth:
		return f.breach("initiator depth %d exceeds the request's %d", p.InitiatorDepth, i.asked.InitiatorDepth)
	}
	i.qp.readDepth, i.rnrRetries = int(p.InitiatorDepth), p.RNRRetries
	return nil
}

// asSeen returns p as the peer gets it: swapped, and on InfiniBand padded.
func (f *Fabric) asSeen(p verbs.ConnParams, size int) verbs.ConnParams {
	data := slices.Clone(p.Data)
	if !f.Profile.IWARP {
		data = append(data, make([]byte, size-len(data))...)
	}
	return verbs.ConnParams{Data: data, InitiatorDepth: p.ResponderResources, ResponderResources: p.InitiatorDepth}
}

func (i *id) Connect(p verbs.ConnParams) error {
	return i.step("rdma_connect", routeResolved, func() error {
		if err := i.checkParams(p, verbs.MaxConnectData); err != nil {
			return err
		}
		f := i.f
		i.state = connecting
		target, listener := f.adapterAt(i.remote.Addr()), f.listenerAt(i.remote, func(l *id) bool {
			return l.local.Addr().Is4() || !f.Profile.IWARP && l.covers(i.remote.Addr())
		})
		switch {
		case f.faults.Unreachable:
			i.timeOut()
		case f.faults.LoseRequests:
			f.unanswered = append(f.unanswered, i)
		case target == nil || !target.passes() || !i.adapter.passes():
			i.timeOutLater()
		case listener == nil:
			i.rejected(verbs.RejectNoListener, nil)
		default:
			r := listener.manager.newID()
			r.state, r.passive, r.adapter, r.local, r.remote = requested, true, target, i.remote, i.local
			r.peer, i.peer, r.asked = i, r, f.asSeen(p, verbs.MaxConnectData)
			// RoCE takes the class for both directions from the request (linux core/cm.c).
			if r.tos = i.tos; f.Profile.IWARP && listener.tos != 0 {
				r.tos = listener.tos
			}
			r.emit(verbs.Event{Kind: verbs.ConnectRequest, Listener: listener, Params: r.asked})
		}
		return nil
	})
}

func (i *id) timeOut() {
	if i.state == connecting {
		i.state = ended
		i.emit(verbs.Event{Kind: verbs.Unreachable, Status: -int(syscall.ETIMEDOUT)})
	}
}

// timeOutLater is for iWARP, whose IDs cannot be closed until then. Others take minutes to give up.
func (i *id) timeOutLater() {
	if f := i.f; f.Profile.IWARP {
		time.AfterFunc(f.RetryTimeout, func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			i.timeOut()
		})
	}
}

func (i *id) checkAnswered() {
	if i.state == connecting && i.f.Profile.IWARP {
		_ = i.f.breach("an id was ended before its connect was answered, which holds up every other")
	}
}

func (i *id) Accept(p verbs.ConnParams) error {
	return i.step("rdma_accept", requested, func() error {
		if err := i.checkParams(p, verbs.MaxAcceptData); err != nil {
			return err
		}
		if i.peer.qp == nil {
			return os.NewSyscallError("rdma_accept", syscall.EINVAL)
		}
		i.state, i.peer.state = connected, connected
		i.qp.peer, i.peer.qp.peer = i.peer.qp, i.qp
		i.qp.patient, i.peer.qp.patient = i.peer.rnrRetries == forEver, i.rnrRetries == forEver
		i.peer.emit(verbs.Event{Kind: verbs.Established, Params: i.f.asSeen(p, verbs.MaxAcceptData)})
		// The last message of the handshake may be lost, so that data comes first.
		if i.unconfirmed = !i.f.Profile.IWARP && i.f.oneIn(2); !i.unconfirmed {
			i.emit(verbs.Event{Kind: verbs.Established})
		}
		return nil
	})
}

func (i *id) Notify() error {
	return i.do("rdma_notify", func() error {
		if !i.unconfirmed || i.state != connected {
			return os.NewSyscallError("rdma_notify", syscall.EISCONN)
		}
		i.unconfirmed = false
		i.emit(verbs.Event{Kind: verbs.Established})
		return nil
	})
}

func (i *id) Reject(data []byte) error {
	return i.step("rdma_reject", requested, func() error {
		if len(data) > verbs.MaxRejectData {
			return i.f.breach("%d bytes of private data in a rejection", len(data))
		}
		if i.f.faults.LoseRejectData {
			data = nil
		}
		i.state = ended
		i.peer.rejected(verbs.RejectByPeer, data)
		return nil
	})
}

func (i *id) rejected(code verbs.RejectCode, data []byte) {
	e := verbs.Event{Kind: verbs.Rejected, Status: int(code), Params: i.f.asSeen(verbs.ConnParams{Data: data}, verbs.MaxRejectData)}
	if i.f.Profile.IWARP {
		e.Status = -int(syscall.ECONNREFUSED)
	}
	if i.state = ended; i.qp != nil {
		i.qp.enterError()
	}
	i.emit(e)
}

func (i *id) Disconnect() error {
	return i.do("rdma_disconnect", func() error {
		i.checkAnswered()
		// On iWARP the QP is left for its owner to move.
		if i.qp != nil && !i.f.Profile.IWARP {
			i.qp.enterError()
		}
		if i.state != connected {
			return os.NewSyscallError("rdma_disconnect", syscall.EINVAL)
		}
		i.hangUp()
		return nil
	})
}

// hangUp ends the connection, and tells the peer if the path is whole.
func (i *id) hangUp() {
	was, peer := i.state, i.peer
	if i.state = ended; was == ended || peer == nil || peer.state == ended {
		return
	}
	if !i.adapter.passes() || !peer.adapter.passes() {
		peer.timeOutLater()
		return
	}
	if was != connected {
		peer.rejected(verbs.RejectByPeer, nil)
		return
	}
	if peer.state = ended; peer.qp != nil {
		if peer.qp.publishReceives(); i.f.Profile.IWARP {
			peer.qp.deserted = true
			peer.qp.enterError()
		}
	}
	peer.emit(verbs.Event{Kind: verbs.Disconnected})
}

func (i *id) Close() error {
	return i.do("rdma_destroy_id", func() error {
		f := i.f
		if i.qp != nil {
			return f.breach("id destroyed before its QP")
		}
		i.checkAnswered()
		i.hangUp()
		i.free()
		delete(f.ids, i)
		// What was not read yet goes with the id.
		events := &i.manager.events
		var unread []*id
		events.queue = slices.DeleteFunc(events.queue, func(e verbs.Event) bool {
			if e.Listener == i {
				unread = append(unread, e.ID.(*id))
			}
			return e.ID == i || e.Listener == i
		})
		for _, r := range unread {
			r.hangUp()
			r.free()
			delete(f.ids, r)
			events.queue = slices.DeleteFunc(events.queue, func(e verbs.Event) bool { return e.ID == r })
		}
		return i.checkAdapterHeld()
	})
}

func (i *id) checkAdapterHeld() error {
	if i.adapter == nil || len(i.adapter.devices) == 0 {
		return nil
	}
	for other := range i.f.ids {
		if other.adapter == i.adapter {
			return nil
		}
	}
	return i.f.breach("the last id on %s was destroyed before its protection domain", i.adapter.name)
}
