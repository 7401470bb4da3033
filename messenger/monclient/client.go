// Package monclient is a client of Ceph's monitors. It logs in, follows one monitor
// and moves to another when that fails, runs commands, follows maps and the log, and keeps
// the tickets, rotating secrets and terms of a cephx store fresh.
package monclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/cephconf"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/xio"
)

// A Client is safe for use from any goroutine.
type Client struct {
	cfg       Config
	store     *cephx.Store     // cfg.Auth, or a keyless one.
	local     *cephconf.Config // The options that override the monitors'.
	service   string           // The SRV records to look up, if no monitor is configured.
	log       *trace.Log
	messenger *messenger.Messenger // For Tell. Each session has its own, on this one's endpoint.
	ctx       context.Context      // Ends at Close.
	cancel    context.CancelCauseFunc
	stopped   chan struct{}
	inUse     sync.RWMutex // Tell reads it, so that Close can wait.

	mu          sync.Mutex // A leaf lock.
	monMap      MonMap
	preferences map[string]preference
	current     *session      // Nil during a search.
	fault       error         // Why there is no session.
	changed     chan struct{} // Closed when current is set.
	feeds       map[MapKind]chan arrival
}

// Open is [LoadConfig] followed by [Connect].
func Open(ctx context.Context, path string, name cephx.Name) (*Client, error) {
	cfg, err := LoadConfig(path, name)
	if err != nil {
		return nil, err
	}
	return Connect(ctx, cfg)
}

// Connect returns once a monitor in quorum has accepted the login, and sent its map and
// its options. It tries the monitors side by side until ctx ends. It gives up sooner if
// none is usable, or if one denies the key ([cephx.ErrDenied]) and no other takes it.
func Connect(ctx context.Context, cfg Config) (*Client, error) {
	c, err := newClient(cfg)
	if err != nil {
		return nil, err
	}
	s, err := c.findMonitor(ctx, true)
	if err != nil {
		if cfg.noKey != nil && cfg.Auth == nil {
			err = fmt.Errorf("%w; and without a key: %w", cfg.noKey, err)
		}
		if cfg.noMonitors != nil && len(cfg.Monitors) == 0 {
			err = fmt.Errorf("%w; %w", cfg.noMonitors, err)
		}
		return nil, errors.Join(err, c.messenger.Close())
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	go c.follow(s)
	return c, nil
}

func newClient(cfg Config) (c *Client, err error) {
	cfg.Timeout = cmp.Or(max(cfg.Timeout, 0), 10*time.Second)
	cfg.Resolver = cmp.Or(cfg.Resolver, net.DefaultResolver)
	c = &Client{
		cfg: cfg, local: cfg.Conf, monMap: bootstrapMap(cfg),
		stopped: make(chan struct{}), changed: make(chan struct{}), feeds: map[MapKind]chan arrival{},
	}
	switch {
	case cfg.Conf == nil && len(cfg.Monitors) == 0:
		return nil, errors.New("monclient: Config.Monitors is empty")
	case cfg.Conf == nil:
		c.store = cmp.Or(cfg.Auth, cephx.NewKeylessStore(cephx.Name{Type: entity.TypeClient, ID: "admin"}))
		c.local, err = localOptions(c.store)
	default:
		c.store = cmp.Or(cfg.Auth, cephx.NewKeylessStore(cfg.Conf.Name()))
		err = checkLists(cfg.Conf)
	}
	if err != nil {
		return nil, err
	}
	if len(cfg.Monitors) == 0 {
		option, err := cfg.Conf.Get("mon_dns_srv_name")
		if err != nil {
			return nil, err
		}
		c.service = serviceName(option)
	}
	if c.log, err = trace.New(cfg.Logger); err != nil {
		return nil, err
	}
	c.setTerms(c.store, nil)
	c.messenger, err = c.newMessenger(c.store, cfg.Endpoint)
	return c, err
}

func (c *Client) newMessenger(store *cephx.Store, endpoint *xio.Endpoint) (*messenger.Messenger, error) {
	// A daemon too is only a client here: its own type would make the monitors track it as booting.
	m, err := messenger.New(messenger.Config{
		Name: entity.Client(entity.Unnumbered), Auth: store, Features: c.cfg.Features,
		Endpoint: endpoint, Logger: c.cfg.Logger, Dispatcher: messenger.Dispatcher{Fast: c.receive},
	})
	if err != nil {
		return nil, err
	}
	m.SetDefaultPolicy(messenger.Policy{Lossy: true, Secure: c.cfg.Secure})
	if own, _ := c.local.Terms(entity.TypeClient, entity.TypeMon); own.Encryption == cephx.Always {
		m.SetPolicy(entity.TypeOSD, messenger.LossyClient()) // Secure only repeats an option that is not about OSDs.
	}
	return m, nil
}

// Close ends the session. Commands and subscriptions fail with [messenger.ErrClosed].
func (c *Client) Close() error {
	c.cancel(messenger.ErrClosed)
	<-c.stopped
	c.inUse.Lock()
	defer c.inUse.Unlock()
	return c.messenger.Close()
}

// Auth returns the store that the client keeps fresh. Give it to the messengers that dial
// other daemons, or that accept their peers: they then follow Ceph's lists of methods and
// modes. It is nil if the entity has no key, unless a list forbids plain connections,
// or options ask for compression or RDMA, or turn CRCs off.
func (c *Client) Auth() *cephx.Store {
	if c.store.HasKey() || slices.ContainsFunc(peerTypes, func(peer entity.Type) bool {
		terms := c.store.Terms(entity.TypeClient, peer) // This covers a daemon's own lists too.
		return terms.Encryption == cephx.Always || terms.Compression != "" || terms.NoDataCRC || terms.RDMA != nil
	}) || c.store.Terms(c.store.Name().Type, entity.TypeOSD).RDMA != nil {
		return c.store
	}
	return nil
}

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
	return fmt.Errorf("no monitor answered: %w; the last faults: %w", context.Cause(ctx), fault)
}
