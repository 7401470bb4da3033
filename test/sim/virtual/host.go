package virtual

import (
	"context"
	"errors"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/mempool"
)

// A Host is the core.Host of one endpoint. Several can share a clock.
type Host struct {
	*Clock
	Pool *mempool.Pool
	// Connect does the work of Dial, as an event.
	Connect func(addr transport.Address, link core.Link)
}

// Dial implements core.Host. As with a real dial, cancelling may come too late.
func (h *Host) Dial(addr transport.Address, _ *trace.Log, link core.Link) (cancel func()) {
	cancelled := false
	h.Go(func() {
		if cancelled && h.OneIn(2) {
			link.Fail(context.Canceled)
		} else {
			h.Connect(addr, link)
		}
	})
	return func() { cancelled = true }
}

// Alloc implements core.Host.
func (h *Host) Alloc(n int, done func(*mempool.Buffer, error)) (cancel func()) {
	var buffer *mempool.Buffer
	err, cancelled := mempool.ErrExhausted, false
	h.When(func() bool {
		if !cancelled {
			buffer, err = h.Pool.TryGet(n)
		}
		return cancelled || !errors.Is(err, mempool.ErrExhausted)
	}, func() { done(buffer, err) })
	return func() { cancelled = true }
}

// AfterDone implements core.Host, for a *Context only.
func (h *Host) AfterDone(ctx context.Context, f func()) (stop func() bool) {
	watch := h.NewTimer(f)
	c := ctx.(*Context)
	stopped := false
	c.OnEnd(func() {
		if !stopped {
			watch.Reset(0)
		}
	})
	return func() bool {
		stopped = true
		return watch.Stop() || c.err == nil
	}
}

// WithDeadline implements core.Host.
func (h *Host) WithDeadline(parent context.Context, at core.Time) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	timer := h.NewTimer(func() { cancel(context.DeadlineExceeded) })
	timer.Reset(at - h.Now())
	return timed{ctx, h.Epoch().Add(at)}, func() {
		timer.Stop()
		cancel(nil)
	}
}

type timed struct {
	context.Context
	deadline time.Time
}

func (t timed) Deadline() (time.Time, bool) { return t.deadline, true }

// A Context ends at a virtual time.
type Context struct {
	deadline time.Time
	done     chan struct{}
	err      error
	watchers []func()
}

// NewContext returns a context that ends after d: by its deadline, or else as if cancelled.
func (c *Clock) NewContext(d time.Duration, deadline bool) *Context {
	ctx, err := &Context{done: make(chan struct{})}, context.Canceled
	if deadline {
		ctx.deadline, err = c.Epoch().Add(c.now+d), context.DeadlineExceeded
	}
	c.After(d, func() {
		ctx.err = err
		close(ctx.done)
		for _, f := range ctx.watchers {
			f()
		}
	})
	return ctx
}

// OnEnd runs f when the context ends; at once, if it has.
func (c *Context) OnEnd(f func()) {
	if c.err != nil {
		f()
	} else {
		c.watchers = append(c.watchers, f)
	}
}

// Deadline implements context.Context.
func (c *Context) Deadline() (time.Time, bool) { return c.deadline, !c.deadline.IsZero() }

// Done implements context.Context.
func (c *Context) Done() <-chan struct{} { return c.done }

// Err implements context.Context.
func (c *Context) Err() error { return c.err }

// Value implements context.Context.
func (*Context) Value(any) any { return nil }
