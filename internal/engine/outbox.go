package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
)

// An Op says how a request is sent, and who learns its outcome.
type Op struct {
	Type     wire.Type // send, receipt or call
	Class    Class
	Priority uint16
	Flags    wire.Flags // FlagMetadata, if the header ends in some
	Patience Patience
	// Tid, unless zero, lets any message that has it answer the call.
	Tid uint64
	// A call or a receipt has a Waiter, or else a Callback for Owner.Complete.
	Waiter   *Waiter
	Callback any
	// Draft, if set, is what the message was encoded from, for Features.
	Draft    Draft
	Features uint64
}

func (op *Op) slot() int {
	if op.Type == wire.TypeSend {
		return 0
	}
	return 1
}

// ErrTidInUse says that another open call has an Op's tid.
var ErrTidInUse = errors.New("another call on this connection has tid")

// An Outbox holds requests from their submission to their outcome. The carrier takes each
// only when it can write it, so that priorities and cancellations act until then.
type Outbox struct {
	x        *Exchange
	retained int // requests that were taken, and are not yet acknowledged
	queue    queue
	control  *Outgoing
	room     room
	copier   copier
	calls    callTable
	flushes  []flush
	pings    pings
	sweeper  sweeper
	timeouts uint8 // counts blocking calls that have one, and wraps

	open        bool   // the carrier takes requests
	features    uint64 // of the peer, while it does
	failingFast bool
	fault       core.Fault
	refusal     error // why it takes no new request
	ended       bool  // nor any answer
	lost        error

	// The carrier numbers what it takes. Only handled speaks for one-way messages, of which
	// all but answers are owed.
	taken, handled, lastOneWay, lastOwed uint64

	heard bool // a message has arrived since the last direct write
	crowd bool // the last batch of replies woke several callers
}

// check returns why a request cannot be taken, however much room there is.
func (o *Outbox) check(op *Op, size int) error {
	switch limit := o.x.terms.MaxMessage; {
	case o.refusal != nil && (o.ended || op.Class < Answer):
		return core.NotSent(o.refusal)
	case op.Class == Control && o.x.carrier == nil:
		return core.NotSent(core.ErrClosed)
	case op.Draft != nil && o.open && op.Features != o.features:
		return ErrStaleDraft
	case int64(size) > limit:
		return core.NotSent(core.TooLarge(size, limit))
	case o.failingFast && op.Type != wire.TypeSend, op.Patience != Patient && o.fault.First != nil:
		return core.NotSent(o.fault.Explain(core.ErrUnreachable))
	case op.Type == wire.TypeCall && op.Tid != 0 && o.calls.byTid(op.Tid) != nil:
		return core.NotSent(fmt.Errorf("%w %d", ErrTidInUse, op.Tid))
	}
	return nil
}

// unhindered reports whether nothing at all stands in a request's way.
func (o *Outbox) unhindered(op *Op, size int) bool {
	return o.refusal == nil && !o.failingFast && op.Patience == Patient && op.Draft == nil && op.Class <= Urgent && int64(size) <= o.x.terms.MaxMessage && o.room.waiters == 0
}

// obstacle returns why a request that needs no copy into a buffer cannot be queued now, or nil.
func (o *Outbox) obstacle(op *Op, size int) error {
	err := o.check(op, size)
	if err == nil && op.Class <= Urgent {
		o.Serve()
		err = o.room.lack(op.Class, op.slot())
	}
	return err
}

