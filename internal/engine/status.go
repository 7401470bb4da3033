package engine

import (
	"cmp"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/admission"
	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
)

// A Wait is something that holds up a message.
type Wait struct {
	// For names it in the trace, and Setting what governs it.
	For, Setting string
	// Text completes "waiting for".
	Text string
}

// What an exchange can wait for.
var (
	waitThrottle    = &Wait{"throttle", "Handler.Throttle, or the messenger's Policy", "room in the throttle"}
	waitHeldBytes   = &Wait{"held bytes", "Config.MaxHeldBytes, and look for a missing Release or a slow handler", "the application to release messages"}
	waitPromise     = &Wait{"pool", "Config.Pool", "other huge messages to arrive"}
	waitPool        = &Wait{"pool", "Config.Pool", "memory in the pool"}
	waitHandler     = &Wait{"handlers", "Config.MaxHandlers, or the messenger's Workers", "a handler to return"}
	waitAnswers     = &Wait{"calls", "Config.MaxCalls", "the application to answer calls"}
	waitPeerReplies = &Wait{"replies to be taken", "Config.SendQueueBytes", "the peer to take its replies"}
	waitQueue       = &Wait{"send queue", "Config.SendQueueBytes and SendQueue", "room in the send queue"}
	waitSlot        = &Wait{"calls", "Config.MaxCalls", "the peer to answer calls"}

	gateWaits = [...]*Wait{
		admission.ForThrottle: waitThrottle, admission.ForHeldBytes: waitHeldBytes,
		admission.ForPromise: waitPromise, admission.ForPool: waitPool,
	}
)

// Waiting returns what holds up received requests, or replies; or nil. The caller holds the lock.
func (b *Inbox) Waiting(replies bool) *Wait {
	if replies {
		return gateWaits[b.replies.gate.Waiting()]
	}
	if wait := gateWaits[b.requests.gate.Waiting()]; wait != nil {
		return wait
	}
	x := b.x
	next := x.Dispatch.backlog.First()
	if next == nil {
		next = b.requests.messages.First()
	}
	switch {
	case next == nil:
		return nil
	case x.replies.backedUp(next.Type):
		return waitPeerReplies
	case !x.Dispatch.handlerFree() && !x.opts.Inline || x.Dispatch.awaitsSeat || x.Dispatch.dispatching && next.Ready:
		return waitHandler
	case !x.replies.allows(next.Type):
		return waitAnswers
	case x.Dispatch.backlog.Len() > 0 && !x.Dispatch.handlerFree():
		return waitHandler
	}
	return nil
}

// Waiting returns what holds up senders, or nil. The caller holds the lock.
func (o *Outbox) Waiting() *Wait {
	switch {
	case o.copier.pool != nil:
		return waitPool
	case o.calls.carried >= o.x.shared.MaxCalls && o.x.terms.Replies && o.room.waiters+o.queue.length > 0:
		return waitSlot
	case o.room.waiters+o.copier.waiting.Len() > 0:
		return waitQueue
	}
	return nil
}

// Status is a copy of an exchange's state.
type Status struct {
	Queued                   int   // requests that the carrier has not taken
	RequestBytes, ReplyBytes int64 // kept until acknowledged
	// Calls have no outcome yet. Slots also counts those whose reply is due, and not wanted.
	Calls, Slots int
	// Unhandled says that the peer is not known to have handled every one-way message.
	Unhandled bool

	Undispatched, Unanswered, Handlers int
	Dispatching, AwaitsHandler         bool
	HeldRequests, HeldReplies          int64 // large payloads that no throttle counts
	Throttle                           budget.Usage

	OldestQueued, OldestCall, OldestUndispatched Stamp
}

// Status is called with the lock.
func (x *Exchange) Status() Status {
	o, d := &x.Out, &x.Dispatch
	s := Status{
		Queued: o.queue.length, OldestQueued: o.queue.oldest(), Calls: o.calls.open, Slots: len(o.calls.slots) - o.calls.free.count, Unhandled: o.handled < o.lastOneWay,
		RequestBytes: o.room.used[Ordinary].bytes + o.room.used[Urgent].bytes, ReplyBytes: x.replies.bytes + x.replies.answers,
		Undispatched: d.backlog.Len(), Unanswered: x.replies.unanswered, Handlers: d.running, Dispatching: d.dispatching,
		AwaitsHandler: x.In.Waiting(false) == waitHandler,
		HeldRequests:  x.In.requests.gate.Held(), HeldReplies: x.In.replies.gate.Held(),
	}
	for _, c := range o.calls.slots {
		if c.open || c.carried {
			s.OldestCall = s.OldestCall.Older(c.since)
		}
	}
	if in := d.backlog.First(); in != nil {
		s.OldestUndispatched = in.Since
	}
	if t := x.In.requests.gate.Throttle(); t != nil {
		s.Throttle = t.Usage()
	}
	return s
}

