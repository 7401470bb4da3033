package engine

import (
	"fmt"

	"github.com/goxio/goxio/internal/admission"
	"github.com/goxio/goxio/internal/chain"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
)

// A line holds arrivals, in order, until they are whole and have their memory.
type line struct {
	messages chain.List[Incoming]
	unlanded *Incoming // the first large one without memory
	gate     admission.Gate
}

func (l *line) push(in *Incoming) {
	if l.messages.Push(&in.node, in); in.Large && l.unlanded == nil {
		l.unlanded = in
	}
}

func (l *line) remove(in *Incoming) {
	if in == l.unlanded {
		l.passUnlanded()
	}
	l.messages.Remove(&in.node)
}

func (l *line) passUnlanded() {
	in := l.unlanded.node.Next()
	for in != nil && !in.Large {
		in = in.node.Next()
	}
	l.unlanded = in
}

// first returns the oldest message if it can leave the line, and otherwise nil.
func (l *line) first() *Incoming {
	if in := l.messages.First(); in != nil && in.Ready && in != l.unlanded {
		return in
	}
	return nil
}

// An Inbox admits what a carrier brings. Replies have a line of their own, so that they pass
// requests that nobody will admit yet. Its methods are for the carrier, which holds the lock.
type Inbox struct {
	x                 *Exchange
	requests, replies line
	since             Stamp     // of the read in hand
	waiting           int64     // the cost of the requests that have yet to start
	placing           *Incoming // waits for Owner.Place
	blocked           bool      // the first request waits for the peer, or for a budget
	discarding        error     // why requests are dropped as they come
}

func (b *Inbox) init(x *Exchange) {
	b.x = x
	b.requests.gate = admission.NewGate(x.shared.memory, false, x.shared.MaxHeld, x.Dispatch.resumeSoon)
	b.replies.gate = admission.NewGate(x.shared.memory, true, x.shared.MaxHeld, x.Dispatch.resumeSoon)
}

// Begin precedes the arrivals of one Input. It reports whether they can stay in the read buffer.
func (b *Inbox) Begin(turn *core.Turn) (inPlace bool) {
	b.since = b.x.shared.stamp()
	return b.x.Dispatch.follow(turn) && !turn.Transient && !b.x.opts.Align
}

// Open has the envelope, if there is one, read a message's header.
func (b *Inbox) Open(in *Incoming) error {
	if b.x.opts.Envelope == nil {
		return nil
	}
	return b.open(in)
}

func (b *Inbox) open(in *Incoming) error {
	if in.Void || in.Failed || in.Type == wire.TypeReply && len(in.Header) == 0 && b.answersReceipt(in) {
		return nil
	}
	err := b.x.opts.Envelope.Open(in)
	if err == nil && in.Role == Payload && !b.x.Carries(in.Carrier) {
		err = wire.Violation("messenger message out of turn")
	}
	return err
}

func (b *Inbox) answersReceipt(reply *Incoming) bool {
	c := b.x.Out.callOf(reply)
	return c == nil || c.kind == wire.TypeReceipt
}

// Arrive takes over a message. Those of one lane come in order.
func (b *Inbox) Arrive(in *Incoming) {
	x := b.x
	x.Out.heard = true
	switch {
	case in.Type != wire.TypeReply && b.requests.messages.Len() == 0 && b.passesLine(in):
	case in.Type == wire.TypeReply || !x.terms.Replies && in.Tid != 0 && x.Out.Awaits(in.Tid):
		if in.Large || b.replies.messages.Len() > 0 || !in.Ready || !b.inTurn(in) {
			b.replies.push(in)
		} else {
			b.answer(in)
		}
	case in.Role == Signal && in.Ready && !in.Large && x.replies.allows(in.Type):
		x.Dispatch.startInline(in)
	default:
		in.setWaiting(true)
		b.requests.push(in)
	}
}

// passesLine hands on a request that has nothing to wait for in an empty line, and reports whether it did.
func (b *Inbox) passesLine(in *Incoming) bool {
	x, d := b.x, &b.x.Dispatch
	if !in.Ready || in.Large || in.Void || in.Role != Payload || b.discarding != nil || b.replies.messages.Len() > 0 || x.Out.calls.tids > 0 && b.isAnswer(in) {
		return false
	}
	if !x.opts.Inline {
		in.setWaiting(true)
		d.queue(in)
		return true
	}
	gate := &b.requests.gate
	if d.inlineRequests >= d.maxInline || !x.replies.allows(in.Type) ||
		gate.Throttle() != nil && (gate.Waiting() != admission.Nothing || !gate.Enter(in.claimAt(gate), in.Size, false)) {
		return false
	}
	d.startInline(in)
	return true
}

// inTurn keeps an answer that came among requests from overtaking those that inline code has
// yet to see, unless they are blocked.
func (b *Inbox) inTurn(reply *Incoming) bool {
	if reply.Type == wire.TypeReply || !b.x.opts.Inline {
		return true
	}
	first := b.requests.messages.First()
	return b.x.Dispatch.inlineRequests == 0 && (first == nil || first.Seq > reply.Seq || b.blocked)
}

