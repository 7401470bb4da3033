//go:build rdma && linux && cgo

package verbs

// #include "binding.h"
// #cgo noescape xv_post_send
// #cgo nocallback xv_post_send
// #cgo noescape xv_post_recv
// #cgo nocallback xv_post_recv
import "C"

import (
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

type cq struct {
	raw     *C.struct_ibv_cq
	watcher *watcher
	polled  []C.struct_ibv_wc

	onEvents func(int)
	taker    sync.Mutex // is held by whoever will see to the next event
}

func (d *device) CreateCQ(entries int, onEvents func(int)) (CQ, error) {
	var raw *C.struct_ibv_cq
	err := created("ibv_create_cq", C.xv_create_cq(d.context, C.int(entries), &raw))
	if err != nil {
		return nil, err
	}
	q := &cq{raw: raw, polled: make([]C.struct_ibv_wc, C.XV_BATCH), onEvents: onEvents}
	q.watcher, err = watch(raw.channel.fd, func() {
		if q.taker.TryLock() {
			defer q.taker.Unlock()
			q.takeEvent()
		}
	})
	if err != nil {
		q.Close()
		return nil, err
	}
	return q, nil
}

// takeEvent takes one. A request brings no more, and the next is made only after this call.
func (q *cq) takeEvent() {
	if C.xv_take_cq_event(q.raw) == 0 {
		counters.events.Add(1)
		q.onEvents(1)
	}
}

func (q *cq) Await(limit time.Duration, woken <-chan struct{}) {
	if !q.taker.TryLock() {
		return
	}
	if len(woken) == 0 {
		channel, timeout := [1]unix.PollFd{{Fd: int32(q.raw.channel.fd), Events: unix.POLLIN}}, unix.NsecToTimespec(int64(limit))
		_, _ = unix.Ppoll(channel[:], &timeout, nil) // an error only ends it early
	}
	q.taker.Unlock()
	q.takeEvent() // after the unlock, as the watcher passes over any event until then
}

func (q *cq) Poll(out []Completion, arm bool) (int, error) {
	if len(out) > len(q.polled) {
		q.polled = make([]C.struct_ibv_wc, len(out))
	}
	var notify C.int
	if arm {
		notify = 1
	}
	result := C.xv_poll(q.raw, notify, &q.polled[0], C.int(len(out)))
	for i := range int(result.count) {
		wc := &q.polled[i]
		out[i] = Completion{ID: uint64(wc.wr_id), Status: Status(wc.status), QP: uint32(wc.qp_num),
			Len: uint32(wc.byte_len), VendorError: uint32(wc.vendor_err)}
	}
	return int(result.count), check("ibv_poll_cq", result.err)
}

func (q *cq) Stop()        { q.watcher.stop() }
func (q *cq) Ack(n int)    { C.xv_ack_cq_events(q.raw, C.unsigned(n)) }
func (q *cq) Close() error { return destroyed("ibv_destroy_cq", C.xv_destroy_cq(q.raw)) }

type srq struct{ raw *C.struct_ibv_srq }

func (d *device) CreateSRQ(depth int) (SRQ, error) {
	var raw *C.struct_ibv_srq
	if err := created("ibv_create_srq", C.xv_create_srq(d.pd, C.uint32_t(depth), &raw)); err != nil {
		return nil, err
	}
	return srq{raw}, nil
}

func (s srq) PostRecv(requests []RecvRequest) (int, error) { return postRecv(nil, s.raw, requests) }
func (s srq) Close() error                                 { return destroyed("ibv_destroy_srq", C.xv_destroy_srq(s.raw)) }

type qp struct {
	id       *cmID
	raw      *C.struct_ibv_qp
	number   uint32
	inline   int
	confined C.int
	// padsEmpty is for Soft-iWARP, which reads a request's first segment even if it has none.
	padsEmpty bool

	// Scratch space of PostSend.
	requests []C.struct_xv_send
	segments []C.struct_ibv_sge
}

func (id *cmID) CreateQP(d Device, cfg QPConfig) (QP, error) {
	id.mu.Lock()
	defer id.mu.Unlock()
	q, err := d.(*device).createQP("rdma_create_qp", id.raw, cfg)
	if err != nil {
		return nil, err
	}
	q.id = id
	return q, nil
}

// createQP takes a nil id for a QP that the connection manager does not know.
func (d *device) createQP(call string, id *C.struct_rdma_cm_id, cfg QPConfig) (*qp, error) {
	capacity := C.struct_ibv_qp_cap{
		max_send_wr:     C.uint32_t(cfg.SendDepth),
		max_send_sge:    C.uint32_t(cfg.Segments),
		max_inline_data: C.uint32_t(cfg.Inline),
	}
	shared, _ := cfg.SRQ.(srq)
	if shared.raw == nil {
		capacity.max_recv_wr, capacity.max_recv_sge = C.uint32_t(cfg.RecvDepth), 1
	}
	in, private := cfg.Domain.(domain)
	if !private {
		in = d.domain
	}
	var raw *C.struct_ibv_qp
	if err := created(call, C.xv_create_qp(id, in.pd, cfg.CQ.(*cq).raw, shared.raw, &capacity, &raw)); err != nil {
		return nil, err
	}
	return &qp{confined: d.confined, padsEmpty: d.limits.Vendor == VendorSoftIWARP,
		raw: raw, number: uint32(raw.qp_num), inline: int(capacity.max_inline_data)}, nil
}

func (q *qp) Number() uint32 { return q.number }
func (q *qp) Inline() int    { return q.inline }
func (q *qp) Break() error   { return check("ibv_modify_qp", C.xv_break_qp(q.raw)) }

func (q *qp) SetRNRTimer(code uint8) error {
	return check("ibv_modify_qp", C.xv_set_rnr_timer(q.raw, C.uint8_t(code)))
}

func (q *qp) Close() error {
	q.id.mu.Lock()
	defer q.id.mu.Unlock()
	return destroyed("ibv_destroy_qp", C.xv_destroy_qp(q.id.raw, q.raw))
}

func sge(s Segment) C.struct_ibv_sge {
	return C.struct_ibv_sge{addr: C.uint64_t(address(s.Bytes)), length: C.uint32_t(len(s.Bytes)), lkey: C.uint32_t(s.Key)}
}

func (q *qp) PostSend(requests []SendRequest) (n int, err error) {
	for n < len(requests) && err == nil {
		q.requests, q.segments = q.requests[:0], q.segments[:0]
		for i := n; i < min(len(requests), n+C.XV_BATCH); i++ {
			if !q.stage(&requests[i]) {
				return n, check("ibv_post_send", C.int(unix.EINVAL))
			}
		}
		result := C.xv_post_send(q.raw, q.confined, &q.requests[0], C.int(len(q.requests)), unsafe.SliceData(q.segments))
		n, err = n+int(result.count), check("ibv_post_send", result.err)
	}
	counters.sendRequests.Add(int64(n))
	return n, err
}

func (q *qp) stage(r *SendRequest) bool {
	raw := C.struct_xv_send{id: C.uint64_t(r.ID), op: C.uint32_t(r.Op), addr: C.uint64_t(r.Addr),
		key: C.uint32_t(r.Key), segments: C.uint32_t(len(r.Segments))}
	if r.Signaled {
		raw.flags |= C.IBV_SEND_SIGNALED
	}
	if r.Inline {
		raw.flags |= C.IBV_SEND_INLINE
	}
	var length int64
	for _, s := range r.Segments {
		q.segments = append(q.segments, sge(s))
		length += int64(len(s.Bytes))
	}
	if len(r.Segments) == 0 && q.padsEmpty {
		q.segments, raw.segments = append(q.segments, C.struct_ibv_sge{}), 1
	}
	switch r.Op {
	case OpSend:
		counters.sentBytes.Add(length)
	case OpWrite:
		counters.writtenBytes.Add(length)
	case OpRead:
		counters.readBytes.Add(length)
	case OpBind:
		if len(r.Segments) != 1 {
			return false
		}
		raw.window = C.uint64_t(uintptr(unsafe.Pointer(r.Window.(window).raw)))
		raw.region = C.uint64_t(uintptr(unsafe.Pointer(r.Region.(region).raw)))
		raw.access = C.uint32_t(r.Access)
	}
	q.requests = append(q.requests, raw)
	return true
}

func (q *qp) PostRecv(requests []RecvRequest) (int, error) { return postRecv(q.raw, nil, requests) }

func postRecv(own *C.struct_ibv_qp, shared *C.struct_ibv_srq, requests []RecvRequest) (n int, err error) {
	var raw [C.XV_BATCH]C.struct_xv_recv
	for n < len(requests) && err == nil {
		batch := requests[n:min(len(requests), n+len(raw))]
		for i, r := range batch {
			raw[i] = C.struct_xv_recv{id: C.uint64_t(r.ID), segment: sge(r.Segment)}
		}
		result := C.xv_post_recv(own, shared, &raw[0], C.int(len(batch)))
		n, err = n+int(result.count), check("ibv_post_recv", result.err)
	}
	counters.recvRequests.Add(int64(n))
	return n, err
}
