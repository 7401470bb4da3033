package msgr2

import (
	"testing"

	"golang.org/x/sys/unix"
)

// Without this ordering, users' tests under -race report races that a net.Conn would not.
func TestTheRaceDetectorSeesThatASendPrecedesItsReceipt(t *testing.T) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(fds[0])
	defer unix.Close(fds[1])
	var prepared bool
	sent := make(chan error)
	go func() {
		prepared = true
		_, err := sysWrite(uintptr(fds[0]), [][]byte{{1}})
		sent <- err
	}()
	for n := 0; n == 0; {
		n, _ = sysRead(uintptr(fds[1]), make([]byte, 1))
	}
	if !prepared {
		t.Error("the byte overtook what preceded it")
	}
	if err := <-sent; err != nil {
		t.Error(err)
	}
}
