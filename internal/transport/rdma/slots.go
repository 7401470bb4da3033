package rdma

import (
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/internal/verbs"
)

const (
	slotSize  = 8 << 10
	chunkSize = 16 * slotSize
)

// A slot is a registered buffer for one packet.
type slot = verbs.Segment

// A slotPool holds the slots of one device, which no peer has a key to.
type slotPool struct {
	device *device

	mu     sync.Mutex
	free   []slot
	chunks []chunk
	pause  pause
}

type chunk struct {
	memory []byte
	region verbs.Region
}

// A pause keeps a failed registration from being tried again for every message.
type pause struct {
	until time.Time
	cause error
}

func (p *pause) start(cause error) { *p = pause{time.Now().Add(time.Second), cause} }
func (p *pause) active() bool      { return p.cause != nil && time.Now().Before(p.until) }

// take returns a slot. One that is not essential is given up on sooner.
func (p *slotPool) take(essential bool) (slot, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.free) == 0 {
		if !essential && p.pause.active() {
			return slot{}, p.pause.cause
		}
		if err := p.grow(); err != nil {
			p.pause.start(err)
			return slot{}, err
		}
	}
	s := p.free[len(p.free)-1]
	p.free = p.free[:len(p.free)-1]
	return s, nil
}

func (p *slotPool) put(s slot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free = append(p.free, s)
}

func (p *slotPool) grow() error {
	memory, err := unix.Mmap(-1, 0, chunkSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return fmt.Errorf("mapping packet buffers: %w", err)
	}
	region, err := p.device.register(p.device, "packets", memory, verbs.LocalWrite)
	if err != nil {
		_ = unix.Munmap(memory)
		return err
	}
	p.chunks = append(p.chunks, chunk{memory, region})
	for rest := memory; len(rest) > 0; rest = rest[slotSize:] {
		p.free = append(p.free, slot{Bytes: rest[:slotSize:slotSize], Key: region.LocalKey()})
	}
	return nil
}

func (p *slotPool) close() {
	if missing := len(p.chunks)*chunkSize/slotSize - len(p.free); missing != 0 {
		p.device.log.Warn("rdma packet buffers abandoned", zap.Int("count", missing))
	}
	for _, c := range p.chunks {
		if p.device.deregister(c.region, chunkSize) {
			_ = unix.Munmap(c.memory)
		}
	}
}

// A receiveQueue keeps a receive posted for every link credit that the peers of one QP, or of
// a group's SRQ, hold, so that none of them ever finds the receiver not ready. That is
// true as long as post is called before a link credit is given. The group's lock guards it.
type receiveQueue struct {
	pool     *slotPool
	receiver verbs.Receiver
	tag      uint64 // the kind and serial of its requests' ids

	reserved int // by handles
	owned    int // more than reserved after a handle has left: a receive cannot be taken back
	unposted []verbs.RecvRequest
	slots    []slot // of the requests, by the index in their ids
	vacant   []uint32
}

func (q *receiveQueue) reserve(n int, essential bool) error {
	for q.owned < q.reserved+n {
		s, err := q.pool.take(essential)
		if err != nil {
			return err
		}
		q.owned++
		q.enqueue(s)
	}
	q.reserved += n
	return nil
}

func (q *receiveQueue) unreserve(n int) { q.reserved -= n }

func (q *receiveQueue) enqueue(s slot) {
	if len(q.vacant) == 0 {
		q.vacant = append(q.vacant, uint32(len(q.slots)))
		q.slots = append(q.slots, slot{})
	}
	index := q.vacant[len(q.vacant)-1]
	q.vacant = q.vacant[:len(q.vacant)-1]
	q.slots[index] = s
	q.unposted = append(q.unposted, verbs.RecvRequest{ID: q.tag | uint64(index), Segment: s})
}

func (q *receiveQueue) post() error {
	if len(q.unposted) == 0 {
		return nil
	}
	n, err := q.receiver.PostRecv(q.unposted)
	q.unposted = q.unposted[:copy(q.unposted, q.unposted[n:])]
	return err
}

// complete returns the slot of a finished request, which must be recycled.
func (q *receiveQueue) complete(index uint32) slot {
	s := q.slots[index]
	q.slots[index] = slot{}
	q.vacant = append(q.vacant, index)
	return s
}

func (q *receiveQueue) recycle(s slot) {
	if q.owned > q.reserved {
		q.owned--
		q.pool.put(s)
	} else {
		q.enqueue(s)
	}
}

// close takes back the slots of a queue that is destroyed, from our own records: whether
// their requests still complete differs between devices.
func (q *receiveQueue) close() {
	for _, s := range q.slots {
		if s.Bytes != nil {
			q.pool.put(s)
		}
	}
}
