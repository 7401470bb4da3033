package main

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"sync"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/xio"
)

// Every payload is a window on one endless pattern. Under --verify the window moves with
// the sequence number, so that neighbours differ though nothing is written per message.
// Both numbers are prime, so that bytes displaced by any power of two show.
const (
	patternPeriod = 65521
	windowCount   = 251
)

var pattern = sync.OnceValue(func() []byte {
	p := make([]byte, patternPeriod)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p) // It never fails.
	return p
})

// A stamp is the header of a verified message and of its reply. Other measured messages
// have no header, and a control message has a longer one.
type stamp struct {
	lane uint32
	seq  uint64
}

const stampSize = 12

func (s stamp) append(b []byte) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint32(b, s.lane), s.seq)
}

func parseStamp(header []byte) (s stamp, ok bool) {
	if len(header) != stampSize {
		return s, false
	}
	return stamp{binary.LittleEndian.Uint32(header), binary.LittleEndian.Uint64(header[4:])}, true
}

func (s stamp) window() int { return int((s.seq + 101*uint64(s.lane)) % windowCount) }

// matches reports whether data is the payload of that size for this stamp.
func (s stamp) matches(data []xio.Segment, size int64) bool {
	at := s.window()
	for _, segment := range data {
		size -= int64(len(segment.Bytes))
		for rest := segment.Bytes; len(rest) > 0; {
			n := min(len(rest), patternPeriod-at)
			if !bytes.Equal(rest[:n], pattern()[at:at+n]) {
				return false
			}
			rest, at = rest[n:], (at+n)%patternPeriod
		}
	}
	return size == 0
}

// A payload is one buffer that never changes, from which all messages of a session are cut.
type payload struct {
	buffer  *mempool.Buffer
	windows []xio.Segment
	slots   *mempool.Buffer // under --plain, a range for each slot to rewrite
}

func newPayload(size int64, verify bool, get func(n int) (*mempool.Buffer, error)) (payload, error) {
	if size == 0 {
		return payload{}, nil
	}
	windows := make([]xio.Segment, 1)
	if verify {
		windows = make([]xio.Segment, windowCount)
	}
	buffer, err := get(int(size) + len(windows) - 1)
	if err != nil {
		return payload{}, err
	}
	for rest := buffer.Bytes(); len(rest) > 0; {
		rest = rest[copy(rest, pattern()):]
	}
	for i := range windows {
		windows[i] = xio.Segment{Bytes: buffer.Bytes()[i:][:size], Buffer: buffer}
	}
	return payload{buffer: buffer, windows: windows}, nil
}

// data returns the payload in window i.
func (p *payload) data(i int) []xio.Segment {
	if p.buffer == nil {
		return nil
	}
	return p.windows[i : i+1 : i+1]
}

func (p *payload) release() {
	if p.buffer != nil {
		p.buffer.Release()
	}
	if p.slots != nil {
		p.slots.Release()
	}
}

// makePlain hides the buffer from the library, which must then treat the bytes as any other slice.
func (p *payload) makePlain() {
	for i := range p.windows {
		p.windows[i].Buffer = nil
	}
}

// touch reads every byte, as an application would. Inlined, it would be optimized away.
//
//go:noinline
func touch(p []byte) uint64 {
	le := binary.LittleEndian
	var a, b, c, d uint64
	for ; len(p) >= 64; p = p[64:] {
		a += le.Uint64(p) + le.Uint64(p[32:])
		b += le.Uint64(p[8:]) + le.Uint64(p[40:])
		c += le.Uint64(p[16:]) + le.Uint64(p[48:])
		d += le.Uint64(p[24:]) + le.Uint64(p[56:])
	}
	for _, last := range p {
		a += uint64(last)
	}
	return a + b + c + d
}
