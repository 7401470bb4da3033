package xiogrpc

import (
	"context"
	"sync"
	"time"

	"github.com/goxio/goxio/xio"
)

// A callContext is a unary call's. It asks for the request's own only when the handler looks at
// more than values, which spares a quick one a timer and several allocations.
type callContext struct {
	values context.Context

	mu      sync.Mutex
	request *xio.Request // nil once it is released
	own     context.Context
}

func (c *callContext) life() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.own != nil:
	case c.request != nil:
		c.own = c.request.Context()
	default:
		var cancel context.CancelFunc
		c.own, cancel = context.WithCancel(context.Background())
		cancel()
	}
	return c.own
}

func (c *callContext) release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.request = nil
}

func (c *callContext) Deadline() (time.Time, bool) { return c.life().Deadline() }
func (c *callContext) Done() <-chan struct{}       { return c.life().Done() }
func (c *callContext) Err() error                  { return c.life().Err() }

// Value lets package context find the request's own, so that a child needs no goroutine.
func (c *callContext) Value(key any) any {
	if value := c.values.Value(key); value != nil {
		return value
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.own == nil {
		return nil
	}
	return c.own.Value(key)
}
