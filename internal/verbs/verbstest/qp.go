package verbstest

import (
	"hash/crc32"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/goxio/goxio/internal/verbs"
)

type qp struct {
	object
	verbs.QPConfig
	id        *id
	device    *device // its protection domain
	opened    *device // gets its events
	cq        *cq
	srq       *srq
	receives  *receiveQueue
	number    uint32
	peer      *qp
	readDepth int
	windows   int // bound
	failed    bool
	heard     bool // a packet has arrived
	deserted  bool // the peer has closed
	patient   bool // it retries for ever when the peer has no receive

	path *verbs.Path // if it was connected without the manager

	sends    []*request // hold their places until a completion for them or a later one is polled
	executed int        // how many of sends
	stalled  time.Time  // since when the next has found nobody to answer

	inTransit               []*request // iWARP's WRITEs that have completed and not arrived
	lateSends, lateReceives []completion
	postponed               bool
}

type request struct {
	verbs.SendRequest
	regions []*region
	sum     uint32 // of the segments, when they were posted
}

func (i *id) CreateQP(on verbs.Device, cfg verbs.QPConfig) (verbs.QP, error) {
	q, err := i.createQP("rdma_create_qp", on.(*device), cfg)
	if err != nil {
		return nil, err
	}
	return q, nil
}

func (i *id) createQP(call string, on *device, cfg verbs.QPConfig) (made *qp, err error) {
	err = i.do(call, func() error {
		f, d, c := i.f, on, cfg.CQ.(*cq)
		shared, _ := cfg.SRQ.(*srq)
		if cfg.Domain != nil {
			d = cfg.Domain.(*device)
		}
		switch limits := f.Profile; {
		case d.adapter != i.adapter || c.device.adapter != i.adapter || shared != nil && shared.device != d:
			return f.breach("a QP's protection domain or queues belong to another device")
		case d.closed || c.closed || i.qp != nil:
			return f.breach("a QP on a destroyed object, or a second on one id")
		case cfg.SendDepth > limits.QueueDepth || cfg.RecvDepth > limits.QueueDepth || cfg.Segments > limits.Segments:
			return f.breach("a QP exceeds the device's limits")
		case c.promised+cfg.SendDepth+cfg.RecvDepth > c.size:
			return f.breach("a CQ of %d entries is too small for its QPs", c.size)
		case cfg.Inline > limits.Inline:
			return os.NewSyscallError(call, syscall.EINVAL)
		}
		o, err := f.newPinned(call, "QP", qpBytes(cfg))
		if err != nil {
			return err
		}
		q := &qp{object: o, QPConfig: cfg, id: i, device: d, opened: on, cq: c, srq: shared, receives: newReceiveQueue(d, cfg.RecvDepth)}
		if shared != nil {
			q.receives = shared.receiveQueue
		}
		// Numbers are used again as soon as possible.
		for q.number = 17; d.adapter.qps[q.number] != nil; {
			q.number++
		}
		d.adapter.qps[q.number], i.qp, made = q, q, q
		q.count(1)
		d.checkIsolation()
		return nil
	})
	return made, err
}

// qpBytes is what mlx5 pins (rdma-core providers/mlx5/verbs.c). An entry of its send queue
// has room for a bind, and then for a segment or the inline bytes.
func qpBytes(cfg verbs.QPConfig) int64 {
	entry := (192 + max(16, 4+cfg.Inline) + 63) &^ 63
	if cfg.SRQ != nil {
		return ringBytes(cfg.SendDepth, entry)
	}
	return ringBytes(cfg.SendDepth, entry) + ringBytes(cfg.RecvDepth, 16)
}

func ringBytes(entries, size int) int64 {
	n := int64(4096)
	for n < int64(entries*size) {
		n *= 2
	}
	return n
}

func (q *qp) count(n int) {
	q.device.children += n
	q.device.qps += n
	q.cq.promised += n * (q.SendDepth + q.RecvDepth)
	if q.srq != nil {
		q.srq.qps += n
	}
}

func (q *qp) Number() uint32 { return q.number }
func (q *qp) Inline() int    { return q.QPConfig.Inline }

func (q *qp) SetRNRTimer(code uint8) error {
	return q.do("ibv_modify_qp", func() error {
		if code > 31 || q.f.Profile.IWARP {
			return q.f.breach("RNR timer %d is out of range, or set on iWARP", code)
		}
		return nil
	})
}

func (q *qp) Break() error {
	return q.do("ibv_modify_qp", func() error {
		q.enterError()
		return nil
	})
}

func (q *qp) PostRecv(requests []verbs.RecvRequest) (int, error) {
	return postList(&q.object, "ibv_post_recv", requests, func(r verbs.RecvRequest) error {
		if q.srq != nil {
			return q.f.breach("a receive posted to a QP that has an SRQ")
		}
		if q.deserted && q.f.Profile.RefusesPostsAfterClose {
			return os.NewSyscallError("ibv_post_recv", syscall.EINVAL)
		}
		return q.receives.post(r)
	}, func() {})
}

func (q *qp) PostSend(requests []verbs.SendRequest) (int, error) {
	return postList(&q.object, "ibv_post_send", requests, q.post, func() {
		if q.f.oneIn(4) {
			q.f.postpone(q)
		} else {
			q.run()
		}
	})
}

