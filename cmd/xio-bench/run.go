package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/observe/metrics"
	"github.com/goxio/goxio/xio"
)

const (
	defaultDuration = 3 * time.Second
	defaultWarmup   = 150 * time.Millisecond
)

type runCommand struct {
	Targets []string `arg:"" name:"target" help:"A URI, or tcp, tls, shm, rdma, v2 or v1 for an own server process. Further URIs are failover paths, or stripes."`

	API         *string  `enum:"xio,messenger" placeholder:"xio|messenger" help:"The layer (xio; messenger for v2 and v1)."`
	Op          string   `enum:"call,send,read,write,stream" default:"call" placeholder:"call|send|read|write|stream" help:"The operation (${default})."`
	Style       *string  `enum:"async,blocking" placeholder:"async|blocking" help:"Completions with an inline handler, or one goroutine per slot with a default handler (async)."`
	Size        sweep    `default:"64" placeholder:"SIZES" help:"Request size, such as 64, 4KiB or 1.5M; 64,4K and 64..1M sweep (${default})."`
	ReplySize   byteSize `default:"64" placeholder:"SIZE" help:"Reply size (${default})."`
	Depth       sweep    `default:"1" placeholder:"DEPTHS" help:"Operations in flight per session; 1,64 and 1..64 sweep (${default})."`
	Connections count    `default:"1" placeholder:"N" help:"Sessions, each on a link of its own (${default})."`

	Bidirectional bool `help:"Have the server make the same calls or sends toward the client, on the same sessions."`

	Duration *time.Duration `xor:"length" placeholder:"DURATION" help:"How long to measure (3s)."`
	Count    *count         `xor:"length" placeholder:"N" help:"How many operations to measure over all sessions, such as 500 or 10k."`
	Warmup   *time.Duration `placeholder:"DURATION" help:"How long to run unmeasured first (150ms; none with --count)."`
	Repeat   count          `default:"1" placeholder:"N" help:"Measure N times; report the median and the spread."`
	Rate     rate           `placeholder:"N" help:"Start N operations a second, and count latency from when each was due. Blocking style."`

	Poll      *time.Duration `placeholder:"DURATION" help:"The spin limit on both ends, 0 for none (the library's default)."`
	NoCRC     bool           `name:"no-crc" help:"Skip checksums."`
	NoUpgrade bool           `help:"Use only the dialled addresses."`
	Stripe    bool           `xor:"stripe" help:"Spread large data over all paths of one transport. A URI that is given twice gets two connections."`
	NoStripe  bool           `xor:"stripe" help:"Use one RDMA adapter at a time."`
	ZeroCopy  bool           `help:"Send buffers taken from the session, unchanged."`
	Verify    bool           `help:"Check every payload byte and sequence number, on both ends."`

	Timeout time.Duration `placeholder:"DURATION" help:"Give each operation a context of its own, with this timeout."`
	Plain   bool          `help:"Send plain slices, which are rewritten between operations."`
	Work    time.Duration `placeholder:"DURATION" help:"Have the handler wait this long. Blocking style."`
	Compute bool          `help:"Have the handler compute for the time of --work, in place of waiting."`

	credentials
	format
	diagnostics
}

func valueOr[T any](flag *T, fallback T) T {
	if flag == nil {
		return fallback
	}
	return *flag
}

func (c *runCommand) mode() (mode, error) {
	m := mode{API: valueOr(c.API, apiXio), Style: valueOr(c.Style, styleAsync), Poll: valueOr(c.Poll, 0), NoCRC: c.NoCRC}
	if slices.ContainsFunc(c.Targets, isCeph) {
		if m.API = valueOr(c.API, apiMessenger); m.API != apiMessenger {
			return m, errors.New("only the messenger speaks v2 and v1: use --api messenger")
		}
	}
	if c.Rate != 0 {
		if m.Style = valueOr(c.Style, styleBlocking); m.Style != styleBlocking {
			return m, errors.New("--rate needs --style blocking")
		}
	}
	if c.Work > 0 || c.Op == opStream {
		m.Style = valueOr(c.Style, styleBlocking)
	}
	if m.Poll < 0 {
		return m, errors.New("--poll must not be negative")
	}
	if c.Poll != nil && m.Poll == 0 {
		m.Poll = xio.NoPoll
	}
	return m, nil
}

// workloads returns the points of the sweep, which share a mode.
func (c *runCommand) workloads() ([]workload, error) {
	m, err := c.mode()
	switch {
	case err != nil:
		return nil, err
	case c.Connections < 1 || c.Repeat < 1:
		return nil, errors.New("--connections and --repeat must be at least 1")
	case c.Rate != 0 && !(c.Rate >= 1 && c.Rate <= 1e9):
		return nil, errors.New("--rate must be from 1 to 1e9")
	case c.Rate != 0 && c.Bidirectional:
		return nil, errors.New("--rate paces only the client, so it cannot be --bidirectional")
	case len(c.Targets) > 1 && slices.ContainsFunc(c.Targets, isOwn):
		return nil, errors.New("an own server has one transport: for failover paths, give only URIs")
	}
	var points []workload
	for _, size := range c.Size {
		for _, depth := range c.Depth {
			p := plan{mode: m, Op: c.Op, Size: size, ReplySize: int64(c.ReplySize), Depth: depth, ZeroCopy: c.ZeroCopy, Verify: c.Verify, Bidirectional: c.Bidirectional}
			p.habits = habits{Timeout: c.Timeout, Plain: c.Plain, Work: c.Work, Compute: c.Compute}
			if p.Op != opCall {
				p.ReplySize = 0
			}
			if err := p.validate(maxSize); err != nil {
				return nil, err
			}
			points = append(points, workload{p, c.Connections.int(), float64(c.Rate)})
		}
	}
	return points, nil
}

