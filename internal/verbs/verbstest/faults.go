package verbstest

import (
	"fmt"
	"maps"
	"os"
	"syscall"

	"github.com/goxio/goxio/internal/verbs"
)

// Faults are lasting misbehaviours of every adapter.
type Faults struct {
	// Calls makes each named call, such as "rdma_accept", fail with its errno.
	Calls map[string]syscall.Errno
	// SwallowFlushes completes nothing on a QP in the error state.
	SwallowFlushes bool
	// HoldSendCompletions keeps successful sends from completing, though they arrive.
	HoldSendCompletions bool
	// LoseRejectData drops the private data of rejections.
	LoseRejectData bool
	// Unreachable has each connection request time out at once.
	Unreachable bool
	// LoseRequests has each connection request vanish.
	LoseRequests bool
}

// SetFaults replaces the Faults. The zero value heals, and has lost requests time out.
func (f *Fabric) SetFaults(faults Faults) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.faults = faults; !faults.LoseRequests {
		for _, i := range f.unanswered {
			i.timeOut()
		}
		f.unanswered = nil
	}
	f.resume()
}

// Calls returns how often each call has been made.
func (f *Fabric) Calls() map[string]int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.calls)
}

// TrafficClasses returns the classes that the packets of each connected ID carry.
func (f *Fabric) TrafficClasses() (classes []uint8) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i := range f.ids {
		if i.state == connected {
			classes = append(classes, i.tos)
		}
	}
	return classes
}

// FailCall makes the nth of the named calls from now fail, counting from 1.
func (f *Fabric) FailCall(name string, n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failing, f.failAt = name, f.calls[name]+n
}

func (f *Fabric) injected(call string) error {
	errno := f.faults.Calls[call]
	f.counts.Calls++
	if f.calls[call]++; call == f.failing && f.calls[call] == f.failAt {
		errno = syscall.EAGAIN
	}
	if errno != 0 {
		return os.NewSyscallError(call, errno)
	}
	return nil
}

func (f *Fabric) change(adapter int, change func(*adapter)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(f.adapters[adapter])
	f.resume()
}

// resume lets every QP go on that a fault held up.
func (f *Fabric) resume() {
	for id := range f.ids {
		if id.qp != nil {
			f.postpone(id.qp)
		}
	}
}

func (a *adapter) emit(e verbs.DeviceEvent) {
	for d := range a.devices {
		d.events.push(e)
	}
}

func (a *adapter) passes() bool { return !a.down && !a.silent && !a.removed }

// SetPort takes an adapter's port down or up, with the event.
func (f *Fabric) SetPort(index int, up bool) {
	f.change(index, func(a *adapter) {
		kind := verbs.PortActive
		if a.down = !up; a.down {
			kind = verbs.PortError
		}
		a.emit(verbs.DeviceEvent{Kind: kind, Port: 1})
	})
}

// SetLoss makes an adapter's cable lose everything, or nothing. No event tells of it.
func (f *Fabric) SetLoss(index int, total bool) {
	f.change(index, func(a *adapter) { a.silent = total })
}

// Emit sends an event about an adapter or its port. LIDChange does change the LID.
func (f *Fabric) Emit(index int, kind verbs.DeviceEventKind) {
	f.change(index, func(a *adapter) {
		if kind == verbs.LIDChange {
			a.lid++
		}
		a.emit(verbs.DeviceEvent{Kind: kind, Port: 1})
	})
}

// RemoveAdapter unplugs an adapter. Its QPs complete nothing more, and their peers are disconnected.
func (f *Fabric) RemoveAdapter(index int) {
	f.change(index, func(a *adapter) {
		for id := range f.ids {
			if id.adapter == a {
				id.emit(verbs.Event{Kind: verbs.DeviceRemoval})
				id.hangUp()
			}
		}
		a.removed, f.adapters[index] = true, nil
	})
}

// AddAdapter plugs in an adapter that was removed.
func (f *Fabric) AddAdapter(index int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.adapters[index] = &adapter{name: fmt.Sprintf("%s_%d", f.Profile.Name, index), addr: Addr(index), lid: 1,
		devices: map[*device]bool{}, qps: map[uint32]*qp{}}
}
