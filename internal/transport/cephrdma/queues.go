package cephrdma

import (
	"cmp"
	"errors"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
)

const (
	sendMemory = 512 << 10
	maxSend    = sendMemory / 4 // so that some travel while the next is filled
	maxSends   = 64

	receiveMemory            = 2 << 20
	minReceives, maxReceives = 4, 256
	// iWARP cannot make a sender wait, and ends a link that has no receive posted.
	iwarpFactor = 16

	// isReceive marks the id of a receive, whose rest is its index. That of a send is where it ends in the stream.
	isReceive = 1 << 63
)

// queues are one link's QP, its completion queue, and the memory of both directions.
type queues struct {
	cq     verbs.CQ
	qp     verbs.QP
	memory []byte
	region verbs.Region
	polled [32]verbs.Completion
	out    sendRing
	in     receiveRing
}

// open leaves what it has made to close, also if it fails.
func (q *queues) open(t *Transport, device verbs.Device, onEvents func(int), createQP func(verbs.QPConfig) (verbs.QP, error)) (err error) {
	limits, size := device.Limits(), t.cfg.BufferSize
	receives := min(max(receiveMemory/size, minReceives), maxReceives)
	if limits.IWARP {
		receives *= iwarpFactor
	}
	receives = min(receives, cmp.Or(t.cfg.ReceiveBuffers, receives), limits.QueueDepth)
	sends := min(maxSends, cmp.Or(t.cfg.SendBuffers, maxSends), limits.QueueDepth-1)
	if err := q.pin(t, device, sendMemory+receives*size); err != nil {
		return err
	}
	cfg := verbs.QPConfig{SendDepth: sends + 1, RecvDepth: receives, Segments: 1} // one more for the FIN
	if q.cq, err = device.CreateCQ(cfg.SendDepth+cfg.RecvDepth, onEvents); err != nil {
		return err
	}
	cfg.CQ = q.cq
	if q.qp, err = createQP(cfg); err != nil {
		return err
	}
	key := q.region.LocalKey()
	q.out = sendRing{qp: q.qp, memory: q.memory[:sendMemory], key: key, most: min(size, maxSend), depth: sends, segments: make([]verbs.Segment, sends)}
	q.in = receiveRing{qp: q.qp, memory: q.memory[sendMemory:], key: key, size: size}
	for i := range receives {
		q.in.recycle(i)
	}
	return q.in.post()
}

func (q *queues) pin(t *Transport, device verbs.Device, n int) (err error) {
	if int64(n) > t.cfg.MaxPinned || !t.pinned.TryAcquire(int64(n)) { // a budget admits anything alone
		return fmt.Errorf("cannot pin %d KiB for another link within the limit of %d KiB; raise MaxPinnedMemory", n>>10, t.cfg.MaxPinned>>10)
	}
	if q.memory, err = unix.Mmap(-1, 0, n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON); err != nil {
		t.pinned.Release(int64(n))
		return fmt.Errorf("mapping a link's buffers: %w", err)
	}
	q.region, err = device.Register(q.memory, verbs.LocalWrite|verbs.RelaxedOrdering)
	if limit, binding := t.cfg.Provider.Memlock(); binding && (errors.Is(err, syscall.ENOMEM) || errors.Is(err, syscall.EPERM)) {
		return fmt.Errorf("cannot pin %d KiB for another link within the memlock limit of %d KiB; raise it with `ulimit -l`, or LimitMEMLOCK= under systemd (%w)",
			n>>10, limit>>10, err)
	}
	return err
}

// close needs no flush: the completion queue goes with its only QP. It waits for onEvents.
func (q *queues) close(t *Transport) {
	if q.cq != nil {
		q.cq.Stop()
	}
	if q.qp != nil && !t.destroy(q.qp) {
		return
	}
	if q.cq != nil {
		t.destroy(q.cq)
	}
	if q.memory != nil && (q.region == nil || t.destroy(q.region)) {
		t.pinned.Release(int64(len(q.memory)))
		_ = unix.Munmap(q.memory)
	}
}