// enqueue takes a request that has its room.
func (o *Outbox) enqueue(ctx context.Context, b *body, op *Op) *Outgoing {
	m := o.x.newOutgoing(op.Type, op.Class, b)
	if m.Flags = op.Flags; op.Draft != nil {
		m.setDraft(op)
	}
	alone := o.heard || o.retained+o.queue.length+o.calls.open == 0
	if o.heard = false; op.Class <= Urgent {
		o.room.used[op.Class].bytes += m.charge
		o.x.replies.asked = true
	} else if op.Class == Answer {
		o.x.replies.add(m)
	}
	if op.Type != wire.TypeSend {
		o.track(ctx, m, op)
	}
	var seq uint64
	var port core.Port
	if o.open && o.queue.length == 0 && op.Draft == nil && op.Class != Control && o.calls.carried < o.x.shared.MaxCalls {
		seq, port = o.x.carrier.Offer(m)
	}
	if seq != 0 {
		o.hand(m, seq)
	} else {
		port = o.push(m, op.Priority)
	}
	if port != nil {
		o.announce(port, op, alone)
	}
	return m
}

// announce sees to the write of a request. That is made at once, unless more messages are
// likely to follow that could share it. alone says that none is under way, or one has just arrived.
func (o *Outbox) announce(port core.Port, op *Op, alone bool) {
	x, direct := o.x, alone && !o.crowd
	if op.Class == Answer {
		direct = x.Dispatch.last()
	}
	if op.Waiter != nil && direct && o.calls.open == 1 && !x.opts.Place {
		op.Waiter.Port = port
	} else {
		x.Write(port, direct && !x.Dispatch.dispatching)
	}
}

// push has a request wait for the carrier, and returns the port to tell.
func (o *Outbox) push(m *Outgoing, priority uint16) core.Port {
	if m.class == Control {
		o.control = m
		return o.x.carrier.Lend()
	}
	if o.queue.push(m, priority); m.class <= Urgent {
		o.room.used[m.class].queued++
	}
	if o.x.Lasting() && (!o.open || o.queue.length > 1) {
		o.x.opts.Envelope.Queued(m, o.open)
	}
	if !o.open {
		o.want()
		return nil
	}
	return o.x.carrier.Lend()
}

func (o *Outbox) want() {
	if envelope := o.x.opts.Envelope; envelope != nil && o.queue.length == 1 {
		envelope.Wanted()
	}
}

// Open lets the carrier take requests for a peer with these features, and fails those that
// are too large for it. It returns false while a draft needs Revise. The caller holds the lock.
func (o *Outbox) Open(features uint64) bool {
	x := o.x
	if o.stale(features) != nil {
		return false
	}
	for _, m := range slices.Collect(o.queue.all()) {
		if limit := x.terms.MaxMessage; int64(m.Size) <= limit {
			continue
		}
		cause := core.TooLarge(m.Size, x.terms.MaxMessage)
		if m.call == nil && !x.Lasting() { // the messages behind it must not pass for all
			x.carrier.Fail(cause)
			return true
		}
		o.refuse(m, cause)
	}
	o.open, o.features = true, features
	x.carrier.Wake(false)
	return true
}

// IsOpen reports whether a carrier takes requests. The caller holds the lock.
func (o *Outbox) IsOpen() bool { return o.open }

// Refuse takes no new request from now on. Answers still go out. The caller holds the lock.
func (o *Outbox) Refuse(cause error) {
	if o.refusal == nil {
		o.refusal = cause
		o.signalSenders()
	}
}

// SetFault says why the link is down, for the errors of operations. The caller holds the lock.
func (o *Outbox) SetFault(fault core.Fault) {
	if o.fault = fault; fault.First != nil {
		o.failImpatient()
	}
}

// Fault returns what SetFault set. The caller holds the lock.
func (o *Outbox) Fault() core.Fault { return o.fault }

// Holds reports whether any message has yet to be taken. The caller holds the lock.
func (o *Outbox) Holds() bool { return o.queue.length > 0 || o.control != nil }

// Next returns the request that Take would, or nil. Like all that follows, it is for the
// carrier, which holds the lock.
func (o *Outbox) Next() *Outgoing {
	if o.control != nil || !o.open {
		return o.control
	}
	for {
		m := o.queue.first(o.calls.carried < o.x.shared.MaxCalls || !o.x.terms.Replies)
		if m == nil || m.call == nil || !o.dropIfEnded(m.call) {
			return m
		}
	}
}

// Take hands over m, which Next returned, as number seq. Call Serve after the last.
func (o *Outbox) Take(m *Outgoing, seq uint64) {
	o.hand(m, seq)
	o.dequeue(m)
}

// hand is for a request that the carrier has numbered.
func (o *Outbox) hand(m *Outgoing, seq uint64) {
	m.Seq, o.taken = seq, seq
	if o.retained++; o.x.Lasting() {
		o.x.opts.Envelope.Taken(m)
	}
	if c := m.call; c != nil {
		c.queued, c.carried, c.seq = nil, true, seq
		if o.calls.carried++; o.x.terms.Replies {
			m.call = nil
		}
	} else if o.lastOneWay = seq; m.class != Answer {
		o.lastOwed = seq
	} else if !o.x.terms.Replies {
		o.x.replies.remove(m) // an ack may be stuck behind requests, so being written must do
		m.charge = 0
	}
}

func (o *Outbox) dequeue(m *Outgoing) {
	if m == o.control {
		o.control = nil
		return
	}
	if o.queue.remove(m); m.class <= Urgent {
		o.room.used[m.class].queued--
	}
	if m.draft != nil {
		m.draft.Release()
		m.draft = nil
	}
	if len(o.flushes) > 0 {
		o.leftQueue(m)
	}
}

// discard drops a message that is still queued.
func (o *Outbox) discard(m *Outgoing) {
	if m.call != nil {
		m.call.queued, m.call = nil, nil
	}
	o.dequeue(m)
	o.x.discharge(m)
	o.x.records.outgoing.keep(m, &m.nextSpare)
}

// Acknowledge forgets requests or replies that the peer has.
func (o *Outbox) Acknowledge(messages ...*Outgoing) {
	x := o.x
	for _, m := range messages {
		switch {
		case !m.short || m.call != nil:
			o.acknowledge(m)
		case m.class == laneReply:
			x.replies.count--
			x.replies.bytes -= m.charge
		case m.class == Ordinary:
			o.retained--
			o.room.used[Ordinary].bytes -= m.charge
		default:
			o.acknowledge(m)
		}
		x.records.outgoing.keep(m, &m.nextSpare)
	}
}

func (o *Outbox) acknowledge(m *Outgoing) {
	if c := m.call; c != nil {
		if c.open && c.kind == wire.TypeReceipt {
			o.conclude(c, nil, nil)
		}
		o.letGo(c)
		m.call = nil
	}
	if m.class == laneReply {
		o.x.replies.count--
	} else {
		o.retained--
	}
	o.x.discharge(m)
}

// Forget is for one that the carrier still has after it has detached.
func (o *Outbox) Forget(m *Outgoing) {
	m.call = nil
	o.Acknowledge(m)
}

// Calling reports whether the carrier has a call that awaits its reply.
func (o *Outbox) Calling() bool { return o.calls.carried > 0 }

// NeedsAck reports whether only an acknowledgement can make room now, for requests or for replies.
func (o *Outbox) NeedsAck(replies bool) bool {
	if replies {
		return o.x.replies.bytes >= o.x.replies.limit(o.x.replies.bytes)
	}
	return max(o.room.used[Ordinary].bytes, o.room.used[Urgent].bytes) >= o.room.maxBytes
}

// Serve gives waiting senders what has come free.
func (o *Outbox) Serve() {
	if o.room.waiters+o.copier.waiting.Len() > 0 {
		o.serveSenders()
	}
}

func (o *Outbox) serveSenders() {
	for t := o.room.next(); t != nil; t = o.room.next() {
		if t.plain > o.x.shared.Small {
			t.stage = wantsMemory
			o.copier.waiting.Push(&t.node, t)
		} else {
			t.stage = supplied
			t.signal()
		}
	}
	o.copier.serve(o.x)
}

func (o *Outbox) signalSenders() {
	o.room.signalAll()
	for t := range o.copier.waiting.All() {
		t.signal()
	}
}
