//go:build rdma && linux && cgo

package verbs

// #cgo LDFLAGS: -ldl -lpthread
// #include "binding.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Built says whether this binary has the binding to rdma-core.
const Built = true

// System returns the provider of this host's adapters. It loads rdma-core at the first Open.
func System() Provider { return system{} }

type system struct{}

var load = sync.OnceValue(func() error {
	if text := C.xv_load(); text != nil {
		return fmt.Errorf("%w: %s; install rdma-core (on Debian: librdmacm1, libibverbs1 and ibverbs-providers)",
			ErrUnavailable, C.GoString(text))
	}
	return nil
})

func (system) Open(onEvent func(Event)) (Manager, error) {
	if err := available(); err != nil {
		return nil, err
	}
	return openManager(onEvent)
}

func available() error {
	err := load()
	if err == nil && C.xv_count_devices() <= 0 {
		err = fmt.Errorf("%w: %s", ErrUnavailable, whyNoDevice())
	}
	return err
}

func whyNoDevice() string {
	if known, _ := filepath.Glob("/sys/class/infiniband/*"); len(known) > 0 {
		return "the kernel has RDMA device " + filepath.Base(known[0]) + ", but libibverbs cannot use it; " +
			"install its provider (on Debian: ibverbs-providers), load ib_uverbs, and give a container /dev/infiniband"
	}
	return "no RDMA device was found; load the adapter's driver, or make a Soft-RoCE device with " +
		"`rdma link add rxe0 type rxe netdev INTERFACE`"
}

func (system) Memlock() (int64, bool) { return memlock() }

func check(call string, errno C.int) error {
	if errno == 0 {
		return nil
	}
	return os.NewSyscallError(call, syscall.Errno(max(errno, -errno)))
}

func created(call string, errno C.int) error {
	if errno == 0 {
		counters.objects.Add(1)
	}
	return check(call, errno)
}

func destroyed(call string, errno C.int) error {
	if errno == 0 {
		counters.objects.Add(-1)
	}
	return check(call, errno)
}

// A watcher waits for an event descriptor in Go's poller, so that it needs no thread.
type watcher struct {
	file *os.File
	done chan struct{}
}

// watch calls drain whenever fd may be readable. drain must leave no event unread.
func watch(fd C.int, drain func()) (*watcher, error) {
	own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	err = unix.SetNonblock(own, true)
	w := &watcher{file: os.NewFile(uintptr(own), "rdma events"), done: make(chan struct{})}
	raw, rawErr := w.file.SyscallConn()
	if err = errors.Join(err, rawErr); err != nil {
		w.file.Close()
		return nil, err
	}
	go func() {
		defer close(w.done)
		// Staying inside one Read keeps the poller's readiness between calls, and so
		// spares each wait a call that would find nothing. It ends when the file closes.
		_ = raw.Read(func(uintptr) bool { drain(); return false })
	}()
	return w, nil
}

func (w *watcher) stop() {
	w.file.Close()
	<-w.done
}