// A sendRing packs the stream's bytes end to end, so that a small SEND takes little memory.
type sendRing struct {
	qp     verbs.QP
	memory []byte
	key    uint32
	most   int // bytes in one SEND
	depth  int

	written, completed uint64 // bytes of the stream
	inFlight           int    // requests

	requests []verbs.SendRequest // scratch, like segments
	segments []verbs.Segment
}

func (r *sendRing) hasRoom() bool {
	return r.inFlight < r.depth && r.written-r.completed < sendMemory
}

// write sends a prefix of pieces. It never makes an empty SEND, which would end the stream.
func (r *sendRing) write(pieces []transport.Piece) (n int, err error) {
	var rest []byte // of the piece in hand
	for r.requests = r.requests[:0]; r.hasRoom(); {
		room := r.memory[r.written%sendMemory:]
		room = room[:min(len(room), r.most, int(sendMemory-(r.written-r.completed)))]
		filled := 0
		for filled < len(room) && len(rest)+len(pieces) > 0 {
			if len(rest) == 0 {
				rest, pieces = pieces[0].Bytes, pieces[1:]
			}
			copied := copy(room[filled:], rest)
			rest, filled = rest[copied:], filled+copied
		}
		if filled == 0 {
			break
		}
		segments := r.segments[len(r.requests):][:1]
		segments[0] = verbs.Segment{Bytes: room[:filled], Key: r.key}
		n, r.written, r.inFlight = n+filled, r.written+uint64(filled), r.inFlight+1
		r.requests = append(r.requests, verbs.SendRequest{ID: r.written, Op: verbs.OpSend, Signaled: true, Segments: segments})
	}
	if n > 0 {
		_, err = r.qp.PostSend(r.requests)
	}
	return n, err
}

// finish sends the FIN, which is a SEND of no bytes.
func (r *sendRing) finish() error {
	r.inFlight++
	_, err := r.qp.PostSend([]verbs.SendRequest{{ID: r.written, Op: verbs.OpSend, Signaled: true}})
	return err
}

func (r *sendRing) complete(id uint64) { r.completed, r.inFlight = id, r.inFlight-1 }

// A receiveRing posts each buffer again once it has been read.
type receiveRing struct {
	qp     verbs.QP
	memory []byte
	key    uint32
	size   int

	arrived  []arrival
	first    int // the oldest of arrived that is not read to its end
	unposted []verbs.RecvRequest
}

type arrival struct {
	index  int
	unread []byte
}

func (r *receiveRing) buffer(index int) []byte { return r.memory[index*r.size:][:r.size] }
func (r *receiveRing) readable() bool          { return r.first < len(r.arrived) }

func (r *receiveRing) complete(id uint64, length uint32) {
	index := int(id &^ isReceive)
	if r.first > 0 && len(r.arrived) == cap(r.arrived) {
		r.arrived, r.first = r.arrived[:copy(r.arrived, r.arrived[r.first:])], 0
	}
	r.arrived = append(r.arrived, arrival{index, r.buffer(index)[:length]})
}

func (r *receiveRing) read(p []byte) (n int) {
	for n < len(p) && r.readable() {
		a := &r.arrived[r.first]
		copied := copy(p[n:], a.unread)
		if n, a.unread = n+copied, a.unread[copied:]; len(a.unread) == 0 {
			r.recycle(a.index)
			r.first++
		}
	}
	return n
}

func (r *receiveRing) discard() {
	for ; r.readable(); r.first++ {
		r.recycle(r.arrived[r.first].index)
	}
}

func (r *receiveRing) recycle(index int) {
	r.unposted = append(r.unposted, verbs.RecvRequest{ID: isReceive | uint64(index), Segment: verbs.Segment{Bytes: r.buffer(index), Key: r.key}})
}

func (r *receiveRing) post() (err error) {
	if len(r.unposted) > 0 {
		_, err = r.qp.PostRecv(r.unposted)
		r.unposted = r.unposted[:0]
	}
	return err
}
