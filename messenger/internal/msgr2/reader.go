package msgr2

import (
	"errors"
	"fmt"
	"io"
)

const (
	minReadBuffer = 512
	maxReadBuffer = 128 << 10
	// Frames up to maxInPlace are delivered from the read buffer.
	maxInPlace = 32 << 10
)

var errPeerClosed = fmt.Errorf("the peer closed the connection: %w", io.EOF)

// A reader buffers a socket. It starts small, and grows only while the peer keeps it full.
type reader struct {
	src        io.Reader
	buf        []byte
	start, end int
	// readAhead bounds growth beyond what is asked for. It is zero during the handshake.
	readAhead int
	filled    bool // The last read took all the room there was.
	bulk      bool // The last frame bypassed the buffer, so the next one probably will.
}

// peek returns the next n bytes, which stay valid until the next peek.
func (r *reader) peek(n int) ([]byte, error) {
	for r.end-r.start < n {
		if err := r.fill(n); err != nil {
			return nil, err
		}
	}
	return r.buf[r.start : r.start+n], nil
}

// take is peek that also consumes the bytes.
func (r *reader) take(n int) ([]byte, error) {
	p, err := r.peek(n)
	r.start += len(p)
	return p, err
}

// takeInto consumes len(dst) bytes. What is not yet buffered goes straight to dst.
func (r *reader) takeInto(dst []byte) error {
	n := copy(dst, r.buf[r.start:r.end])
	r.start += n
	r.bulk = true
	_, err := io.ReadFull(r.src, dst[n:])
	return readError(err)
}

func (r *reader) fill(need int) error {
	size := max(len(r.buf), need, minReadBuffer)
	if r.filled {
		size = max(size, min(4*size, r.readAhead))
	}
	held := r.buf[r.start:r.end]
	if size > len(r.buf) {
		r.buf = make([]byte, size)
	}
	if len(held) > 0 && &held[0] != &r.buf[0] {
		copy(r.buf, held)
	}
	r.start, r.end = 0, len(held)
	room := r.buf[r.end:]
	if r.bulk {
		room, r.bulk = room[:min(len(room), pageSize)], false
	}
	n, err := r.src.Read(room)
	r.end += n
	r.filled = r.end == len(r.buf)
	if n > 0 {
		return nil
	}
	return readError(err)
}

func readError(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errPeerClosed
	}
	return err
}
