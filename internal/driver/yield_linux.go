package driver

import "golang.org/x/sys/unix"

// yieldCore lets any other thread that is waiting for this core have it.
func yieldCore() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }
