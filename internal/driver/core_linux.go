package driver

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// yieldCore lets any other thread that is waiting for this core have it.
func yieldCore() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// changeCore moves this thread to another of the cores that it may use, by ruling out
// its own for a moment. It stays where it is if that fails.
func changeCore() {
	if filtered() {
		return
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var allowed unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil {
		return
	}
	others := allowed
	if others.Clear(currentCore()); others.Count() > 0 && unix.SchedSetaffinity(0, &others) == nil {
		_ = unix.SchedSetaffinity(0, &allowed) // it holds the core that the kernel has just accepted
	}
}

// filtered reports whether a seccomp filter applies. One may kill a process that sets an affinity.
func filtered() bool {
	mode, err := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
	return err != nil || mode != 0
}

func currentCore() int {
	var core uint32
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&core)), 0, 0) // it fails only for a bad pointer
	return int(core)
}
