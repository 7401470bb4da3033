//go:build rdma && linux && cgo

package verbs

// #include "binding.h"
import "C"

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

type manager struct {
	channel *C.struct_rdma_event_channel
	watcher *watcher
	onEvent func(Event)

	// Reading an event makes librdmacm change that ID and its QP, so mu is held around
	// that and around every call on an ID. It is never held during onEvent.
	mu  sync.Mutex
	ids map[*C.struct_rdma_cm_id]*cmID
}

func openManager(onEvent func(Event)) (Manager, error) {
	var channel *C.struct_rdma_event_channel
	err := created("rdma_create_event_channel", C.xv_create_channel(&channel))
	if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("%w: %w; load rdma_ucm, and let this user open /dev/infiniband/rdma_cm", ErrUnavailable, err)
	}
	m := &manager{channel: channel, onEvent: onEvent, ids: map[*C.struct_rdma_cm_id]*cmID{}}
	if m.watcher, err = watch(channel.fd, m.drain); err != nil {
		m.destroy()
		return nil, err
	}
	m.Refresh()
	return m, nil
}

func (m *manager) drain() {
	for {
		event, ok := m.next()
		if !ok {
			return
		}
		m.onEvent(event)
	}
}

func (m *manager) next() (Event, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var raw C.struct_xv_event
	if C.xv_next_event(m.channel, &raw) != 0 {
		return Event{}, false
	}
	event := Event{Kind: EventKind(raw.kind), Status: int(raw.status), Params: ConnParams{
		Data:               C.GoBytes(unsafe.Pointer(&raw.data), C.int(raw.length)),
		InitiatorDepth:     uint8(raw.initiator_depth),
		ResponderResources: uint8(raw.responder_resources),
	}}
	if event.Kind == ConnectRequest {
		counters.objects.Add(1)
		m.ids[raw.id] = &cmID{m, raw.id}
		event.Listener = m.ids[raw.listener]
	}
	event.ID = m.ids[raw.id]
	return event, true
}

func (m *manager) NewID() (ID, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var raw *C.struct_rdma_cm_id
	if err := created("rdma_create_id", C.xv_create_id(m.channel, &raw)); err != nil {
		return nil, err
	}
	m.ids[raw] = &cmID{m, raw}
	return m.ids[raw], nil
}

func (m *manager) Refresh() { C.xv_refresh() }

func (m *manager) Close() error {
	m.watcher.stop()
	m.destroy()
	m.Refresh()
	return nil
}

func (m *manager) destroy() {
	C.xv_destroy_channel(m.channel)
	counters.objects.Add(-1)
}

type cmID struct {
	*manager
	raw *C.struct_rdma_cm_id
}

func (id *cmID) call(name string, f func() C.int) error {
	id.mu.Lock()
	defer id.mu.Unlock()
	return check(name, f())
}

func (id *cmID) Listen(addr netip.AddrPort, backlog int) error {
	if err := id.call("rdma_bind_addr", func() C.int { return C.xv_bind(id.raw, sockaddr(addr)) }); err != nil {
		return err
	}
	return id.call("rdma_listen", func() C.int { return C.xv_listen(id.raw, C.int(backlog)) })
}

func (id *cmID) ResolveAddr(from netip.Addr, to netip.AddrPort, timeout time.Duration) error {
	source, target := sockaddr(netip.AddrPortFrom(from, 0)), sockaddr(to)
	return id.call("rdma_resolve_addr", func() C.int {
		return C.xv_resolve_addr(id.raw, source, target, C.int(timeout.Milliseconds()))
	})
}

func (id *cmID) ResolveRoute(timeout time.Duration) error {
	return id.call("rdma_resolve_route", func() C.int { return C.xv_resolve_route(id.raw, C.int(timeout.Milliseconds())) })
}

func (id *cmID) Addrs() (local, remote netip.AddrPort) {
	id.mu.Lock()
	defer id.mu.Unlock()
	return addrPort(id.raw.route.addr.anon0[:]), addrPort(id.raw.route.addr.anon1[:])
}

func (id *cmID) Port() (any, uint8) {
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.raw.verbs == nil {
		return nil, 0
	}
	return id.raw.verbs, uint8(id.raw.port_num)
}

func (id *cmID) setOption(name C.int, value unsafe.Pointer, size C.int) error {
	return id.call("rdma_set_option", func() C.int { return C.xv_set_option(id.raw, name, value, size) })
}

