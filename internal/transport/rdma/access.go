package rdma

import (
	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/mempool"
)

// accesses is a queue of one-sided reads and writes. They have their own allowance of
// places and bytes, so that the stream keeps moving beside them.
type accesses struct {
	alarm       *alarm
	settler     *settler
	maxRequests int
	maxLength   int // of one request

	queued   ring.Ring[*access] // until they complete, which they do in order
	staged   uint64             // the number of the last access that is wholly staged
	requests ring.Ring[accessRequest]
	bytes    int // of requests
}

// An access is one call of Access.
type access struct {
	op      verbs.Op
	rest    []part // not staged yet
	buffers []*mempool.Buffer
	done    func(error)
}

type part struct {
	local  verbs.Segment
	target transport.Target
}

type accessRequest struct {
	length int
	last   bool // of its access
}

func (as *accesses) add(a *access) {
	for _, b := range a.buffers {
		b.Retain()
	}
	as.queued.Push(a)
	as.alarm.need()
}

func (as *accesses) stage(q *sendQueue) {
	for as.staged < as.queued.Last() && q.room() > reservedSends && as.requests.Len() < as.maxRequests && as.bytes < maxPlacing {
		a := *as.queued.At(as.staged + 1)
		next := &a.rest[0]
		now, n := *next, min(len(next.local.Bytes), as.maxLength)
		now.local.Bytes, next.local.Bytes = now.local.Bytes[:n], now.local.Bytes[n:]
		if next.target.Addr += uint64(n); len(next.local.Bytes) == 0 {
			a.rest = a.rest[1:]
		}
		last := len(a.rest) == 0
		if last {
			as.staged++
		}
		as.requests.Push(accessRequest{n, last})
		as.bytes += n
		q.stage(verbs.SendRequest{Op: a.op, Signaled: last, Addr: now.target.Addr, Key: now.target.Key}, now.local, as)
	}
}

func (as *accesses) retire() {
	r := as.requests.Pop()
	if as.bytes -= r.length; r.last {
		as.end(nil, true)
	}
}

// end ends the oldest access.
func (as *accesses) end(err error, release bool) {
	a := as.queued.Pop()
	as.alarm.release()
	as.settler.add(ending{done: func() {
		a.done(err)
		for i := 0; release && i < len(a.buffers); i++ {
			a.buffers[i].Release()
		}
	}})
}

func (as *accesses) close(cause error, release bool) {
	for as.queued.Len() > 0 {
		as.end(cause, release)
	}
}