func (b *Inbox) answer(reply *Incoming) {
	out := &b.x.Out
	if reply.Type == wire.TypeReply {
		reply.start()
		out.answer(out.callOf(reply), reply)
	} else if reply.Void {
		reply.release()
	} else if !b.answerByTid(reply) {
		reply.Large = false // it has its memory
		b.requests.push(reply)
	}
}

func (b *Inbox) answerByTid(in *Incoming) bool {
	c := b.x.Out.awaiting(in.Tid)
	if c != nil {
		in.start()
		in.finish()
		b.x.Out.conclude(c, in, nil)
	}
	return c != nil
}

// advance does all that needs none of the application's code.
func (b *Inbox) advance() {
	if b.replies.messages.Len() > 0 {
		b.advanceReplies()
	}
	if b.blocked = false; b.requests.messages.Len() > 0 {
		if b.advanceRequests(); b.replies.messages.Len() > 0 {
			b.advanceReplies()
		}
	}
}

func (b *Inbox) advanceReplies() {
	for l := &b.replies; ; {
		for l.unlanded != nil && b.landReply(l.unlanded) {
			l.passUnlanded()
		}
		in := l.first()
		if in == nil || !b.inTurn(in) {
			return
		}
		l.remove(in)
		b.answer(in)
	}
}

func (b *Inbox) landReply(in *Incoming) bool {
	if c := b.x.Out.callOf(in); in.Type == wire.TypeReply && !in.Void && (c == nil || !c.open) {
		in.Carrier.Unwanted(in)
		in.Cancel(nil)
	}
	gate := &b.replies.gate
	return in.Void || gate.Enter(in.claimAt(gate), in.Size, true) && b.land(in, gate)
}

// land gives memory to a large message that has entered its gate.
func (b *Inbox) land(in *Incoming, gate *admission.Gate) bool {
	if b.x.opts.Place && !in.asked {
		if b.placing == nil {
			b.placing = in
			in.refs++
		}
		return false
	}
	buffer, chosen := in.chosen, in.chosen != nil
	if in.chosen = nil; !chosen && in.Room > 0 {
		var err error
		if buffer, err = gate.Allocate(&in.claim, in.Room); err != nil {
			b.x.Dispatch.failSoon(in.Carrier, fmt.Errorf("receiving %d bytes: %w", in.Room, err))
		}
		if buffer == nil {
			return false
		}
	}
	in.Carrier.Land(in, buffer, chosen)
	return true
}

// place lets the owner choose where a message lands. It is called without the lock.
func (b *Inbox) place(in *Incoming) {
	header, _ := in.Parts()
	buffer := b.x.owner.Place(header, in.Size)
	b.x.mu.Lock()
	defer b.x.mu.Unlock()
	if in.hasExtras = true; buffer != nil && in.Void {
		buffer.Release()
	} else {
		in.chosen = buffer
	}
}

func (b *Inbox) advanceRequests() {
	for l := &b.requests; ; {
		for l.unlanded != nil && b.landRequest(l.unlanded) {
			l.passUnlanded()
		}
		in := l.first()
		if in == nil {
			b.blocked = l.unlanded != nil && l.unlanded == l.messages.First() && b.placing == nil
			return
		}
		if !b.handOn(in) {
			return
		}
	}
}

// landRequest lets a request that can start wait for what it needs. One that cannot gets only what is spare.
func (b *Inbox) landRequest(in *Incoming) bool {
	if in.Void {
		return true
	}
	l := &b.requests
	if in.gate == &b.replies.gate || in == l.messages.First() && b.isAnswer(in) {
		return b.landAnswer(in)
	}
	claim := in.claimAt(&l.gate)
	var entered bool
	if claim.Due() || in == l.messages.First() && b.x.Dispatch.couldStart(in) {
		entered = l.gate.Enter(claim, in.Size, true)
	} else {
		entered = l.gate.EnterEarly(claim, in.Size, true, b.x.Out.awaitsTids())
	}
	return entered && b.land(in, &l.gate)
}

func (b *Inbox) isAnswer(in *Incoming) bool {
	return !in.Void && in.Type == wire.TypeSend && in.Tid != 0 && b.x.Out.Awaits(in.Tid)
}

// landAnswer admits it as the reply that it is, though after those in their own line. While one
// of those waits, it holds nothing: that might be what the other waits for.
func (b *Inbox) landAnswer(in *Incoming) bool {
	gate := &b.replies.gate
	yields := gate.Busy(&in.claim)
	if in.gate != gate || yields {
		in.leaveGate()
	}
	return !yields && gate.Enter(in.claimAt(gate), in.Size, true) && b.land(in, gate)
}

// handOn takes the first request out of the line, unless it must wait there.
func (b *Inbox) handOn(in *Incoming) bool {
	x, l, d := b.x, &b.requests, &b.x.Dispatch
	answers := b.isAnswer(in)
	inline := x.opts.Inline || in.Role == Signal
	switch {
	case b.discarding != nil:
		l.remove(in)
		in.drop(b.discarding)
	case answers && d.inlineRequests > 0:
		return false
	case answers:
		l.remove(in)
		b.answerByTid(in)
	case !inline:
		l.remove(in)
		d.queue(in)
	case !d.mayStartInline(in):
		return false
	default:
		in.early = in.Large && in.claim.Entered() && !in.claim.Due()
		if b.blocked = !b.admit(in, l.gate.Busy(&in.claim)); b.blocked {
			return false
		}
		l.remove(in)
		d.startInline(in)
	}
	return true
}

