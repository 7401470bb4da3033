package tcp

import (
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// detachAfter is how many Reads in a row must bring bytes before the caller counts as
// spinning. It spreads the few system calls of leaving and rejoining the netpoller thin.
const detachAfter = 256

// briskWait is the longest wait for which it pays to keep a core awake; see send.
const briskWait = 250 * time.Microsecond

var epoch = time.Now()

type pollable interface {
	io.Closer
	syscall.Conn
	SetDeadline(time.Time) error
}

// A poller is a descriptor's membership of Go's netpoller.
type poller struct {
	pollable
	raw syscall.RawConn
}

func newPoller(socket pollable) (*poller, error) {
	raw, err := socket.SyscallConn()
	return &poller{socket, raw}, err
}

// A direction is the reading or the writing half of a handle.
type direction struct {
	mu     sync.Mutex // held for the whole of a call, also while parked
	parked bool
	ready  func(fd uintptr) bool
}

// init builds the netpoller's callback once, so that a wait allocates nothing. The
// netpoller forgets earlier edges when a wait begins, so the first call asks the kernel.
func (d *direction) init(event int16) {
	d.ready = func(fd uintptr) bool {
		if d.parked {
			return true
		}
		d.parked = true
		return isReady(int(fd), event)
	}
}

func (h *handle) WaitRead() error {
	h.in.mu.Lock()
	defer h.in.mu.Unlock()
	h.streak = 0
	start := time.Since(epoch)
	err := h.park(&h.in, syscall.RawConn.Read)
	h.brisk.Store(!h.bulk && time.Since(epoch)-start < briskWait)
	return err
}

func (h *handle) WaitWrite() error {
	h.out.mu.Lock()
	defer h.out.mu.Unlock()
	return h.park(&h.out, syscall.RawConn.Write)
}

func (h *handle) park(d *direction, wait func(syscall.RawConn, func(uintptr) bool) error) error {
	raw, err := h.attach()
	if err == nil {
		d.parked = false
		err = wait(raw, d.ready)
	}
	if err != nil {
		return h.fail(err)
	}
	return h.failure.Err()
}

func (h *handle) attach() (syscall.RawConn, error) {
	h.pollerMu.Lock()
	defer h.pollerMu.Unlock()
	err := h.failure.Err() // under the lock, so that interrupt cannot miss a new poller
	if err != nil {
		return nil, err
	}
	if h.poller == nil {
		h.poller, err = newPoller(os.NewFile(uintptr(h.fd), "tcp"))
	}
	return h.poller.raw, err
}

// detach swaps the descriptor for a duplicate that the netpoller does not know. Otherwise
// every packet wakes an idle thread, at the sender's cost. The caller holds in.mu.
func (h *handle) detach() {
	h.pollerMu.Lock()
	defer h.pollerMu.Unlock()
	if h.poller == nil || !h.out.mu.TryLock() {
		return
	}
	defer h.out.mu.Unlock()
	duplicate, err := unix.FcntlInt(uintptr(h.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return // Out of descriptors: staying is only slower.
	}
	h.poller.Close()
	h.fd, h.poller = duplicate, nil
	h.brisk.Store(false)
}

func (h *handle) interrupt() {
	h.pollerMu.Lock()
	defer h.pollerMu.Unlock()
	if h.poller != nil {
		_ = h.poller.SetDeadline(time.Unix(1, 0)) // fails only where nobody can be parked
	}
}
