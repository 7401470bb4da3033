package squeeze

import (
	"bytes"
	"runtime"
	"slices"
	"testing"
)

var methods = []Method{Snappy, Zlib, Zstd, LZ4}

func unpack(m Method, packed []byte, limit int) ([]byte, error) {
	n, err := m.Measure(packed, limit)
	if err != nil || n > limit {
		return nil, err
	}
	plain := make([]byte, n)
	return plain, m.Expand(plain, packed)
}

func TestSegmentsInSeveralPieces(t *testing.T) {
	first, second := must(Zlib.Append(nil, []byte("one "))), must(Zlib.Append(nil, []byte("two")))
	if got, err := unpack(Zlib, slices.Concat(first, second[1:]), 100); string(got) != "one two" {
		t.Errorf("zlib: got %q, %v", got, err)
	}
	// Four literals; then a match that reaches back to them, and five more.
	table := []byte{2, 0, 0, 0, 4, 0, 0, 0, 5, 0, 0, 0, 9, 0, 0, 0, 9, 0, 0, 0}
	if got, err := unpack(LZ4, append(table, "\x40abcd\x00\x04\x00\x50efghi"...), 100); string(got) != "abcdabcdefghi" {
		t.Errorf("lz4: got %q, %v", got, err)
	}
}

func TestMeasuringABombTakesNoMemory(t *testing.T) {
	const size, limit = 16 << 20, 8 << 20
	for _, m := range methods {
		packed := must(m.Append(nil, make([]byte, size)))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		n, err := m.Measure(packed, limit)
		if runtime.ReadMemStats(&after); n <= limit || err != nil || after.TotalAlloc-before.TotalAlloc > 1<<20 {
			t.Errorf("%v: got %d, %v, with %d bytes allocated", m, n, err, after.TotalAlloc-before.TotalAlloc)
		}
	}
}

// FuzzSegments takes its input both as a packed segment and as a plain one.
func FuzzSegments(f *testing.F) {
	for i, m := range methods {
		f.Add(uint8(i), must(m.Append(nil, bytes.Repeat([]byte("segment "), 40))))
	}
	f.Fuzz(func(t *testing.T, choice uint8, raw []byte) {
		if len(raw) == 0 {
			return
		}
		m := methods[int(choice)%len(methods)]
		_, _ = unpack(m, raw, 1<<16) // It must not panic.
		if got, err := unpack(m, must(m.Append([]byte("x"), raw))[1:], len(raw)); err != nil || !bytes.Equal(got, raw) {
			t.Fatalf("%v: %d bytes came back as %d: %v", m, len(raw), len(got), err)
		}
	})
}
