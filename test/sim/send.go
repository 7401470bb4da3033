package sim

import (
	"context"
	"errors"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/test/sim/virtual"
)

func (w *world) burst() {
	if e := w.someEnd(); e != nil {
		if e.send(1 + w.Rand.IntN(12)); e.wasUp && w.OneIn(5) {
			for range 1 + w.Rand.IntN(2) {
				e.openStream()
			}
		}
		if peer := e.peer(); peer != nil && peer.wasUp && w.OneIn(2) {
			if peer.send(1 + w.Rand.IntN(12)); w.OneIn(4) {
				e.expose(peer)
			}
		}
	}
}

// maxSenders is how many of an end's goroutines may wait to send in the storm.
const maxSenders = 3

// send submits n more messages, as room allows. Some in a row share a context that ends early.
func (e *end) send(n int) {
	w := e.w
	ctx := context.Background()
	for e.backlog += n; e.backlog > 0 && e.submitting < maxSenders; {
		if w.OneIn(3) {
			ctx = w.someContext()
		}
		e.backlog--
		limit := usualSize
		if !e.isMessenger() && w.OneIn(4) {
			limit = maxSize
		}
		kind := pick(w, wire.TypeSend, wire.TypeSend, wire.TypeReceipt, wire.TypeCall, wire.TypeCall)
		if e.submit(e.newMessage(ctx, kind, w.newContent(limit))); w.OneIn(12) {
			e.flush()
		}
	}
	e.checkBounds()
}

func (w *world) someContext() context.Context {
	if w.healedAt == 0 && w.OneIn(4) {
		return w.NewContext(w.UpTo(pick(w, 2*w.latency, 10*w.latency, 50*time.Millisecond)), w.OneIn(3))
	}
	return context.Background()
}

// submit is a goroutine that sends m, and waits for room if it must.
func (e *end) submit(m *message) {
	w, op := e.w, engine.Op{Type: m.kind, Priority: m.priority, Tid: m.tid}
	if m.priority == urgent {
		op.Class = engine.Urgent
	}
	if m.kind == wire.TypeCall && w.OneIn(3) {
		op.Waiter, m.blocks = engine.NewWaiter(), true
	} else if m.kind != wire.TypeSend {
		op.Callback = m
	}
	ticket := engine.NewTicket()
	e.submitting++
	var try func(waited bool)
	try = func(waited bool) {
		done, err := e.try(m, func(header []byte, data []mempool.Segment) (bool, error) {
			return e.x.Out.Try(m.ctx, header, data, &op, ticket)
		})
		if !done && m.ctx.Err() == nil {
			w.Counts["waits for room"]++
			w.When(func() bool { return len(ticket.Ready) > 0 || m.ctx.Err() != nil }, func() { try(true) })
			return
		}
		if !done {
			err = e.x.Out.GiveUp(ticket, m.ctx.Err())
		}
		if e.submitting--; err != nil {
			w.require(errors.Is(err, core.ErrNotSent) && e.role == nil, "%v is refused with %q", m, err)
			m.concluded, m.err = true, err
		} else if op.Waiter != nil {
			e.call(m, op.Waiter)
		}
		if waited {
			e.send(0)
		}
	}
	try(false)
}

// try keeps m's record if send takes it. It may be handled before send returns; but a send
// that does not take it lets nothing else run.
func (e *end) try(m *message, send func([]byte, []mempool.Segment) (bool, error)) (done bool, err error) {
	m.label(len(e.sent))
	e.sent = append(e.sent, m)
	m.spoil = e.w.lend(&m.content, func(header []byte, data []mempool.Segment) { done, err = send(header, data) })
	if !done || err != nil {
		e.sent = e.sent[:m.id]
	}
	if !m.blocks || !done || err != nil {
		m.spoil()
	}
	return done, err
}

func (e *end) call(m *message, waiter *engine.Waiter) {
	if waiter.Port != nil {
		waiter.Port.Await(m.ctx, waiter.Done)
	}
	e.wait(m.ctx, waiter, func() {
		e.x.Out.Reclaim(waiter)
		m.spoil()
		if e.conclude(m, waiter.Reply, waiter.Err); waiter.Reply != nil {
			e.releaseLater(m, waiter.Reply)
		}
	})
}

// wait is a blocked caller.
func (e *end) wait(ctx context.Context, waiter *engine.Waiter, then func()) {
	if ctx, ok := ctx.(*virtual.Context); ok {
		ctx.OnEnd(func() { e.w.Go(func() { e.x.Out.Cancel(waiter, ctx.Err()) }) })
	}
	e.w.When(func() bool { return len(waiter.Done) > 0 }, then)
}

func (e *end) flush() {
	w, ctx := e.w, context.Background()
	if w.healedAt == 0 && w.OneIn(4) {
		ctx = w.NewContext(w.UpTo(10*w.latency), false)
	}
	waiter, covered := engine.NewWaiter(), e.sent
	e.flushes++
	e.x.Out.StartFlush(waiter)
	e.wait(ctx, waiter, func() {
		if e.flushes--; waiter.Err != nil {
			e.sawLoss = e.sawLoss || e.ending != nil
			e.checkFailure(ctx, "a flush", waiter.Err)
			return
		}
		w.Counts["flushes"]++
		for _, m := range covered {
			switch {
			case m.finished || m.mayBeAbandoned() || m.answers:
			case !e.isMessenger() || e.ending == nil:
				w.require(false, "a flush succeeds before %v is handled", m)
			case m.kind == wire.TypeSend: // the messenger reports a loss once
				w.After(5*time.Millisecond, func() { w.require(e.sawLoss, "no flush reports that %v is lost", m) })
			}
		}
	})
}

func (e *end) Complete(callback any, reply *engine.Incoming, err error) {
	m, isRequest := callback.(*message)
	if !isRequest {
		callback.(func(error))(err)
		return
	}
	if e.w.OneIn(10) {
		e.w.pause(2 * e.w.latency)
	}
	if e.conclude(m, reply, err); reply != nil && (e.role != nil || e.w.OneIn(4)) {
		reply.Ref().Retain()
		e.releaseLater(m, reply)
	}
}

func (e *end) releaseLater(m *message, reply *engine.Incoming) {
	release := func() {
		e.w.require(m.reply.matches(reply), "the reply to %v changed while it was held", m)
		reply.Ref().Release()
	}
	if r := e.role; r != nil {
		e.w.When(func() bool { return !r.hoards }, release)
	} else {
		e.w.After(e.w.UpTo(5*e.w.latency), release)
	}
}
