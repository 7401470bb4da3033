//go:build rdma && linux && cgo

package verbs

// #include "binding.h"
import "C"

import (
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// librdmacm gives the whole process one context for each adapter, and its events can have
// only one reader. A feed is that reader, and passes them to every Device on the context.
type feed struct {
	context *C.struct_ibv_context
	watcher *watcher
	filler  *C.struct_ibv_cq // or nil

	mu      sync.Mutex // held during the calls; taken after feeds' lock
	devices map[*device]func(DeviceEvent)
}

// Soft-iWARP's provider takes the mapping offset 0x90000 for an error, and the kernel hands out
// the lowest offset that is free, again and again. A first queue of this size covers that one.
const fillerEntries = 1 << 14

var feeds = struct {
	sync.Mutex
	of map[*C.struct_ibv_context]*feed
}{of: map[*C.struct_ibv_context]*feed{}}

func subscribe(d *device, onEvent func(DeviceEvent)) (err error) {
	feeds.Lock()
	defer feeds.Unlock()
	f := feeds.of[d.context]
	if f == nil {
		f = &feed{context: d.context, devices: map[*device]func(DeviceEvent){}}
		if err := unix.SetNonblock(int(d.context.async_fd), true); err != nil {
			return err
		}
		f.drain() // what happened while nobody listened is stale
		if f.watcher, err = watch(d.context.async_fd, f.drain); err != nil {
			return err
		}
		feeds.of[d.context] = f
		if d.limits.Vendor == VendorSoftIWARP {
			var filler *C.struct_ibv_cq
			if err := created("ibv_create_cq", C.xv_create_cq(d.context, fillerEntries, &filler)); err != nil {
				return err
			}
			f.filler = filler
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.devices[d] = onEvent
	return nil
}

func unsubscribe(d *device) {
	feeds.Lock()
	defer feeds.Unlock()
	f := feeds.of[d.context]
	if f == nil {
		return
	}
	f.mu.Lock()
	delete(f.devices, d)
	last := len(f.devices) == 0
	f.mu.Unlock()
	if last {
		f.watcher.stop()
		delete(feeds.of, d.context)
		if f.filler != nil {
			_ = destroyed("ibv_destroy_cq", C.xv_destroy_cq(f.filler)) // nothing uses it
		}
	}
}

func (f *feed) drain() {
	f.mu.Lock()
	defer f.mu.Unlock()
	var raw C.struct_xv_device_event
	for C.xv_next_device_event(f.context, &raw) == 0 {
		for _, onEvent := range f.devices {
			onEvent(DeviceEvent{Kind: DeviceEventKind(raw.kind), Port: uint8(raw.element), QP: uint32(raw.element)})
		}
	}
}

type domain struct{ pd *C.struct_ibv_pd }

type device struct {
	domain
	context *C.struct_ibv_context
	limits  Limits
	// confined is 1 where a post writes to the device's descriptor, and only one thread may. See thread.c.
	confined C.int
}

func (id *cmID) OpenDevice(onEvent func(DeviceEvent)) (Device, error) {
	key, _ := id.Port()
	context, ok := key.(*C.struct_ibv_context)
	if !ok {
		return nil, check("ibv_open_device", C.int(unix.ENODEV))
	}
	d, err := openDevice(context, onEvent)
	if err != nil {
		return nil, err
	}
	return d, nil
}

func openDevice(context *C.struct_ibv_context, onEvent func(DeviceEvent)) (*device, error) {
	var attr C.struct_ibv_device_attr
	if err := check("ibv_query_device", C.xv_query_device(context, &attr)); err != nil {
		return nil, err
	}
	const type2 = C.IBV_DEVICE_MEM_WINDOW_TYPE_2A | C.IBV_DEVICE_MEM_WINDOW_TYPE_2B
	limits := Limits{
		Name:                  C.GoString(&context.device.name[0]),
		Vendor:                uint32(attr.vendor_id),
		IWARP:                 context.device.transport_type == C.IBV_TRANSPORT_IWARP,
		Windows:               attr.device_cap_flags&type2 != 0 && attr.max_mw > 0,
		LooseWindows:          attr.vendor_id == VendorSoftRoCE,
		QueueDepth:            int(attr.max_qp_wr),
		CQEntries:             int(attr.max_cqe),
		Segments:              int(attr.max_sge),
		MaxInitiatorDepth:     int(attr.max_qp_init_rd_atom),
		MaxResponderResources: int(attr.max_qp_rd_atom),
	}
	if attr.max_srq > 0 {
		limits.SRQDepth = int(attr.max_srq_wr)
	}
	first, err := newDomain(context)
	if err != nil {
		return nil, err
	}
	d := &device{domain: first, context: context, limits: limits}
	if attr.vendor_id == VendorSoftRoCE || attr.vendor_id == VendorSoftIWARP {
		d.confined = C.xv_changed_identity()
	}
	if err := subscribe(d, onEvent); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func (d *device) Limits() Limits { return d.limits }

func (d *device) QueryPort(port uint8) (PortState, error) {
	var attr C.struct_ibv_port_attr
	err := check("ibv_query_port", C.xv_query_port(d.context, C.uint8_t(port), &attr))
	return PortState{Active: attr.state >= C.IBV_PORT_ACTIVE, LID: uint16(attr.lid), MaxMessage: int64(attr.max_msg_sz)}, err
}

func (d *device) Close() error {
	unsubscribe(d)
	return d.domain.Close()
}

func newDomain(context *C.struct_ibv_context) (domain, error) {
	var pd *C.struct_ibv_pd
	err := created("ibv_alloc_pd", C.xv_alloc_pd(context, &pd))
	return domain{pd}, err
}

func (d *device) NewDomain() (Domain, error) { return newDomain(d.context) }

func (d domain) Close() error { return destroyed("ibv_dealloc_pd", C.xv_dealloc_pd(d.pd)) }

func address(p []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(p))) }

type region struct{ raw *C.struct_ibv_mr }

func (d domain) Register(memory []byte, access Access) (Region, error) {
	var raw *C.struct_ibv_mr
	if err := created("ibv_reg_mr", C.xv_reg_mr(d.pd, C.uintptr_t(address(memory)), C.size_t(len(memory)), C.int(access), &raw)); err != nil {
		return nil, err
	}
	counters.registrations.Add(1)
	counters.registeredBytes.Add(int64(len(memory)))
	return region{raw}, nil
}

func (r region) LocalKey() uint32  { return uint32(r.raw.lkey) }
func (r region) RemoteKey() uint32 { return uint32(r.raw.rkey) }

func (r region) Close() error {
	length := int64(r.raw.length)
	err := destroyed("ibv_dereg_mr", C.xv_dereg_mr(r.raw))
	if err == nil {
		counters.registeredBytes.Add(-length)
	}
	return err
}

type window struct{ raw *C.struct_ibv_mw }

func (d *device) NewWindow() (Window, error) {
	var raw *C.struct_ibv_mw
	if err := created("ibv_alloc_mw", C.xv_alloc_mw(d.pd, &raw)); err != nil {
		return nil, err
	}
	return window{raw}, nil
}

func (w window) Key() uint32  { return uint32(w.raw.rkey) }
func (w window) Close() error { return destroyed("ibv_dealloc_mw", C.xv_dealloc_mw(w.raw)) }
