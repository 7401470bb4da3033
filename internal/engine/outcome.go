package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
)

// This file gives calls their outcomes.

// conclude gives an open call its outcome, and takes over the reference to reply.
func (o *Outbox) conclude(c *call, reply *Incoming, err error) {
	d := &o.x.Dispatch
	if w := c.waiter; w != nil {
		if w.Reply, w.Err, w.call = reply, err, nil; reply != nil {
			reply.MoveOut()
		}
		if d.woken++; d.following != nil && d.following.MayRun {
			w.turn = d.following
			w.turn.Waking.Add(1)
		}
		w.Done <- struct{}{}
	} else {
		t := d.addTask(reply)
		t.callback, t.err = c.callback, err
	}
	o.calls.close(c)
	o.vacate(c)
}

// vacate frees c's slot if nobody needs it any more.
func (o *Outbox) vacate(c *call) {
	if !c.open && !c.carried {
		o.calls.free.put(c, &c.nextSpare)
		o.room.calls--
	}
}

// letGo is for a call that the carrier is done with.
func (o *Outbox) letGo(c *call) {
	c.carried = false
	o.vacate(c)
	o.countLetGo(1)
}

func (o *Outbox) countLetGo(count int) {
	if o.calls.carried -= count; o.calls.carried == 0 && o.x.terms.Replies && o.lastOneWay <= o.handled {
		o.Handled(o.taken) // its reply says that a call was handled
	}
	if free := o.x.shared.MaxCalls - o.calls.carried; o.queue.length > 0 && free > 0 && free <= count {
		o.x.carrier.Wake(false)
	}
}

// CallOf returns the number of the request that a reply answers, or 0 if it fits none.
func (o *Outbox) CallOf(reply *Incoming) uint64 {
	if c := o.callOf(reply); c != nil {
		return c.seq
	}
	return 0
}

func (o *Outbox) callOf(reply *Incoming) *call {
	if reply.Carrier != o.x.carrier {
		return nil
	}
	return o.calls.bySlot(reply.Slot, reply.Detail)
}

// awaiting returns the call that a message with this tid would answer, or nil.
func (o *Outbox) awaiting(tid uint64) *call {
	if c := o.calls.byTid(tid); c != nil && c.queued == nil {
		return c
	}
	return nil
}

// awaitsTids reports whether any call's answer will come among the peer's requests.
func (o *Outbox) awaitsTids() bool {
	return o.calls.tids > 0 && (!o.x.terms.Replies || o.calls.open > o.calls.carried)
}

// Awaits reports whether a call waits for a message with this tid.
func (o *Outbox) Awaits(tid uint64) bool { return o.awaiting(tid) != nil }

// answer ends the call that one of the carrier's own replies is for. c is nil if there is none.
func (o *Outbox) answer(c *call, reply *Incoming) {
	if c == nil {
		reply.release()
		return
	}
	switch {
	case !c.open:
	case reply.Failed && c.deadline != 0 && o.x.shared.host.Now() >= c.deadline:
		// The handler gave up at the deadline. The caller's context is about to say so.
	case reply.Failed:
		o.conclude(c, nil, o.x.owner.RemoteError(reply.verdict()))
	case c.kind == wire.TypeReceipt || reply.Role == Deferral && c.tid == 0:
		o.conclude(c, nil, nil)
	case reply.Role != Deferral:
		o.conclude(c, reply, nil)
		reply = nil
	}
	if o.letGo(c); reply != nil {
		reply.release()
	}
}

// abandon fails an open call now, and tells the peer if it has heard of it.
func (o *Outbox) abandon(c *call, cause error) {
	// A cancellation's cause may be that some other deadline passed.
	exposed, expired := c.queued == nil, errors.Is(cause, context.DeadlineExceeded) && !errors.Is(cause, context.Canceled)
	cause = o.explain(cause)
	if m := c.queued; m != nil {
		o.discard(m)
	} else if c.carried {
		c.expired, exposed = expired, o.x.carrier.Exposed(c.seq)
		o.x.carrier.Withdraw(c.seq, c.expired)
	}
	o.conclude(c, nil, core.Failure(exposed, cause))
}

// explain adds to a call's cause of failure the link's fault or, to a timeout, what holds the exchange up.
func (o *Outbox) explain(cause error) error {
	if o.fault.First == nil && errors.Is(cause, context.DeadlineExceeded) {
		if wait := o.x.callsWait(); wait != nil {
			return fmt.Errorf("%w; waiting for %s: see %s", cause, wait.Text, wait.Setting)
		}
	}
	return o.fault.Explain(cause)
}

