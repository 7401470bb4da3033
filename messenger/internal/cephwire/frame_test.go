package cephwire

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
)

type format struct{ rev1, secure bool }

var formats = []format{{true, false}, {true, true}, {false, false}, {false, true}}

func (f format) String() string { return fmt.Sprintf("rev1=%t,secure=%t", f.rev1, f.secure) }

func (f format) codec() codec {
	if !f.secure {
		return crcCodec{rev1: f.rev1}
	}
	c, _, _ := newSecureCodecs(bytes.Repeat([]byte{7}, 64), f.rev1)
	return c
}

func encodeFrame(c codec, t tag, segments ...[]byte) []byte {
	var p parts
	for _, s := range segments {
		p = append(p, parts{{Bytes: s}}...)
	}
	var b core.Batch
	if err := c.appendFrame(&b, t, p); err != nil {
		panic(err)
	}
	var raw []byte
	for _, piece := range b.Pending() {
		raw = append(raw, piece.Bytes...)
	}
	return raw
}

func readFrame(s *socket) error {
	if err := s.readHead(); err != nil {
		return err
	}
	raw, err := s.take(s.frame.size)
	if err != nil {
		return err
	}
	return s.rx.openBody(&s.frame, raw)
}

// socketReading returns one whose peer has sent raw, and closed.
func socketReading(f format, raw []byte) *socket {
	s := newSocket(context.Background(), entity.KindV2, true)
	s.rx, s.input = f.codec(), raw
	s.Start(idlePort{})
	s.Fail(io.EOF)
	return s
}

type idlePort struct{ core.Port }

func (idlePort) Info() transport.Info { return transport.Info{} }
func (idlePort) Resume()              {}
func (idlePort) Flush()               {}
func (idlePort) Close()               {}

func TestKnownFrameBytes(t *testing.T) {
	hello := hex.EncodeToString(encodeFrame(crcCodec{rev1: true}, tagHello, make([]byte, 36))[:preambleSize])
	if want := "0101240000000800" + strings.Repeat("00", 20) + "3fbd6b06"; hello != want {
		t.Errorf("preamble %s", hello)
	}
	if raw := encodeFrame(crcCodec{rev1: true}, tagHello, []byte("123456789")); le.Uint32(raw[len(raw)-4:]) != 0x1cf96d7c {
		t.Errorf("segment CRC %x", raw[len(raw)-4:])
	}
}

func TestFramesRoundTrip(t *testing.T) {
	sizes := rapid.SampledFrom([]int{0, 0, 1, 15, 16, 41, 48, 49, 64, 1000, copyLimit})
	rapid.Check(t, func(t *rapid.T) {
		f := rapid.SampledFrom(formats).Draw(t, "format")
		var stream bytes.Buffer
		var want [][maxSegments][]byte
		tx := f.codec()
		for range 3 {
			var s [5][]byte
			for i := range s {
				s[i] = bytes.Repeat([]byte{byte(i + 1), 0, 9}, copyLimit)[:sizes.Draw(t, "size")]
			}
			stream.Write(encodeFrame(tx, tagMessage, s[:]...))
			want = append(want, [...][]byte{s[0], s[1], s[2], slices.Concat(s[3], s[4])})
		}
		s := socketReading(f, stream.Bytes())
		for _, segments := range want {
			if err := readFrame(s); err != nil || !slices.EqualFunc(s.frame.segment[:], segments[:], bytes.Equal) {
				t.Fatalf("lengths %v: %v", s.frame.length, err)
			}
			if !f.secure && s.frame.crc[segData] != crc32.Checksum(segments[segData], crc32.MakeTable(crc32.Castagnoli)) {
				t.Fatal("the data's CRC is not reported")
			}
		}
	})
}

func TestNoFlippedBitChangesAMessage(t *testing.T) {
	want := [][]byte{make([]byte, headerSize), []byte("front"), nil, []byte("data")}
	for _, f := range formats {
		good := encodeFrame(f.codec(), tagMessage, want...)
		for bit := range 8 * len(good) {
			raw := slices.Clone(good)
			raw[bit/8] ^= 1 << (bit % 8)
			s := socketReading(f, raw)
			// Crc mode leaves some bits unchecked, and revision 0 does not protect its abort flag.
			if err := readFrame(s); err == nil && (f.secure || f.rev1 && s.frame.aborted || !slices.EqualFunc(s.frame.segment[:], want, bytes.Equal)) {
				t.Fatalf("%v: bit %d went unnoticed", f, bit)
			} else if err != nil && !errors.Is(err, wire.ErrChecksum) {
				t.Fatalf("%v: bit %d: %v", f, bit, err)
			}
		}
	}
}

func TestNoncesAreNeverReused(t *testing.T) {
	c := format{secure: true}.codec().(*secureRev0)
	le.PutUint32(c.nonce[:], le.Uint32(c.first[:])-1)
	var b core.Batch
	if err := c.appendFrame(&b, tagAck, parts{{}}); err != nil {
		t.Fatal(err)
	}
	if err := c.appendFrame(&b, tagAck, parts{{}}); !errors.Is(err, errNoncesExhausted) {
		t.Errorf("got %v", err)
	}
}

// FuzzFrames repairs the preamble's CRC, which would otherwise stop nearly every input.
func FuzzFrames(f *testing.F) {
	for i, format := range formats {
		f.Add(uint8(i), encodeFrame(format.codec(), tagMessage, make([]byte, 50), []byte("f"), nil, []byte("d")))
	}
	f.Fuzz(func(t *testing.T, choice uint8, raw []byte) {
		format := formats[int(choice)%len(formats)]
		raw = slices.Clone(raw)
		if !format.secure && len(raw) >= preambleSize {
			le.PutUint32(raw[28:], preambleCRC(raw))
		}
		s := socketReading(format, raw)
		for readFrame(s) == nil {
			for i, segment := range s.frame.segment {
				if len(segment) != s.frame.length[i] {
					t.Fatalf("segment %d has %d bytes, not %d", i, len(segment), s.frame.length[i])
				}
			}
		}
	})
}
