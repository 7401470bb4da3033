package messenger

import (
	"context"
	"errors"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/messenger/internal/wire"
)

// An Op says how Conn.Start reports a message's outcome. Set at most one callback. It runs
// on one of the library's goroutines, or inside MarkDown, and must not block.
type Op struct {
	// OnReply makes the message a call. The reply is valid until it returns, unless retained.
	OnReply func(*Received, error)
	// OnReceipt gets nil once the peer has handled the message; on msgr2, once the peer
	// has acknowledged it or, on a lossy connection, once it is written.
	OnReceipt func(error)
	// NoWait makes Start fail with ErrFull where it would wait for room.
	NoWait bool
}

var (
	errQueueFull    = wire.NotSent(ErrFull)
	errTwoCallbacks = errors.New("an Op cannot have both OnReply and OnReceipt")
)

// Send queues a one-way message, and waits only for room. If the message is lost later,
// Flush says so.
func (c *Conn) Send(ctx context.Context, msg Message) error {
	return c.start(ctx, &msg, Op{}, laneOf(&msg))
}

// TrySend is Send that fails with ErrFull where that would wait.
func (c *Conn) TrySend(msg Message) error {
	return c.start(context.Background(), &msg, Op{NoWait: true}, laneOf(&msg))
}

// Start is Send with a callback for the outcome. After an error the message was not sent
// and there is no callback; otherwise there is exactly one, at the latest when ctx ends.
func (c *Conn) Start(ctx context.Context, msg Message, op Op) error {
	if op.OnReply != nil && op.OnReceipt != nil {
		return wire.NotSent(errTwoCallbacks)
	}
	return c.start(ctx, &msg, op, laneOf(&msg))
}

// Call sends msg and waits for the peer's message with the same tid, which the caller must
// release. A call that the peer never answers lasts until ctx or the session ends.
func (c *Conn) Call(ctx context.Context, msg Message) (*Received, error) {
	w := c.messenger.callers.Get().(*caller)
	defer c.messenger.callers.Put(w)
	if err := c.start(ctx, &msg, w.op, laneOf(&msg)); err != nil {
		return nil, err
	}
	result := <-w.done
	return result.reply, result.err
}

// A caller turns a callback into a return.
type caller struct {
	op   Op
	done chan callResult
}

type callResult struct {
	reply *Received
	err   error
}

func newCaller() any {
	w := &caller{done: make(chan callResult, 1)}
	w.op.OnReply = func(reply *Received, err error) {
		if err == nil {
			reply.Retain()
		}
		w.done <- callResult{reply, err}
	}
	return w
}

// start hands msg straight to the wire if nothing is queued ahead of it and there is room.
func (c *Conn) start(ctx context.Context, msg *Message, op Op, lane lane) error {
	if ctx.Err() != nil {
		return wire.NotSent(core.ContextError(ctx))
	}
	if err := msg.check(); err != nil {
		return wire.NotSent(err)
	}
	c.mu.Lock()
	if c.pumping || !c.up || c.refusal(lane) != nil {
		c.mu.Unlock()
		return c.enqueue(ctx, msg, op, lane)
	}
	p, err := c.track(ctx, msg.Tid, op)
	if p != nil {
		p.lent = true
	}
	c.mu.Unlock()
	if err != nil {
		return wire.NotSent(err)
	}
	if err = c.offer(ctx, msg, p, op.OnReply != nil); err == nil || c.withdraw(p) {
		return nil
	}
	if wire.IsFull(err) {
		return c.enqueue(ctx, msg, op, lane)
	}
	return wire.NotSent(err)
}

// offer gives msg to the wire. If that succeeds, p may already be settled and reused.
func (c *Conn) offer(ctx context.Context, msg *Message, p *pending, call bool) error {
	if p != nil {
		msg.Tid = p.tid
	}
	if msg.Encode != nil {
		encoded, err := msg.encoded(c.Features())
		if err != nil {
			return err
		}
		msg = &encoded
	}
	out := wire.Message{Call: call}
	msg.lower(&out)
	if p == nil {
		ctx = context.Background() // nobody would learn that it was withdrawn
	} else {
		out.Outcome = p
	}
	err := c.session.TrySend(ctx, out)
	if err == nil && c.log.On() {
		c.traceMessage("msg sent", msg)
	}
	return err
}

// withdraw forgets p, which the wire did not take. It reports whether it came too late:
// the context has ended, and the callback has told the sender.
func (c *Conn) withdraw(p *pending) (told bool) {
	if p == nil {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	told, p.lent = p.settled, false
	c.settle(p)
	return told
}

// refusal says why the connection takes no more messages. Replies may go out while it closes.
func (c *Conn) refusal(lane lane) error {
	if c.err == nil && c.closing && lane != laneReply {
		return ErrClosed
	}
	return c.err
}
