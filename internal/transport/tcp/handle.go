package tcp

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/internal/race"
	"github.com/goxio/goxio/internal/transport"
)

// lingerLimit bounds how long Close waits for the peer's host to acknowledge our bytes.
const lingerLimit = 250 * time.Millisecond

// A handle owns one descriptor, which is in Go's netpoller only while somebody may park.
//
// Lock order: in.mu, out.mu, pollerMu. Using fd takes the lock of either direction, and
// replacing or closing it takes both.
type handle struct {
	info    transport.Info
	failure transport.Failure
	closing sync.Once

	fd      int
	in, out direction
	streak  int  // Reads that brought bytes since the last WaitRead; under in.mu
	bulk    bool // the last Read was for a large payload; under in.mu

	pollerMu sync.Mutex
	poller   *poller     // owns fd, unless nil
	brisk    atomic.Bool // it has a poller, and the last wait was a short one for a small message
}

func newHandle(conn *net.TCPConn) (transport.Handle, error) {
	h := &handle{info: transport.Info{
		Local:    transport.NetAddress(transport.TCP, conn.LocalAddr()),
		Remote:   transport.NetAddress(transport.TCP, conn.RemoteAddr()),
		Pollable: true,
	}}
	h.in.init(unix.POLLIN)
	h.out.init(unix.POLLOUT)
	var err error
	if h.poller, err = newPoller(conn); err == nil {
		err = h.poller.raw.Control(func(fd uintptr) { h.fd = int(fd) })
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return h, nil
}

func (h *handle) Info() transport.Info { return h.info }

func (h *handle) Read(direct, buf []byte) (int, error) {
	h.in.mu.Lock()
	defer h.in.mu.Unlock()
	if err := h.failure.Err(); err != nil {
		return 0, err
	}
	h.bulk = len(direct) > 0
	n, err := receive(h.fd, direct, buf)
	switch {
	case wouldBlock(err):
		return 0, nil
	case err != nil:
		return 0, h.fail(os.NewSyscallError("read", err))
	case n == 0:
		return 0, h.fail(io.EOF)
	}
	race.Order()
	if h.streak++; h.streak == detachAfter {
		h.streak = 0
		h.detach()
	}
	return n, nil
}

func (h *handle) Write(pieces []transport.Piece) (int, error) {
	h.out.mu.Lock()
	defer h.out.mu.Unlock()
	if err := h.failure.Err(); err != nil {
		return 0, err
	}
	race.Order()
	n, err := send(h.fd, pieces, h.brisk.Load())
	switch {
	case wouldBlock(err):
		return 0, nil
	case err != nil:
		return h.writeFailed(pieces, err)
	}
	return n, nil
}

// writeFailed drops the pieces while a peer that has hung up still has bytes unread: they
// may be its last replies, or say why it left. Read fails after them.
func (h *handle) writeFailed(pieces []transport.Piece, err error) (n int, _ error) {
	hungUp := errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET)
	var next [1]byte
	if unread, _, _ := unix.Recvfrom(h.fd, next[:], unix.MSG_PEEK); !hungUp || unread <= 0 {
		return 0, h.fail(os.NewSyscallError("write", err))
	}
	for _, piece := range pieces {
		n += len(piece.Bytes)
	}
	return n, nil
}

func (h *handle) Close() (err error) {
	h.closing.Do(func() {
		_ = h.fail(net.ErrClosed)
		h.in.mu.Lock()
		defer h.in.mu.Unlock()
		h.out.mu.Lock()
		defer h.out.mu.Unlock()
		h.linger()
		h.pollerMu.Lock()
		defer h.pollerMu.Unlock()
		if h.poller == nil {
			err = os.NewSyscallError("close", unix.Close(h.fd))
		} else {
			err = h.poller.Close()
			h.poller = nil
		}
	})
	return err
}

// linger discards input until our bytes have arrived. Input that finds the socket closed,
// or is unread at the close, makes the kernel send a reset and drop what it still holds.
func (h *handle) linger() {
	if unix.Shutdown(h.fd, unix.SHUT_WR) != nil {
		return
	}
	var discard [16 << 10]byte
	pause := 50 * time.Microsecond
	for start := time.Now(); time.Since(start) < lingerLimit; {
		n, err := receive(h.fd, nil, discard[:])
		if err == nil && n > 0 {
			continue
		}
		if !wouldBlock(err) || unacknowledged(h.fd) == 0 {
			return
		}
		time.Sleep(pause)
		pause = min(2*pause, 5*time.Millisecond)
	}
}

// fail ends both waits, and returns the first cause.
func (h *handle) fail(cause error) error {
	if h.failure.Set(cause) {
		h.interrupt()
	}
	return h.failure.Err()
}

func wouldBlock(err error) bool {
	errno, _ := err.(unix.Errno) //nolint:errorlint // never wrapped, and errors.Is would slow the spin
	return errno == unix.EAGAIN || errno == unix.EINTR
}
