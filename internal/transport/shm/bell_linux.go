package shm

import (
	"net"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// A bell carries wake-ups over the socket. Any byte wakes both sleepers, so a byte that
// finds the socket full is not missed.
type bell struct {
	conn           *net.UnixConn
	raw            syscall.RawConn
	reader, writer sleeper
	silent         chan struct{} // closed when listen has ended
}

func newBell(conn *net.UnixConn) *bell {
	b := &bell{conn: conn, silent: make(chan struct{})}
	b.raw, _ = conn.SyscallConn() // fails only for a nil conn
	b.reader.wake, b.writer.wake = make(chan struct{}, 1), make(chan struct{}, 1)
	return b
}

// listen runs until either end closes the socket or dies.
func (b *bell) listen(hungUp *atomic.Bool) {
	defer close(b.silent)
	var discard [64]byte
	for !hungUp.Load() {
		if _, err := b.conn.Read(discard[:]); err != nil {
			hungUp.Store(true)
		}
		b.reader.rouse()
		b.writer.rouse()
	}
}

// ringIfParked wakes a sleeper of the peer's, once for each time that it parks.
func (b *bell) ringIfParked(parks *atomic.Uint32, woken *uint32) {
	if n := parks.Load(); n%2 == 1 && n != *woken {
		*woken = n
		_ = b.raw.Control(sendByte) // listen reports a socket that has ended
	}
}

var oneByte = []byte{0}

func sendByte(fd uintptr) { _ = unix.Send(int(fd), oneByte, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) }

func (b *bell) close() {
	b.conn.Close()
	<-b.silent
}

// A sleeper is the parking place of our reader or our writer.
type sleeper struct {
	wake  chan struct{}
	parks uint32
}

// announce asks the peer for a wake-up and forgets earlier ones. The caller must check
// its condition again before it sleeps.
func (s *sleeper) announce(parks *atomic.Uint32) {
	select {
	case <-s.wake:
	default:
	}
	s.parks++
	parks.Store(s.parks)
}

func (s *sleeper) sleep(failed <-chan struct{}) {
	select {
	case <-s.wake:
	case <-failed:
	}
}

func (s *sleeper) withdraw(parks *atomic.Uint32) {
	s.parks++
	parks.Store(s.parks)
}

func (s *sleeper) rouse() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}
