package engine

import (
	"math"

	"github.com/goxio/goxio/internal/admission"
	"github.com/goxio/goxio/internal/chain"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/mempool"
)

// A Ticket is a sender's place in line: first for room in the queue, and then, if it has
// large plain slices, for memory to copy them into. What it gets is set aside for it.
type Ticket struct {
	// Ready has a value when Outbox.Try may get further.
	Ready chan struct{}
	claim
}

type claim struct {
	node    chain.Node[Ticket]
	stage   stage
	order   uint64
	class   Class
	slot    int // 1 for a call or a receipt
	charge  int64
	plain   int  // bytes to copy
	borrows bool // in place of copying
	buffer  *mempool.Buffer
	err     error // from the pool
}

type stage uint8

const (
	unused stage = iota
	wantsRoom
	wantsMemory // from here on, it has room
	supplied
)

// NewTicket returns a ticket that is in no line.
func NewTicket() *Ticket { return &Ticket{Ready: make(chan struct{}, 1)} }

func (t *Ticket) signal() {
	select {
	case t.Ready <- struct{}{}:
	default:
	}
}

// A room bounds the requests of each class, from their reservation until the peer has them.
// It does not look at a message's size, so that small ones cannot starve a large one.
type room struct {
	maxQueued int
	maxBytes  int64
	maxCalls  int

	used [Urgent + 1]struct {
		queued int
		bytes  int64
	}
	calls int

	// A one-way message does not wait behind a call that lacks only a slot.
	waiting [Urgent + 1][2]chain.List[Ticket] // by class and slot
	waiters int
	orders  uint64
}

func (r *room) setLimits(opts Options, maxCalls int) {
	r.maxQueued, r.maxBytes, r.maxCalls = opts.SendQueue, opts.SendQueueBytes, maxCalls
	if opts.Envelope != nil {
		r.maxCalls = math.MaxInt // its calls wait for their slots in the queue
	}
}

// fits reports whether any kind of request does.
func (r *room) fits(class Class) bool {
	used := &r.used[class&Urgent]
	return r.calls < r.maxCalls && used.queued < r.maxQueued && used.bytes < r.maxBytes
}

// lack returns why a request does not fit, or nil.
func (r *room) lack(class Class, slot int) error {
	switch used := &r.used[class]; {
	case r.calls+slot > r.maxCalls:
		return core.ErrNoCall
	case used.queued >= r.maxQueued || used.bytes >= r.maxBytes:
		return core.ErrNoRoom
	}
	return nil
}

func (r *room) add(t *Ticket, sign int) {
	used := &r.used[t.class]
	used.queued, used.bytes, r.calls = used.queued+sign, used.bytes+int64(sign)*t.charge, r.calls+sign*t.slot
}

func (r *room) join(t *Ticket) {
	r.waiters++
	r.orders++
	t.stage, t.order = wantsRoom, r.orders
	r.waiting[t.class][t.slot].Push(&t.node, t)
}

func (r *room) leave(t *Ticket) {
	r.waiters--
	r.waiting[t.class][t.slot].Remove(&t.node)
}

// next reserves room for the longest waiter that fits, and returns it; or nil.
func (r *room) next() (first *Ticket) {
	for class := range r.waiting {
		for slot := range r.waiting[class] {
			if t := r.waiting[class][slot].First(); t != nil && r.lack(t.class, slot) == nil && (first == nil || t.order < first.order) {
				first = t
			}
		}
	}
	if first != nil {
		r.leave(first)
		r.add(first, +1)
	}
	return first
}

func (r *room) signalAll() {
	for class := range r.waiting {
		for slot := range r.waiting[class] {
			for t := range r.waiting[class][slot].All() {
				t.signal()
			}
		}
	}
}

// A copier finds memory for the tickets that have room, in their order.
type copier struct {
	waiting chain.List[Ticket]
	pool    *admission.PoolWait
	bytes   int64 // that it has found, and the peer has yet to take
}

func (c *copier) serve(x *Exchange) {
	for t := c.waiting.First(); t != nil; t = c.waiting.First() {
		if t.buffer, t.err = c.find(x, t.plain); t.buffer == nil && t.err == nil {
			return
		}
		if c.waiting.Remove(&t.node); t.buffer != nil {
			c.bytes += int64(t.plain)
			x.shared.memory.AddCopies(int64(t.plain))
		}
		t.stage = supplied
		t.signal()
	}
}

// find returns nil if the sender must wait: for the pool, or for the peer to take earlier copies.
// One copy at a time can lie outside the pool, so that no sender waits for another peer, or for a handler.
// For a lasting exchange any number can, since its queue must fill while its peer is away.
func (c *copier) find(x *Exchange, n int) (*mempool.Buffer, error) {
	memory := x.shared.memory
	if c.pool == nil {
		if b := x.lent(n); b != nil {
			return b, nil
		}
		switch {
		case x.Lasting():
			return memory.ForRequest(n), nil
		case memory.MayCopy(n):
		case c.bytes == 0:
			return admission.Heap(n), nil
		default:
			return nil, nil
		}
	}
	b, err := memory.Get(n, &c.pool, x.Dispatch.resumeSoon)
	if c.pool != nil && c.bytes == 0 && memory.HoldsArrivals() {
		admission.Stop(&c.pool)
		return admission.Heap(n), nil
	}
	return b, err
}

func (c *copier) leave(t *Ticket) {
	if c.waiting.First() == t {
		admission.Stop(&c.pool)
	}
	c.waiting.Remove(&t.node)
}

func (c *copier) done(x *Exchange, bytes int64) {
	c.bytes -= bytes
	x.shared.memory.AddCopies(-bytes)
}

// lent returns memory that the peer can read in place, or nil.
func (x *Exchange) lent(n int) *mempool.Buffer {
	if x.lender == nil || n <= x.shared.Small {
		return nil
	}
	return x.lender.Alloc(n)
}
