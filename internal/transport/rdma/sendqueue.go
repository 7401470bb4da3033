package rdma

import (
	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/verbs"
)

// A requester has memory or work that waits for the completion of its requests.
type requester interface {
	// retire says that the oldest of them has succeeded.
	retire()
}

// A sendQueue counts the places of a QP's send queue, and posts requests in batches. A
// place is free only once a completion for it or a later request was polled. The last
// request of a post is signalled if somebody waits, or places would otherwise run out.
type sendQueue struct {
	qp        verbs.QP
	tag       uint64 // the kind and serial of its requests' ids
	depth     int
	signalAll bool // each request that somebody waits for
	open      bool // the peer may be sent to; until then, requests stay staged

	requesters ring.Ring[requester] // one for each place in use; nil if nobody waits
	awaited    uint64               // the number of the last signalled request that was posted
	finished   uint64               // of the last that has succeeded or failed
	batch      []verbs.SendRequest
	urgent     bool            // somebody waits for a request of batch
	segments   []verbs.Segment // of batch
}

func (q *sendQueue) room() int   { return q.depth - q.requesters.Len() }
func (q *sendQueue) empty() bool { return q.requesters.Len() == 0 }

// flushed reports whether the device has let go of every buffer, if only by failing.
func (q *sendQueue) flushed() bool { return q.finished >= q.awaited }

// stage adds a request to the batch. local may be empty, and by nil.
func (q *sendQueue) stage(r verbs.SendRequest, local verbs.Segment, by requester) {
	if i := len(q.segments); len(local.Bytes) > 0 {
		q.segments = append(q.segments, local)
		r.Segments = q.segments[i : i+1]
	}
	r.ID = q.tag | uint64(uint32(q.requesters.Push(by)))
	r.Signaled = r.Signaled || q.signalAll && by != nil
	q.batch, q.urgent = append(q.batch, r), q.urgent || by != nil || r.Signaled
}

// confirm sees to it that the queue empties once its requests have succeeded.
func (q *sendQueue) confirm() {
	if !q.empty() && q.awaited < q.requesters.Last() && !q.urgent {
		q.stage(verbs.SendRequest{Op: verbs.OpWrite, Signaled: true}, verbs.Segment{}, nil)
	}
}

// post hands the batch to the device, if the queue is open.
func (q *sendQueue) post() error {
	if len(q.batch) == 0 || !q.open {
		return nil
	}
	signal := q.urgent || q.requesters.Last()-q.awaited >= uint64(q.depth/2)
	q.batch[len(q.batch)-1].Signaled = signal
	_, err := q.qp.PostSend(q.batch)
	if q.batch, q.segments, q.urgent = q.batch[:0], q.segments[:0], false; signal && err == nil {
		q.awaited = q.requesters.Last()
	}
	return err
}

// complete takes the low bits of a request's number. Success stands for all before it too.
func (q *sendQueue) complete(index uint32, success bool) {
	first := q.requesters.First()
	q.finished = min(first+uint64(index-uint32(first)), q.requesters.Last())
	for success && q.requesters.First() <= q.finished {
		if by := q.requesters.Pop(); by != nil {
			by.retire()
		}
	}
}
