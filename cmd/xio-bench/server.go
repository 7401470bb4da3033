package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/xio"
)

// closeGrace is how long either end waits for sessions to drain.
const closeGrace = 2 * time.Second

type serveCommand struct {
	URIs []string `arg:"" name:"uri" help:"Where to listen: tcp://HOST:PORT, tls://HOST:PORT, shm://PATH, rdma://HOST:PORT or v2:HOST:PORT."`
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
	MaxConnections int      `default:"1024" placeholder:"N" help:"The most sessions that run a plan at once (${default})."`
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
	s.TLS = secure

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

		bound, stop, err := s.listen(ctx, m, uris)
		if err != nil {
			if ctx.Err() != nil {
				break
			}
			return err
		}
		if uris = bound; first {
			for _, uri := range bound {
				announce(uri)
			}
		}
		select {
		case <-ctx.Done():
		case <-s.restart:
		}
		stop()
	}
	return nil
}

func (s *server) listen(ctx context.Context, m mode, uris []string) (bound []string, stop func(), err error) {
	endpoint, err := s.newEndpoint(m)
	if err != nil {
		return nil, nil, err
	}
	shutdowns := []func(context.Context) error{endpoint.Shutdown}
	stop = func() {
		ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
		defer cancel()
		for i := range shutdowns {
			_ = shutdowns[len(shutdowns)-1-i](ctx) // A client that was cut short reports that itself.
		}
	}

	var forXio, forMessenger []string
	for _, uri := range uris {
		if m.API == apiMessenger || isV2(uri) {
			forMessenger = append(forMessenger, uri)
		} else {
			forXio = append(forXio, uri)
		}
	}
	if len(forXio) > 0 {
		bound, err = s.listenXio(ctx, endpoint, m, forXio)
	}
	if len(forMessenger) > 0 && err == nil {
		var shutdown func(context.Context) error
		if forMessenger, shutdown, err = s.listenMessenger(ctx, endpoint, m, forMessenger); err == nil {
			bound, shutdowns = append(bound, forMessenger...), append(shutdowns, shutdown)
		}
	}
	if err != nil {
		stop()
		return nil, nil, err
	}
	return bound, stop, nil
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

// admit counts one more job, which holds the server in mode m until leave.
func (s *server) admit(m mode) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.restarting || m != s.mode:
		return errors.New("another client has changed the server's settings")
	case s.jobs >= s.limits.MaxConnections:
		return fmt.Errorf("the limit of %d connections is reached", s.limits.MaxConnections)
	}
	s.jobs++
	return nil
}

func (s *server) leave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.jobs--
}
