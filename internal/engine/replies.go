package engine

import "github.com/goxio/goxio/internal/wire"

const (
	// While all peers' large replies are crowdedAt times the limit for one, or fill their part of
	// the pool, that limit is crowdedFactor times lower.
	crowdedAt     = 4
	crowdedFactor = 64
	// Answers by tid travel behind their sender's requests. So two ends that ask each other would
	// stop each other for good, if the one that dialled did not go on this many times longer.
	diallerFactor = 64
	// ackSlack is how many replies may wait for an acknowledgement that is merely lazy.
	ackSlack = 128
)

// A replyLedger counts what the peer is owed. A peer that does not take its replies gets no
// new request started, and so no more of them.
type replyLedger struct {
	x          *Exchange
	unanswered int   // calls and receipts that have started
	count      int   // replies that the carrier has
	bytes      int64 // of those
	answers    int64 // bytes of answers by tid
	asked      bool  // this end has sent a request
	dialled    bool
}

func (r *replyLedger) add(m *Outgoing) {
	if r.change(m, m.charge); m.Size >= CopyBelow && r.x.Dispatch.inlineRequests > 1 && r.backedUp(wire.TypeCall) {
		r.x.Dispatch.halted.Store(true)
	}
}

func (r *replyLedger) remove(m *Outgoing) { r.change(m, -m.charge) }

func (r *replyLedger) change(m *Outgoing, bytes int64) {
	if m.class == Answer {
		r.answers += bytes
	} else {
		r.bytes += bytes
	}
	if m.Size > r.x.shared.Small {
		r.x.shared.memory.AddReplies(bytes)
	}
}

func (r *replyLedger) limit(held int64) int64 {
	limit := r.x.shared.ReplyBytes
	if held >= limit/crowdedFactor && r.x.shared.memory.Replies() >= min(r.x.shared.memory.Part(), crowdedAt*limit) {
		return limit/crowdedFactor + 1
	}
	return limit
}

// backedUp reports whether the peer must take replies before a request of type t starts.
func (r *replyLedger) backedUp(t wire.Type) bool {
	if r.answers > 0 && r.answers >= r.answerLimit() && r.x.carrier != nil && !r.x.carrier.Sealed() {
		return true
	}
	return t != wire.TypeSend && (r.count >= r.x.shared.MaxCalls+ackSlack || r.bytes >= r.limit(r.bytes))
}

func (r *replyLedger) answerLimit() int64 {
	if r.asked && r.dialled {
		return diallerFactor * r.x.shared.ReplyBytes
	}
	return r.limit(r.answers)
}

// allows reports whether a request of type t may start.
func (r *replyLedger) allows(t wire.Type) bool {
	return r.surelyAllows() > 0 || r.allowsMore(t)
}

// surelyAllows returns how many requests may start, by a quick count that errs on the low side.
func (r *replyLedger) surelyAllows() int {
	if r.bytes+r.answers >= r.x.shared.fewReplies {
		return 0
	}
	return r.x.shared.MaxCalls - r.unanswered - r.count
}

func (r *replyLedger) allowsMore(t wire.Type) bool {
	return !r.backedUp(t) && (t == wire.TypeSend || r.unanswered < r.x.shared.MaxCalls)
}
