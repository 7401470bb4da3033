package verbstest

import (
	"bytes"
	"slices"
	"time"

	"github.com/goxio/goxio/internal/verbs"
)

type cq struct {
	object
	device   *device
	size     int
	promised int // to the queues that complete here
	entries  []completion
	armed    bool
	asked    bool // for an event that has not been taken
	events   feed[int]
	unacked  int
}

type completion struct {
	verbs.Completion
	qp      *qp
	request *request // or
	receive *receive
}

func (d *device) CreateCQ(entries int, onEvents func(int)) (made verbs.CQ, err error) {
	const call = "ibv_create_cq"
	err = d.do(call, func() error {
		f := d.f
		if entries < 1 || entries > f.Profile.CQEntries {
			return f.breach("a CQ of %d entries", entries)
		}
		o, err := f.newPinned(call, "CQ", ringBytes(entries+1, 64))
		if err != nil {
			return err
		}
		c := &cq{object: o, device: d, size: entries}
		c.events = feed[int]{f: f, deliver: func(n int) {
			f.mu.Lock()
			c.unacked, c.asked = c.unacked+n, false
			f.mu.Unlock()
			onEvents(n)
		}}
		d.children++
		made = c
		return nil
	})
	return made, err
}

func (c *cq) add(entry completion) {
	if len(c.entries) == c.size {
		_ = c.f.breach("CQ overrun")
		return
	}
	if entry.Status != verbs.Success || entry.receive == nil {
		entry.Len = c.f.random.Uint32() // undefined
	}
	if c.entries = append(c.entries, entry); c.armed && (entry.Status != verbs.Flushed || !c.f.Profile.FlushesSilently) {
		c.armed = false
		c.f.counts.Events++
		c.events.push(1)
	}
}

func (c *cq) Poll(out []verbs.Completion, arm bool) (n int, err error) {
	err = c.do("ibv_poll_cq", func() error {
		if arm && c.asked {
			return c.f.breach("CQ armed again before its event was taken")
		}
		c.armed, c.asked = c.armed || arm, c.asked || arm
		for _, q := range c.f.late {
			if c.f.Profile.FlushesSilently && q.cq == c && q.failed && !q.closed {
				q.run()
				q.publishSends()
			}
		}
		n = min(len(out), len(c.entries))
		for i, entry := range c.entries[:n] {
			if out[i] = entry.Completion; entry.request != nil {
				entry.qp.polled(entry.request)
			} else {
				entry.receive.finish()
			}
		}
		c.entries = slices.Delete(c.entries, 0, n)
		return nil
	})
	return n, err
}

// Await returns early, since the model's events have no poller to pass.
func (*cq) Await(time.Duration, <-chan struct{}) {}

func (c *cq) Stop() {
	c.f.mu.Lock()
	defer c.f.mu.Unlock()
	c.events.stop()
}

func (c *cq) Ack(n int) {
	c.f.mu.Lock()
	defer c.f.mu.Unlock()
	if c.unacked -= n; c.unacked < 0 {
		_ = c.f.breach("more events acknowledged than this CQ gave")
	}
}

func (c *cq) Close() error {
	return c.do("ibv_destroy_cq", func() error {
		switch {
		case c.promised > 0:
			return c.f.breach("CQ destroyed before its QPs")
		case !c.events.stopped:
			return c.f.breach("CQ destroyed while its events are being read")
		case c.unacked > 0:
			return c.f.breach("missing event ack: destroying this CQ would wait for ever for %d", c.unacked)
		}
		c.device.children--
		c.free()
		return nil
	})
}

// A receiveQueue is that of a QP or an SRQ.
type receiveQueue struct {
	device *device
	depth  int
	posted []*receive
	open   map[uint64]*receive // by address, until the completion is polled
}

type receive struct {
	verbs.RecvRequest
	queue  *receiveQueue
	region *region
}

// The device owns a posted buffer, and shows it by writing this there.
var scribble = bytes.Repeat([]byte{0xa5}, 256)

func newReceiveQueue(d *device, depth int) *receiveQueue {
	return &receiveQueue{device: d, depth: depth, open: map[uint64]*receive{}}
}

func (q *receiveQueue) post(r verbs.RecvRequest) error {
	f := q.device.f
	region, err := q.device.local(r.Segment, verbs.LocalWrite)
	switch {
	case err != nil:
		return err
	case len(q.open) == q.depth:
		return f.breach("receive queue overrun")
	case q.open[address(r.Segment.Bytes)] != nil:
		return f.breach("buffer reused before its completion: it is posted as a receive twice")
	}
	copy(r.Segment.Bytes, scribble)
	posted := &receive{r, q, region}
	q.posted, q.open[address(r.Segment.Bytes)] = append(q.posted, posted), posted
	region.users++
	f.counts.RecvRequests++
	return nil
}

func (r *receive) finish() {
	if key := address(r.Segment.Bytes); r.queue.open[key] == r {
		delete(r.queue.open, key)
		r.region.users--
	}
}

func (q *receiveQueue) destroy() {
	for _, r := range q.open {
		r.finish()
	}
}

// postList counts as one call, and if that is to fail, fails partway.
func postList[T any](o *object, call string, requests []T, post func(T) error, after func()) (n int, err error) {
	f := o.f
	f.mu.Lock()
	defer f.mu.Unlock()
	if o.closed {
		return 0, f.breach("%s on a destroyed %s", call, o.kind)
	}
	if err = f.injected(call); err != nil {
		requests = requests[:f.random.IntN(max(1, len(requests)))]
	}
	defer after()
	for n, r := range requests {
		if err := post(r); err != nil {
			return n, err
		}
	}
	return len(requests), err
}

type srq struct {
	object
	*receiveQueue
	qps int
}

func (d *device) CreateSRQ(depth int) (made verbs.SRQ, err error) {
	const call = "ibv_create_srq"
	err = d.do(call, func() error {
		if depth < 1 || depth > d.f.Profile.SRQDepth {
			return d.f.breach("an SRQ of %d entries", depth)
		}
		o, err := d.f.newPinned(call, "SRQ", ringBytes(2*depth+1, 32)) // rdma-core providers/mlx5/srq.c
		if err == nil {
			d.children++
			made = &srq{object: o, receiveQueue: newReceiveQueue(d, depth)}
		}
		return err
	})
	return made, err
}

func (s *srq) PostRecv(requests []verbs.RecvRequest) (int, error) {
	return postList(&s.object, "ibv_post_srq_recv", requests, s.post, func() {})
}

func (s *srq) Close() error {
	return s.do("ibv_destroy_srq", func() error {
		if s.qps > 0 {
			return s.f.breach("SRQ destroyed before its QPs")
		}
		s.destroy()
		s.device.children--
		s.free()
		return nil
	})
}
