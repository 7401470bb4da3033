package xiowire

import (
	"encoding/binary"
	"fmt"

	"github.com/goxio/goxio/messenger/internal/wire"
)

// The header, little-endian. Later versions may append fields.
//
//	0 u8 version   1 u8 kind   2 u8 parts   3 u8 zero
//	4 u16 type     6 u16 priority   8 u16 version   10 u16 compat version
//	12 u16 data offset   14 u16 zero   16 u64 tid
//
// The sequence number, the lengths and the checksums are xio's own.
const (
	headerVersion = 1
	headerSize    = 24
)

type kind uint8

const (
	kindMessage kind = iota + 1
	kindEmpty        // a reply that is no answer: to a ping, a confirm, or a call that was released
	kindPing
	kindConfirm
)

// parts says which of front and middle lead the segments. An empty one is left out.
type parts uint8

const (
	hasFront parts = 1 << iota
	hasMiddle
)

func (p parts) count() int { return int(p&hasFront + p&hasMiddle>>1) }

const partsOffset = 2

func putHeader(b *[headerSize]byte, k kind, p parts, h *wire.Header) {
	le := binary.LittleEndian
	le.PutUint64(b[0:], headerVersion|uint64(k)<<8|uint64(p)<<16|uint64(h.Type)<<32|uint64(h.Priority)<<48)
	le.PutUint64(b[8:], uint64(h.Version)|uint64(h.CompatVersion)<<16|uint64(h.DataOffset)<<32)
	le.PutUint64(b[16:], h.Tid)
}

func controlHeader(k kind) []byte {
	var b [headerSize]byte
	putHeader(&b, k, 0, new(wire.Header))
	return b[:]
}

// parseHeader checks b against the number of segments that came with it, and fills in h.
func parseHeader(b []byte, segments int, h *wire.Header) (kind, error) {
	if len(b) < headerSize {
		return 0, badHeader("it has %d bytes", len(b))
	}
	k, p := kind(b[1]), parts(b[partsOffset])
	switch {
	case b[0] != headerVersion:
		return 0, badHeader("its version is %d", int(b[0]))
	case k < kindMessage || k > kindConfirm:
		return 0, badHeader("its kind is %d", int(k))
	case p > hasFront|hasMiddle || p.count() > segments:
		return 0, badHeader("its parts, %#b, are not among the segments", int(p))
	}
	le := binary.LittleEndian
	h.Type, h.Priority = le.Uint16(b[4:]), le.Uint16(b[6:])
	h.Version, h.CompatVersion = le.Uint16(b[8:]), le.Uint16(b[10:])
	h.DataOffset, h.Tid = le.Uint16(b[12:]), le.Uint64(b[16:])
	return k, nil
}

func badHeader(format string, value int) error {
	return fmt.Errorf("%w: messenger header: %s", wire.ErrProtocol, fmt.Sprintf(format, value))
}
