package verbstest

import (
	"os"
	"syscall"
	"unsafe"

	"github.com/goxio/goxio/internal/verbs"
)

// A device is a protection domain.
type device struct {
	object
	adapter  *adapter
	events   feed[verbs.DeviceEvent]
	children int
	qps      int
	exposed  int // regions with remote access
	regions  map[uint32]*region
	windows  map[uint32]*window // by key without its low byte
}

func (i *id) OpenDevice(onEvent func(verbs.DeviceEvent)) (opened verbs.Device, err error) {
	err = i.do("ibv_alloc_pd", func() error {
		if i.adapter == nil {
			return i.f.breach("an id that is on no device was asked for one")
		}
		d := i.f.newDevice(i.adapter, onEvent)
		i.adapter.devices[d], opened = true, d
		return nil
	})
	return opened, err
}

func (f *Fabric) newDevice(a *adapter, onEvent func(verbs.DeviceEvent)) *device {
	return &device{object: f.newObject("protection domain"), adapter: a, events: feed[verbs.DeviceEvent]{f: f, deliver: onEvent},
		regions: map[uint32]*region{}, windows: map[uint32]*window{}}
}

func (d *device) NewDomain() (made verbs.Domain, err error) {
	err = d.do("ibv_alloc_pd", func() error {
		domain := d.f.newDevice(d.adapter, func(verbs.DeviceEvent) {})
		d.adapter.devices[domain], made = true, domain
		return nil
	})
	return made, err
}

func (d *device) Limits() verbs.Limits {
	limits := d.f.Profile.Limits
	limits.Name = d.adapter.name
	return limits
}

func (d *device) QueryPort(uint8) (state verbs.PortState, err error) {
	err = d.do("ibv_query_port", func() error {
		state = verbs.PortState{Active: !d.adapter.down, LID: d.adapter.lid, MaxMessage: d.f.Profile.MaxMessage}
		return nil
	})
	return state, err
}

func (d *device) Close() error {
	return d.do("ibv_dealloc_pd", func() error {
		if d.children > 0 {
			return d.f.breach("protection domain destroyed before %d of its objects", d.children)
		}
		d.events.stop()
		delete(d.adapter.devices, d)
		d.free()
		return nil
	})
}

func (d *device) checkIsolation() {
	if d.exposed > 0 && d.qps > 1 {
		_ = d.f.breach("a region with remote access is open to %d peers", d.qps)
	}
}

func (f *Fabric) freshKey() uint32 {
	f.lastIndex++
	return f.lastIndex<<8 | f.random.Uint32N(256)
}

func address(p []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(p)))) }

// within returns the n bytes at addr, if memory has them.
func within(memory []byte, addr uint64, n int) ([]byte, bool) {
	offset := addr - address(memory)
	if offset > uint64(len(memory)) || uint64(n) > uint64(len(memory))-offset {
		return nil, false
	}
	return memory[offset:][:n], true
}

type region struct {
	object
	device *device
	memory []byte
	access verbs.Access
	key    uint32
	users  int // unfinished requests and bound windows
}

const remoteAccess = verbs.RemoteRead | verbs.RemoteWrite

func (d *device) Register(memory []byte, access verbs.Access) (made verbs.Region, err error) {
	const call = "ibv_reg_mr"
	err = d.do(call, func() error {
		f := d.f
		switch {
		case len(memory) == 0:
			return f.breach("registration of zero bytes")
		case access&verbs.RemoteWrite != 0 && access&verbs.LocalWrite == 0:
			return f.breach("remote write access without local write access")
		case access&verbs.WindowBind != 0 && f.Profile.MaxBind == 0:
			return f.breach("window access on a device without windows")
		}
		o, err := f.newPinned(call, "region", int64(len(memory)))
		if err != nil {
			return err
		}
		r := &region{object: o, device: d, memory: memory, access: access, key: f.freshKey()}
		d.regions[r.key], made = r, r
		r.count(1)
		f.counts.Registrations++
		d.checkIsolation()
		return nil
	})
	return made, err
}

func (r *region) count(n int) {
	r.device.children += n
	r.f.counts.RegisteredBytes += int64(n * len(r.memory))
	if r.access&remoteAccess != 0 {
		r.device.exposed += n
	}
}

func (r *region) LocalKey() uint32  { return r.key }
func (r *region) RemoteKey() uint32 { return r.key }

func (r *region) Close() error {
	return r.do("ibv_dereg_mr", func() error {
		if r.users > 0 {
			return r.f.breach("region deregistered under %d requests or windows", r.users)
		}
		delete(r.device.regions, r.key)
		r.count(-1)
		r.free()
		return nil
	})
}

// local returns the region of a segment that the device may use with the given access.
func (d *device) local(s verbs.Segment, access verbs.Access) (*region, error) {
	if len(s.Bytes) == 0 {
		return nil, d.f.breach("zero-length SGE, which some devices take for 2 GiB")
	}
	r := d.regions[s.Key]
	if r == nil {
		return nil, d.f.breach("local key %#x is not of this protection domain", s.Key)
	}
	if _, ok := within(r.memory, address(s.Bytes), len(s.Bytes)); !ok || r.access&access != access {
		return nil, d.f.breach("an SGE lies outside its region, or lacks access %#x", access)
	}
	return r, nil
}

// remote returns the memory that the peer of q may reach under key.
func (q *qp) remote(key uint32, addr uint64, n int, access verbs.Access) ([]byte, bool) {
	if w := q.device.windows[key>>8]; w != nil && w.qp == q && w.key == key && w.access&access != 0 {
		if q.f.Profile.LooseWindows {
			return within(w.region.memory, addr, n)
		}
		return within(w.memory, addr, n)
	}
	if r := q.device.regions[key]; r != nil && r.access&access != 0 {
		return within(r.memory, addr, n)
	}
	return nil, n == 0
}

type window struct {
	object
	device   *device
	firstKey uint32
	binding
}

type binding struct {
	qp     *qp
	region *region
	key    uint32
	memory []byte
	access verbs.Access
}

func (d *device) NewWindow() (made verbs.Window, err error) {
	err = d.do("ibv_alloc_mw", func() error {
		if d.f.Profile.MaxBind == 0 {
			return os.NewSyscallError("ibv_alloc_mw", syscall.EOPNOTSUPP)
		}
		w := &window{object: d.f.newObject("window"), device: d, firstKey: d.f.freshKey()}
		d.windows[w.firstKey>>8], made = w, w
		d.children++
		return nil
	})
	return made, err
}

func (w *window) Key() uint32 { return w.firstKey }

func (q *qp) bind(r *request) error {
	w, _ := r.Window.(*window)
	if w == nil || w.closed || w.device != q.device || w.qp != nil || r.Key>>8 != w.firstKey>>8 {
		return q.f.breach("bind of a window that is destroyed, foreign or bound, or under another's key")
	}
	w.binding = binding{q, r.regions[0], r.Key, r.Segments[0].Bytes, r.Access}
	w.region.users++
	q.windows++
	return nil
}

func (q *qp) invalidate(key uint32) error {
	w := q.device.windows[key>>8]
	if w == nil || w.qp != q || w.key != key {
		return q.f.breach("invalidation of key %#x, which this QP has not bound", key)
	}
	w.unbind()
	return nil
}

func (w *window) unbind() {
	if w.qp != nil {
		w.region.users--
		w.qp.windows--
	}
	w.binding = binding{}
}

func (w *window) Close() error {
	return w.do("ibv_dealloc_mw", func() error {
		w.unbind()
		delete(w.device.windows, w.firstKey>>8)
		w.device.children--
		w.free()
		return nil
	})
}
