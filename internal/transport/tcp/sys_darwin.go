package tcp

import (
	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/internal/transport"
)

// maxVector is as many pieces as unix.Writev takes without allocating.
const maxVector = 8

func receive(fd int, direct, buf []byte) (int, error) {
	return unix.Readv(fd, [][]byte{direct, buf})
}

// send may raise SIGPIPE, which Go ignores except on standard output and error.
func send(fd int, pieces []transport.Piece, _ bool) (int, error) {
	vector := make([][]byte, 0, maxVector)
	for i := 0; i < len(pieces) && len(vector) < maxVector; i++ {
		if p := pieces[i].Bytes; len(p) > 0 {
			vector = append(vector, p)
		}
	}
	if len(vector) == 0 {
		return 0, nil
	}
	return unix.Writev(fd, vector)
}

// isReady also says yes after an error, for which the caller wakes and tries again.
func isReady(fd int, event int16) bool {
	n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: event}}, 0)
	return n != 0 || err != nil
}

// unacknowledged counts the written bytes that a socket still holds after its shutdown.
func unacknowledged(fd int) int {
	n, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NWRITE)
	return n
}