// admit gives a request that is about to start its place in the throttle, if the peer takes
// its replies. One that took memory as able to start must, or it would hold that for good.
func (b *Inbox) admit(in *Incoming, yield bool) bool {
	gate := &b.requests.gate
	must := in.Large && in.claim.Due() && b.x.replies.unanswered < b.x.shared.MaxCalls
	if !must && !b.x.replies.allows(in.Type) {
		if gate.StopWaiting(&in.claim); !in.Large {
			in.leaveGate()
		}
		return false
	}
	if in.Void || in.Role == Signal || in.gate == &b.replies.gate || !in.Large && gate.Throttle() == nil {
		return true
	}
	return (!yield || in.claim.Entered()) && gate.Enter(in.claimAt(gate), in.Size, false)
}

func (in *Incoming) leaveGate() {
	if in.gate != nil {
		in.gate.Leave(&in.claim)
		in.gate = nil
	}
}

// drop is for a request that no handler will see. Its caller is told.
func (in *Incoming) drop(cause error) {
	in.fail([]byte(wire.Text(cause.Error())))
	in.release()
}

// Truncate drops the arrivals of c that are not ready, which the peer will send again.
func (b *Inbox) Truncate(c Carrier) {
	for _, l := range [...]*line{&b.requests, &b.replies} {
		for in := range l.messages.All() {
			if in.Carrier == c && !in.Ready {
				l.remove(in)
				in.dropPayload()
				in.Discard()
			}
		}
	}
}

// forget is for a carrier that has ended. Replies that arrived whole still end their calls,
// and a lasting exchange still handles the requests that need nothing more of the carrier.
func (b *Inbox) forget(c Carrier) {
	b.Truncate(c)
	for in := range b.replies.messages.All() {
		if in.Carrier != c {
			continue
		}
		if in.gate != nil {
			in.gate.StopWaiting(&in.claim)
		}
		if in.Large && in.Room > 0 && !in.Void { // it was lent, and cannot stay there
			c.Land(in, admission.Heap(in.Room), false)
		}
		b.replies.remove(in)
		b.answer(in)
	}
	keeps := b.x.Lasting() && c == b.x.carrier
	for in := range b.requests.messages.All() {
		if keeps = keeps && in != b.requests.unlanded; in.Carrier == c && !keeps {
			b.requests.remove(in)
			in.dropPayload()
			in.Discard()
		}
	}
	if !b.x.Lasting() {
		b.x.Dispatch.dropBacklog(func(in *Incoming) { in.Discard() })
	}
}

// Discard drops the requests that no handler has started on; if forGood, also those still to come.
func (b *Inbox) Discard(cause error, forGood bool) {
	x := b.x
	x.mu.Lock()
	if forGood {
		b.discarding = cause
	}
	x.Dispatch.dropBacklog(func(in *Incoming) { in.drop(cause) })
	for in := range b.requests.messages.All() {
		if in.orphan {
			b.requests.remove(in)
			in.drop(cause)
		}
	}
	x.Progress()
	x.UnlockAndFlush()
}

// SetThrottle applies t to the requests that have yet to be admitted. It takes the lock.
func (b *Inbox) SetThrottle(t *admission.Throttle) {
	b.x.mu.Lock()
	b.requests.gate.SetThrottle(t)
	b.x.Progress()
	b.x.UnlockAndFlush()
}

// lookAhead is how many requests may wait for a worker while more are wanted behind them.
const lookAhead = 1024

// Hungry reports whether more requests would be of use now: all that have come have started,
// or inline code or a waiting caller may be after one that is still to come.
func (b *Inbox) Hungry() bool {
	x := b.x
	waiting := x.Dispatch.backlog.Len()
	return !b.blocked && (waiting == 0 || waiting < lookAhead && (x.opts.Inline || x.Out.calls.tids > 0))
}

// Congested is for a carrier whose only flow control is to stop reading. While a caller waits
// it goes on, up to window or lookAhead, so that answers pass what is blocked.
func (b *Inbox) Congested(window int64) bool {
	x := b.x
	if x.Out.awaitsTids() {
		return b.waiting >= window && x.Dispatch.backlog.Len()+b.requests.messages.Len() >= lookAhead
	}
	return b.waiting >= window || b.blocked || b.requests.gate.Waiting() != admission.Nothing || x.Dispatch.backlog.Len() >= lookAhead
}

// Stalled reports whether a request may be waiting for the peer to take its replies.
func (b *Inbox) Stalled() bool { return b.blocked || b.x.Dispatch.backlog.Len() > 0 }

// SetDialled says whether this end dialled the carrier's link.
func (b *Inbox) SetDialled(dialled bool) { b.x.replies.dialled = dialled }