func (c *runCommand) span() (span, error) {
	s := span{count: uint64(valueOr(c.Count, 0)), duration: valueOr(c.Duration, defaultDuration), warmup: valueOr(c.Warmup, defaultWarmup)}
	if c.Count != nil {
		s.warmup = valueOr(c.Warmup, 0)
	}
	if s.duration <= 0 || s.warmup < 0 || c.Count != nil && s.count == 0 {
		return s, errors.New("--duration and --count must be positive, and --warmup not negative")
	}
	return s, nil
}

func (c *runCommand) Run(ctx context.Context, con console) error {
	points, err := c.workloads()
	length, spanErr := c.span()
	if err := errors.Join(err, spanErr); err != nil {
		return usageError{err}
	}
	e := experiment{route: route{uris: c.Targets, noUpgrade: c.NoUpgrade, stripe: c.Stripe, noStripe: c.NoStripe}, points: points, span: length, repeat: c.Repeat.int(), credentials: c.credentials, diagnostics: c.diagnostics}
	out := &printer{format: c.format, out: con.out, several: len(points) > 1}
	err = c.profiled(func() error { return e.run(ctx, con, out.add) })
	return errors.Join(err, out.finish())
}

// An experiment is a list of measurements in one mode, against one server.
type experiment struct {
	route  route
	points []workload
	span   span
	repeat int
	credentials
	diagnostics
}

// run passes each result to emit, and stops at the first failure or when ctx ends.
func (e experiment) run(ctx context.Context, con console, emit func(*result) error) (err error) {
	log, err := e.logger(con.err)
	if err != nil {
		return err
	}
	pool, err := mempool.New(mempool.Config{})
	if err != nil {
		return err
	}
	defer pool.Close()
	env, m := clientEnvironment(log, pool), e.points[0].mode
	e.route.log = log

	var own *ownServer
	if target := e.route.uris[0]; isOwn(target) {
		if own, err = startOwnServer(target, e, con.err); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, own.stop()) }()
		e.route.uris, e.credentials = []string{own.uri}, own.credentials
	}
	if env.TLS, err = e.load(e.route.uris); err == nil && own == nil {
		err = negotiate(ctx, env, e.route, m)
	}
	if err != nil {
		return err
	}

	endpoint, err := env.newEndpoint(m)
	if err != nil {
		return err
	}
	defer endpoint.Close()
	if e.Metrics {
		stop := scrape(metrics.Config{Endpoints: []*xio.Endpoint{endpoint}})
		defer func() { err = errors.Join(err, stop()) }()
	}
	progress := newProgressLine(con.err)
	for _, point := range e.points {
		var repeats []*result
		for len(repeats) < e.repeat && err == nil && ctx.Err() == nil {
			var r *result
			if r, err = measure(ctx, endpoint, e.route, point, e.span, progress); r != nil {
				repeats = append(repeats, r)
			} else if ctx.Err() != nil {
				err = nil // Interrupted between two measurements.
			}
		}
		if len(repeats) > 0 {
			err = errors.Join(err, emit(summarize(repeats)))
		}
	}
	return err
}

// modeTimeout is how long a client waits for a server to take on its mode.
const modeTimeout = 15 * time.Second

// negotiate returns once the server is in mode m.
func negotiate(ctx context.Context, env environment, r route, m mode) error {
	wait, err := requestMode(ctx, env, r, m)
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(modeTimeout); wait != ""; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) || ctx.Err() != nil {
			return errors.Join(fmt.Errorf("the server is not ready: %s", wait), err)
		}
		// While the server listens anew, any try may fail.
		var again string
		if again, err = requestMode(ctx, env, r, m); err == nil {
			wait = again
		}
	}
	return nil
}

func requestMode(ctx context.Context, env environment, r route, m mode) (wait string, err error) {
	ctx, cancel := context.WithTimeout(ctx, modeTimeout)
	defer cancel()
	endpoint, err := env.newEndpoint(defaultMode)
	if err != nil {
		return "", err
	}
	defer endpoint.Close()

	// The server's API is that of its last client. A messenger rejects a plain session.
	r.noUpgrade, r.stripe, r.noStripe = true, false, true
	var ch channel
	ceph := slices.ContainsFunc(r.uris, isCeph)
	if !ceph {
		ch, err = r.dial(ctx, endpoint, apiXio)
	}
	if ceph || errors.As(err, new(*xio.RejectError)) || errors.Is(err, xio.ErrMissingFeatures) {
		ch, err = r.dial(ctx, endpoint, apiMessenger)
	}
	if err != nil {
		return "", err
	}
	resp, err := ask(ctx, ch, request{Mode: &m})
	closing, cancel := context.WithTimeout(ctx, closeGrace)
	defer cancel()
	ch.close(closing)
	return resp.Wait, err
}