func (q *qp) post(posted verbs.SendRequest) error {
	f := q.f
	r := &request{SendRequest: posted}
	r.Segments = slices.Clone(r.Segments)
	if q.deserted && f.Profile.RefusesPostsAfterClose {
		return os.NewSyscallError("ibv_post_send", syscall.EINVAL)
	}
	if err := q.check(r); err != nil {
		return err
	}
	for i, s := range r.Segments {
		if r.Inline {
			r.Segments[i].Bytes = slices.Clone(s.Bytes)
		} else {
			r.regions[i].users++
		}
	}
	r.sum = r.checksum()
	q.sends = append(q.sends, r)
	f.counts.SendRequests++
	if len(q.sends) == q.SendDepth && !q.failed && !slices.ContainsFunc(q.sends, func(r *request) bool { return r.Signaled }) {
		return f.breach("the send queue is full of unsignalled requests, and can never empty")
	}
	return nil
}

func (q *qp) check(r *request) error {
	f := q.f
	maxSegments, access := q.Segments, verbs.Access(0)
	switch r.Op {
	case verbs.OpRead:
		if maxSegments, access = min(maxSegments, f.Profile.ReadSegments), verbs.LocalWrite; f.Profile.IWARP && f.Profile.Vendor != verbs.VendorSoftIWARP {
			access |= verbs.RemoteWrite
		}
	case verbs.OpBind:
		if access = verbs.WindowBind; r.Access&verbs.RemoteWrite != 0 {
			access |= verbs.LocalWrite
		}
	}
	switch transfer := r.Op != verbs.OpBind && r.Op != verbs.OpInvalidate; {
	case len(q.sends) == q.SendDepth:
		return f.breach("send queue overrun: %d requests have no polled completion", q.SendDepth)
	case q.peer == nil && !q.failed:
		return f.breach("a send posted before the connection exists")
	case f.Profile.IWARP && q.id.passive && !q.heard && !q.failed && transfer:
		return f.breach("the accepting side sent first on iWARP")
	case len(r.Segments) > maxSegments || r.Op == verbs.OpBind && len(r.Segments) != 1:
		return f.breach("a request with %d SGEs", len(r.Segments))
	case transfer && int64(r.length()) > f.Profile.MaxMessage:
		return f.breach("a message of %d bytes exceeds the port's maximum", r.length())
	case r.Inline && (r.length() > q.Inline() || r.Op != verbs.OpSend && r.Op != verbs.OpWrite):
		return f.breach("%d bytes of operation %d cannot go inline", r.length(), r.Op)
	case r.Op == verbs.OpRead && q.readDepth == 0:
		return f.breach("a READ with an initiator depth of 0")
	case r.Op == verbs.OpBind && int64(r.length()) > f.Profile.MaxBind:
		return os.NewSyscallError("ibv_post_send", syscall.EOPNOTSUPP)
	case f.Profile.LendsUnsignalled && !r.Signaled && r.Op != verbs.OpRead && r.length() >= 4096:
		return f.breach("no completion will say when the device is done with %d unsignalled bytes", r.length())
	}
	for _, s := range r.Segments {
		if r.Inline && len(s.Bytes) > 0 {
			continue
		}
		region, err := q.device.local(s, access)
		if err != nil {
			return err
		}
		if r.regions = append(r.regions, region); r.Op == verbs.OpBind && r.Region != verbs.Region(region) {
			return f.breach("a bind names another region than its range lies in")
		}
	}
	return nil
}

func (r *request) length() (n int) {
	for _, s := range r.Segments {
		n += len(s.Bytes)
	}
	return n
}

func (r *request) checksum() (sum uint32) {
	if r.Op == verbs.OpSend || r.Op == verbs.OpWrite {
		for _, s := range r.Segments {
			sum = crc32.Update(sum, crc32.IEEETable, s.Bytes)
		}
	}
	return sum
}

// polled frees the places up to that of last.
func (q *qp) polled(last *request) {
	n := slices.Index(q.sends, last) + 1
	q.release(n)
	q.executed -= n
}

func (q *qp) release(n int) {
	for _, r := range q.sends[:n] {
		if r.checksum() != r.sum {
			_ = q.f.breach("buffer reused before its completion")
		}
		for _, region := range r.regions {
			region.users--
		}
	}
	q.sends = slices.Delete(q.sends, 0, n)
}

func (q *qp) Close() error {
	return q.do("ibv_destroy_qp", func() error {
		if q.windows > 0 {
			return q.f.breach("QP destroyed while %d windows are bound to it", q.windows)
		}
		q.publishReceives()
		q.release(len(q.sends))
		if q.srq == nil {
			q.receives.destroy()
		}
		if q.f.Profile.DiscardsCompletions {
			q.cq.entries = slices.DeleteFunc(q.cq.entries, func(c completion) bool { return c.qp == q })
		}
		events := &q.opened.events
		events.queue = slices.DeleteFunc(events.queue, func(e verbs.DeviceEvent) bool { return e.QP == q.number })
		delete(q.device.adapter.qps, q.number)
		q.id.qp, q.failed = nil, true
		q.count(-1)
		q.free()
		return nil
	})
}