func (id *cmID) SetAckTimeout(exponent uint8) error {
	return id.setOption(C.RDMA_OPTION_ID_ACK_TIMEOUT, unsafe.Pointer(&exponent), 1)
}

func (id *cmID) SetTrafficClass(tos uint8) error {
	return id.setOption(C.RDMA_OPTION_ID_TOS, unsafe.Pointer(&tos), 1)
}

func (id *cmID) KeepToFamily() error {
	on := C.int(1)
	return id.setOption(C.RDMA_OPTION_ID_AFONLY, unsafe.Pointer(&on), C.sizeof_int)
}

func (id *cmID) Connect(p ConnParams) error {
	param, data := connParam(p)
	connect := func() C.int { return C.xv_connect(id.raw, param, data) }
	// On iWARP the call may block, and reading the answer changes neither the ID nor its QP.
	if id.raw.verbs.device.transport_type == C.IBV_TRANSPORT_IWARP {
		return check("rdma_connect", connect())
	}
	return id.call("rdma_connect", connect)
}

func (id *cmID) Accept(p ConnParams) error {
	param, data := connParam(p)
	return id.call("rdma_accept", func() C.int { return C.xv_accept(id.raw, param, data) })
}

func connParam(p ConnParams) (param C.struct_rdma_conn_param, data unsafe.Pointer) {
	return C.struct_rdma_conn_param{
		private_data_len:    C.uint8_t(len(p.Data)),
		initiator_depth:     C.uint8_t(p.InitiatorDepth),
		responder_resources: C.uint8_t(p.ResponderResources),
		retry_count:         C.uint8_t(p.Retries),
		rnr_retry_count:     C.uint8_t(p.RNRRetries),
	}, unsafe.Pointer(unsafe.SliceData(p.Data))
}

func (id *cmID) Reject(data []byte) error {
	start := unsafe.Pointer(unsafe.SliceData(data))
	return id.call("rdma_reject", func() C.int { return C.xv_reject(id.raw, start, C.uint8_t(len(data))) })
}

func (id *cmID) Notify() error {
	return id.call("rdma_notify", func() C.int { return C.xv_notify(id.raw) })
}

func (id *cmID) Disconnect() error {
	return id.call("rdma_disconnect", func() C.int { return C.xv_disconnect(id.raw) })
}

func (id *cmID) Close() error {
	id.mu.Lock()
	defer id.mu.Unlock()
	err := destroyed("rdma_destroy_id", C.xv_destroy_id(id.raw))
	if err == nil {
		delete(id.ids, id.raw)
	}
	return err
}

// sockaddr returns nil for an address that is not valid.
func sockaddr(addr netip.AddrPort) unsafe.Pointer {
	ip := addr.Addr().Unmap()
	if !ip.IsValid() {
		return nil
	}
	raw := new([unix.SizeofSockaddrAny]byte)
	binary.BigEndian.PutUint16(raw[2:], addr.Port())
	if ip.Is4() {
		binary.NativeEndian.PutUint16(raw[:], unix.AF_INET)
		copy(raw[4:], ip.AsSlice())
	} else {
		binary.NativeEndian.PutUint16(raw[:], unix.AF_INET6)
		copy(raw[8:], ip.AsSlice())
		binary.NativeEndian.PutUint32(raw[24:], zoneIndex(ip.Zone()))
	}
	return unsafe.Pointer(raw)
}

func zoneIndex(zone string) uint32 {
	if zone == "" {
		return 0
	}
	if link, err := net.InterfaceByName(zone); err == nil {
		return uint32(link.Index)
	}
	index, _ := strconv.ParseUint(zone, 10, 32)
	return uint32(index)
}

func addrPort(raw []byte) netip.AddrPort {
	var ip netip.Addr
	switch binary.NativeEndian.Uint16(raw) {
	case unix.AF_INET:
		ip = netip.AddrFrom4([4]byte(raw[4:]))
	case unix.AF_INET6:
		ip = netip.AddrFrom16([16]byte(raw[8:]))
		if zone := binary.NativeEndian.Uint32(raw[24:]); zone != 0 && ip.IsLinkLocalUnicast() {
			ip = ip.WithZone(strconv.FormatUint(uint64(zone), 10))
		}
	}
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(raw[2:]))
}
