// Package monclient is a client of Ceph's monitors. It logs in, follows one monitor
// and moves to another when that fails, runs commands, subscribes to maps, and keeps
// the tickets and rotating secrets of a cephx store fresh.
package monclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
)

// A Client is safe for use from any goroutine.
type Client struct {
	cfg       Config
	log       *trace.Log
	messenger *messenger.Messenger
	ctx       context.Context // Ends at Close.
	cancel    context.CancelCauseFunc
	stopped   chan struct{}

	mu      sync.Mutex // A leaf lock.
	monMap  MonMap
	current *session      // Nil during a search.
	fault   error         // Why there is no session.
	changed chan struct{} // Closed when current is set.
	feeds   map[MapKind]chan arrival
}

// Open is [LoadConfig] followed by [Connect].
func Open(ctx context.Context, path string, name cephx.Name) (*Client, error) {
	cfg, err := LoadConfig(path, name)
	if err != nil {
		return nil, err
	}
	return Connect(ctx, cfg)
}

// Connect returns once a monitor in quorum has accepted the login and sent its
// map. It tries the monitors in turn until ctx ends, but gives up at once on a
// wrong key ([cephx.ErrDenied]), and after one round if every monitor is unusable.
func Connect(ctx context.Context, cfg Config) (*Client, error) {
	if len(cfg.Monitors) == 0 {
		return nil, errors.New("monclient: Config.Monitors is empty")
	}
	cfg.Timeout = cmp.Or(max(cfg.Timeout, 0), 10*time.Second)
	log, err := trace.New(cfg.Logger)
	if err != nil {
		return nil, err
	}
	c := &Client{
		cfg: cfg, log: log, monMap: bootstrapMap(cfg),
		stopped: make(chan struct{}), changed: make(chan struct{}), feeds: map[MapKind]chan arrival{},
	}
	// A daemon too is only a client here: its own type would make the monitors track it as booting.
	c.messenger, err = messenger.New(messenger.Config{
		Name: entity.Client(entity.Unnumbered), Auth: cfg.Auth, Features: cfg.Features,
		Endpoint: cfg.Endpoint, Logger: cfg.Logger, Dispatcher: messenger.Dispatcher{Fast: c.receive},
	})
	if err != nil {
		return nil, err
	}
	c.messenger.SetDefaultPolicy(messenger.Policy{Lossy: true, Secure: cfg.Secure})
	s, err := c.search(ctx, true)
	if err != nil {
		return nil, errors.Join(err, c.messenger.Close())
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.setSession(s, nil)
	go c.follow(s)
	return c, nil
}

// Close ends the session. Commands and subscriptions fail with [messenger.ErrClosed].
func (c *Client) Close() error {
	c.cancel(messenger.ErrClosed)
	err := c.messenger.Close()
	<-c.stopped
	return err
}

// Auth returns the store that the client keeps fresh. Give it to the messengers
// that dial other daemons, or that accept their peers.
func (c *Client) Auth() *cephx.Store { return c.cfg.Auth }

// MonMap returns the newest monitor map.
func (c *Client) MonMap() MonMap {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.monMap.clone()
}

// Monitor returns the address of the monitor in use, or the zero Addr during a search.
func (c *Client) Monitor() entity.Addr {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == nil {
		return entity.Addr{}
	}
	return c.current.addr
}

func (c *Client) setSession(s *session, fault error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current, c.fault = s, fault; s != nil {
		close(c.changed)
		c.changed = make(chan struct{})
	}
}

// session waits for a session that has not ended.
func (c *Client) session(ctx context.Context) (*session, error) {
	for {
		c.mu.Lock()
		s, changed := c.current, c.changed
		c.mu.Unlock()
		if s != nil && s.conn.Err() == nil {
			return s, nil
		}
		select {
		case <-changed:
		case <-c.ctx.Done():
			return nil, context.Cause(c.ctx)
		case <-ctx.Done():
			c.mu.Lock()
			defer c.mu.Unlock()
			return nil, noMonitor(ctx, c.fault)
		}
	}
}

func noMonitor(ctx context.Context, fault error) error {
	if fault == nil {
		return fmt.Errorf("no monitor answered: %w", context.Cause(ctx))
	}
	return fmt.Errorf("no monitor answered: %w; the last fault: %w", context.Cause(ctx), fault)
}
