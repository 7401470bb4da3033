//go:build rdma && linux && cgo

package verbs

// #include "binding.h"
import "C"

import (
	"math/bits"
	"sync"
	"unsafe"
)

// A context is costly and a device has few, so all Adapters of one name share one.
type sharedContext struct {
	raw   *C.struct_ibv_context
	name  string
	users int
}

var contexts = struct {
	sync.Mutex
	named map[string]*sharedContext
}{named: map[string]*sharedContext{}}

func acquireContext(name string) (*sharedContext, error) {
	contexts.Lock()
	defer contexts.Unlock()
	c := contexts.named[name]
	if c == nil {
		var raw *C.struct_ibv_context
		text := append([]byte(name), 0)
		if err := created("ibv_open_device", C.xv_open_device((*C.char)(unsafe.Pointer(&text[0])), &raw)); err != nil {
			return nil, err
		}
		c = &sharedContext{raw: raw, name: name}
		contexts.named[name] = c
	}
	c.users++
	return c, nil
}

func (c *sharedContext) release() {
	contexts.Lock()
	defer contexts.Unlock()
	if c.users--; c.users == 0 {
		delete(contexts.named, c.name)
		C.xv_close_device(c.raw)
		counters.objects.Add(-1)
	}
}

type adapter struct {
	*device
	shared *sharedContext
}

func (system) OpenAdapter(name string, onEvent func(DeviceEvent)) (Adapter, error) {
	if err := available(); err != nil {
		return nil, err
	}
	shared, err := acquireContext(name)
	if err != nil {
		return nil, err
	}
	d, err := openDevice(shared.raw, onEvent)
	if err != nil {
		shared.release()
		return nil, err
	}
	return adapter{d, shared}, nil
}

func (a adapter) Close() error {
	err := a.device.Close()
	if err == nil {
		a.shared.release()
	}
	return err
}

func (a adapter) GID(port, index uint8) (GID, error) {
	var gid GID
	err := check("ibv_query_gid", C.xv_query_gid(a.context, C.uint8_t(port), C.int(index), unsafe.Pointer(&gid)))
	return gid, err
}

type directQP struct {
	*qp
	port uint8
}

func (a adapter) CreateQP(port uint8, cfg QPConfig) (DirectQP, error) {
	q, err := a.createQP("ibv_create_qp", nil, cfg)
	if err != nil {
		return nil, err
	}
	direct := directQP{q, port}
	if err := check("ibv_modify_qp", C.xv_init_qp(q.raw, C.uint8_t(port))); err != nil {
		direct.Close()
		return nil, err
	}
	return direct, nil
}

func (q directQP) Connect(p Path) error {
	const hopLimit = 64
	attr := C.struct_ibv_qp_attr{
		path_mtu:      uint32(bits.Len(uint(p.MTU / 256))),
		dest_qp_num:   C.uint32_t(p.Peer.QP),
		rq_psn:        C.uint32_t(p.Peer.PSN),
		sq_psn:        C.uint32_t(p.PSN),
		min_rnr_timer: C.uint8_t(p.RNRTimer),
		timeout:       C.uint8_t(p.AckTimeout),
		retry_cnt:     C.uint8_t(p.Retries),
		rnr_retry:     C.uint8_t(p.RNRRetries),
		ah_attr: C.struct_ibv_ah_attr{
			is_global: 1, // RoCE needs the header, and InfiniBand allows it
			port_num:  C.uint8_t(q.port),
			dlid:      C.uint16_t(p.Peer.LID),
			sl:        C.uint8_t(p.ServiceLevel),
			grh: C.struct_ibv_global_route{
				dgid:          C.union_ibv_gid(p.Peer.GID),
				sgid_index:    C.uint8_t(p.GIDIndex),
				hop_limit:     hopLimit,
				traffic_class: C.uint8_t(p.TrafficClass),
			},
		},
	}
	return check("ibv_modify_qp", C.xv_connect_qp(q.raw, &attr))
}

func (q directQP) Close() error { return destroyed("ibv_destroy_qp", C.xv_destroy_qp(nil, q.raw)) }
