// Package squeeze compresses the segments of msgr2 frames, in the forms of Ceph's four compressors.
// Its functions are safe from any goroutine.
package squeeze

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// A Method is a compressor, by its number on the wire.
type Method uint32

// The methods, with the form of a segment.
const (
	Snappy Method = iota + 1 // a block, which starts with the plain length
	Zlib                     // a byte to ignore, and raw deflate streams
	Zstd                     // the plain length, and a frame
	LZ4                      // a count, each block's plain and packed length, and the blocks
)

var names = []string{"none", "snappy", "zlib", "zstd", "lz4"}

// Named returns 0 for an unknown name.
func Named(name string) Method { return Method(max(slices.Index(names, name), 0)) }

func (m Method) String() string {
	if m > LZ4 {
		return fmt.Sprint("method ", uint32(m))
	}
	return names[m]
}

var (
	le           = binary.LittleEndian
	errMalformed = errors.New("its lengths do not fit its contents")

	// The compressors' tables are too large to keep for each link.
	deflaters = sync.Pool{New: func() any { return must(flate.NewWriter(nil, flate.BestSpeed)) }}
	inflaters = sync.Pool{New: func() any { return flate.NewReader(nil) }}

	zstdEncoder = sync.OnceValue(func() *zstd.Encoder {
		return must(zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false)))
	})
	zstdDecoder = sync.OnceValue(func() *zstd.Decoder { return must(zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true))) })
)

// must is for constructors that fail only on options, which are constants here.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Append appends the packed form of plain, which is not empty.
func (m Method) Append(dst, plain []byte) ([]byte, error) {
	switch m {
	case Snappy:
		dst = slices.Grow(dst, s2.MaxEncodedLen(len(plain)))
		return append(dst, s2.EncodeSnappy(dst[len(dst):cap(dst)], plain)...), nil
	case Zlib:
		out, w := bytes.NewBuffer(append(dst, 0)), deflaters.Get().(*flate.Writer)
		defer deflaters.Put(w)
		defer w.Reset(nil)
		w.Reset(out)
		_, err := w.Write(plain)
		err = errors.Join(err, w.Close())
		return out.Bytes(), err
	case Zstd:
		return zstdEncoder().EncodeAll(plain, le.AppendUint32(dst, uint32(len(plain)))), nil
	}
	dst = le.AppendUint32(le.AppendUint32(dst, 1), uint32(len(plain)))
	dst = slices.Grow(dst, 4+lz4.CompressBlockBound(len(plain)))
	n, err := lz4.CompressBlock(plain, dst[len(dst)+4:cap(dst)], nil)
	return le.AppendUint32(dst, uint32(n))[:len(dst)+4+n], err
}

// Measure returns the plain length of packed, or any length above limit. It needs no memory for
// the result: zlib, which does not state its length, is decoded and counted up to the limit.
func (m Method) Measure(packed []byte, limit int) (int, error) {
	switch m {
	case Snappy:
		return s2.DecodedLen(packed)
	case Zlib:
		return deflated(packed, io.Discard, limit+1)
	case Zstd:
		if len(packed) < 4 {
			return 0, errMalformed
		}
		return int(le.Uint32(packed)), nil
	}
	table, _, err := lz4Blocks(packed)
	n := 0
	for ; len(table) > 0 && n <= limit; table = table[8:] {
		n += int(le.Uint32(table))
	}
	return n, err
}

// Expand fills plain, which has the length that Measure gave.
func (m Method) Expand(plain, packed []byte) (err error) {
	var got []byte
	switch plain = slices.Clip(plain); m {
	case Snappy:
		got, err = s2.Decode(plain, packed)
	case Zlib:
		out := bytes.NewBuffer(plain[:0])
		_, err = deflated(packed, struct{ io.Writer }{out}, len(plain)) // Its ReadFrom would want spare room.
		got = out.Bytes()
	case Zstd:
		got, err = zstdDecoder().DecodeAll(packed[4:], plain[:0])
	default:
		return expandLZ4(plain, packed)
	}
	if err == nil && len(got) != len(plain) {
		return errMalformed
	}
	if err == nil && len(got) > 0 && &got[0] != &plain[0] {
		copy(plain, got)
	}
	return err
}

// deflated writes at most limit bytes of a zlib segment to out.
func deflated(packed []byte, out io.Writer, limit int) (total int, err error) {
	if len(packed) == 0 {
		return 0, errMalformed
	}
	in, r := bytes.NewReader(packed[1:]), inflaters.Get().(io.Reader)
	defer inflaters.Put(r)
	defer in.Reset(nil)
	for err == nil && in.Len() > 0 && total < limit {
		if err = r.(flate.Resetter).Reset(in, nil); err == nil {
			var n int64
			n, err = io.Copy(out, io.LimitReader(r, int64(limit-total)))
			total += int(n)
		}
	}
	return total, err
}

func lz4Blocks(packed []byte) (table, blocks []byte, err error) {
	if len(packed) < 4 || uint64(le.Uint32(packed)) > uint64(len(packed)-4)/8 {
		return nil, nil, errMalformed
	}
	end := 4 + 8*int(le.Uint32(packed))
	return packed[4:end], packed[end:], nil
}

func expandLZ4(plain, packed []byte) error {
	table, blocks, err := lz4Blocks(packed)
	for done := 0; err == nil && len(table) > 0; table = table[8:] {
		want, size, n := int(le.Uint32(table)), int(le.Uint32(table[4:])), 0
		if want > len(plain)-done || size > len(blocks) {
			return errMalformed
		}
		// A block may refer to those before it.
		if n, err = lz4.UncompressBlockWithDict(blocks[:size], plain[done:done+want:done+want], plain[:done]); err == nil && n != want {
			return errMalformed
		}
		done, blocks = done+want, blocks[size:]
	}
	return err
}
