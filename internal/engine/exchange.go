// Package engine is all that happens to a message between the application and a protocol:
// queueing, calls and their contexts, admission and dispatch. It serves package xio and the
// messenger, on xio sessions and on msgr2.
//
// An Exchange is the engine for one peer. Its Outbox holds requests until its Carrier takes
// them, and keeps the calls. Its Inbox admits what the carrier brings, and its Dispatcher
// hands that to the Owner. One lock guards them all, and the carrier too.
//
// A sender takes room in the queue, with a call's slot, and then memory for its copy. A
// received request takes its throttle, then memory, and then a worker. Nobody waits for one
// of these while holding a later one.
package engine

import (
	"sync"

	"github.com/goxio/goxio/internal/admission"
	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/mempool"
)

// An Owner is the application's side of an exchange. Only RemoteError is called under the lock.
type Owner interface {
	// Inline sees each request first if Options.Inline is set, and reports whether it took it.
	Inline(*Incoming) bool
	// Handle gets the others, on a worker.
	Handle(*Incoming)
	// Complete ends an operation that has a callback. reply is nil for an error or a receipt.
	Complete(callback any, reply *Incoming, err error)
	Place(header []byte, size int) *mempool.Buffer
	RemoteError(core.Verdict) error
}

// An Envelope makes an exchange the messenger's. Such an exchange outlives its carriers, and
// a call can be answered by any message that has its tid. The methods run under the lock.
type Envelope interface {
	// Open checks an arrival's header, and sets its Tid, Priority and Role.
	Open(*Incoming) error
	// Deferral returns the header of the reply to a call that was released unanswered.
	Deferral() []byte
	// Wanted says that a message waits for a carrier. It must only signal.
	Wanted()
	// Queued is for a request that has to wait, and Taken for every one that a carrier takes.
	Queued(m *Outgoing, open bool)
	Taken(m *Outgoing)
}

// Options say how an exchange treats its owner.
type Options struct {
	Inline, Align, Place bool
	Throttle             *admission.Throttle
	// Handlers is how many may run at once. Each also needs a place among Workers, if that is set.
	Handlers int
	Workers  *budget.Budget
	// SendQueue and SendQueueBytes are the room for ordinary requests, and again for urgent ones.
	SendQueue      int
	SendQueueBytes int64
	Envelope       Envelope
}

// A Carrier is a protocol's session with the peer. Its methods are called under the lock.
type Carrier interface {
	// Wake says that Outbox.Take has something. A direct wake may write on this goroutine.
	Wake(direct bool)
	// Lend is Wake for a caller that will next await the port. It may return nil.
	Lend() core.Port
	// Offer may number a request at once, if it is sure to go with the next write, and then does
	// what Lend does. Otherwise it returns 0, and the request is queued.
	Offer(m *Outgoing) (seq uint64, port core.Port)
	// Sealed reports whether it will take nothing more from the Outbox.
	Sealed() bool
	// Reply takes over a reply to one of its calls.
	Reply(m *Outgoing, direct bool)
	// Exposed reports whether the peer may have all of a message that was taken.
	Exposed(seq uint64) bool
	// Withdraw sends no more of it, and tells the peer if it can.
	Withdraw(seq uint64, expired bool)
	// Land gives a large message its memory, or nil if it stays where it was lent. A buffer
	// that the owner chose has no room for padding.
	Land(in *Incoming, buffer *mempool.Buffer, chosen bool)
	// Unwanted says that a large reply will never get memory.
	Unwanted(in *Incoming)
	// Released follows the last release of an arrival, or of started ones that are neighbours by
	// their Held nodes. cost is that of them all.
	Released(first, last *Incoming, cost int64)
	// Settle follows any batch of changes.
	Settle(direct bool)
	// Fail ends the carrier, which then detaches.
	Fail(cause error)
}

// Terms describe a carrier that is in use.
type Terms struct {
	// Replies says that it has replies of its own. Without them a call is answered by its tid,
	// and a receipt by an acknowledgement.
	Replies    bool
	MaxMessage int64
	Traffic    *core.Traffic // gets what is handed on
	Log        *trace.Log
}

// An Exchange joins the parts for one peer.
type Exchange struct {
	// What a sender needs before it can prefetch the rest lies at the start.
	mu      sync.Mutex
	shared  *Shared
	carrier Carrier
	regular bool // the last two reads of its link were both for it, so that it is likely to be in the cache

	Out      Outbox
	In       Inbox
	Dispatch Dispatcher

	flush      core.Port // is written by UnlockAndFlush
	owner      Owner
	opts       Options
	terms      Terms
	lender     transport.Lender
	byteStream bool // the link neither lends nor places
	records    records
	replies    replyLedger
	waits      waitLog
	changed    chan struct{} // nil unless somebody waits
}

