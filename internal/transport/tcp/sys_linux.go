package tcp

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/internal/transport"
)

// These calls never block, so the scheduler need not hear of them. But a send on a socket
// that parks briefly is an ordinary call: that keeps the runtime's monitor thread awake, and with it
// a core. Two ends that let every core halt pay three times as much for each wake-up in a VM.

const maxVector = 128

func receive(fd int, direct, buf []byte) (int, error) {
	if len(direct) > 0 && len(buf) > 0 {
		vector := [2]unix.Iovec{iovec(direct), iovec(buf)}
		return transfer(unix.SYS_RECVMSG, fd, vector[:], 0)
	}
	if len(buf) == 0 {
		buf = direct
	}
	return result(unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd),
		uintptr(unsafe.Pointer(unsafe.SliceData(buf))), uintptr(len(buf)), 0, 0, 0))
}

func send(fd int, pieces []transport.Piece, brisk bool) (int, error) {
	if len(pieces) != 1 {
		return sendVector(fd, pieces)
	}
	p := pieces[0].Bytes
	if brisk {
		return result(unix.Syscall6(unix.SYS_SENDTO, uintptr(fd),
			uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), unix.MSG_NOSIGNAL, 0, 0))
	}
	return result(unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd),
		uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), unix.MSG_NOSIGNAL, 0, 0))
}

func sendVector(fd int, pieces []transport.Piece) (int, error) {
	vector := make([]unix.Iovec, 0, maxVector)
	for i := 0; i < len(pieces) && len(vector) < maxVector; i++ {
		if p := pieces[i].Bytes; len(p) > 0 {
			vector = vector[:len(vector)+1]
			vector[len(vector)-1] = iovec(p)
		}
	}
	return transfer(unix.SYS_SENDMSG, fd, vector, unix.MSG_NOSIGNAL)
}

func transfer(call uintptr, fd int, vector []unix.Iovec, flags uintptr) (int, error) {
	message := unix.Msghdr{Iov: unsafe.SliceData(vector)}
	message.SetIovlen(len(vector))
	return result(unix.RawSyscall(call, uintptr(fd), uintptr(unsafe.Pointer(&message)), flags))
}

func iovec(p []byte) unix.Iovec {
	v := unix.Iovec{Base: &p[0]}
	v.SetLen(len(p))
	return v
}

func result(n, _ uintptr, errno unix.Errno) (int, error) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// isReady also says yes after an error, for which the caller wakes and tries again.
func isReady(fd int, event int16) bool {
	request := unix.PollFd{Fd: int32(fd), Events: event}
	var now unix.Timespec
	n, _, _ := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&request)), 1, uintptr(unsafe.Pointer(&now)), 0, 0, 0)
	return n != 0
}

// unacknowledged counts the written bytes that a socket still holds after its shutdown.
func unacknowledged(fd int) int {
	const fin = 1
	n, _ := unix.IoctlGetUint32(fd, unix.SIOCOUTQ)
	return max(int(n)-fin, 0)
}
