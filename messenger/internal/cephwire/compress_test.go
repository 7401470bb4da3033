package cephwire

import (
	"bytes"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
	"github.com/goxio/goxio/xio"
)

func withTerms(keys *cephx.Store, terms cephx.Terms) Config {
	keys = keys.Fork()
	keys.SetTerms(func(_, _ entity.Type) cephx.Terms { return terms })
	return Config{Auth: keys}
}

type counting struct {
	net.Conn
	written *atomic.Int64
}

func (c counting) Write(p []byte) (int, error) {
	c.written.Add(int64(len(p)))
	return c.Conn.Write(p)
}

func TestCompressionNeedsBothEnds(t *testing.T) {
	all := cephx.Terms{Compression: "snappy zlib zstd lz4"}
	secure := cephx.Terms{Compression: "lz4", Encryption: cephx.Always, CompressSecure: true}
	for name, c := range map[string]struct {
		client, server cephx.Terms
		shrinks        bool
	}{
		"snappy":              {cephx.Terms{Compression: "snappy"}, all, true},
		"zlib":                {cephx.Terms{Compression: "zlib"}, all, true},
		"zstd":                {cephx.Terms{Compression: "zstd"}, all, true},
		"lz4":                 {cephx.Terms{Compression: "lz4"}, all, true},
		"secure":              {secure, secure, true},
		"secure, not allowed": {secure, all, false},
		"none in common":      {cephx.Terms{Compression: "zlib"}, cephx.Terms{Compression: "lz4"}, false},
		"one end":             {all, cephx.Terms{}, false},
		"too small":           {cephx.Terms{Compression: "lz4", CompressFrom: 2 << 20}, all, false},
	} {
		t.Run(name, func(t *testing.T) {
			var written atomic.Int64
			keys, arrivals := newKeys(), make(chan []byte, 16)
			server := newNode(t, peers, withTerms(keys, c.server))
			client := newNodeOn(t, peers, withTerms(keys, c.client), xio.Config{Network: through(func(c net.Conn) net.Conn { return counting{c, &written} })})
			server.deliver = func(_ *conn, in *engine.Incoming) {
				m := messageOf(in)
				arrivals <- slices.Concat(m.front, m.data[0].Bytes)
			}
			s, sizes := client.dial(server.bind(loopback).Addrs()), []int{1, 4096, 1 << 20, maxInPlace, 64, 1 << 20}
			// The last is large even when it is compressed.
			content := bytes.Repeat(keyStream(256), 4096)
			copy(content[900<<10:], keyStream(100<<10))
			for _, n := range sizes {
				if err := send(t.Context(), s, message{front: []byte("front"), data: append(xio.Plain(content[:n/2]), xio.Plain(content[n/2:n])...)}); err != nil {
					t.Fatal(err)
				}
			}
			for _, n := range sizes {
				if got := <-arrivals; string(got) != "front"+string(content[:n]) {
					t.Errorf("%d bytes arrived changed", n)
				}
			}
			if written.Load() < 1<<20 != c.shrinks {
				t.Errorf("%d bytes were written", written.Load())
			}
		})
	}
}

func keyStream(n int) (p []byte) {
	for len(p) < n {
		p = le.AppendUint64(p, random())
	}
	return p
}

func TestFrameThatInflatesPastTheLimitIsRefused(t *testing.T) {
	for _, method := range []string{"snappy", "zlib", "zstd", "lz4"} {
		cfg := withTerms(newKeys(), cephx.Terms{Compression: method})
		server := newNodeOn(t, lossy, cfg, xio.Config{MaxMessageSize: 100_000}).bind(loopback)
		if err := send(t.Context(), newNode(t, lossy, cfg).dial(server.Addrs()), message{front: make([]byte, 100_001)}); err != nil {
			t.Fatal(err)
		}
		if err := server.waitEvent("closed"); !errors.Is(err, wire.ErrTooLarge) {
			t.Errorf("%s: got %v", method, err)
		}
	}
}

func TestSegmentCRCsCanBeSkipped(t *testing.T) {
	raw := encodeFrame(crcCodec{rev1: true}, tagHello, []byte("hello"))
	clear(raw[len(raw)-4:])
	for trusting, want := range map[bool]error{true: nil, false: wire.ErrChecksum} {
		s := socketReading(format{}, raw)
		s.rx = crcCodec{rev1: true, trusting: trusting}
		if err := readFrame(s); !errors.Is(err, want) || s.frame.checked == trusting {
			t.Errorf("trusting=%t: got %v", trusting, err)
		}
	}
}
