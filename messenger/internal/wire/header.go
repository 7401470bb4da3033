package wire

import (
	"encoding/binary"
	"fmt"
)

// The header, little-endian. Later versions may append fields. It travels on xio wires, and
// is the form in which msgr2 hands on what its own header says.
//
//	0 u8 version   1 u8 kind   2 u8 parts   3 u8 zero
//	4 u16 type     6 u16 priority   8 u16 version   10 u16 compat version
//	12 u16 data offset   14 u16 zero   16 u64 tid
//
// The sequence number, the lengths and the checksums are the carrier's own.
const (
	headerVersion = 1
	HeaderSize    = 24
)

// A Kind says what a header is of.
type Kind uint8

// The kinds.
const (
	KindMessage Kind = iota + 1
	KindEmpty        // a reply that is no answer: to a ping, a confirm, or a call that was released
	KindPing
	KindConfirm
)

// Parts says which of front and middle lead the segments. An empty one is left out.
type Parts uint8

// The parts.
const (
	HasFront Parts = 1 << iota
	HasMiddle
)

func (p Parts) count() int { return int(p&HasFront + p&HasMiddle>>1) }

// Header holds the fields of Ceph's message header that are neither lengths nor numbers.
// With at most four fields at each level, the compiler keeps it in registers.
type Header struct {
	Tid      uint64
	Type     uint16
	Priority uint16
	Layout
}

// A Layout says how a message's parts are encoded.
type Layout struct{ Version, CompatVersion, DataOffset uint16 }

var le = binary.LittleEndian

// Put encodes h.
func (h Header) Put(b *[HeaderSize]byte, k Kind, p Parts) {
	le.PutUint64(b[0:], headerVersion|uint64(k)<<8|uint64(p)<<16|uint64(h.Type)<<32|uint64(h.Priority)<<48)
	le.PutUint64(b[8:], uint64(h.Version)|uint64(h.CompatVersion)<<16|uint64(h.DataOffset)<<32)
	le.PutUint64(b[16:], h.Tid)
}

// HeaderOf decodes a header that has passed Check.
func HeaderOf(header []byte) Header {
	b := (*[HeaderSize]byte)(header)
	return Header{le.Uint64(b[16:]), le.Uint16(b[4:]), le.Uint16(b[6:]), Layout{le.Uint16(b[8:]), le.Uint16(b[10:]), le.Uint16(b[12:])}}
}

// KindOf and partsOf take a header that has passed Check.
func KindOf(header []byte) Kind   { return Kind(header[1]) }
func partsOf(header []byte) Parts { return Parts(header[2]) }

// Bare returns the header of a kind that has no fields.
func Bare(k Kind) []byte {
	var b [HeaderSize]byte
	Header{}.Put(&b, k, 0)
	return b[:]
}

// Check holds a header against the number of segments that came with it.
func Check(b []byte, segments int) error {
	if len(b) < HeaderSize {
		return badHeader("it has %d bytes", len(b))
	}
	switch k, p := KindOf(b), partsOf(b); {
	case b[0] != headerVersion:
		return badHeader("its version is %d", int(b[0]))
	case k < KindMessage || k > KindConfirm:
		return badHeader("its kind is %d", int(k))
	case p > HasFront|HasMiddle || p.count() > segments:
		return badHeader("its parts, %#b, are not among the segments", int(p))
	}
	return nil
}

func badHeader(format string, value int) error {
	return fmt.Errorf("%w: messenger header: %s", ErrProtocol, fmt.Sprintf(format, value))
}
