package xio

import (
	"context"
	"errors"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// An Op says how Start sends a message, and how it learns the outcome. With neither
// callback, it is a plain one-way message. Callbacks run on the progress loop, one at a
// time, and must not block.
type Op struct {
	// OnReply makes the message a call.
	OnReply func(*Reply, error)
	// OnReceipt makes it a one-way message, and runs when the peer's handler has finished with it.
	OnReceipt func(error)
	// NoWait fails with ErrFull where Start would wait for room. Use it on the progress loop.
	NoWait bool
	// FailFast fails with ErrUnreachable if the session is down, or goes down before a reply or
	// receipt, in place of waiting for it to resume.
	FailFast bool
	// Repeatable says that the call does no harm if it runs twice. Only a Client makes use of that.
	Repeatable bool
	// Metadata travels beside the message, for Request.Metadata: a trace context, say. With two
	// bytes more, it shares MaxHeaderSize with the header. A peer that is too old does not get it.
	Metadata []byte
}

var errCallback = errors.New("CallWith takes an Op without callbacks")

// submit applies all of op but its callbacks.
func (s *Session) submit(ctx context.Context, m *Message, op *Op, submission *engine.Op) error {
	if op.FailFast {
		submission.Patience = engine.Impatient
	}
	if len(op.Metadata) == 0 {
		return s.x.Out.Send(ctx, m.Header, m.Data, submission, !op.NoWait)
	}
	var room [256]byte
	submission.Flags = wire.FlagMetadata
	return s.x.Out.Send(ctx, wire.AppendMetadata(append(room[:0], m.Header...), op.Metadata), m.Data, submission, !op.NoWait)
}

// Start is the asynchronous form of Call and Send. If it fails, the message was not sent
// and no callback runs; otherwise the callback runs exactly once, and ctx applies until then.
func (s *Session) Start(ctx context.Context, m Message, op Op) error {
	submission := engine.Op{Type: wire.TypeSend}
	switch {
	case op.OnReply != nil && op.OnReceipt != nil:
		return core.NotSent(errors.New("an Op takes OnReply or OnReceipt, not both"))
	case op.OnReply != nil:
		submission.Type, submission.Callback = wire.TypeCall, op.OnReply
	case op.OnReceipt != nil:
		submission.Type, submission.Callback = wire.TypeReceipt, op.OnReceipt
	}
	if op.FailFast || len(op.Metadata) > 0 {
		return s.submit(ctx, &m, &op, &submission)
	}
	return s.x.Out.Send(ctx, m.Header, m.Data, &submission, !op.NoWait)
}

// Send queues a one-way message, waiting for room if need be. nil means queued, no more:
// Flush or Close tells whether it was handled.
func (s *Session) Send(ctx context.Context, m Message) error {
	return s.x.Out.Send(ctx, m.Header, m.Data, &engine.Op{Type: wire.TypeSend}, true)
}

// TrySend is Send that never waits: it fails with ErrFull.
func (s *Session) TrySend(m Message) error {
	return s.x.Out.Send(context.Background(), m.Header, m.Data, &engine.Op{Type: wire.TypeSend}, false)
}

// Call sends m and waits for the reply, which the caller must release. The deadline and
// the cancellation of ctx reach the peer's handler.
func (s *Session) Call(ctx context.Context, m Message) (*Reply, error) {
	out := &s.x.Out
	w := out.Waiter()
	reply, err := out.Await(ctx, w, out.Send(ctx, m.Header, m.Data, &engine.Op{Type: wire.TypeCall, Waiter: w}, true))
	if err != nil {
		return nil, err
	}
	return replyOf(reply), nil
}

// CallWith is Call with the options of an Op, which has no callback.
func (s *Session) CallWith(ctx context.Context, m Message, op Op) (*Reply, error) {
	return s.call(ctx, &m, &op, engine.Patient)
}

func (s *Session) call(ctx context.Context, m *Message, op *Op, patience engine.Patience) (*Reply, error) {
	if op.OnReply != nil || op.OnReceipt != nil {
		return nil, core.NotSent(errCallback)
	}
	out := &s.x.Out
	w := out.Waiter()
	reply, err := out.Await(ctx, w, s.submit(ctx, m, op, &engine.Op{Type: wire.TypeCall, Waiter: w, Patience: patience}))
	if err != nil {
		return nil, err
	}
	return replyOf(reply), nil
}

// Flush waits until the peer's handlers have finished with every request sent so far. On
// a session that has ended, it reports whether any was lost.
func (s *Session) Flush(ctx context.Context) error { return s.x.Out.Flush(ctx) }

// Writable waits, after ErrFull, until the send queue has room for any kind of request,
// or never will.
func (s *Session) Writable(ctx context.Context) error { return s.x.Out.Writable(ctx) }

// Buffer returns a buffer of n bytes that reaches this peer with as few copies as the
// transport allows: on shared memory, none. It is also good for any other use.
func (s *Session) Buffer(ctx context.Context, n int) (*mempool.Buffer, error) {
	return s.x.Out.Buffer(ctx, n)
}
