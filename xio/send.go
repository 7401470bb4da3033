package xio

import (
	"context"
	"errors"
	"fmt"

	"github.com/goxio/goxio/internal/core"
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
	submission := core.Op{Type: wire.TypeSend}
	switch {
	case op.OnReply != nil && op.OnReceipt != nil:
		return core.NotSent(errors.New("an Op takes OnReply or OnReceipt, not both"))
	case op.OnReply != nil:
		submission = core.Op{Type: wire.TypeCall, Callback: op.OnReply}
	case op.OnReceipt != nil:
		submission = core.Op{Type: wire.TypeReceipt, Callback: op.OnReceipt}
	}
	return s.submit(ctx, &m, submission, !op.NoWait)
}

// Send queues a one-way message, waiting for room if need be. nil means queued, no more:
// Flush or Close tells whether it was handled.
func (s *Session) Send(ctx context.Context, m Message) error {
	return s.submit(ctx, &m, core.Op{Type: wire.TypeSend}, true)
}

// TrySend is Send that never waits: it fails with ErrFull.
func (s *Session) TrySend(m Message) error {
	return s.submit(context.Background(), &m, core.Op{Type: wire.TypeSend}, false)
}

// Call sends m and waits for the reply, which the caller must release. The deadline and
// the cancellation of ctx reach the peer's handler.
func (s *Session) Call(ctx context.Context, m Message) (*Reply, error) {
	w := s.endpoint.waiter()
	defer s.endpoint.recycle(w)
	if err := s.submit(ctx, &m, core.Op{Type: wire.TypeCall, Blocking: true, Callback: w}, true); err != nil {
		return nil, err
	}
	if w.Port != nil {
		w.Port.Await(w.Done)
	}
	if err := s.wait(ctx, w); err != nil {
		return nil, err
	}
	return s.replyOf(w.Reply), nil
}

// Flush waits until the peer's handlers have finished with every request sent so far. On
// a session that has ended, it reports whether any was lost.
func (s *Session) Flush(ctx context.Context) error {
	w := s.endpoint.waiter()
	defer s.endpoint.recycle(w)
	s.core.Flush(w)
	return s.wait(ctx, w)
}

// Writable waits, after ErrFull, until the send queue has room for any kind of request,
// or never will.
func (s *Session) Writable(ctx context.Context) error { return s.awaitRoom(ctx, wire.TypeCall) }

// Buffer returns a buffer of n bytes that reaches this peer with as few copies as the
// transport allows: on shared memory, none. It is also good for any other use.
func (s *Session) Buffer(ctx context.Context, n int) (*mempool.Buffer, error) {
	if b := s.sharedBuffer(n); b != nil {
		return b, nil
	}
	return s.endpoint.cfg.Pool.Get(ctx, n)
}

func (s *Session) tryBuffer(n int) (*mempool.Buffer, error) {
	if b := s.sharedBuffer(n); b != nil {
		return b, nil
	}
	return s.endpoint.cfg.Pool.TryGet(n)
}

func (s *Session) sharedBuffer(n int) *mempool.Buffer {
	if lender := s.core.Lender(); lender != nil && n > maxSmall {
		return lender.Alloc(n)
	}
	return nil
}

func (s *Session) wait(ctx context.Context, w *core.Waiter) error {
	if done := ctx.Done(); done != nil && len(w.Done) == 0 {
		select {
		case <-w.Done:
			return w.Err
		case <-done:
			s.core.Cancel(w, core.ContextError(ctx))
		}
	}
	<-w.Done
	return w.Err
}

func (s *Session) submit(ctx context.Context, m *Message, op core.Op, wait bool) error {
	plain, err := m.plainBytes()
	if err != nil {
		return err
	}
	if ctx.Err() != nil {
		return core.NotSent(core.ContextError(ctx))
	}
	if plain > maxSmall {
		return s.submitCopy(ctx, m, plain, op, wait)
	}
	for {
		if err = s.core.Submit(ctx, m.Header, m.Data, op); err == nil || !wait || !errors.Is(err, ErrFull) {
			return err
		}
		if err = s.awaitRoom(ctx, op.Type); err != nil {
			return err
		}
	}
}

// submitCopy moves large plain slices into a buffer, once the message is likely to be taken.
func (s *Session) submitCopy(ctx context.Context, m *Message, plain int, op core.Op, wait bool) error {
	err := s.core.Check(op.Type, m.Len())
	if wait && errors.Is(err, ErrFull) {
		err = s.awaitRoom(ctx, op.Type)
	}
	if err != nil {
		return err
	}
	b, err := s.tryBuffer(plain)
	if errors.Is(err, mempool.ErrExhausted) {
		if !wait {
			return fmt.Errorf("%w: %w", core.ErrNoRoom, err)
		}
		b, err = s.awaitBuffer(ctx, plain)
	}
	if err != nil {
		return core.NotSent(err)
	}
	g := m.gather(b)
	defer g.release()
	return s.submit(ctx, &Message{Header: m.Header, Data: g.data}, op, wait)
}

// awaitBuffer waits for the pool, but not beyond the end of the session.
func (s *Session) awaitBuffer(ctx context.Context, n int) (*mempool.Buffer, error) {
	either, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.life, func() { cancel(s.Err()) })()
	b, err := s.endpoint.cfg.Pool.Get(either, n)
	if errors.Is(err, mempool.ErrExhausted) && ctx.Err() != nil {
		err = fmt.Errorf("%w: %w", mempool.ErrExhausted, core.ContextError(ctx))
	}
	return b, err
}

func (s *Session) awaitRoom(ctx context.Context, t wire.Type) error {
	if room := s.core.Room(t); room != nil {
		select {
		case <-room:
		case <-ctx.Done():
			return core.NotSent(s.core.Explain(fmt.Errorf("waiting for room in the send queue: %w", core.ContextError(ctx))))
		}
	}
	return nil
}
