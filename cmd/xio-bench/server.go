package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/observe/admin"
	"github.com/goxio/goxio/observe/metrics"
	"github.com/goxio/goxio/xio"
)

// closeGrace is how long either end waits for sessions to drain.
const closeGrace = 2 * time.Second

type serveCommand struct {
	URIs  []string `arg:"" name:"uri" help:"Where to listen: tcp://HOST:PORT, tls://HOST:PORT, shm://PATH, rdma://HOST:PORT, v2:HOST:PORT or v1:HOST:PORT."`
	Admin string   `placeholder:"PATH" help:"Open an admin socket for xioctl."`
	limits
	credentials
	diagnostics
	// Owned is set by a client that starts its own server.
	Owned string `hidden:"" help:"Begin in this mode, and end with stdin."`
}

// limits are what no client's plan can make a server exceed.
type limits struct {
	MaxMemory      byteSize `default:"4GiB" placeholder:"SIZE" help:"The size of the pool that holds all payloads (${default})."`
	MaxSize        byteSize `default:"1GiB" placeholder:"SIZE" help:"The largest request or reply (${default})."`
	MaxConnections count    `default:"1024" placeholder:"N" help:"The most sessions that run a plan at once (${default})."`
}

func (c *serveCommand) Run(ctx context.Context, con console) error {
	if c.MaxMemory < 1 || c.MaxConnections < 1 || c.MaxSize < 1 || c.MaxSize > maxSize {
		return usagef("limits must be positive, and --max-size at most %v", byteSize(maxSize))
	}
	secure, err := c.load(c.URIs)
	if err != nil {
		return err
	}
	log, err := c.logger(con.err)
	if err != nil {
		return err
	}
	pool, err := mempool.New(mempool.Config{Limit: int64(c.MaxMemory)})
	if err != nil {
		return usagef("--max-memory: %w", err)
	}
	defer pool.Close()
	s := newServer(log, pool, c.limits)
	s.TLS, s.admin, s.metrics = secure, c.Admin, c.Metrics

	if c.Owned != "" {
		if err := json.Unmarshal([]byte(c.Owned), &s.mode); err != nil {
			return usagef("--owned: %w", err)
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin) // However it ends, the owner has gone.
			cancel()
		}()
	}
	return c.profiled(func() error {
		return s.serve(ctx, c.URIs, func(uri string) { fmt.Fprintln(con.out, listeningOn+uri) })
	})
}

const listeningOn = "listening on "

// A server answers any number of clients, as long as they want the same mode.
type server struct {
	environment
	limits  limits
	admin   string // the path of the admin socket, if any
	metrics bool
	restart chan struct{} // signals that mode has changed

	mu         sync.Mutex
	mode       mode
	restarting bool
	jobs       int
}

func newServer(log *zap.Logger, pool *mempool.Pool, l limits) *server {
	l.MaxSize = min(l.MaxSize, l.MaxMemory/2) // A request and its reply must both fit.
	env := environment{Name: "server", Logger: log, Pool: pool, MaxMessageSize: int64(l.MaxSize) + xio.MaxHeaderSize}
	return &server{environment: env, limits: l, mode: defaultMode, restart: make(chan struct{}, 1)}
}

// serve listens until ctx ends, and announces each address once.
func (s *server) serve(ctx context.Context, uris []string, announce func(uri string)) error {
	for first := true; ctx.Err() == nil; first = false {
		s.mu.Lock()
		m := s.mode
		s.restarting = false
		s.mu.Unlock()

		l := &listening{mode: m}
		if err := s.listen(ctx, l, uris); err != nil {
			if ctx.Err() != nil {
				err = nil
			}
			return errors.Join(err, l.stop())
		}
		if uris = l.bound; first {
			for _, uri := range uris {
				announce(uri)
			}
		}
		select {
		case <-ctx.Done():
		case <-s.restart:
		}
		if err := l.stop(); err != nil {
			return err
		}
	}
	return nil
}

// A listening is all that a server holds while it is in one mode.
type listening struct {
	mode       mode
	endpoint   *xio.Endpoint
	messengers []*messenger.Messenger
	bound      []string
	stops      []func() error
}

func (l *listening) drainOnStop(shutdown func(context.Context) error) {
	l.stops = append(l.stops, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
		defer cancel()
		_ = shutdown(ctx) // A client that was cut short reports that itself.
		return nil
	})
}

func (l *listening) stop() (err error) {
	for _, stop := range slices.Backward(l.stops) {
		err = errors.Join(err, stop())
	}
	return err
}

// listen fills l, which must be stopped even if that fails.
func (s *server) listen(ctx context.Context, l *listening, uris []string) (err error) {
	if l.endpoint, err = s.newEndpoint(l.mode); err != nil {
		return err
	}
	l.drainOnStop(l.endpoint.Shutdown)

	var forXio, forMessenger []string
	for _, uri := range uris {
		if l.mode.API == apiMessenger || isCeph(uri) {
			forMessenger = append(forMessenger, uri)
		} else {
			forXio = append(forXio, uri)
		}
	}
	if len(forXio) > 0 {
		err = s.listenXio(ctx, l, forXio)
	}
	if len(forMessenger) > 0 && err == nil {
		err = s.listenMessenger(ctx, l, forMessenger)
	}
	if err != nil {
		return err
	}

	endpoints := []*xio.Endpoint{l.endpoint}
	if s.metrics {
		l.stops = append(l.stops, scrape(metrics.Config{Endpoints: endpoints, Messengers: l.messengers}))
	}
	if s.admin != "" {
		socket, err := admin.Listen(s.admin, admin.Config{Endpoints: endpoints, Messengers: l.messengers})
		if err != nil {
			return err
		}
		l.stops = append(l.stops, socket.Close)
	}
	return nil
}

// requestMode returns why a client that wants mode m has to ask again, or nothing if the
// server is ready. If it reports a change, the caller must answer and then signal restart.
func (s *server) requestMode(m mode) (wait string, change bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.restarting:
	case m == s.mode:
		return "", false
	case s.jobs > 0:
		return "it is busy with a run that has another --api, --style, --poll or --no-crc", false
	default:
		s.mode, s.restarting, change = m, true, true
	}
	return "it is changing its settings", change
}

// admit counts one more job, which holds the server in its mode until leave.
func (s *server) admit(p plan) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.restarting || p.mode != s.mode:
		return errors.New("another client has changed the server's settings")
	case s.jobs+p.weight() > s.limits.MaxConnections.int():
		return fmt.Errorf("the limit of %d connections is reached", s.limits.MaxConnections)
	}
	s.jobs += p.weight()
	return nil
}

func (s *server) leave(p plan) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.jobs -= p.weight()
}
