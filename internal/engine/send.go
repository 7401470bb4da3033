package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/prefetch"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// This file is the sender's side of an Outbox. Its methods take the lock. Those that block
// are thin loops around those that do not, which a simulation calls.

// Send queues a request, and waits for room if it may. If it fails, the request was not sent
// and has no other outcome. ctx gives a call its deadline, and ends one that has a callback.
func (o *Outbox) Send(ctx context.Context, header []byte, data []mempool.Segment, op *Op, wait bool) error {
	var b body
	if b.header, b.data = header, data; !b.measure() {
		return core.NotSent(b.fault())
	}
	if ctx.Err() != nil {
		return core.NotSent(core.ContextError(ctx))
	}
	if x := o.x; b.plain <= x.shared.Small {
		if x.mu.Lock(); !x.regular && o.retained == 0 {
			prefetch.All(x)
			x.prefetchSpares()
		}
		if !o.unhindered(op, b.size) || !o.room.fits(op.Class) || op.Tid != 0 && o.calls.byTid(op.Tid) != nil {
			if err := o.obstacle(op, b.size); err != nil {
				if x.mu.Unlock(); wait && errors.Is(err, core.ErrNoRoom) {
					return o.sendInTurn(ctx, b.header, b.data, op, true)
				}
				return err
			}
		}
		o.enqueue(ctx, &b, op)
		x.UnlockAndFlush()
		return nil
	}
	return o.sendInTurn(ctx, b.header, b.data, op, wait)
}

func (o *Outbox) sendInTurn(ctx context.Context, header []byte, data []mempool.Segment, op *Op, wait bool) error {
	shared := o.x.shared
	t := shared.tickets.Get().(*Ticket)
	defer shared.tickets.Put(t)
	for {
		if done, err := o.Try(ctx, header, data, op, t); done {
			return err
		}
		if !wait {
			return o.GiveUp(t, nil)
		}
		select {
		case <-t.Ready:
		case <-ctx.Done():
			return o.GiveUp(t, core.ContextError(ctx))
		}
	}
}

// Try takes a request as far as it can get. Unless it is done, call it again when t is
// ready, or give up. The plain slices are copied only once all that they need is reserved.
func (o *Outbox) Try(ctx context.Context, header []byte, data []mempool.Segment, op *Op, t *Ticket) (done bool, err error) {
	var b body
	if b.header, b.data = header, data; !b.measure() {
		return true, core.NotSent(b.fault())
	}
	x, size, plain := o.x, b.size, b.plain
	x.mu.Lock()
	if t.stage == unused {
		t.borrows = o.mayBorrow(op, plain)
	}
	if b.borrows = t.borrows; b.borrows {
		plain = 0
	}
	if err = o.check(op, size); err == nil && !o.reserve(t, op, recordSize+len(header)+size, plain) {
		x.mu.Unlock()
		return false, nil
	}
	if err == nil && t.err != nil {
		err = core.NotSent(t.err)
	}
	var copied int64
	if err == nil && t.buffer != nil {
		x.mu.Unlock()
		g := gather(data, t.buffer)
		defer g.release()
		x.mu.Lock()
		b.data, copied, t.buffer, err = g.data, int64(plain), nil, o.check(op, size)
	}
	if o.tearUp(t); err == nil {
		m := o.enqueue(ctx, &b, op)
		if m.copied = copied; b.borrows {
			op.Waiter.lend(m)
		}
	} else {
		o.copier.done(x, copied)
	}
	o.Serve()
	x.UnlockAndFlush()
	return true, err
}

// reserve puts t in line if it is not, and reports whether it has all that it needs.
func (o *Outbox) reserve(t *Ticket, op *Op, charge, plain int) bool {
	if t.stage == unused {
		t.class, t.slot, t.charge, t.plain = op.Class, op.slot(), int64(charge), plain
		o.room.join(t)
		o.serveSenders()
	}
	select {
	case <-t.Ready:
	default:
	}
	return t.stage == supplied
}

