package engine

import (
	"context"
	"math/bits"
	"sync"

	"github.com/goxio/goxio/internal/chain"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
)

// A call is a request whose sender waits for an outcome: a call proper, or a receipt. It keeps
// its slot, which a reply names, until both the sender and the carrier are done with it.
type call struct {
	slot     uint32
	kind     wire.Type
	open     bool // the sender has no outcome yet
	carried  bool // the carrier has taken it, and is not done with it
	expired  bool // it was abandoned at its deadline
	patience Patience
	sweeps   uint8
	queued   *Outgoing
	seq, tid uint64
	deadline core.Time
	since    Stamp

	waiter    *Waiter
	callback  any
	nextSpare *call

	watch     *watch
	node      chain.Node[call] // among those of its watch
	collision *call            // in its bucket
}

// A Waiter is a blocked caller. Its fields are set before Done has a value.
type Waiter struct {
	Done  chan struct{} // with room for one
	Reply *Incoming
	Err   error
	// Port is set on submission if this is the only call, and is then to be awaited.
	Port core.Port

	call  *call
	turn  *core.Turn      // that counts it as waking
	swept context.Context // the caller's, if a sweep looks at it

	lent     bool      // its call borrowed slices
	borrower *Outgoing // still refers to them
	readers  sync.WaitGroup
}

// NewWaiter returns a waiter that waits for nothing.
func NewWaiter() *Waiter { return &Waiter{Done: make(chan struct{}, 1)} }

// A watch ends the calls with callbacks that were made in a row under one context. A blocked
// caller watches its own, unless it is swept.
type watch struct {
	done     <-chan struct{}
	deadline core.Time
	stop     func() bool
	calls    chain.List[call]
}

// A callTable finds calls by slot, by tid and by context.
type callTable struct {
	slots   []*call
	free    spares[call]
	open    int
	carried int

	// A hash table chained through the calls themselves costs a fraction of a map.
	buckets []*call // the length is a power of two
	tids    int

	newest *watch // stays while it is empty, so that a run of calls allocates nothing
}

// close is for a call that has its outcome.
func (t *callTable) close(c *call) {
	c.open, c.waiter, c.callback = false, nil, nil
	if t.open--; c.tid != 0 || c.watch != nil {
		t.unlink(c)
	}
}

func (t *callTable) unlink(c *call) {
	if c.tid != 0 {
		link := t.bucket(c.tid)
		for *link != c {
			link = &(*link).collision
		}
		*link, c.collision = c.collision, nil
		t.tids--
	}
	if w := c.watch; w != nil {
		c.watch = nil
		w.calls.Remove(&c.node)
		t.retire(w)
	}
}

// bySlot returns the call that a reply answers, or nil.
func (t *callTable) bySlot(slot, lowSeq uint32) *call {
	if int(slot) < len(t.slots) {
		if c := t.slots[slot]; c.carried && uint32(c.seq) == lowSeq {
			return c
		}
	}
	return nil
}

func (t *callTable) bucket(tid uint64) **call {
	const golden = 0x9e3779b97f4a7c15
	i, _ := bits.Mul64(tid*golden, uint64(len(t.buckets)))
	return &t.buckets[i]
}

// byTid returns the open call with that tid, or nil.
func (t *callTable) byTid(tid uint64) *call {
	if t.tids == 0 {
		return nil
	}
	c := *t.bucket(tid)
	for c != nil && c.tid != tid {
		c = c.collision
	}
	return c
}

func (t *callTable) index(c *call) {
	if 2*t.tids >= len(t.buckets) {
		t.buckets, t.tids = make([]*call, max(8, 2*len(t.buckets))), 0
		for _, old := range t.slots {
			if old != c && old.open && old.tid != 0 {
				t.index(old)
			}
		}
	}
	first := t.bucket(c.tid)
	c.collision, *first = *first, c
	t.tids++
}

// setNewest replaces the watch that the next call may share. w may be nil.
func (t *callTable) setNewest(w *watch) {
	old := t.newest
	if t.newest = w; old != nil {
		t.retire(old)
	}
}

func (t *callTable) retire(w *watch) {
	if w != t.newest && w.calls.Len() == 0 {
		w.stop()
	}
}

func (t *callTable) trim() {
	if t.setNewest(nil); t.free.count == len(t.slots) {
		*t = callTable{}
	}
}

// track enters a request's call, with its deadline and its context.
func (o *Outbox) track(ctx context.Context, m *Outgoing, op *Op) {
	c := o.calls.spareCall()
	c.kind, c.open, c.expired, c.patience, c.seq, c.deadline, c.tid = op.Type, true, false, op.Patience, 0, 0, 0
	c.queued, c.since, c.callback, m.call, m.Slot = m, m.Since, op.Callback, c, c.slot
	o.room.calls++
	if o.calls.open++; op.Tid != 0 && op.Type == wire.TypeCall {
		c.tid = op.Tid
		o.calls.index(c)
	}
	if w := op.Waiter; w != nil {
		if c.waiter, w.call, c.deadline = w, c, o.deadlineOf(ctx); c.deadline != 0 {
			o.countTimeout()
		}
		if o.crowd && o.open {
			o.sweepLater(ctx, c)
		}
	} else if ctx.Done() != nil {
		if w := o.calls.newest; w == nil || w.done != ctx.Done() {
			o.calls.setNewest(o.newWatch(ctx))
		}
		c.watch, c.deadline = o.calls.newest, o.calls.newest.deadline
		c.watch.calls.Push(&c.node, c)
	}
	m.Deadline = c.deadline
}

func (o *Outbox) deadlineOf(ctx context.Context) core.Time {
	if deadline, ok := ctx.Deadline(); ok {
		return max(deadline.Sub(o.x.shared.host.Epoch()), 1)
	}
	return 0
}

func (o *Outbox) newWatch(ctx context.Context) *watch {
	x, w := o.x, &watch{done: ctx.Done(), deadline: o.deadlineOf(ctx)}
	w.stop = x.shared.host.AfterDone(ctx, func() {
		x.mu.Lock()
		if o.calls.newest == w {
			o.calls.newest = nil
		}
		for c := range w.calls.All() {
			o.abandon(c, core.ContextError(ctx))
		}
		x.Progress()
		x.UnlockAndFlush()
	})
	return w
}
