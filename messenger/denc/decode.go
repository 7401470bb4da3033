package denc

import (
	"errors"
	"fmt"
	"time"
)

var (
	// ErrTruncated means that a value, or a length or count, reaches past the input.
	ErrTruncated = errors.New("denc: truncated input")
	// ErrTooNew means that a struct needs a newer decoder than the one reading it.
	ErrTooNew = errors.New("denc: struct is too new")
)

// A Decoder reads values from a buffer. After the first error every method
// returns a zero value, and Err returns that error.
type Decoder struct {
	buf      []byte
	pos, end int // Inside a struct, end is that struct's.
	err      error
}

// NewDecoder returns a decoder that reads buf.
func NewDecoder(buf []byte) *Decoder { return &Decoder{buf: buf, end: len(buf)} }

// Err returns the first error.
func (d *Decoder) Err() error { return d.err }

// Fail records err unless there is an error already. Use it for values that
// are well formed but make no sense.
func (d *Decoder) Fail(err error) {
	if d.err == nil {
		d.err = err
	}
}

// Remaining returns how many bytes are left in the innermost struct, or in the
// input. It is zero after an error.
func (d *Decoder) Remaining() int {
	if d.err != nil {
		return 0
	}
	return d.end - d.pos
}

// has reports whether n more bytes are there, and fails the decoder if not.
func (d *Decoder) has(n uint64) bool {
	if d.err == nil && n > uint64(d.end-d.pos) {
		d.err = fmt.Errorf("%w: need %d bytes at offset %d, have %d", ErrTruncated, n, d.pos, d.end-d.pos)
	}
	return d.err == nil
}

func (d *Decoder) take(n uint64) []byte {
	if !d.has(n) {
		return nil
	}
	start := d.pos
	d.pos += int(n)
	return d.buf[start:d.pos:d.pos]
}

// Raw returns the next n bytes. They share memory with the input.
func (d *Decoder) Raw(n int) []byte { return d.take(uint64(n)) }

// Skip passes over n bytes.
func (d *Decoder) Skip(n int) { d.take(uint64(n)) }

// U8 reads one byte.
func (d *Decoder) U8() uint8 {
	if p := d.take(1); p != nil {
		return p[0]
	}
	return 0
}

// U16 reads a 16-bit integer.
func (d *Decoder) U16() uint16 {
	if p := d.take(2); p != nil {
		return le.Uint16(p)
	}
	return 0
}

// U32 reads a 32-bit integer.
func (d *Decoder) U32() uint32 {
	if p := d.take(4); p != nil {
		return le.Uint32(p)
	}
	return 0
}

// U64 reads a 64-bit integer.
func (d *Decoder) U64() uint64 {
	if p := d.take(8); p != nil {
		return le.Uint64(p)
	}
	return 0
}

// I16 reads a signed 16-bit integer.
func (d *Decoder) I16() int16 { return int16(d.U16()) }

// I32 reads a signed 32-bit integer.
func (d *Decoder) I32() int32 { return int32(d.U32()) }

// I64 reads a signed 64-bit integer.
func (d *Decoder) I64() int64 { return int64(d.U64()) }

// Bool reads one byte. Anything but 0 is true.
func (d *Decoder) Bool() bool { return d.U8() != 0 }

// Bytes reads a length and that many bytes. They share memory with the input.
func (d *Decoder) Bytes() []byte { return d.take(uint64(d.U32())) }

// Text reads a string.
func (d *Decoder) Text() string { return string(d.Bytes()) }

// Time reads seconds and nanoseconds since 1970. Zeros give the zero time.
func (d *Decoder) Time() time.Time {
	sec, nsec := d.U32(), d.U32()
	if d.err != nil || sec == 0 && nsec == 0 {
		return time.Time{}
	}
	return time.Unix(int64(sec), int64(nsec))
}

// Duration reads seconds and nanoseconds.
func (d *Decoder) Duration() time.Duration {
	sec, nsec := d.U32(), d.U32()
	if d.err != nil {
		return 0
	}
	return time.Duration(sec)*time.Second + time.Duration(nsec)
}

// UUID reads 16 bytes.
func (d *Decoder) UUID() (id UUID) {
	copy(id[:], d.take(uint64(len(id))))
	return id
}

// Nested reads a length and calls fields, which can read that many bytes from d
// and no more. What it leaves is skipped. After an error fields is not called.
func (d *Decoder) Nested(fields func()) {
	n := d.U32()
	if !d.has(uint64(n)) {
		return
	}
	outer := d.end
	d.end = d.pos + int(n)
	fields()
	d.pos, d.end = d.end, outer
}

// Struct reads a versioned struct as [Decoder.Nested] does, and tells fields
// the version that was written. Known is the newest version that fields
// understands; a struct that is not compatible with it gives [ErrTooNew].
func (d *Decoder) Struct(known uint8, fields func(version uint8)) {
	version, compat := d.U8(), d.U8()
	if compat > known {
		d.Fail(fmt.Errorf("%w: version %d needs a decoder of version %d, this one has %d", ErrTooNew, version, compat, known))
	}
	d.Nested(func() { fields(version) })
}

// Count reads the number of items in a container, and checks that the input
// can hold that many of at least one byte each.
func (d *Decoder) Count() int {
	n := d.U32()
	if !d.has(uint64(n)) {
		return 0
	}
	return int(n)
}

// DecodeList reads a count and that many items. The result grows with the items
// actually read, so a false count costs no memory. It is nil after an error.
func DecodeList[T any](d *Decoder, item func(*Decoder) T) []T {
	var items []T
	for range d.Count() {
		if items = append(items, item(d)); d.err != nil {
			return nil
		}
	}
	return items
}

// DecodeMap reads a count and that many pairs. A repeated key is an error.
// The result is nil after an error.
func DecodeMap[K comparable, V any](d *Decoder, key func(*Decoder) K, value func(*Decoder) V) map[K]V {
	m := map[K]V{}
	for i, n := 0, d.Count(); i < n && d.err == nil; i++ {
		k := key(d)
		if m[k] = value(d); len(m) == i {
			d.Fail(fmt.Errorf("denc: map key %v is repeated", k))
		}
	}
	if d.err != nil {
		return nil
	}
	return m
}
