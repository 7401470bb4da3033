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
	return s.x.Out.Send(ctx, m.Header, m.Data, &submission, !op.NoWait)
}

// Send queues a one-way message, waiting for room if need be. nil means queued, no more:
// Flush or Close tells whether it was handled.
func (s *Session) Send(ctx context.Context, m Message) error { return s.Start(ctx, m, Op{}) }

// TrySend is Send that never waits: it fails with ErrFull.
func (s *Session) TrySend(m Message) error { return s.Start(context.Background(), m, Op{NoWait: true}) }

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
