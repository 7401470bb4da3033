package secure

import (
	"encoding/binary"
	"errors"
	"io"
	"sync"

	"github.com/goxio/goxio/internal/transport"
)

const (
	recordHeaderSize = 5
	inboxSize        = 256 << 10
)

var inboxBuffers = sync.Pool{New: func() any { return new([inboxSize]byte) }}

// An inbox reads many records at once, and hands crypto/tls one at a time. So none ever waits
// unseen in there, and an empty read need not ask it. It belongs to the handle's reader.
type inbox struct {
	under  transport.Handle
	buffer *[inboxSize]byte // nil while the link is idle
	unread []byte
	left   int // of the record that crypto/tls has a part of
}

func (in *inbox) ready() bool {
	return len(in.unread) >= recordHeaderSize || in.left > 0 && len(in.unread) > 0
}

// take needs a ready inbox.
func (in *inbox) take(p []byte) int {
	if in.left == 0 {
		in.left = recordHeaderSize + int(binary.BigEndian.Uint16(in.unread[3:]))
	}
	n := copy(p[:min(len(p), in.left)], in.unread)
	in.unread, in.left = in.unread[n:], in.left-n
	return n
}

// fill reads once into an inbox that is not ready.
func (in *inbox) fill() error {
	if in.buffer == nil {
		in.buffer = inboxBuffers.Get().(*[inboxSize]byte)
	}
	kept := copy(in.buffer[:], in.unread)
	n, err := in.under.Read(nil, in.buffer[kept:])
	in.unread = in.buffer[:kept+n]
	return in.explain(err)
}

func (in *inbox) wait() error {
	if in.buffer != nil {
		in.unread = append([]byte(nil), in.unread...) // at most the start of a header
		inboxBuffers.Put(in.buffer)
		in.buffer = nil
	}
	return in.explain(in.under.WaitRead())
}

func (in *inbox) explain(err error) error {
	if err != nil && in.left+len(in.unread) > 0 && errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
