package secure_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/goxio/goxio/internal/testca"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/secure"
	"github.com/goxio/goxio/internal/transport/transporttest"
	"github.com/goxio/goxio/xio/xiotest"
)

const loopback = "tls://127.0.0.1:0"

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestContractOverSockets(t *testing.T) {
	config := testca.New(t).Config("node")
	transporttest.Run(t, func() transport.Transport { return secure.New(config, nil) }, loopback)
}

func TestContractInMemory(t *testing.T) {
	config := testca.New(t).Config("node")
	transporttest.Run(t, func() transport.Transport { return secure.New(config, xiotest.NewNetwork(0).Host("node")) }, "tls://node:0")
}

func TestAnEstablishedHandleHasNoGoroutine(t *testing.T) {
	before := goleak.IgnoreCurrent()
	tr := secure.New(testca.New(t).Config("node"), nil)
	a, b := transporttest.Connect(t, tr, transporttest.Listen(t, tr, loopback))
	must(t, transporttest.WriteAll(a, []byte("x")))
	_, err := transporttest.Reader(b).Read(make([]byte, 1))
	must(t, err)
	goleak.VerifyNone(t, before)
	if !b.Info().Pollable {
		t.Error("the handle cannot be spun on")
	}
	buf := make([]byte, 64)
	if allocs := testing.AllocsPerRun(100, func() { _, _ = b.Read(nil, buf) }); allocs != 0 {
		t.Errorf("an empty Read allocates %v times", allocs)
	}
}

// accept returns the accepted end of a plain connection, whose handshake has not begun.
func accept(t *testing.T, config *tls.Config) (net.Conn, transport.Handle) {
	t.Helper()
	ln := transporttest.Listen(t, secure.New(config, nil), loopback)
	raw, err := net.Dial("tcp", ln.Addr().HostPort())
	must(t, err)
	t.Cleanup(func() { raw.Close() })
	h, err := ln.Accept()
	must(t, err)
	t.Cleanup(func() { h.Close() })
	return raw, h
}

func client(raw net.Conn, config *tls.Config) *tls.Conn {
	config = config.Clone()
	config.ServerName = "localhost"
	return tls.Client(raw, config)
}

func TestBytesWrittenBeforeTheHandshakeArriveFirst(t *testing.T) {
	config := testca.New(t).Config("node")
	raw, h := accept(t, config)
	want := transporttest.Noise(100_000)
	must(t, transporttest.WriteAll(h, want[:10], want[10:100]))
	go func() { _ = transporttest.WriteAll(h, want[100:]) }()
	got := make([]byte, len(want))
	_, err := io.ReadFull(client(raw, config), got)
	if err != nil || !bytes.Equal(got, want) {
		t.Errorf("the bytes differ (error: %v)", err)
	}
}

// A trickle writes a few bytes at a time, and can damage one of them or stop at it.
type trickle struct {
	net.Conn
	step, damage, stop int // the last two count down to 1
}

func (c *trickle) Write(p []byte) (int, error) {
	for rest := bytes.Clone(p); len(rest) > 0; {
		n := min(len(rest), c.step)
		if c.damage--; c.damage == 0 {
			rest[0] ^= 1
		}
		if c.stop--; c.stop == 0 {
			return 0, c.Conn.(*net.TCPConn).CloseWrite()
		}
		if _, err := c.Conn.Write(rest[:n]); err != nil {
			return 0, err
		}
		rest = rest[n:]
	}
	return len(p), nil
}

func TestRecordsInAnyPieces(t *testing.T) {
	config := testca.New(t).Config("node")
	for name, c := range map[string]struct {
		trickle
		want func(error) bool
	}{
		"whole":     {trickle{step: 3}, func(err error) bool { return err == nil }},
		"damaged":   {trickle{step: 1, damage: 20}, func(err error) bool { _, is := errors.AsType[*net.OpError](err); return is }},
		"truncated": {trickle{step: 1, stop: 20}, func(err error) bool { return errors.Is(err, io.ErrUnexpectedEOF) }},
	} {
		raw, h := accept(t, config)
		under := &trickle{Conn: raw, step: 2}
		conn := client(under, config)
		_, err := conn.Write([]byte("first"))
		must(t, err)
		under.step, under.damage, under.stop = c.step, c.damage, c.stop
		if _, _ = conn.Write([]byte(" and second")); name == "whole" {
			must(t, conn.CloseWrite())
		}
		want := map[bool]string{true: "first and second", false: "first"}[name == "whole"]
		if got, err := io.ReadAll(transporttest.Reader(h)); string(got) != want || !c.want(err) {
			t.Errorf("%s: read %q, %v", name, got, err)
		}
	}
}

func TestCloseEndsAHandshakeThatHangsInACallback(t *testing.T) {
	config, entered, left := testca.New(t).Config("node"), make(chan net.Addr), make(chan struct{})
	server := config.Clone()
	server.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		defer close(left)
		entered <- hello.Conn.RemoteAddr()
		<-hello.Context().Done()
		return nil, hello.Context().Err()
	}
	raw, h := accept(t, server)
	go client(raw, config).Handshake() //nolint:errcheck // it fails
	if got := <-entered; got.(*net.TCPAddr).String() != raw.LocalAddr().String() {
		t.Errorf("the callback saw the peer at %v, want %v", got, raw.LocalAddr())
	}
	must(t, h.Close())
	<-left
	if err := h.WaitRead(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("WaitRead returned %v", err)
	}
}

func TestStallsAreBounded(t *testing.T) {
	config := testca.New(t).Config("b")
	now := time.Now()
	config.Time = func() time.Time { return now }
	synctest.Test(t, func(t *testing.T) {
		n := xiotest.NewNetwork(0)
		tr, ln := secure.New(config, n.Host("a")), transporttest.Listen(t, secure.New(config, n.Host("b")), "tls://b:0")
		a, _ := transporttest.Connect(t, tr, ln)
		n.SetFaults("a", "b", xiotest.Faults{Stall: true, Buffer: 1})
		transporttest.Fill(t, a)
		start := time.Now()
		go a.Close()
		if a.Close(); time.Since(start) > time.Second {
			t.Errorf("Close took %v", time.Since(start))
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if _, err := tr.Dial(ctx, ln.Addr(), nil); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Dial returned %v", err)
		}
	})
}

// FuzzRecords gives an established handle bytes that are no records of its peer's.
func FuzzRecords(f *testing.F) {
	f.Add([]byte{23, 3, 3, 0, 1, 0})
	f.Add([]byte{23, 3, 3, 255, 255})
	f.Add([]byte{20, 3, 3, 0, 1, 1, 23, 3})
	config := testca.New(f).Config("node")
	f.Fuzz(func(t *testing.T, junk []byte) {
		raw, h := accept(t, config)
		must(t, client(raw, config).Handshake())
		go func() {
			_, _ = raw.Write(junk)
			_ = raw.(*net.TCPConn).CloseWrite()
		}()
		if got, _ := io.ReadAll(transporttest.Reader(h)); len(got) > 0 {
			t.Errorf("read %q", got)
		}
	})
}
