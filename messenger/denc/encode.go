// Package denc reads and writes Ceph's encoding: packed little-endian integers,
// strings and containers behind a 32-bit length, and versioned structs.
//
// A type encodes itself by calling an [Encoder] once per field, and decodes
// itself by making the same calls on a [Decoder]. The decoder checks every
// length against the bytes that are there and keeps the first error, so one
// look at [Decoder.Err] after the last field is enough.
package denc

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
	"time"
)

var le = binary.LittleEndian

// An Encoder appends values to a buffer. The zero Encoder is ready for use.
type Encoder struct {
	buf []byte
}

// NewEncoder returns an encoder that appends to buf.
func NewEncoder(buf []byte) *Encoder { return &Encoder{buf: buf} }

// Encode returns what fields writes to a new encoder.
func Encode(fields func(*Encoder)) []byte {
	var e Encoder
	fields(&e)
	return e.buf
}

// Encoded returns the buffer with everything appended so far.
func (e *Encoder) Encoded() []byte { return e.buf }

// U8 appends one byte.
func (e *Encoder) U8(v uint8) { e.buf = append(e.buf, v) }

// U16 appends a 16-bit integer.
func (e *Encoder) U16(v uint16) { e.buf = le.AppendUint16(e.buf, v) }

// U32 appends a 32-bit integer.
func (e *Encoder) U32(v uint32) { e.buf = le.AppendUint32(e.buf, v) }

// U64 appends a 64-bit integer.
func (e *Encoder) U64(v uint64) { e.buf = le.AppendUint64(e.buf, v) }

// I16 appends a signed 16-bit integer.
func (e *Encoder) I16(v int16) { e.U16(uint16(v)) }

// I32 appends a signed 32-bit integer.
func (e *Encoder) I32(v int32) { e.U32(uint32(v)) }

// I64 appends a signed 64-bit integer.
func (e *Encoder) I64(v int64) { e.U64(uint64(v)) }

// Bool appends one byte, 1 or 0.
func (e *Encoder) Bool(v bool) {
	if v {
		e.U8(1)
	} else {
		e.U8(0)
	}
}

// Raw appends p without a length.
func (e *Encoder) Raw(p []byte) { e.buf = append(e.buf, p...) }

// Zeros appends n zero bytes.
func (e *Encoder) Zeros(n int) { e.buf = append(e.buf, make([]byte, n)...) }

// Bytes appends p behind its length, as Ceph encodes a bufferlist.
func (e *Encoder) Bytes(p []byte) {
	e.U32(uint32(len(p)))
	e.Raw(p)
}

// Text appends s behind its length, as Ceph encodes a string.
func (e *Encoder) Text(s string) {
	e.U32(uint32(len(s)))
	e.buf = append(e.buf, s...)
}

// Time appends seconds and nanoseconds since 1970. The zero time encodes as zeros.
func (e *Encoder) Time(t time.Time) {
	if t.IsZero() {
		e.U64(0)
		return
	}
	e.U32(uint32(t.Unix()))
	e.U32(uint32(t.Nanosecond()))
}

// Duration appends d as seconds and nanoseconds. A negative d encodes as zero.
func (e *Encoder) Duration(d time.Duration) {
	d = max(d, 0)
	e.U32(uint32(d / time.Second))
	e.U32(uint32(d % time.Second))
}

// UUID appends the 16 bytes of id.
func (e *Encoder) UUID(id UUID) { e.Raw(id[:]) }

// Nested appends what fields writes to e, behind its length.
func (e *Encoder) Nested(fields func()) {
	e.U32(0)
	start := len(e.buf)
	fields()
	le.PutUint32(e.buf[start-4:], uint32(len(e.buf)-start))
}

// Struct appends a versioned struct holding what fields writes to e. Compat is
// the oldest version of a decoder that can still read it.
func (e *Encoder) Struct(version, compat uint8, fields func()) {
	e.U8(version)
	e.U8(compat)
	e.Nested(fields)
}

// EncodeList appends a count and then each item.
func EncodeList[T any](e *Encoder, items []T, item func(*Encoder, T)) {
	e.U32(uint32(len(items)))
	for _, v := range items {
		item(e, v)
	}
}

// EncodeMap appends a count and then each pair, in the order of the keys.
func EncodeMap[K cmp.Ordered, V any](e *Encoder, m map[K]V, key func(*Encoder, K), value func(*Encoder, V)) {
	e.U32(uint32(len(m)))
	for _, k := range slices.Sorted(maps.Keys(m)) {
		key(e, k)
		value(e, m[k])
	}
}
