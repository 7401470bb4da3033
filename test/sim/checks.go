package sim

import (
	"context"
	"errors"
	"fmt"

	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/nexus"
	"github.com/goxio/goxio/session"
)

// maxCost is more than any one message takes of a window or a send queue.
const maxCost = maxSize + 1000

// mayBeAbandoned reports whether the sender may have been told already that m failed, while its session lived.
func (m *message) mayBeAbandoned() bool {
	return m.kind != wire.TypeSend && (m.ctx.Err() != nil || m.from.ep.cfg.FailFastAfter > 0 || m.size > usualSize)
}

// conclude holds promises 1 and 3 against the outcome of a call or a receipt.
func (e *end) conclude(m *message, reply *engine.Incoming, err error) {
	w := e.w
	w.require(!m.concluded, "%v ends twice", m)
	m.concluded, m.err, m.endedAt = true, err, w.Now()
	w.record([]byte{byte(e.id), byte(m.id)})
	w.require((reply != nil) == (err == nil && m.kind == wire.TypeCall), "%v ends with the reply %v and the error %v", m, reply, err)
	switch {
	case err == nil && reply != nil && reply.Type != wire.TypeReply:
		w.Counts["answers by tid"]++
		w.require(m.answer != nil && !m.answer.seen && m.answer.matches(reply), "%v gets an answer that is not its own", m)
		m.reply, m.answer.seen, m.answer.finished = &m.answer.content, true, true
	case err == nil:
		w.require(m.finished, "%v succeeds before it is handled", m)
		w.require(reply == nil || m.reply != nil && m.reply.matches(reply), "%v gets a reply that its handler did not give", m)
	case errors.Is(err, errRemote):
		w.require(m.finished && m.reply == nil && m.kind == wire.TypeCall, "%v gets an error that its handler did not give", m)
	case errors.Is(err, core.ErrTooLarge) && m.size > usualSize:
	default:
		e.checkFailure(m.ctx, m.String(), err)
	}
}

// checkFailure wants one outcome, and a cause that really happened.
func (e *end) checkFailure(ctx context.Context, what string, err error) {
	w := e.w
	w.require(errors.Is(err, core.ErrNotSent) != errors.Is(err, core.ErrOutcomeUnknown), "%s fails with no one outcome: %v", what, err)
	switch {
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		w.Counts["cancellations"]++
	case e.ep.cfg.FailFastAfter > 0 && errors.Is(err, core.ErrUnreachable):
		w.Counts["fast failures"]++
	default:
		w.require(e.ending != nil && errors.Is(err, e.ending.Err), "%s fails for no reason: %v", what, err)
	}
}

// checkEnding allows a session to end only for a reason that the promises name.
func (e *end) checkEnding() {
	w, cause, peer := e.w, e.ending.Err, e.peer()
	if e.ending.Loss == nil && !e.isMessenger() { // whose queue outlives the session
		for _, m := range e.sent {
			w.require(m.finished || m.mayBeAbandoned(), "%v ends without reporting that %v was not handled", e, m)
		}
	}
	switch {
	case e.aborted, e.s.Peer().Lossy, errors.Is(cause, core.ErrTooLarge):
	case !e.wasUp:
		w.require(e.ep.hasty || !errors.Is(cause, core.ErrUnreachable), "%v never reaches a peer that is there: %v", e, cause)
	case peer.peer() != e: // the accept was lost
	case e.ep.hasty && errors.Is(cause, core.ErrResumeExpired):
		w.Counts["expiries"]++
	case errors.Is(cause, core.ErrPeerRestarted):
		w.Counts["restarts recognised"]++
		w.require(peer.ep.dead, "%v reports a restart that did not happen", e)
	case e.ending.Orderly:
		w.Counts["orderly ends"]++
		w.require(e.closed || peer.closed, "%v ends in order, and nobody closed it", e)
		w.require(e.ending.Loss == nil, "%v ends in order with a loss: %v", e, e.ending.Loss)
	default:
		w.require(peer.ending != nil && peer.endedAt <= e.endedAt, "%v ends while its peer lives: %v", e, cause)
		w.require(!peer.ending.Orderly || peer.aborted || !e.up || !peer.up,
			"%v fails although its peer closed in order, over a healthy link: %v", e, cause)
		w.require(!e.dials || !peer.ep.dead || !errors.Is(cause, core.ErrResumeExpired), "%v does not recognise a restart: %v", e, cause)
	}
}

// checkHistory runs last, when no message can arrive any more.
func (e *end) checkHistory() {
	var reached map[uint16]int
	if peer := e.peer(); peer != nil && peer.peer() == e {
		reached = peer.reached
	}
	for _, m := range e.sent {
		e.w.require(m.concluded || m.kind == wire.TypeSend, "%v never ends", m)
		e.w.require(!m.seen || !errors.Is(m.err, core.ErrNotSent), "%v is reported as not sent, and was handled", m)
		e.w.require(m.seen || m.answers || m.id >= reached[m.priority] || m.err != nil && m.mayBeAbandoned(), "%v is lost", m)
	}
}

