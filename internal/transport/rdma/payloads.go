package rdma

import (
	"errors"
	"sync"
	"sync/atomic"
	"unsafe"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/mempool"
)

// maxRanges is how many exact registrations of one slab are kept for reuse.
const maxRanges = 64

var errPayloadShare = errors.New("payloads have used their share of pinned memory; raise the memlock limit or MaxPinnedMemory")

// payloads registers slabs with a device, without remote access: peers get at them only
// through windows. Where a window opens its whole region, as on Soft-RoCE, each granted
// range gets a region of its own, which is kept because pool buffers come round again.
type payloads struct {
	*mempool.Registrar[*registration]
	device   *device
	slabs    *mempool.Registrar[bool] // pins nothing
	refusals atomic.Uint64

	mu    sync.Mutex // guards the rest, and each registration's ranges
	pause pause
}

// A registration covers a slab, or one range of it.
type registration struct {
	region verbs.Region
	key    uint32 // the region's local one
	size   int64
	grants atomic.Int32
	ranges map[span]*registration // nil for a range, and once the slab is deregistered
}

type span struct {
	start  uint64
	length int
}

func addressOf(p []byte) uint64 { return uint64(uintptr(unsafe.Pointer(&p[0]))) }

func (p *payloads) open(d *device) {
	p.device, p.Registrar = d, mempool.NewRegistrar(p.registerSlab, p.deregisterSlab)
	p.slabs = mempool.NewRegistrar(func([]byte) (bool, error) { return true, nil }, func(bool) {})
}

func (p *payloads) close() {
	p.Close()
	p.slabs.Close()
}

// registrable reports whether b lies in a slab, and so outside the Go heap.
func (p *payloads) registrable(b *mempool.Buffer) bool {
	ok, _ := p.slabs.Key(b)
	return ok
}

func (p *payloads) registerSlab(memory []byte) (*registration, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	slab, err := p.register(p.device, "payloads", memory, p.slabAccess())
	if err == nil {
		slab.ranges = map[span]*registration{}
	}
	return slab, err
}

func (p *payloads) deregisterSlab(slab *registration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, exact := range slab.ranges {
		p.deregister(exact)
	}
	slab.ranges = nil
	p.deregister(slab)
}

// hold returns the registration that a window over part, which lies in b, may be bound
// to. It has counted the grant.
func (p *payloads) hold(b *mempool.Buffer, part []byte) (*registration, error) {
	under, err := p.Key(b)
	if err == nil && p.device.limits.LooseWindows {
		p.mu.Lock()
		defer p.mu.Unlock()
		under, err = p.exact(under, part)
	}
	if err == nil {
		under.grants.Add(1)
	}
	return under, err
}

func (p *payloads) exact(slab *registration, part []byte) (*registration, error) {
	key := span{addressOf(part), len(part)}
	if slab.ranges == nil {
		return nil, mempool.ErrClosed
	} else if known := slab.ranges[key]; known != nil {
		return known, nil
	}
	// Ranges that overlap could otherwise pin the slab many times over.
	total := int64(len(part))
	for _, other := range slab.ranges {
		total += other.size
	}
	for at, other := range slab.ranges {
		if (len(slab.ranges) >= maxRanges || total > slab.size) && other.grants.Load() == 0 {
			total -= other.size
			p.deregister(other)
			delete(slab.ranges, at)
		}
	}
	made, err := p.register(p.device, "grant", part, p.slabAccess())
	if err == nil {
		slab.ranges[key] = made
	}
	return made, err
}

func (p *payloads) slabAccess() verbs.Access {
	if p.device.can.Windows {
		return verbs.LocalWrite | verbs.WindowBind
	}
	return verbs.LocalWrite
}

// expose registers memory with remote rights, in a domain of one peer's.
func (p *payloads) expose(in verbs.Domain, memory []byte, rights verbs.Access) (*registration, error) {
	if rights&verbs.RemoteWrite != 0 {
		rights |= verbs.LocalWrite
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.register(in, "exposure", memory, rights)
}

func (p *payloads) register(in verbs.Domain, use string, memory []byte, access verbs.Access) (*registration, error) {
	pins, size := p.device.transport.pins, int64(len(memory))
	if p.pause.active() {
		return nil, p.pause.cause
	}
	if size > pins.payloadLimit() || !pins.payloads.TryAcquire(size) {
		return nil, p.refuse(errPayloadShare)
	}
	region, err := p.device.register(in, use, memory, access)
	if err != nil {
		pins.payloads.Release(size)
		p.pause.start(err)
		return nil, p.refuse(err)
	}
	return &registration{region: region, key: region.LocalKey(), size: size}, nil
}

func (p *payloads) refuse(cause error) error {
	p.noteCopying(cause)
	return cause
}

func (p *payloads) noteCopying(cause error) {
	if count := p.refusals.Add(1); trace.Worth(count) {
		p.device.log.Info("rdma payloads are copied", zap.Uint64("count", count), zap.Error(cause))
	}
}

func (p *payloads) deregister(r *registration) (gone bool) {
	defer p.device.transport.pins.payloads.Release(r.size)
	return p.device.deregister(r.region, r.size)
}