// tearUp takes t out of its line, and gives back what was set aside for it.
func (o *Outbox) tearUp(t *Ticket) {
	switch t.stage {
	case wantsRoom:
		o.room.leave(t)
	case wantsMemory:
		o.copier.leave(t)
	}
	if t.stage >= wantsMemory {
		o.room.add(t, -1)
	}
	if t.buffer != nil {
		t.buffer.Release()
		o.copier.done(o.x, int64(t.plain))
	}
	t.claim = claim{}
}

// GiveUp ends a Try that is not done, and returns its error. cause is nil for a sender that must not wait.
func (o *Outbox) GiveUp(t *Ticket, cause error) (err error) {
	o.x.mu.Lock()
	defer o.x.mu.Unlock()
	switch {
	case cause == nil && t.stage == wantsMemory:
		err = fmt.Errorf("%w: %w", core.ErrNoRoom, mempool.ErrExhausted)
	case cause == nil && o.room.calls+t.slot > o.room.maxCalls:
		err = core.ErrNoCall
	case cause == nil:
		err = core.ErrNoRoom
	case t.stage == wantsMemory:
		err = core.NotSent(o.fault.Explain(fmt.Errorf("%w: %w", mempool.ErrExhausted, cause)))
	default:
		err = core.NotSent(o.fault.Explain(fmt.Errorf("waiting for room in the send queue: %w", cause)))
	}
	o.tearUp(t)
	o.Serve()
	return err
}

// Writable waits until the queue has had room for a call, or never will.
func (o *Outbox) Writable(ctx context.Context) error {
	x, op := o.x, Op{Type: wire.TypeCall}
	t := x.shared.tickets.Get().(*Ticket)
	defer x.shared.tickets.Put(t)
	for {
		x.mu.Lock()
		if o.check(&op, 0) != nil || o.reserve(t, &op, 0, 0) {
			o.tearUp(t)
			o.Serve()
			x.mu.Unlock()
			return nil
		}
		x.mu.Unlock()
		select {
		case <-t.Ready:
		case <-ctx.Done():
			return o.GiveUp(t, core.ContextError(ctx))
		}
	}
}

// Waiter returns one for an Op. Await recycles it.
func (o *Outbox) Waiter() *Waiter { return o.x.shared.waiters.Get().(*Waiter) }

// Await follows the Send of a call that has the waiter w, whose result is sent. It returns the
// reply with one reference.
func (o *Outbox) Await(ctx context.Context, w *Waiter, sent error) (reply *Incoming, err error) {
	if err = sent; err == nil {
		if w.Port != nil {
			w.Port.Await(ctx, w.Done)
		}
		if err = o.wait(ctx, w); w.turn != nil {
			w.turn.Waking.Done()
		}
		o.Reclaim(w)
	}
	reply = w.Reply
	o.x.shared.recycle(w)
	return reply, err
}

// wait looks at the context only if it has to park.
func (o *Outbox) wait(ctx context.Context, w *Waiter) error {
	if w.swept == nil && len(w.Done) == 0 {
		if done := ctx.Done(); done != nil {
			select {
			case <-w.Done:
				return w.Err
			case <-done:
				o.Cancel(w, core.ContextError(ctx))
			}
		}
	}
	<-w.Done
	return w.Err
}

func (s *Shared) recycle(w *Waiter) {
	w.Reply, w.Err, w.Port, w.turn, w.swept = nil, nil, nil, nil, nil
	s.waiters.Put(w)
}

// Buffer returns n bytes that reach the peer with as few copies as the transport allows.
func (o *Outbox) Buffer(ctx context.Context, n int) (*mempool.Buffer, error) {
	o.x.mu.Lock()
	b := o.x.lent(n)
	if o.x.mu.Unlock(); b != nil {
		return b, nil
	}
	return o.x.shared.memory.Pool().Get(ctx, n)
}
