package xio

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/goxio/goxio/internal/backoff"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/internal/transport/secure"
)

// ClientConfig configures a Client. The zero value is usable.
type ClientConfig struct {
	// Dial is for each session that the client sets up.
	Dial DialConfig
	// HedgeAfter, if set, is how long a repeatable call waits for one server before it also
	// goes to another. The first answer counts.
	HedgeAfter time.Duration
}

// A Client makes calls to any of several equivalent servers, and outlives their restarts. It
// keeps a session with each, and prefers the one that answers soonest.
type Client struct {
	endpoint *Endpoint
	cfg      ClientConfig
	servers  []*server
	keepers  sync.WaitGroup
	closing  context.Context
	stop     context.CancelCauseFunc

	mu       sync.Mutex    // a leaf; it guards the servers too
	changed  chan struct{} // nil unless somebody waits
	sessions map[*Session]struct{}
	first    int // the server that wins a tie
}

var errClientClosed = fmt.Errorf("%w: the client was closed", ErrClosed)

// NewClient returns a client of the servers that have these URIs, one each. It returns at once,
// and dials until it or the endpoint is closed.
func (e *Endpoint) NewClient(cfg ClientConfig, uris ...string) (*Client, error) {
	if cfg.HedgeAfter < 0 {
		return nil, errors.New("xio: ClientConfig.HedgeAfter is negative")
	}
	addrs, err := parseAddresses(uris)
	if err != nil {
		return nil, err
	}
	if err := secure.Check(e.parts.Config.TLS); err != nil && slices.ContainsFunc(addrs, isTLS) {
		return nil, fmt.Errorf("xio: %w", err)
	}
	cfg.Dial.Data = bytes.Clone(cfg.Dial.Data)
	c := &Client{endpoint: e, cfg: cfg, sessions: map[*Session]struct{}{}}
	c.closing, c.stop = context.WithCancelCause(e.working)
	for _, uri := range uris {
		c.servers = append(c.servers, &server{uri: uri})
	}
	for _, v := range c.servers {
		s, err := c.open(v)
		if err != nil {
			c.stop(err)
			_ = c.Close(c.closing) // it has carried nothing
			return nil, err
		}
		c.keepers.Go(func() { c.keep(v, s) })
	}
	return c, nil
}

// open gives v a new session.
func (c *Client) open(v *server) (*Session, error) {
	s, err := c.endpoint.open(c.cfg.Dial, []string{v.uri}, true, secure.IsRefusal)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	v.session, v.up, c.sessions[s] = s, false, struct{}{}
	c.mu.Unlock()
	s.observe(func(change sessionapi.Change) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if v.session == s {
			v.change(change)
			c.wake()
		}
	})
	context.AfterFunc(s.life, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.sessions, s)
	})
	return s, nil
}

// keep replaces v's session each time that it ends or drains. A successor may be listening
// long before the old server has finished.
func (c *Client) keep(v *server, s *Session) {
	parts := c.endpoint.parts
	pause := backoff.Backoff{Min: parts.Config.MinBackoff, Max: parts.Config.MaxBackoff}
	for {
		opened := time.Now()
		select {
		case <-s.Done():
		case <-s.Draining():
		case <-c.closing.Done():
			return
		}
		select {
		case <-time.After(pause.AfterLink(false, time.Since(opened), parts.Host.Random())):
		case <-c.closing.Done():
			return
		}
		var err error
		if s, err = c.open(v); err != nil { // the endpoint is closing
			return
		}
	}
}

func (c *Client) wake() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}

// Session returns the session with the best server, for streams and one-way messages. It waits
// for one as Call does. The session remains the client's, which replaces it when it ends.
func (c *Client) Session(ctx context.Context) (*Session, error) {
	t, err := c.await(ctx, nil, false)
	if err != nil {
		return nil, core.NotSent(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	t.server.load.calls--
	c.first = (slices.Index(c.servers, t.server) + 1) % len(c.servers) // streams show no load, so equals take turns
	return t.session, nil
}

// Close stops dialling, and closes every session as Session.Close does. It returns the first
// loss. For a server that has vanished, and is owed nothing, it waits only two seconds.
func (c *Client) Close(ctx context.Context) (err error) {
	c.stop(errClientClosed)
	c.keepers.Wait()
	var sessions []*Session
	c.mu.Lock()
	for s := range c.sessions {
		sessions = append(sessions, s)
	}
	c.mu.Unlock()
	for _, s := range sessions {
		s.core.Close("the client was closed", true)
	}
	for _, s := range sessions {
		err = cmp.Or(err, s.awaitEnd(ctx))
	}
	return err
}
