package shm

import (
	"net"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// sweepAfter is how many wake-ups may lie in the socket, which has room for hundreds. The
// netpoller sees each arrive, and reading one would wake the sender's netpoller for nothing.
const sweepAfter = 16

// A bell carries wake-ups over the socket, and has no goroutine. The first of our reader and
// writer to park listens there itself, and wakes the other whenever it may have heard its byte.
type bell struct {
	conn           *net.UnixConn
	raw            syscall.RawConn
	reader, writer sleeper
	listening      atomic.Bool
	unswept        atomic.Int32 // wake-ups asked for
	hungUp         atomic.Bool  // the peer will write no more
	failed         chan struct{}
}

// A sleeper is the parking place of our reader or our writer.
type sleeper struct {
	parks  *atomic.Uint32 // shared with the peer
	count  uint32
	awaits func() bool // there is still nothing to do
	wake   chan struct{}
	other  *sleeper

	listened bool
	listen   func(fd uintptr) bool // built once, so that a wait allocates nothing
}

func newBell(conn *net.UnixConn, own *control, nothingToRead, noRoom func() bool) *bell {
	b := &bell{conn: conn, failed: make(chan struct{})}
	b.raw, _ = conn.SyscallConn() // fails only for a nil conn
	b.reader = sleeper{parks: &own.readerParks, awaits: nothingToRead, other: &b.writer}
	b.writer = sleeper{parks: &own.writerParks, awaits: noRoom, other: &b.reader}
	for _, s := range []*sleeper{&b.reader, &b.writer} {
		s.wake = make(chan struct{}, 1)
		s.listen = func(fd uintptr) bool { return s.listened || !b.beginListening(s, fd) }
	}
	return b
}

// park may return for nothing.
func (b *bell) park(s *sleeper) {
	select {
	case <-s.wake:
	default:
	}
	if !b.hungUp.Load() && b.listening.CompareAndSwap(false, true) {
		s.listened = false
		_ = b.raw.Read(s.listen) // only silence makes it fail
		b.listening.Store(false)
		s.other.rouse()
	} else if b.announce(s) {
		select {
		case <-s.wake:
		case <-b.failed:
		}
	}
	if s.count%2 == 1 {
		s.count++
		s.parks.Store(s.count)
	}
}

// beginListening reports whether to sleep. The netpoller has just forgotten what came before:
// a hang-up, or the other sleeper's byte.
func (b *bell) beginListening(s *sleeper, fd uintptr) bool {
	s.listened = true
	if b.unswept.Load() >= sweepAfter {
		b.unswept.Store(0)
		var discard [1024]byte
		_, _ = unix.Read(int(fd), discard[:])
	}
	if hasHungUp(fd) {
		b.hungUp.Store(true)
		return false
	}
	s.other.rouse()
	return b.announce(s)
}

// announce says that s parks and then looks at the ring; the peer changes the ring and then
// looks whether s parks. So at least one of them sees the other.
func (b *bell) announce(s *sleeper) (sleep bool) {
	b.unswept.Add(1)
	s.count++
	s.parks.Store(s.count)
	return s.awaits()
}

func (s *sleeper) rouse() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// hasHungUp never blocks, so the scheduler need not hear of it.
func hasHungUp(fd uintptr) bool {
	request := unix.PollFd{Fd: int32(fd), Events: unix.POLLRDHUP}
	var now unix.Timespec
	_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&request)), 1, uintptr(unsafe.Pointer(&now)), 0, 0, 0)
	return request.Revents != 0
}

// ringIfParked wakes a sleeper of the peer's, once for each time that it parks.
func (b *bell) ringIfParked(parks *atomic.Uint32, woken *uint32) {
	if n := parks.Load(); n%2 == 1 && n != *woken {
		*woken = n
		_ = b.raw.Control(sendByte) // the next wait sees a socket that has ended
	}
}

var oneByte = []byte{0}

func sendByte(fd uintptr) { _ = unix.Send(int(fd), oneByte, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) }

// silence ends both waits for good. It is called once.
func (b *bell) silence() {
	close(b.failed)
	_ = b.conn.SetReadDeadline(time.Unix(1, 0)) // fails only where nobody can be parked
}