// New returns an exchange without a carrier.
func (s *Shared) New(owner Owner, opts Options) *Exchange {
	x := &Exchange{shared: s, owner: owner, terms: Terms{MaxMessage: s.MaxMessage, Traffic: new(core.Traffic)}}
	x.Out.x, x.replies.x = x, x
	x.Dispatch.init(x)
	x.In.init(x)
	x.configure(opts)
	return x
}

// Configure replaces the options of an exchange that has received nothing yet.
func (x *Exchange) Configure(opts Options) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.configure(opts)
}

func (x *Exchange) configure(opts Options) {
	x.opts, x.Dispatch.maxInline = opts, min(maxInline, max(opts.Handlers, 1))
	x.In.requests.gate.SetThrottle(opts.Throttle)
	x.Out.room.setLimits(opts, x.shared.MaxCalls)
	if opts.Workers != nil {
		x.Dispatch.seats = opts.Workers.NewShare(x.Dispatch.seatFree)
	}
}

// Aligns reports whether the last segment of each arrival must start on a page boundary.
func (x *Exchange) Aligns() bool { return x.opts.Align }

// Lasting reports whether the exchange outlives its carriers.
func (x *Exchange) Lasting() bool { return x.opts.Envelope != nil }

// Lock takes the lock of the exchange and its carriers. The application's code never runs under it.
func (x *Exchange) Lock() { x.mu.Lock() }

// Unlock is for a holder that has asked for no direct write.
func (x *Exchange) Unlock() { x.mu.Unlock() }

// Write is for a carrier that has output for port. A direct write is made by UnlockAndFlush, if
// the link is idle. Any other is left to the progress loop, which can combine many.
func (x *Exchange) Write(port core.Port, direct bool) {
	if direct && port.Activity()%2 == 0 {
		x.flush = port
	} else {
		port.Notify()
	}
}

// UnlockAndFlush unlocks, and then makes the direct write that was asked for meanwhile, if any.
func (x *Exchange) UnlockAndFlush() {
	port := x.flush
	if port == nil {
		x.mu.Unlock()
		return
	}
	x.flush = nil
	x.mu.Unlock()
	port.Flush()
}

// Attach makes c the carrier, in place of none. It takes nothing but control messages until
// the Outbox is opened. The caller holds the lock.
func (x *Exchange) Attach(c Carrier, terms Terms) {
	x.carrier = c
	x.SetTerms(terms)
}

// SetTerms is for a carrier that learns them after it is attached. The caller holds the lock.
func (x *Exchange) SetTerms(terms Terms) {
	x.terms = terms
	x.terms.MaxMessage = min(terms.MaxMessage, x.shared.MaxMessage)
}

// SetLink describes the link in use, which may be nil. The caller holds the lock.
func (x *Exchange) SetLink(link *core.LinkInfo) {
	if x.lender, x.byteStream = nil, false; link != nil {
		x.lender, x.byteStream = link.Lender, link.Lender == nil && link.Placer == nil
	}
}

// Carries reports whether c is the carrier. The caller holds the lock.
func (x *Exchange) Carries(c Carrier) bool { return x.carrier == c }

// Detach is for a carrier that has ended, attached or not. It frees all that goes with it,
// calls report with what may have been lost, and only then wakes whoever waits. The caller holds the lock.
func (x *Exchange) Detach(c Carrier, cause error, report func(loss error)) {
	x.In.forget(c)
	if x.carrier != c {
		report(nil)
	} else {
		x.Out.detach(cause, report)
		x.carrier = nil
		x.SetLink(nil)
		x.terms = Terms{MaxMessage: x.shared.MaxMessage, Traffic: new(core.Traffic)}
	}
	x.Progress()
}

// Progress follows any change that may let a message move on. The caller holds the lock,
// and ends with UnlockAndFlush.
func (x *Exchange) Progress() {
	x.Advance()
	x.settle(true)
}

// Advance is Progress for a carrier that is in the middle of a change, and is not called back to settle.
func (x *Exchange) Advance() {
	x.In.advance()
	x.Dispatch.scheduleInline()
	x.Dispatch.summon()
}

func (x *Exchange) resume() {
	x.mu.Lock()
	x.Progress()
	x.UnlockAndFlush()
}

func (x *Exchange) settle(direct bool) {
	x.Out.Serve()
	if x.carrier != nil {
		x.carrier.Settle(direct)
	}
	if x.changed != nil {
		close(x.changed)
		x.changed = nil
	}
	x.Dispatch.checkDrained()
	if x.terms.Log.On() {
		x.TraceWaits()
	}
}

// Changed returns a channel that closes after the next change. The caller holds the lock.
func (x *Exchange) Changed() <-chan struct{} {
	if x.changed == nil {
		x.changed = make(chan struct{})
	}
	return x.changed
}

// Trim makes an idle exchange small again. The caller holds the lock.
func (x *Exchange) Trim() {
	x.dropSpares()
	x.Out.calls.trim()
	x.Dispatch.trim()
}
