package verbs

import (
	"math"

	"golang.org/x/sys/unix"
)

// initialUserNamespace is the inode that the kernel gives that namespace.
const initialUserNamespace = 0xeffffffd

// memlock counts CAP_IPC_LOCK only in the initial user namespace, as the kernel's RDMA code does.
func memlock() (int64, bool) {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil || limit.Cur > math.MaxInt64 {
		return math.MaxInt64, false
	}
	var caps [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0])
	var namespace unix.Stat_t
	nested := unix.Stat("/proc/self/ns/user", &namespace) == nil && namespace.Ino != initialUserNamespace
	return int64(limit.Cur), err != nil || nested || caps[0].Effective&(1<<unix.CAP_IPC_LOCK) == 0
}