// abandonAll fails the calls that match, in the order in which they were taken or queued.
func (o *Outbox) abandonAll(cause error, match func(*call) bool) {
	calls := slices.DeleteFunc(slices.Clone(o.calls.slots), func(c *call) bool { return !c.open || !match(c) })
	order := func(c *call) uint64 {
		if c.queued != nil {
			return o.taken + c.queued.arrival
		}
		return c.seq
	}
	slices.SortFunc(calls, func(a, b *call) int { return cmp.Compare(order(a), order(b)) })
	for _, c := range calls {
		o.abandon(c, cause)
	}
}

// Abandoned yields the numbers of the calls that the peer should be told to drop, and whether they expired.
func (o *Outbox) Abandoned() iter.Seq2[uint64, bool] {
	return func(yield func(uint64, bool) bool) {
		for _, c := range o.calls.slots {
			if c.carried && !c.open && !yield(c.seq, c.expired) {
				return
			}
		}
	}
}

// Cancel ends a blocked caller's or flusher's wait, unless it has ended.
func (o *Outbox) Cancel(w *Waiter, cause error) {
	x := o.x
	x.mu.Lock()
	if w.call != nil {
		o.abandon(w.call, cause)
	} else {
		o.cancelPing(w, cause)
		o.cancelFlush(w, cause)
	}
	x.Progress() // its reply may be waiting for memory, ahead of others
	x.UnlockAndFlush()
}

// FailFast has calls and receipts fail, or stop failing, for want of a link. The caller holds the lock.
func (o *Outbox) FailFast(on bool) {
	if o.failingFast = on; on {
		o.abandonAll(core.ErrUnreachable, func(*call) bool { return true })
		o.endPings(len(o.pings.waiters), core.ErrUnreachable)
		o.signalSenders()
	}
}

// Loss returns nil if the peer is known to have handled every request whose sender still
// cares, and otherwise the outcome that fits them all. The caller holds the lock.
func (o *Outbox) Loss() (outcome func(cause error) error) {
	if o.queue.length > 0 && !o.x.Lasting() {
		outcome = core.NotSent
	}
	for _, c := range o.calls.slots {
		if c.open && c.carried {
			if outcome = core.NotSent; o.x.carrier.Exposed(c.seq) {
				return core.Unknown
			}
		}
	}
	if oneWay := o.oneWayLoss(); oneWay != nil {
		return oneWay
	}
	return outcome
}

func (o *Outbox) oneWayLoss() (outcome func(cause error) error) {
	for seq := o.handled + 1; seq <= o.lastOwed; seq++ {
		if outcome = core.NotSent; o.x.carrier.Exposed(seq) {
			return core.Unknown
		}
	}
	return outcome
}

// detach fails all that the carrier had taken, and the rest too unless another may follow.
func (o *Outbox) detach(cause error, report func(loss error)) {
	var loss error
	if outcome := o.Loss(); outcome != nil {
		loss = outcome(cause)
	}
	lasting := o.x.Lasting()
	if o.fault = (core.Fault{}); !lasting { // cause says it all
		for m := range o.queue.all() {
			o.x.discharge(m)
		}
		o.ended, o.refusal = true, cause
	}
	if report(loss); lasting { // whose calls speak for themselves
		loss = nil
		if outcome := o.oneWayLoss(); outcome != nil {
			loss = outcome(cause)
		}
	}
	o.lost, o.open, o.failingFast = cmp.Or(o.lost, loss), false, false
	o.abandonAll(cause, func(c *call) bool { return c.queued == nil || c.queued.class == Control })
	for _, c := range o.calls.slots {
		if c.carried {
			c.carried = false
			o.vacate(c)
		}
	}
	o.calls.carried, o.taken, o.handled, o.lastOneWay, o.lastOwed = 0, 0, 0, 0, 0
	if o.RepeatPings(); !lasting {
		o.end(cause)
	}
	o.restartFlushes()
}

// Reject fails all that is queued.
func (o *Outbox) Reject(cause error) {
	o.x.mu.Lock()
	o.reject(cause)
	o.x.Progress()
	o.x.UnlockAndFlush()
}

// End is Reject for good. The first cause stands.
func (o *Outbox) End(cause error) {
	o.x.mu.Lock()
	if !o.ended {
		o.end(cause)
	}
	o.x.Progress()
	o.x.UnlockAndFlush()
}

func (o *Outbox) end(cause error) {
	o.ended, o.refusal = true, cause
	o.reject(cause)
	o.endPings(len(o.pings.waiters), cause)
	o.calls.setNewest(nil)
	o.signalSenders()
}

func (o *Outbox) reject(cause error) {
	for o.queue.length > 0 {
		o.refuse(o.queue.first(true), cause)
	}
}

// refuse fails a queued message. Without a call, the next flush reports it.
func (o *Outbox) refuse(m *Outgoing, cause error) {
	if m.call != nil {
		o.abandon(m.call, cause)
		return
	}
	if o.lost == nil && m.class != Answer {
		o.lost = core.NotSent(cause)
	}
	o.discard(m)
}
