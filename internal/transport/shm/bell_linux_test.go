package shm

import (
	"errors"
	"io"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/internal/transport/transporttest"
)

func TestAHandleHasNoGoroutine(t *testing.T) {
	ln := listen(t, Config{})
	before := goleak.IgnoreCurrent()
	transporttest.Connect(t, New(Config{}), ln)
	goleak.VerifyNone(t, before, goleak.IgnoreAnyFunction("github.com/goxio/goxio/internal/transport/shm.(*listener).serve"))
}

// park runs wait until done, and returns once it has parked.
func park(t *testing.T, parks *atomic.Uint32, wait func() error, done func() bool) <-chan error {
	ended := make(chan error, 1)
	go func() {
		var err error
		for err == nil && !done() {
			err = wait()
		}
		ended <- err
	}()
	eventually(t, "it parked", func() bool { return parks.Load()%2 == 1 })
	return ended
}

// Whichever of the two listens, and whichever is woken first, neither needs the other to go on.
func TestReaderAndWriterWakeApart(t *testing.T) {
	for round := range 4 {
		a, b := pair(t, Config{})
		filled := transporttest.Fill(t, a)
		var ended [2]<-chan error
		sleeps := [2]func(){
			func() { ended[0] = park(t, &a.own.control.readerParks, a.WaitRead, a.in.ready) },
			func() {
				ended[1] = park(t, &a.own.control.writerParks, a.WaitWrite, func() bool { return !a.noRoom() })
			},
		}
		wakes := [2]func(){
			func() { must(t, transporttest.WriteAll(b, []byte{1})) },
			func() {
				_, err := io.ReadFull(transporttest.Reader(b), make([]byte, filled))
				must(t, err)
			},
		}
		sleeps[round%2]()
		sleeps[1-round%2]()
		for _, i := range []int{round / 2, 1 - round/2} {
			wakes[i]()
			must(t, <-ended[i])
		}
	}
}

func TestWakeUpsDoNotPileUp(t *testing.T) {
	a, b := pair(t, Config{})
	b.bell.reader.awaits = func() bool { return transporttest.WriteAll(a, []byte{1}) == nil }
	for range 1000 {
		_, err := transporttest.Reader(b).Read(make([]byte, 1))
		must(t, err)
		must(t, b.bell.raw.Control(func(fd uintptr) {
			if unread, _ := unix.IoctlGetInt(int(fd), unix.SIOCINQ); unread > sweepAfter {
				t.Fatalf("%d wake-ups lie in the socket", unread)
			}
		}))
	}
}

func TestADeathBehindUnreadWakeUpsIsSeen(t *testing.T) {
	a, b := pair(t, Config{})
	must(t, a.bell.raw.Control(sendByte))
	must(t, a.bell.conn.Close())
	if _, err := transporttest.Reader(b).Read(make([]byte, 1)); !errors.Is(err, errPeerDied) {
		t.Errorf("Read returned %v", err)
	}
}
