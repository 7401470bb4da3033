package shm

import (
	"fmt"
	"io"
	"net"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/internal/race"
	"github.com/goxio/goxio/internal/transport"
)

var errPeerDied = fmt.Errorf("shm: the peer went away without closing: %w", unix.ECONNRESET)

// A handle has no lock. Close may take the shared pages away under any call (see
// retireControl), but only after it has set failure. So a call checks failure after it
// has touched them, and drops its result if that is set.
type handle struct {
	info      transport.Info
	trusted   bool
	own, peer *segment
	bell      *bell
	arena     *arena
	borrower  *borrower

	failure transport.Failure
	closing sync.Once

	_           [cellSize]byte
	in          ringReader
	writerWoken uint32
	_           [cellSize]byte
	out         ringWriter
	readerWoken uint32
	_           [cellSize]byte
}

func newHandle(addr transport.Address, conn *net.UnixConn, own, peer *segment, trusted bool) *handle {
	h := &handle{
		info:    transport.Info{Local: addr, Remote: addr, Pollable: true, Intact: true},
		trusted: trusted, own: own, peer: peer,
		arena: newArena(own.arena, peer), borrower: newBorrower(peer.arena, own),
		in:  ringReader{own: own.control, peer: peer.control},
		out: ringWriter{own: own.control, peer: peer.control},
	}
	h.bell = newBell(conn, own.control, h.nothingToRead, h.noRoom)
	return h
}

func (h *handle) Info() transport.Info { return h.info }

func (h *handle) Read(direct, buf []byte) (n int, err error) {
	if !h.in.ready() {
		if h.peerLeft() && !h.in.ready() { // a last record may have come in between
			return 0, h.fail(h.farewell())
		}
		return 0, h.failure.Err()
	}
	if len(direct) > 0 {
		n, err = h.in.read(direct)
	}
	if n == len(direct) && err == nil {
		n, err = h.in.read(buf)
		n += len(direct)
	}
	if err != nil {
		return 0, h.fail(err)
	}
	race.Order()
	if h.in.publish() {
		h.bell.ringIfParked(&h.in.peer.writerParks, &h.writerWoken)
	}
	if err := h.failure.Err(); err != nil {
		return 0, err
	}
	return n, nil
}

func (h *handle) Write(pieces []transport.Piece) (int, error) {
	if err := h.failure.Err(); err != nil {
		return 0, err
	}
	race.Order()
	n, err := h.out.write(pieces)
	if err != nil {
		return 0, h.fail(err)
	}
	if n > 0 {
		h.bell.ringIfParked(&h.out.peer.readerParks, &h.readerWoken)
	}
	return n, h.failure.Err()
}

func (h *handle) WaitRead() error {
	if h.nothingToRead() {
		h.bell.park(&h.bell.reader)
	}
	return h.failure.Err()
}

func (h *handle) nothingToRead() bool {
	return !h.in.ready() && !h.peerLeft() && h.failure.Err() == nil
}

// peerLeft knows of a peer's death only once a wait has seen it.
func (h *handle) peerLeft() bool { return h.bell.hungUp.Load() || h.in.peer.closed.Load() != 0 }

// WaitWrite outlasts the peer until Read has reached the end of what the peer wrote.
func (h *handle) WaitWrite() error {
	if h.out.room() == 0 && h.failure.Err() == nil {
		h.bell.park(&h.bell.writer)
	}
	return h.failure.Err()
}

func (h *handle) noRoom() bool {
	if err := h.out.refresh(); err != nil {
		_ = h.fail(err) // WaitWrite returns it
	}
	return h.out.room() == 0 && h.failure.Err() == nil
}

// Close need not linger: what was written lives on in the peer's mapping.
func (h *handle) Close() error {
	h.closing.Do(func() {
		_ = h.fail(net.ErrClosed)
		h.own.control.closed.Store(1)
		h.bell.conn.Close()
		h.arena.close()
		h.borrower.close()
		h.own.retireControl()
		h.peer.retireControl()
	})
	return nil
}

func (h *handle) farewell() error {
	if h.peer.control.closed.Load() != 0 {
		return io.EOF
	}
	return errPeerDied
}

// fail ends both waits, and returns the first cause.
func (h *handle) fail(cause error) error {
	if h.failure.Set(cause) {
		h.bell.silence()
	}
	return h.failure.Err()
}