// Wanted reports whether anything waits for the peer: a queued message, a call or a ping. The caller holds the lock.
func (o *Outbox) Wanted() bool { return o.queue.length+o.calls.open+len(o.pings.waiters) > 0 }

// Settled reports whether every call has its outcome, and the peer has handled every one-way
// message; if need be, leaving out answers. The caller holds the lock.
func (o *Outbox) Settled(butAnswers bool) bool {
	if butAnswers {
		return o.room.used[Ordinary].queued+o.room.used[Urgent].queued+o.calls.open == 0 && o.handled >= o.lastOwed
	}
	return o.queue.length+o.calls.open == 0 && o.handled >= o.lastOneWay
}

// OwesOnlyReplies reports whether nothing will happen here until the peer takes its replies. The caller holds the lock.
func (x *Exchange) OwesOnlyReplies() bool {
	return x.replies.backedUp(wire.TypeCall) && x.replies.unanswered+x.Dispatch.running+x.Dispatch.inlineRequests == 0
}

// longWait is how long nothing must move before a wait is logged as a warning.
const longWait = 5 * time.Second

// A waitLog follows the waits of received requests, received replies and senders, and the carrier's two.
type waitLog struct {
	traced [5]TracedWait

	moved   uint64 // see Watch
	movedAt core.Time
	warned  bool
}

// A TracedWait is what the trace last said of one waiter.
type TracedWait struct {
	wait  *Wait
	since core.Time
}

// A waitingCarrier knows of waits that the engine cannot see.
type waitingCarrier interface {
	Waits() (requests, replies, departures *Wait)
}

func (x *Exchange) carrierWaits() (requests, replies, departures *Wait) {
	if c, ok := x.carrier.(waitingCarrier); ok {
		return c.Waits()
	}
	return nil, nil, nil
}

func (x *Exchange) allWaits() [5]*Wait {
	requests, replies, departures := x.carrierWaits()
	return [5]*Wait{x.In.Waiting(false), x.In.Waiting(true), x.Out.Waiting(), cmp.Or(replies, requests), departures}
}

// callsWait returns the wait that is likeliest to hold up this end's calls, or nil.
func (x *Exchange) callsWait() *Wait {
	_, replies, departures := x.carrierWaits()
	return cmp.Or(x.In.Waiting(true), replies, departures, x.Out.Waiting())
}

// TraceWaits logs the waits that have begun or ended. The caller holds the lock, and has seen that tracing is on.
func (x *Exchange) TraceWaits() {
	for i, wait := range x.allWaits() {
		x.TraceWait(&x.waits.traced[i], wait)
	}
}

// TraceWait says what one waiter waits for now, or nil. The caller holds the lock.
func (x *Exchange) TraceWait(old *TracedWait, wait *Wait) {
	log := x.terms.Log
	if wait == old.wait || !log.On() {
		return
	}
	now := x.shared.host.Now()
	if old.wait != nil {
		log.Trace("wait over", zap.String("for", old.wait.For), zap.Duration("waited", now-old.since))
	}
	if *old = (TracedWait{wait, now}); wait != nil {
		log.Trace("waiting", zap.String("for", wait.For), zap.String("setting", wait.Setting))
	}
}

// Watch warns, once, of the waits during which nothing has moved for long. It reports whether it
// should be called again in a second or so. The caller holds the lock.
func (x *Exchange) Watch(now core.Time) (again bool) {
	w, waits := &x.waits, x.allWaits()
	if moved := x.terms.Traffic.MessagesIn + x.Out.taken; moved != w.moved || w.movedAt == 0 {
		w.moved, w.movedAt, w.warned = moved, now, false
	}
	if waits == [len(waits)]*Wait{} {
		w.movedAt = 0
		return false
	}
	if w.warned || now-w.movedAt < longWait {
		return !w.warned
	}
	w.warned = true
	for _, wait := range waits {
		if wait != nil {
			log := x.terms.Log
			log.Warn("still waiting", zap.String("for", wait.For), zap.String("setting", wait.Setting),
				zap.Duration("waited", now-w.movedAt), zap.String("remote", log.PeerAddress()))
		}
	}
	return false
}
