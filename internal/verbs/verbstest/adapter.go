package verbstest

import (
	"net/netip"
	"os"
	"syscall"

	"github.com/goxio/goxio/internal/verbs"
)

const (
	// forEver is the count of RNR retries that never runs out.
	forEver = 7
	// gids is the size of a port's table. Only its first entry is in use.
	gids = 4
)

// A namedDevice is a device whose QPs do without the connection manager.
type namedDevice struct{ *device }

// OpenAdapter implements verbs.Provider. The names are the profile's with _0, _1 and so on.
func (f *Fabric) OpenAdapter(name string, onEvent func(verbs.DeviceEvent)) (opened verbs.Adapter, err error) {
	const call = "ibv_open_device"
	err = (&object{f: f}).do(call, func() error {
		for _, a := range f.adapters {
			if a != nil && (name == "" || name == a.name) {
				d := f.newDevice(a, onEvent)
				a.devices[d], opened = true, namedDevice{d}
				return nil
			}
		}
		return os.NewSyscallError(call, syscall.ENODEV)
	})
	return opened, err
}

func (d namedDevice) GID(port, index uint8) (gid verbs.GID, err error) {
	const call = "ibv_query_gid"
	err = d.do(call, func() error {
		if port != 1 || index >= gids {
			return os.NewSyscallError(call, syscall.EINVAL)
		} else if index == 0 {
			gid = d.adapter.addr.As16()
		}
		return nil
	})
	return gid, err
}

func (d namedDevice) CreateQP(port uint8, cfg verbs.QPConfig) (verbs.DirectQP, error) {
	const call = "ibv_create_qp"
	if port != 1 {
		return nil, os.NewSyscallError(call, syscall.EINVAL)
	}
	unmanaged := &id{object: object{f: d.f}, adapter: d.adapter}
	q, err := unmanaged.createQP(call, d.device, cfg)
	if err != nil {
		return nil, err
	}
	return directQP{q}, nil
}

type directQP struct{ *qp }

func (q directQP) Connect(p verbs.Path) error {
	const call = "ibv_modify_qp"
	return q.do(call, func() error {
		f := q.f
		target := f.adapterAt(netip.AddrFrom16(p.Peer.GID).Unmap())
		switch {
		case f.Profile.IWARP || q.path != nil:
			return f.breach("a QP connected by hand on iWARP, or twice")
		case p.Retries > 6 || p.RNRRetries > 7 || p.AckTimeout > 31 || p.RNRTimer > 31 || p.ServiceLevel > 15:
			return f.breach("a path's numbers overflow, or never report a dead path: %+v", p)
		case max(p.PSN, p.Peer.PSN, p.Peer.QP) >= 1<<24 || p.MTU < 256 || p.MTU > 4096 || p.MTU&(p.MTU-1) != 0:
			return f.breach("a path with a bad sequence number, QP number or MTU: %+v", p)
		case p.GIDIndex != 0 || q.failed:
			return os.NewSyscallError(call, syscall.EINVAL)
		case target == nil:
			return os.NewSyscallError(call, syscall.ENETUNREACH)
		}
		q.path, q.patient = &p, p.RNRRetries == forEver
		if q.peer = target.qps[p.Peer.QP]; q.peer == nil {
			q.peer = &qp{failed: true} // nobody answers
		}
		return nil
	})
}

func (q *qp) expects(sender *qp) bool {
	return q.peer == sender && q.path != nil && q.path.Peer.PSN == sender.path.PSN && q.path.MTU == sender.path.MTU
}

// Paths returns those of the QPs that were connected without the manager.
func (f *Fabric) Paths() (paths []verbs.Path) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, a := range f.adapters {
		if a == nil {
			continue
		}
		for _, q := range a.qps {
			if q.path != nil {
				paths = append(paths, *q.path)
			}
		}
	}
	return paths
}
