package messenger

import (
	"context"
	"errors"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	frames "github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/messenger/entity"
)

// An Op says how Conn.Start reports a message's outcome. Set at most one callback. It runs
// on one of the library's goroutines, and must not block.
type Op struct {
	// OnReply makes the message a call. The reply is valid until it returns, unless retained.
	OnReply func(*Received, error)
	// OnReceipt gets nil once the peer has handled the message; on msgr2, once the peer
	// has acknowledged it or, on a lossy connection, once it is written.
	OnReceipt func(error)
	// NoWait makes Start fail with ErrFull where it would wait for room.
	NoWait bool
	// FailFast fails with xio.ErrUnreachable if the connection is down, or goes down before an
	// answer or receipt, in place of waiting for it to come back.
	FailFast bool
	// Metadata travels beside the message, for Received.Metadata: a trace context, say. It may have
	// 4,070 bytes. Ceph's wires do not carry it, and a peer that is too old does not get it.
	Metadata []byte
}

var (
	errTwoCallbacks = errors.New("an Op cannot have both OnReply and OnReceipt")
	errCallback     = errors.New("CallWith takes an Op without callbacks")
)

// apply sets what op says besides its callbacks.
func (op *Op) apply(submission *engine.Op) {
	if op.FailFast {
		submission.Patience = engine.Impatient
	}
	if len(op.Metadata) > 0 {
		submission.Flags = frames.FlagMetadata
	}
}

// Send queues a one-way message, and waits only for room. If the message is lost later,
// Flush says so.
func (c *Conn) Send(ctx context.Context, msg Message) error {
	return c.send(ctx, &msg, nil, &engine.Op{Type: frames.TypeSend}, true)
}

// TrySend is Send that fails with ErrFull where that would wait.
func (c *Conn) TrySend(msg Message) error {
	return c.send(context.Background(), &msg, nil, &engine.Op{Type: frames.TypeSend}, false)
}

// Start is Send with a callback for the outcome. After an error the message was not sent
// and there is no callback; otherwise there is exactly one, at the latest when ctx ends.
func (c *Conn) Start(ctx context.Context, msg Message, op Op) error {
	submission := engine.Op{Type: frames.TypeSend}
	switch {
	case op.OnReply != nil && op.OnReceipt != nil:
		return core.NotSent(errTwoCallbacks)
	case op.OnReply != nil:
		submission.Type, submission.Callback = frames.TypeCall, op.OnReply
	case op.OnReceipt != nil:
		submission.Type, submission.Callback = frames.TypeReceipt, op.OnReceipt
	}
	op.apply(&submission)
	return c.send(ctx, &msg, op.Metadata, &submission, !op.NoWait)
}

// Call sends msg and waits for the peer's message with the same tid, which the caller must
// release. A call that the peer never answers lasts until ctx or the session ends.
func (c *Conn) Call(ctx context.Context, msg Message) (*Received, error) {
	w := c.x.Out.Waiter()
	reply, err := c.x.Out.Await(ctx, w, c.send(ctx, &msg, nil, &engine.Op{Type: frames.TypeCall, Waiter: w}, true))
	if err != nil {
		return nil, err
	}
	return c.answer(reply), nil
}

// CallWith is Call with the options of an Op, which has no callback.
func (c *Conn) CallWith(ctx context.Context, msg Message, op Op) (*Received, error) {
	if op.OnReply != nil || op.OnReceipt != nil {
		return nil, core.NotSent(errCallback)
	}
	submission := engine.Op{Type: frames.TypeCall, Waiter: c.x.Out.Waiter()}
	op.apply(&submission)
	reply, err := c.x.Out.Await(ctx, submission.Waiter, c.send(ctx, &msg, op.Metadata, &submission, !op.NoWait))
	if err != nil {
		return nil, err
	}
	return c.answer(reply), nil
}

// Flush waits until the peer has handled every message sent before it; on msgr2, see
// Op.OnReceipt. It fails if a message without a callback was lost since the last Flush.
func (c *Conn) Flush(ctx context.Context) error { return c.x.Out.Flush(ctx) }

// send gives msg a tid if it is a call that needs one, and queues it.
func (c *Conn) send(ctx context.Context, msg *Message, metadata []byte, op *engine.Op, wait bool) (err error) {
	if err = msg.check(); err != nil {
		return core.NotSent(err)
	}
	for pickTid := op.Type == frames.TypeCall && msg.Tid == 0; ; {
		if pickTid {
			msg.Tid = c.lastTid.Add(1)
		}
		if op.Tid = msg.Tid; msg.Encode == nil {
			err = c.queue(ctx, msg, metadata, op, wait)
		} else {
			err = c.queueDraft(ctx, msg, metadata, op, wait)
		}
		if err == nil || !pickTid || !errors.Is(err, engine.ErrTidInUse) {
			return err
		}
	}
}

func (c *Conn) queue(ctx context.Context, msg *Message, metadata []byte, op *engine.Op, wait bool) error {
	if op.Priority, op.Class = msg.priority(), engine.Ordinary; op.Priority >= PriorityHigh {
		op.Class = engine.Urgent
	}
	var p packed
	header, data := p.pack(msg)
	if len(metadata) > 0 {
		header = frames.AppendMetadata(header, metadata)
	}
	return c.x.Out.Send(ctx, header, data, op, wait)
}

// queueDraft encodes msg now if the peer's features are known, and otherwise leaves that for when they are.
func (c *Conn) queueDraft(ctx context.Context, msg *Message, metadata []byte, op *engine.Op, wait bool) (err error) {
	d := newDraft(msg, metadata)
	defer d.Release()
	for op.Draft = d; ; {
		encoded := Message{Tid: msg.Tid, Type: msg.Type, Priority: msg.Priority}
		if op.Features = c.encodeFor.Load(); op.Features != engine.Unencoded {
			if encoded, err = d.msg.encoded(entity.Features(op.Features)); err != nil {
				return core.NotSent(err)
			}
		}
		if err = c.queue(ctx, &encoded, metadata, op, wait); !errors.Is(err, engine.ErrStaleDraft) {
			return err
		}
	}
}