// checkBounds holds promise 4 against what the application sees, and now and then against a snapshot.
func (e *end) checkBounds() {
	w, cfg, limits := e.w, &e.ep.cfg, &e.ep.limits
	w.require(e.running <= e.opts.Handlers && e.unanswered <= limits.MaxCalls, "%v has too many handlers or unanswered calls", e)
	w.require(int64(e.ep.throttled) <= e.ep.throttleMessages, "the handlers of %v hold more than their throttle", e)
	if !w.OneIn(16) {
		return
	}
	s := session.Inspect(e.s)
	for _, l := range [...]session.Lane{s.Requests, s.Replies} {
		w.require(l.Window <= cfg.MaxWindow && l.Held >= 0 && l.Held <= cfg.MaxWindow+maxCost && l.LargeHeld <= max(limits.MaxHeld, maxSize),
			"%v holds too much: %+v", e, l)
	}
	if !e.isMessenger() { // whose urgent messages and answers have room of their own
		w.require(s.Calls <= limits.MaxCalls && s.Requests.QueuedBytes <= e.opts.SendQueueBytes+maxCost &&
			s.Replies.QueuedBytes <= limits.ReplyBytes+int64(limits.MaxCalls)*maxCost, "%v queues too much: %+v", e, s)
	}
}

// drained says what is still in flight, if anything is.
func (w *world) drained() string {
	if problem := w.streamsDrained(); problem != "" {
		return problem
	}
	for _, e := range w.ends {
		if problem := e.drained(); problem != "" {
			if problem = fmt.Sprintf("%v %s\n%+v", e, problem, session.Inspect(e.s)); e.peer() != nil {
				problem += fmt.Sprintf("\nits peer is %v\n%+v", e.peer(), session.Inspect(e.peer().s))
			}
			return problem
		}
	}
	for _, p := range w.ports {
		if !p.closed && (p.placer != nil && len(p.placer.grants) > 0 || p.lender != nil && len(p.lender.loans) > 0) {
			return fmt.Sprintf("the link of %s to %v keeps a grant or a loan", p.ep.name, p.info.Remote)
		}
	}
	for _, ep := range w.endpoints {
		for _, u := range [...]budget.Usage{ep.throttle.Usage(), ep.workers.Usage()} {
			if u.Count != 0 || u.Bytes != 0 || u.Waiting != 0 {
				return fmt.Sprintf("the throttle or the workers of %s have %+v", ep.name, u)
			}
		}
		if n := ep.Pool.Stats().Buffers; n != 0 {
			return fmt.Sprintf("%d buffers of the pool of %s are held", n, ep.name)
		}
	}
	if w.buffers != 0 {
		return fmt.Sprintf("%d of the application's buffers are held", w.buffers)
	}
	return ""
}

func (e *end) drained() string {
	if e.backlog+e.submitting+e.flushes > 0 {
		return fmt.Sprintf("waits to send %d messages, and for %d flushes", e.backlog+e.submitting, e.flushes)
	}
	for _, m := range e.sent {
		if m.holds > 0 || m.kind != wire.TypeSend && !m.concluded || m.kind == wire.TypeSend && !m.finished && e.ending == nil {
			return fmt.Sprintf("waits for %v", m)
		}
	}
	if e.ending != nil {
		return ""
	}
	s := session.Inspect(e.s)
	if s.State != session.Online || e.closed || e.peer().ending != nil || s.Calls+s.Unanswered+s.Handlers != 0 {
		return "is not at rest"
	}
	peer := session.Inspect(e.peer().s)
	for _, l := range [...][2]session.Lane{{s.Requests, peer.Requests}, {s.Replies, peer.Replies}} {
		if own := l[0]; own.QueuedBytes != 0 || own.Held != 0 || own.LargeHeld != 0 || own.Acknowledged != own.Numbered {
			return "keeps messages"
		}
		if l[0].Credit != l[1].Window {
			return fmt.Sprintf("has a credit of %d, for a window of %d", l[0].Credit, l[1].Window)
		}
	}
	return ""
}

// deserted says what is left after every session has closed, if anything is.
func (w *world) deserted() string {
	for _, e := range w.ends {
		if e.ending == nil {
			return fmt.Sprintf("%v does not end\n%+v", e, session.Inspect(e.s))
		}
	}
	for _, ep := range w.endpoints {
		if links := nexus.Inspect(ep.links); len(links) > 0 {
			return fmt.Sprintf("%s keeps links: %+v", ep.name, links)
		}
		if accepted, windows := ep.table.Usage(); accepted != 0 || windows != 0 {
			return fmt.Sprintf("%s keeps %d tokens and %d bytes of windows", ep.name, accepted, windows)
		}
	}
	for _, p := range w.ports {
		if !p.closed {
			return fmt.Sprintf("a port of %s is open", p.ep.name)
		}
	}
	if w.Run(3 * patience); w.Pending() > 0 {
		return "something still waits, or sets timers"
	}
	return w.drained()
}
