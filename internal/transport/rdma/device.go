package rdma

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/verbs"
)

const (
	maxSpread    = 4  // groups that handles are spread over before they share one
	maxSendDepth = 42 // with the largest inline size, the most that mlx5 fits in 16 KiB
)

// A device is what the handles on one adapter share. It lives as long as they do, so an
// adapter that is being removed is free as soon as its handles are closed.
type device struct {
	verbs.Device
	transport *Transport
	key       any
	log       *trace.Log
	limits    verbs.Limits
	can       Abilities
	users     int // guarded by Transport.devicesMu

	sendDepth, maxWindow, groupSize int

	slots    slotPool
	payloads payloads

	reportsLastWQE atomic.Bool
	failed         atomic.Bool

	mu     sync.Mutex
	groups []*group
}

func (t *Transport) acquireDevice(id verbs.ID) (*device, error) {
	t.devicesMu.Lock()
	defer t.devicesMu.Unlock()
	key, _ := id.Port()
	d := t.devices[key]
	if d == nil || d.failed.Load() {
		d = &device{transport: t, key: key}
		if err := d.open(id); err != nil {
			return nil, err
		}
		t.devices[key] = d
	}
	d.users++
	return d, nil
}

func (d *device) open(id verbs.ID) (err error) {
	d.mu.Lock() // holds back events
	defer d.mu.Unlock()
	if d.Device, err = id.OpenDevice(d.onEvent); err != nil {
		return err
	}
	d.limits, d.can = d.Limits(), abilitiesOf(d.Device, d.transport)
	d.log = d.transport.cfg.Log.With(zap.String("device", d.limits.Name))
	d.sendDepth = min(maxSendDepth, d.limits.QueueDepth)
	d.maxWindow = min(maxWindow, d.limits.QueueDepth-controlReceives-readyReceives)
	d.groupSize = max(1, min(maxGroupSize, d.limits.CQEntries/d.completionsPerHandle()))
	d.slots.device = d
	d.payloads.open(d)
	d.log.Debug("rdma device opened", zap.Bool("iwarp", d.limits.IWARP), zap.Bool("windows", d.can.Windows),
		zap.Bool("srq", d.can.SharedReceives), zap.Int("srq_depth", d.limits.SRQDepth), zap.Int64("max_pinned", d.transport.pins.limit))
	return nil
}

func (d *device) receiveDepth() int         { return d.maxWindow + controlReceives + readyReceives }
func (d *device) completionsPerHandle() int { return d.sendDepth + d.receiveDepth() + sideCompletions }

func (d *device) release() {
	t := d.transport
	t.devicesMu.Lock()
	defer t.devicesMu.Unlock()
	if d.users--; d.users > 0 {
		return
	}
	if t.devices[d.key] == d {
		delete(t.devices, d.key)
	}
	d.payloads.close()
	d.slots.close()
	t.destroy(d.Device)
	d.log.Debug("rdma device closed")
}

func (d *device) register(in verbs.Domain, use string, memory []byte, access verbs.Access) (region verbs.Region, err error) {
	start := time.Now()
	err = d.transport.pins.pin(int64(len(memory)), func() error {
		region, err = in.Register(memory, access|verbs.RelaxedOrdering)
		return err
	})
	if err == nil {
		d.log.Trace("rdma pool registered", zap.String("use", use), zap.Int("bytes", len(memory)), zap.Duration("took", time.Since(start)))
	}
	return region, err
}

func (d *device) deregister(region verbs.Region, size int64) (gone bool) {
	gone = d.transport.destroy(region)
	if gone {
		d.transport.pins.unpin(size)
	}
	return gone
}

// join returns a group with a place kept for one more handle.
func (d *device) join() (*group, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var best *group
	for _, g := range d.groups {
		if g.members < d.groupSize && !g.failed.Load() && (best == nil || g.members < best.members) {
			best = g
		}
	}
	// A group has one lock, so busy handles do better apart, if memory is plentiful.
	spread := len(d.groups) < min(maxSpread, runtime.GOMAXPROCS(0)) && d.transport.pins.limit >= 16*minPinned
	if best == nil || spread {
		if g, err := newGroup(d); err == nil {
			d.groups, best = append(d.groups, g), g
		} else if best == nil {
			return nil, err
		}
	}
	best.members++
	return best, nil
}

func (d *device) leave(g *group) {
	d.mu.Lock()
	g.members--
	empty := g.members == 0
	if empty {
		d.groups = slices.DeleteFunc(d.groups, func(other *group) bool { return other == g })
	}
	d.mu.Unlock()
	if empty {
		g.close()
	}
}

func (d *device) onEvent(e verbs.DeviceEvent) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.Device == nil {
		return
	}
	d.log.Trace("rdma device event", zap.Stringer("event", e.Kind))
	cause := fmt.Errorf("rdma: %s: %v", d.limits.Name, e.Kind)
	switch e.Kind {
	case verbs.DeviceFatal, verbs.CQError, verbs.SRQError:
		d.failed.Store(true)
		d.eachHandle(func(h *handle) { h.fail(cause) })
	case verbs.PortError:
		d.eachHandle(func(h *handle) {
			if h.port.number == e.Port {
				h.fail(d.portDown(e.Port))
			}
		})
	case verbs.LIDChange, verbs.GIDChange, verbs.PKeyChange, verbs.SMChange, verbs.ClientReregister:
		// These are hints: only the port's state says whether connections survive.
		state, err := d.activePort(e.Port)
		d.eachHandle(func(h *handle) {
			if h.port.number == e.Port && err != nil {
				h.fail(err)
			} else if h.port.number == e.Port && h.port.lid != state.lid {
				h.fail(cause)
			}
		})
	case verbs.QPFatal, verbs.QPRequestError, verbs.QPAccessError, verbs.CommEstablished, verbs.LastWQEReached:
		for _, g := range d.groups {
			g.mu.Lock()
			if p := g.pairs[e.QP]; p != nil {
				p.handle.onQPEvent(p, e.Kind, cause)
			}
			g.unlock()
		}
		if e.Kind == verbs.LastWQEReached {
			d.reportsLastWQE.Store(true)
		}
	}
}

func (d *device) eachHandle(visit func(*handle)) {
	for _, g := range d.groups {
		g.mu.Lock()
		for _, p := range g.pairs {
			visit(p.handle)
		}
		g.unlock()
	}
}

// A port is one of a device's, as it was when it was queried.
type port struct {
	number     uint8
	lid        uint16
	maxRequest int // bytes
}

func (d *device) activePort(number uint8) (port, error) {
	state, err := d.QueryPort(number)
	if err == nil && !state.Active {
		err = d.portDown(number)
	}
	return port{number, state.LID, int(min(maxRequestSize, max(state.MaxMessage, slotSize)))}, err
}

func (d *device) named(err error) error { return fmt.Errorf("rdma: %s: %w", d.limits.Name, err) }

func (d *device) portDown(port uint8) error {
	return fmt.Errorf("rdma: port %d of %s is down; check its cable, `rdma link`, and on InfiniBand the subnet manager", port, d.limits.Name)
}
