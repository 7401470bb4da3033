package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/inspect"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/xio"
)

type pingCommand struct {
	URI            string        `arg:"" help:"The address of an xio listener or a messenger: tcp://, tls://, shm://, rdma://, v2: or v1:."`
	Count          int           `short:"c" default:"5" help:"How many round trips to make."`
	Interval       time.Duration `default:"200ms" help:"The pause between them."`
	Timeout        time.Duration `default:"5s" help:"How long each step may take."`
	NoUpgrade      bool          `help:"Stay on the given address, even if the peer offers a faster one."`
	CA             string        `placeholder:"FILE" help:"For tls://, the authorities to trust, as PEM (default: the system's)."`
	Cert           string        `placeholder:"FILE" and:"identity" help:"For tls://, our certificate, as PEM."`
	Key            string        `placeholder:"FILE" and:"identity" help:"Its private key, as PEM."`
	TrustedFabric  bool          `help:"Let a tls:// session move to RDMA or shared memory."`
	messengerFlags `embed:""`
}

func (c *pingCommand) Run(ctx context.Context, con console) error {
	if c.Count <= 0 || c.Timeout <= 0 {
		return usageError{errors.New("--count and --timeout must be positive")}
	}
	if strings.HasPrefix(c.URI, "v2:") || strings.HasPrefix(c.URI, "v1:") {
		return c.pingMessenger(ctx, con, nil, func(err error) error { return fmt.Errorf("handshake failed: %w", err) })
	}
	addr, err := transport.ParseAddress(c.URI)
	if err != nil {
		return usageError{err}
	}
	steps := newSteps(con.out, addr.Scheme)
	cfg := xio.Config{Logger: zap.New(steps), HandshakeTimeout: c.Timeout, CloseTimeout: c.Timeout, Linger: time.Hour}
	if addr.Scheme == transport.TLS {
		if cfg.TLS, err = c.certificates(); err != nil {
			return err
		}
		cfg.Network = &dialWatcher{steps: steps}
	}
	endpoint, err := xio.New(cfg)
	if err != nil {
		return err
	}
	defer endpoint.Close()
	blame := func(err error) error {
		failure := steps.blame(err, addr)
		// A listener that has no session for us still has a link, which can be timed.
		if links := endpoint.Snapshot().Nexuses; errors.As(err, new(*xio.RejectError)) && len(links) == 1 {
			_ = c.roundTrips(ctx, con, echoes(endpoint, links[0].ID)) // the refusal is the first cause
		}
		return failure
	}
	if c.messengerFlags != (messengerFlags{}) {
		return c.pingMessenger(ctx, con, endpoint, blame)
	}
	session, err := endpoint.DialWith(ctx, xio.DialConfig{NoUpgrade: c.NoUpgrade, TrustedFabric: c.TrustedFabric}, c.URI)
	switch {
	case errors.Is(err, xio.ErrBadAddress):
		return usageError{err}
	case refusedByMessenger(err):
		return c.pingMessenger(ctx, con, endpoint, blame)
	case err != nil:
		return blame(err)
	}
	state := session.Snapshot()
	for _, p := range state.Paths {
		if p.InUse {
			say(con.out, "%-14s %s (%s)", "path", p.URI, state.PathReason)
		} else if p.Err != nil && p.Failures > 0 {
			say(con.out, "%-14s failed: %v", "upgrade", p.Err)
		} else if p.Err != nil {
			say(con.out, "%-14s passed over: %s: %v", "upgrade", p.URI, p.Err)
		}
	}
	if err := c.roundTrips(ctx, con, echoes(endpoint, state.Nexus)); err != nil {
		if fault := session.Snapshot().FirstError; fault != nil {
			err = fmt.Errorf("%w: %w", err, fault)
		}
		return err
	}
	return session.Close(context.WithoutCancel(ctx))
}

// oneStep bounds a step by --timeout.
func (c *pingCommand) oneStep(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, c.Timeout, fmt.Errorf("no answer within %v", c.Timeout))
}

// A probe makes one round trip.
type probe func(context.Context) (time.Duration, error)

// echoes probes a link, which no handler of the peer's sees.
func echoes(endpoint *xio.Endpoint, link uint64) probe {
	return func(ctx context.Context) (time.Duration, error) {
		echo := make(chan time.Duration, 1)
		core.Unseal(endpoint).Links.Echo(link, func(took time.Duration) { echo <- took })
		select {
		case took := <-echo:
			return took, nil
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		}
	}
}

func (c *pingCommand) roundTrips(ctx context.Context, con console, roundTrip probe) error {
	var times []time.Duration
	for len(times) < c.Count && ctx.Err() == nil {
		limited, cancel := c.oneStep(ctx)
		took, err := roundTrip(limited)
		if cancel(); err == nil {
			times = append(times, took)
			say(con.out, "%-14s %s", fmt.Sprint("round trip ", len(times)), inspect.Span(took))
		} else if ctx.Err() == nil {
			return fmt.Errorf("round trip %d failed: %w", len(times)+1, err)
		}
		if len(times) < c.Count {
			select {
			case <-time.After(c.Interval):
			case <-ctx.Done():
			}
		}
	}
	if slices.Sort(times); len(times) > 0 {
		say(con.out, "%d round trips: least %s, median %s, most %s",
			len(times), inspect.Span(times[0]), inspect.Span(times[len(times)/2]), inspect.Span(times[len(times)-1]))
	}
	return nil
}

func (c *pingCommand) certificates() (*tls.Config, error) {
	cfg := new(tls.Config)
	if c.CA != "" {
		pem, err := os.ReadFile(c.CA)
		if err != nil {
			return nil, fmt.Errorf("--ca: %w", err)
		}
		if cfg.RootCAs = x509.NewCertPool(); !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--ca: %s holds no PEM certificate", c.CA)
		}
	}
	if c.Cert != "" {
		own, err := tls.LoadX509KeyPair(c.Cert, c.Key)
		if err != nil {
			return nil, fmt.Errorf("--cert and --key: %w", err)
		}
		cfg.Certificates = []tls.Certificate{own}
	}
	return cfg, nil
}
