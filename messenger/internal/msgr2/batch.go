package msgr2

import (
	"errors"
	"net"
	"os"
	"syscall"
)

const (
	// Below copyLimit, copying bytes into the batch costs less than an iovec does.
	copyLimit = 16 << 10
	// A batch's buffer outlives its write up to the first size, and shrink up to the second.
	keptBatchSize, idleBatchSize = 8 << 20, 256 << 10
	// maxVectors covers a full batch of borrowed pieces, with the bytes between them.
	maxVectors = 2*maxBatchBytes/copyLimit + 2
)

// A batch gathers frames for one write. It has one owner at a time.
type batch struct {
	buf      []byte
	borrowed []borrowed // Large pieces that stay where they are.
	err      error      // Set if the batch must not be sent.

	vectors [][]byte
	unsent  [][]byte // The end of vectors.

	conn     net.Conn
	raw      syscall.RawConn // Nil if conn is not a socket.
	writeRaw func(fd uintptr) bool
	mayWait  bool
}

// borrowed bytes go out ahead of buf[before].
type borrowed struct {
	before int
	bytes  []byte
}

func (b *batch) attach(conn net.Conn) {
	b.conn, b.writeRaw = conn, b.writeVectors
	if socket, ok := conn.(syscall.Conn); ok {
		b.raw, _ = socket.SyscallConn() // Without it, write falls back on conn.
	}
}

// add appends p, which must stay unchanged until the batch is written.
func (b *batch) add(p []byte) {
	if len(p) < copyLimit {
		b.buf = append(b.buf, p...)
	} else {
		b.borrowed = append(b.borrowed, borrowed{len(b.buf), p})
	}
}

// write sends the batch and empties it. Unless it may wait, it can stop early
// with done false; then nothing may be added before write is called again.
func (b *batch) write(mayWait bool) (done bool, err error) {
	if b.err != nil {
		return false, b.err
	}
	if len(b.vectors) == 0 {
		b.listVectors()
	}
	switch {
	case b.raw != nil:
		b.mayWait = mayWait
		err = b.raw.Write(b.writeRaw)
	case mayWait:
		_, err = (*net.Buffers)(&b.unsent).WriteTo(b.conn)
	}
	if err = errors.Join(b.err, err); err != nil || len(b.unsent) > 0 {
		return false, err
	}
	clear(b.borrowed)
	clear(b.vectors)
	b.buf, b.borrowed, b.vectors = b.buf[:0], b.borrowed[:0], b.vectors[:0]
	if cap(b.buf) > keptBatchSize {
		b.buf = nil
	}
	return true, nil
}

// shrink lets go of what a burst has left. The batch must be empty.
func (b *batch) shrink() {
	if cap(b.buf) > idleBatchSize {
		b.buf = nil
	}
}

func (b *batch) listVectors() {
	start := 0
	for _, piece := range b.borrowed {
		if piece.before > start {
			b.vectors = append(b.vectors, b.buf[start:piece.before])
		}
		b.vectors, start = append(b.vectors, piece.bytes), piece.before
	}
	if len(b.buf) > start {
		b.vectors = append(b.vectors, b.buf[start:])
	}
	b.unsent = b.vectors
}

// writeVectors returns false to wait in the netpoller until the socket has room.
func (b *batch) writeVectors(fd uintptr) bool {
	for len(b.unsent) > 0 {
		n, err := sysWrite(fd, b.unsent[:min(len(b.unsent), maxVectors)])
		switch {
		case err == nil:
			b.consume(n)
		case errors.Is(err, syscall.EAGAIN):
			return !b.mayWait
		case !errors.Is(err, syscall.EINTR):
			b.err = os.NewSyscallError("write", err)
			return true
		}
	}
	return true
}

func (b *batch) consume(n int) {
	for n > 0 {
		if n < len(b.unsent[0]) {
			b.unsent[0] = b.unsent[0][n:]
			return
		}
		n -= len(b.unsent[0])
		b.unsent = b.unsent[1:]
	}
}
