package messenger

import (
	"context"
	"fmt"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/messenger/internal/wire"
)

// This file tracks the messages whose senders wait for an outcome. Conn.mu guards all of
// it, and callbacks run after that is released.

// A pending is a call or a receipt. The first of its answer, its wire's verdict, its
// context and the end of its session settles it.
type pending struct {
	conn *Conn
	op   Op
	tid  uint64

	entry   *entry // set while the message is in the send queue
	lent    bool   // the wire has it, or is being offered it: it must not be reused yet
	settled bool

	chain      *pending // in a bucket of the call table, or in the free list
	watch      *watch
	prev, next *pending // among those of its watch
}

// A verdict is a callback that is due.
type verdict struct {
	op  Op
	err error
}

func (v verdict) report() {
	switch {
	case v.op.OnReply != nil:
		v.op.OnReply(nil, v.err)
	case v.op.OnReceipt != nil:
		v.op.OnReceipt(v.err)
	}
}

func reportAll(verdicts []verdict) {
	for _, v := range verdicts {
		v.report()
	}
}

// track returns nil for a message whose outcome nobody awaits.
func (c *Conn) track(ctx context.Context, tid uint64, op Op) (*pending, error) {
	switch {
	case op.OnReply == nil && op.OnReceipt == nil:
		return nil, nil
	case op.OnReply != nil && tid == 0:
		for tid == 0 || c.calls.find(tid) != nil {
			c.lastTid++
			tid = c.lastTid
		}
	case op.OnReply != nil && c.calls.find(tid) != nil:
		return nil, fmt.Errorf("another call on this connection has tid %d", tid)
	}
	p := c.spare
	if p == nil {
		p = &pending{conn: c}
	}
	c.spare, p.chain = p.chain, nil
	p.op, p.tid, p.settled = op, tid, false
	if op.OnReply != nil {
		c.calls.insert(p)
	}
	if done := ctx.Done(); done != nil {
		c.watchOf(ctx, done).add(p)
	}
	return p, nil
}

// settle takes p out of every table, and returns its callbacks the first time.
func (c *Conn) settle(p *pending) (op Op) {
	if !p.settled {
		op, p.op, p.settled = p.op, Op{}, true
		if op.OnReply != nil {
			c.calls.remove(p)
			c.noteProgress()
		}
		if w := p.watch; w != nil {
			w.remove(p)
			c.retire(w)
		}
	}
	if !p.lent {
		p.entry, p.chain, c.spare = nil, c.spare, p
	}
	return op
}

// Finish implements wire.Outcome.
func (p *pending) Finish(err error) {
	c := p.conn
	c.mu.Lock()
	p.lent = false
	if err == nil && p.op.OnReply != nil {
		if c.err == nil { // the answer will come by its tid
			c.mu.Unlock()
			return
		}
		err = wire.Unknown(c.err)
	}
	op := c.settle(p)
	c.mu.Unlock()
	verdict{op, err}.report()
}

// Answer implements wire.Outcome.
func (p *pending) Answer(h wire.Header, reply wire.Inbound) {
	c := p.conn
	c.mu.Lock()
	p.lent = false
	op := c.settle(p)
	c.mu.Unlock()
	c.answer(op, h, reply)
}

func (c *Conn) answer(op Op, h wire.Header, reply wire.Inbound) {
	if op.OnReply != nil {
		r := c.receive(h, reply, nil)
		op.OnReply(r, nil)
		r.delivered()
	}
}

// awaited returns the call that a message with this tid would answer.
func (c *Conn) awaited(tid uint64) *pending {
	if p := c.calls.find(tid); p != nil && p.entry == nil {
		return p
	}
	return nil
}

// abandonCalls fails the calls that the wire is done with, whose answers cannot come now.
func (c *Conn) abandonCalls(cause error) (verdicts []verdict) {
	for _, p := range c.calls.all() {
		if !p.lent && p.entry == nil {
			verdicts = append(verdicts, verdict{c.settle(p), wire.Unknown(cause)})
		}
	}
	return verdicts
}

// A watch ends the operations that share one context. The newest watch stays while it is
// empty, so that a run of calls under one context allocates nothing.
type watch struct {
	done  <-chan struct{}
	stop  func() bool
	first *pending
}

func (c *Conn) watchOf(ctx context.Context, done <-chan struct{}) *watch {
	old := c.newestWatch
	if old != nil && old.done == done {
		return old
	}
	w := c.watches[done]
	if w == nil {
		w = c.newWatch(ctx)
	}
	c.newestWatch = w
	c.retire(old)
	return w
}

func (c *Conn) newWatch(ctx context.Context) *watch {
	w := &watch{done: ctx.Done()}
	w.stop = context.AfterFunc(ctx, func() { c.expire(w, core.ContextError(ctx)) })
	c.watches[w.done] = w
	return w
}

func (c *Conn) retire(w *watch) {
	if w != nil && w != c.newestWatch && w.first == nil && c.watches[w.done] == w {
		w.stop()
		delete(c.watches, w.done)
	}
}

func (c *Conn) expire(w *watch, cause error) {
	var verdicts []verdict
	c.mu.Lock()
	if c.newestWatch == w {
		c.newestWatch = nil
	}
	for p := w.first; p != nil; p = w.first {
		if e := p.entry; e != nil {
			c.queue.remove(e)
			verdicts = append(verdicts, c.reject(e, c.explain(cause)))
		} else {
			verdicts = append(verdicts, verdict{c.settle(p), wire.Unknown(c.explain(cause))})
		}
	}
	c.retire(w)
	c.mu.Unlock()
	reportAll(verdicts)
}

func (w *watch) add(p *pending) {
	if p.watch, p.next = w, w.first; p.next != nil {
		p.next.prev = p
	}
	w.first = p
}

func (w *watch) remove(p *pending) {
	if p.prev == nil {
		w.first = p.next
	} else {
		p.prev.next = p.next
	}
	if p.next != nil {
		p.next.prev = p.prev
	}
	p.watch, p.prev, p.next = nil, nil, nil
}
