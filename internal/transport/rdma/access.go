package rdma

import (
	"cmp"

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
	reserved    int // places of the send queue that they leave to others
	maxLength   int // of one request

	queued   ring.Ring[*access] // until they complete, which they do in order
	staged   uint64             // the number of the last access that is wholly staged
	requests ring.Ring[accessRequest]
	bytes    int // of requests
}

// An access is the share of a call of Access that goes through one connection.
type access struct {
	op      verbs.Op
	rest    []part // not staged yet
	buffers []*mempool.Buffer
	done    func(error)
}

// A part without bytes is a READ of none. Its answer proves that the WRITEs before it have
// arrived, which on iWARP their completions do not.
type part struct {
	local  verbs.Segment
	target transport.Target
}

type accessRequest struct {
	length int
	last   bool // of its access
}

func newAccess(write bool, pieces int) *access {
	a := &access{op: verbs.OpRead, rest: make([]part, 0, pieces+1), buffers: make([]*mempool.Buffer, 0, pieces)}
	if write {
		a.op = verbs.OpWrite
	}
	return a
}

// add takes a piece whose local key is key.
func (a *access) add(piece transport.Piece, key uint32) {
	a.rest = append(a.rest, part{verbs.Segment{Bytes: piece.Bytes, Key: key}, piece.Target})
	a.buffers = append(a.buffers, piece.Buffer)
}

func (as *accesses) add(a *access, done func(error)) {
	a.done = done
	for _, b := range a.buffers {
		b.Retain()
	}
	as.queued.Push(a)
	as.alarm.need()
}

func (as *accesses) stage(q *sendQueue) {
	for as.staged < as.queued.Last() && q.room() > as.reserved && as.requests.Len() < as.maxRequests && as.bytes < maxPlacing {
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
		op := a.op
		if n == 0 {
			op = verbs.OpRead
		}
		q.stage(verbs.SendRequest{Op: op, Signaled: last, Addr: now.target.Addr, Key: now.target.Key}, now.local, as)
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

// sortAccess divides pieces by the connection that reaches them.
func sortAccess(write bool, pieces []transport.Piece, slabs *payloads, withSides bool) (direct, aside *access, err error) {
	for _, piece := range pieces {
		slab, err := slabs.Key(piece.Buffer)
		if err != nil {
			return nil, nil, err
		}
		a := &direct
		if withSides && piece.Target.Addr&viaSide != 0 {
			a, piece.Target.Addr = &aside, piece.Target.Addr&^viaSide
		}
		if *a == nil {
			*a = newAccess(write, len(pieces))
		}
		(*a).add(piece, slab.key)
	}
	if write && aside != nil { // the stream does not follow these WRITEs
		aside.rest = append(aside.rest, part{target: aside.rest[0].target})
	}
	return direct, aside, nil
}

// afterBoth returns a function whose second call runs done. The settler makes one call at a time.
func afterBoth(done func(error)) func(error) {
	var outcomes []error
	return func(err error) {
		if outcomes = append(outcomes, err); len(outcomes) == 2 {
			done(cmp.Or(outcomes...))
		}
	}
}
