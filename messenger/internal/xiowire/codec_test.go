package xiowire

import (
	"errors"
	"hash/crc32"
	"reflect"
	"testing"

	"pgregory.net/rapid"

	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
	"github.com/goxio/goxio/xio"
)

func TestHeaderLayout(t *testing.T) {
	var b [headerSize]byte
	putHeader(&b, kindMessage, hasFront, &wire.Header{Tid: 0x0807, Type: 1, Priority: 2, Version: 3, CompatVersion: 4, DataOffset: 0x605})
	if want := [...]byte{1, 1, 1, 0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 6, 0, 0, 7, 8, 0, 0, 0, 0, 0, 0}; b != want {
		t.Errorf("got % x, want % x", b, want)
	}
}

func FuzzHeader(f *testing.F) {
	f.Add(controlHeader(kindPing), uint8(0))
	f.Add(append([]byte{1, 1, 3}, make([]byte, 30)...), uint8(2))
	f.Add(append([]byte{1, 1, 3}, make([]byte, 30)...), uint8(1))
	f.Add([]byte{2}, uint8(0))
	f.Fuzz(func(t *testing.T, b []byte, segments uint8) {
		var h, again wire.Header
		k, err := parseHeader(b, int(segments), &h)
		if err != nil {
			if !errors.Is(err, wire.ErrProtocol) {
				t.Fatalf("%v is not a protocol error", err)
			}
			return
		}
		m := &xio.Message{Header: b, Data: make([]xio.Segment, segments)}
		has := parts(b[partsOffset])
		if _, _, data := unpack(m); len(data)+has.count() != int(segments) {
			t.Fatalf("%d segments gave %d of data", segments, len(data))
		}
		var encoded [headerSize]byte
		putHeader(&encoded, k, has, &h)
		if k2, err := parseHeader(encoded[:], int(segments), &again); err != nil || k2 != k || again != h {
			t.Fatalf("%+v came back as %+v, %v", h, again, err)
		}
	})
}

func FuzzHello(f *testing.F) {
	addrs := entity.AddrVec{entity.MustParseAddr("tcp://127.0.0.1:1"), entity.MustParseAddr("shm:///a")}
	full := hello{name: entity.OSD(3), features: 7, required: 1, instance: 5, cookie: 6, confirm: true, addrs: addrs, targetType: entity.TypeMon, targetAddrs: addrs[:1]}
	if got, err := decodeHello(full.encode()); err != nil || !reflect.DeepEqual(got, full) {
		f.Fatalf("%+v came back as %+v, %v", full, got, err)
	}
	f.Add(full.encode())
	f.Add(full.encode()[:40])
	f.Fuzz(func(t *testing.T, b []byte) {
		h, err := decodeHello(b)
		if err != nil {
			if !errors.Is(err, wire.ErrProtocol) {
				t.Fatalf("%v is not a protocol error", err)
			}
			return
		}
		if again, err := decodeHello(h.encode()); err != nil || !reflect.DeepEqual(again, h) {
			t.Fatalf("%+v came back as %+v, %v", h, again, err)
		}
	})
}

func TestJoinCRC(t *testing.T) {
	table := crc32.MakeTable(crc32.Castagnoli)
	rapid.Check(t, func(t *rapid.T) {
		first := rapid.SliceOf(rapid.Byte()).Draw(t, "first")
		second := append(rapid.SliceOf(rapid.Byte()).Draw(t, "second"), make([]byte, rapid.IntRange(0, 1<<17).Draw(t, "zeros"))...)
		got := joinCRC(crc32.Checksum(first, table), crc32.Checksum(second, table), len(second))
		if want := crc32.Checksum(append(first, second...), table); got != want {
			t.Fatalf("got %#x, want %#x", got, want)
		}
	})
}

func TestIdentifying(t *testing.T) {
	for given, want := range map[string]string{
		"shm:///a,tcp://10.0.0.1:1,v2:10.0.0.1:2,rdma://h:3": "[tcp://10.0.0.1:1,rdma://h:3]",
		"shm:///a":                               "shm:///a",
		"tcp://:1,tcp://0.0.0.0:1,rdma://[::]:1": "[]",
		"shm:///a,tcp://:1":                      "[]",
	} {
		addrs, err := entity.ParseAddrVec(given)
		if got := Identifying(addrs).String(); err != nil || got != want {
			t.Errorf("%s gave %s, %v; want %s", given, got, err, want)
		}
	}
}
