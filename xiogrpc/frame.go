package xiogrpc

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goxio/goxio/xio"
)

// A streaming call is frames each way on an xio.Stream: kind u8, size u32, and so many bytes.
const frameHead = 5

type frameKind uint8

const (
	frameOpening frameKind = iota + 1
	frameHeader
	frameMessage
	frameEnding
)

var errBadFrame = status.Error(codes.Internal, "xiogrpc: the peer sent a malformed frame, or one out of turn")

// A buffer holds one frame, or the parts of one xio message.
type buffer struct {
	bytes    []byte
	segments [2]xio.Segment
}

var buffers = sync.Pool{New: func() any { return &buffer{bytes: make([]byte, 0, 512)} }}

func newBuffer() *buffer { return buffers.Get().(*buffer) }

func (b *buffer) free() {
	b.bytes, b.segments = b.bytes[:0], [2]xio.Segment{}
	buffers.Put(b)
}

// message takes the bytes as a header, a payload that ends at end, and a block if any are left.
func (b *buffer) message(header, end int) xio.Message {
	b.segments[0].Bytes, b.segments[1].Bytes = b.bytes[header:end], b.bytes[end:]
	if end == len(b.bytes) {
		return xio.Message{Header: b.bytes[:header], Data: b.segments[:1]}
	}
	return xio.Message{Header: b.bytes[:header], Data: b.segments[:]}
}

// newFrame returns a buffer to append a frame's contents to.
func newFrame(kind frameKind) *buffer {
	b := newBuffer()
	b.bytes = append(b.bytes, byte(kind), 0, 0, 0, 0)
	return b
}

func (b *buffer) size() int { return len(b.bytes) - frameHead }

func (b *buffer) writeFrame(w io.Writer) error {
	binary.LittleEndian.PutUint32(b.bytes[1:], uint32(b.size()))
	_, err := w.Write(b.bytes)
	return err
}

// A frameReader has room for a head, so that a stream that waits holds no buffer.
type frameReader struct {
	from       io.Reader
	maxMessage int
	head       [frameHead]byte
}

// next returns a frame's contents, which the caller frees. It returns io.EOF only between frames.
func (r *frameReader) next() (frameKind, *buffer, error) {
	if _, err := io.ReadFull(r.from, r.head[:]); err != nil {
		return 0, nil, err
	}
	kind, size := frameKind(r.head[0]), int64(binary.LittleEndian.Uint32(r.head[1:]))
	switch {
	case kind == frameMessage && size > int64(r.maxMessage):
		return 0, nil, tooLarge("received", size, r.maxMessage)
	case kind != frameMessage && size > maxBlock, kind < frameOpening, kind > frameEnding:
		return 0, nil, errBadFrame
	}
	b := newBuffer()
	for have := 0; have < int(size); have = len(b.bytes) {
		// Memory follows the bytes that arrive, and not the size that is claimed.
		more := min(int(size)-have, max(3*have, 32<<10, cap(b.bytes)-have))
		b.bytes = slices.Grow(b.bytes, more)[:have+more]
		if _, err := io.ReadFull(r.from, b.bytes[have:]); err != nil {
			if b.free(); errors.Is(err, io.EOF) {
				err = io.ErrUnexpectedEOF
			}
			return 0, nil, err
		}
	}
	return kind, b, nil
}
