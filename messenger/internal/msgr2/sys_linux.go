package msgr2

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/internal/race"
)

// The sockets never block, so these calls are raw. An ordinary one wakes the
// runtime's monitor thread, which at a low rate costs more than the call itself.

func sysRead(fd uintptr, p []byte) (int, error) {
	n, err := sysResult(unix.RawSyscall6(unix.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), 0, 0, 0))
	if err == nil {
		race.Order()
	}
	return n, err
}

func sysWrite(fd uintptr, pieces [][]byte) (int, error) {
	var vectors [maxVectors]unix.Iovec
	for i, p := range pieces {
		vectors[i].Base = &p[0]
		vectors[i].SetLen(len(p))
	}
	message := unix.Msghdr{Iov: &vectors[0]}
	message.SetIovlen(len(pieces))
	race.Order()
	return sysResult(unix.RawSyscall(unix.SYS_SENDMSG, fd, uintptr(unsafe.Pointer(&message)), unix.MSG_NOSIGNAL))
}

func sysResult(n, _ uintptr, errno unix.Errno) (int, error) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
