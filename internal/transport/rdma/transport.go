// Package rdma carries a byte stream, and placed payloads, over a reliable-connected queue pair.
//
// A link's handle joins parts that own their state. The stream is cut into packets, each
// one SEND (outbox.go, inbox.go), under link credits (credit.go). A placed piece is a WRITE
// (place.go) into a memory window of the peer's (window.go), and one-sided reads and writes
// use the same windows (access.go). Without windows, side connections (side.go) carry
// placed pieces (landing.go) and accesses (exposure.go).
//
// Handles on one device share a protection domain and a
// pool of packet buffers (device.go), and in groups a completion queue and a receive queue
// (group.go).
//
// Lock order: Transport.devicesMu, device.mu or peerDomain.mu, group.mu, the Registrar's, payloads.mu or
// slotPool.mu, Transport.mu.
package rdma

import (
	"cmp"
	"crypto/rand"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
)

const (
	defaultCloseWait = time.Second
	refreshInterval  = time.Second
)

// Config configures a transport. The zero value is usable.
type Config struct {
	Log *trace.Log
	// Provider is the source of devices; nil stands for verbs.System.
	Provider verbs.Provider
	// MaxPinned bounds the memory that devices pin. The default is the memlock limit,
	// or 8 GiB if that is less or none binds.
	MaxPinned int64
	// CloseWait bounds how long closing a handle waits for written bytes to leave. It then
	// waits a quarter as long for the device to flush. The default is one second.
	CloseWait time.Duration
	// TrafficClass is for addresses that have none. Zero leaves the choice to the peer or the port.
	TrafficClass uint8
	// NearSource returns the source address to try first, or none. The default asks sysfs.
	NearSource func(to netip.Addr) netip.Addr
}

// Transport implements transport.Transport.
type Transport struct {
	cfg    Config
	serial atomic.Uint32 // of the last queue pair

	devicesMu sync.Mutex // held while a device opens or closes
	devices   map[any]*device

	mu       sync.Mutex // guards the rest; manager and pins never change once set
	manager  verbs.Manager
	pins     *pins
	routes   map[verbs.ID]func(verbs.Event)
	accepted map[token]*handle // that may get side connections
	closed   bool

	stop       chan struct{}
	refresher  sync.WaitGroup
	stragglers tasks // closed handles that wait for the answer to a connect
}

// New returns a transport that opens nothing until the first Dial or Listen.
func New(cfg Config) transport.Transport { return newTransport(cfg) }

func newTransport(cfg Config) *Transport {
	if cfg.NearSource == nil {
		cfg.NearSource = thisHost().nearSource
	}
	if cfg.Provider == nil {
		cfg.Provider = verbs.System()
	}
	cfg.CloseWait = cmp.Or(cfg.CloseWait, defaultCloseWait)
	return &Transport{cfg: cfg, devices: map[any]*device{}, routes: map[verbs.ID]func(verbs.Event){},
		accepted: map[token]*handle{}, stop: make(chan struct{})}
}

// open does not remember a failure, since a device may appear later.
func (t *Transport) open() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return net.ErrClosed
	}
	if t.manager == nil {
		manager, err := t.cfg.Provider.Open(t.onEvent)
		if err != nil {
			return err
		}
		t.manager, t.pins = manager, newPins(t.cfg)
		t.refresher.Go(t.refresh)
	}
	return t.pins.checkMinimum()
}

// refresh runs because no event reports the removal of a device that has none of our IDs,
// and yet the removal may wait for this process.
func (t *Transport) refresh() {
	ticker := time.NewTicker(refreshInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			t.manager.Refresh()
		case <-t.stop:
			return
		}
	}
}

func (t *Transport) newID(onEvent func(verbs.Event)) (verbs.ID, error) {
	id, err := t.manager.NewID()
	if err == nil {
		t.route(id, onEvent)
	}
	return id, err
}

// route sends id's events to onEvent, which must not block.
func (t *Transport) route(id verbs.ID, onEvent func(verbs.Event)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.routes[id] = onEvent
}

func (t *Transport) closeID(id verbs.ID) {
	t.mu.Lock()
	delete(t.routes, id)
	t.mu.Unlock()
	t.destroy(id)
}

func (t *Transport) onEvent(e verbs.Event) {
	owner := e.ID
	if e.Kind == verbs.ConnectRequest {
		owner = e.Listener
	}
	t.mu.Lock()
	onEvent := t.routes[owner]
	t.mu.Unlock()
	if onEvent != nil {
		onEvent(e)
	} else if e.Kind == verbs.ConnectRequest {
		t.destroy(e.ID)
	}
}

// register returns the token by which side connections find h, until forget.
func (t *Transport) register(h *handle) (name token) {
	_, _ = rand.Read(name[:]) // it cannot fail
	t.mu.Lock()
	defer t.mu.Unlock()
	t.accepted[name] = h
	return name
}

func (t *Transport) find(name token) *handle {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.accepted[name]
}

func (t *Transport) forget(h *handle) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.accepted[h.sides.token] == h {
		delete(t.accepted, h.sides.token)
	}
}

// destroy reports whether the object is gone. If not, the device may still use its
// memory, which must then be abandoned rather than reused.
func (t *Transport) destroy(object interface{ Close() error }) bool {
	var err error
	for range 3 {
		if err = object.Close(); err == nil {
			return true
		}
	}
	t.cfg.Log.Warn("rdma object abandoned", zap.Error(err))
	return false
}

// Close implements transport.Transport. What an unanswered connect holds is freed later, if need be.
func (t *Transport) Close() error {
	t.mu.Lock()
	opened := t.manager != nil && !t.closed
	t.closed = true
	t.mu.Unlock()
	if !opened {
		return nil
	}
	close(t.stop)
	t.refresher.Wait()
	if t.stragglers.idle() {
		t.destroy(t.manager)
		return nil
	}
	freed := make(chan struct{})
	go func() {
		defer close(freed)
		t.stragglers.wait()
		t.destroy(t.manager)
	}()
	select {
	case <-freed:
	case <-time.After(defaultCloseWait):
	}
	return nil
}

// tasks counts work on other goroutines.
type tasks struct {
	running atomic.Int32
	group   sync.WaitGroup
}

func (w *tasks) begin()     { w.running.Add(1); w.group.Add(1) }
func (w *tasks) end()       { w.running.Add(-1); w.group.Done() }
func (w *tasks) idle() bool { return w.running.Load() == 0 }
func (w *tasks) wait()      { w.group.Wait() }
