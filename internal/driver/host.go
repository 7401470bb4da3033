// Package driver gives the protocol logic what it lacks: goroutines, a clock, randomness
// and transports.
package driver

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/mempool"
)

// Config configures a Host.
type Config struct {
	Pool       *mempool.Pool
	Transports map[string]transport.Transport
	// Poll is the longest that a reader spins before it parks.
	Poll time.Duration
}

// A Host is the real core.Host of one endpoint.
type Host struct {
	cfg   Config
	epoch time.Time

	tasks       chan func()
	idleWorkers atomic.Int32
	closed      chan struct{}

	// Half the cores may spin, so that there are always some for whatever they wait for.
	spinners    atomic.Int32
	maxSpinners int32

	life    context.Context
	end     context.CancelFunc
	mu      sync.Mutex     // keeps handles from growing once life has ended
	handles sync.WaitGroup // dials, accept loops and open handles
	readers sync.WaitGroup
}

const (
	maxIdleWorkers = 64
	// readerGrace bounds the wait for a reader at Close, as the caller may be running on it.
	readerGrace = 250 * time.Millisecond
)

// New returns a host.
func New(cfg Config) *Host {
	life, end := context.WithCancel(context.Background())
	return &Host{
		life: life, end: end,
		cfg: cfg, epoch: time.Now().Add(-time.Second), tasks: make(chan func()), closed: make(chan struct{}),
		maxSpinners: int32(runtime.GOMAXPROCS(0) / 2),
	}
}

// Now implements core.Host.
func (h *Host) Now() core.Time { return time.Since(h.epoch) }

// Epoch implements core.Host.
func (h *Host) Epoch() time.Time { return h.epoch }

// Random implements core.Host.
func (h *Host) Random() uint64 {
	var p [8]byte
	_, _ = rand.Read(p[:]) // it never fails
	return binary.LittleEndian.Uint64(p[:])
}

// NewTimer implements core.Host.
func (h *Host) NewTimer(f func()) core.Timer {
	t := time.AfterFunc(time.Hour, f)
	t.Stop()
	return t
}

// AfterDone implements core.Host.
func (h *Host) AfterDone(ctx context.Context, f func()) func() bool { return context.AfterFunc(ctx, f) }

// WithDeadline implements core.Host.
func (h *Host) WithDeadline(ctx context.Context, at core.Time) (context.Context, context.CancelFunc) {
	return context.WithDeadline(ctx, h.epoch.Add(at))
}

// Go implements core.Host. It reuses goroutines, and with them their grown stacks.
func (h *Host) Go(f func()) {
	select {
	case h.tasks <- f:
	default:
		go h.work(f)
	}
}

func (h *Host) work(f func()) {
	for f != nil {
		f()
		if f = nil; h.idleWorkers.Add(1) <= maxIdleWorkers {
			select {
			case f = <-h.tasks:
			case <-h.closed:
			}
		}
		h.idleWorkers.Add(-1)
	}
}

// Alloc implements core.Host.
func (h *Host) Alloc(n int, done func(*mempool.Buffer, error)) (cancel func()) {
	ctx, cancel := context.WithCancel(context.Background())
	h.Go(func() { done(h.cfg.Pool.Get(ctx, n)) })
	return cancel
}

// Dial implements core.Host.
func (h *Host) Dial(addr transport.Address, log *trace.Log, link core.Link) (cancel func()) {
	t, err := h.transport(addr)
	if err != nil {
		go link.Fail(err)
		return func() {}
	}
	return h.DialOn(t, addr, log, link)
}

// DialOn is Dial with a transport of the caller's.
func (h *Host) DialOn(t transport.Transport, addr transport.Address, log *trace.Log, link core.Link) (cancel func()) {
	ctx, cancel := context.WithCancel(context.Background())
	started := h.goWhileAlive(func() {
		defer cancel()
		handle, err := t.Dial(ctx, addr, log)
		if err != nil {
			link.Fail(err)
			return
		}
		h.drive(handle, link)
	})
	if !started {
		go link.Fail(core.ErrClosed)
	}
	return cancel
}

func (h *Host) goWhileAlive(f func()) (started bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if started = h.life.Err() == nil; started {
		h.handles.Go(f)
	}
	return started
}

// Life ends at Close. Whoever has listeners or links here must then close them.
func (h *Host) Life() context.Context { return h.life }

// Close waits for every handle to close.
func (h *Host) Close() (err error) {
	h.mu.Lock()
	h.end()
	h.mu.Unlock()
	h.handles.Wait()
	stopped := make(chan struct{})
	go func() {
		h.readers.Wait()
		close(stopped)
	}()
	select {
	case <-stopped:
	case <-time.After(readerGrace):
	}
	close(h.closed)
	for _, t := range h.cfg.Transports {
		if closeErr := t.Close(); err == nil {
			err = closeErr
		}
	}
	return err
}
