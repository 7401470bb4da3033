package wire

import (
	"errors"
	"hash/crc32"
	"testing"

	"pgregory.net/rapid"

	"github.com/goxio/goxio/mempool"
)

func TestHeaderLayout(t *testing.T) {
	var b [HeaderSize]byte
	h := Header{Tid: 0x0807, Type: 1, Priority: 2, Layout: Layout{Version: 3, CompatVersion: 4, DataOffset: 0x605}}
	h.Put(&b, KindMessage, HasFront)
	if want := [...]byte{1, 1, 1, 0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 6, 0, 0, 7, 8, 0, 0, 0, 0, 0, 0}; b != want {
		t.Errorf("got % x, want % x", b, want)
	}
}

func FuzzHeader(f *testing.F) {
	f.Add(Bare(KindPing), uint8(0))
	f.Add(append([]byte{1, 1, 3}, make([]byte, 30)...), uint8(2))
	f.Add(append([]byte{1, 1, 3}, make([]byte, 30)...), uint8(1))
	f.Add([]byte{2}, uint8(0))
	f.Fuzz(func(t *testing.T, b []byte, segments uint8) {
		if err := Check(b, int(segments)); err != nil {
			if !errors.Is(err, ErrProtocol) {
				t.Fatalf("%v is not a protocol error", err)
			}
			return
		}
		if _, _, data := Unpack(b, make([]mempool.Segment, segments)); len(data)+partsOf(b).count() != int(segments) {
			t.Fatalf("%d segments gave %d of data", segments, len(data))
		}
		var encoded [HeaderSize]byte
		h := HeaderOf(b)
		h.Put(&encoded, KindOf(b), partsOf(b))
		again := HeaderOf(encoded[:])
		if err := Check(encoded[:], int(segments)); err != nil || KindOf(encoded[:]) != KindOf(b) || again != h {
			t.Fatalf("%+v came back as %+v, %v", h, again, err)
		}
	})
}

func TestJoinCRC(t *testing.T) {
	table := crc32.MakeTable(crc32.Castagnoli)
	rapid.Check(t, func(t *rapid.T) {
		first := rapid.SliceOf(rapid.Byte()).Draw(t, "first")
		second := append(rapid.SliceOf(rapid.Byte()).Draw(t, "second"), make([]byte, rapid.IntRange(0, 1<<17).Draw(t, "zeros"))...)
		got := JoinCRC(crc32.Checksum(first, table), crc32.Checksum(second, table), len(second))
		if want := crc32.Checksum(append(first, second...), table); got != want {
			t.Fatalf("got %#x, want %#x", got, want)
		}
	})
}
