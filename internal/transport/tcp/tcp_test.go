package tcp

import (
	"bytes"
	"io"
	"net"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/transporttest"
)

const loopback = "tcp://127.0.0.1:0"

func TestContract(t *testing.T) { transporttest.Run(t, New, loopback) }

func pair(t *testing.T, uri string) (a, b *handle) {
	dialled, accepted := transporttest.Connect(t, New(), transporttest.Listen(t, New(), uri))
	return dialled.(*handle), accepted.(*handle)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAddressFamilies(t *testing.T) {
	for _, host := range []string{"127.0.0.1", "::1", "localhost"} {
		t.Run(host, func(t *testing.T) {
			addr := transport.Address{Scheme: transport.TCP, Host: host}
			probe, err := net.Listen("tcp", addr.HostPort())
			if err != nil {
				t.Skipf("this host lacks the address: %v", err)
			}
			probe.Close()
			ln := transporttest.Listen(t, New(), addr.String())
			addr.Port = ln.Addr().Port
			h, err := New().Dial(t.Context(), addr, nil)
			must(t, err)
			defer h.Close()
			if got := h.Info().Remote; got != ln.Addr() {
				t.Errorf("reached %v, want %v", got, ln.Addr())
			}
			if on, err := unix.GetsockoptInt(h.(*handle).fd, unix.IPPROTO_TCP, unix.TCP_NODELAY); on == 0 {
				t.Errorf("Nagle's algorithm is on (%v)", err)
			}
		})
	}
}

// spin moves n bytes, one Read each, without a WaitRead.
func spin(t *testing.T, from, to *handle, n int) {
	must(t, transporttest.WriteAll(from, make([]byte, n)))
	for buf := make([]byte, 1); n > 0; {
		got, err := to.Read(nil, buf)
		must(t, err)
		n -= got
	}
}

func TestSpinningLeavesTheNetpoller(t *testing.T) {
	a, b := pair(t, loopback)
	descriptors := transporttest.Descriptors(t)
	for _, wait := range []func() error{b.WaitRead, b.WaitWrite, b.WaitRead} {
		if spin(t, a, b, detachAfter); b.poller != nil {
			t.Fatal("a spinning handle is still in the netpoller")
		}
		must(t, transporttest.WriteAll(a, []byte{1}))
		if must(t, wait()); b.poller == nil {
			t.Fatal("a wait did not rejoin the netpoller")
		}
		spin(t, a, b, 1)
	}
	spin(t, a, b, detachAfter)
	if now := transporttest.Descriptors(t); now != descriptors {
		t.Errorf("%d descriptors, want %d", now, descriptors)
	}
	must(t, b.Close())
	if now := transporttest.Descriptors(t); now != descriptors-1 {
		t.Errorf("%d descriptors after Close, want %d", now, descriptors-1)
	}
}

// The first wait uses up the netpoller's edge, so the later ones must ask the kernel.
func TestWaitsSeeAnOldEdge(t *testing.T) {
	a, b := pair(t, loopback)
	must(t, transporttest.WriteAll(a, []byte{1}))
	for range 3 {
		must(t, b.WaitRead())
		must(t, b.WaitWrite())
	}
}

func TestSpinningSparesAParkedWriter(t *testing.T) {
	a, b := pair(t, loopback)
	const size = 32 << 20
	written := make(chan error)
	transporttest.Fill(t, b)
	go func() { written <- transporttest.WriteAll(b, make([]byte, size)) }()
	for b.out.mu.TryLock() {
		b.out.mu.Unlock()
		runtime.Gosched()
	}
	spin(t, a, b, 4*detachAfter)
	go func() { _, _ = io.Copy(io.Discard, transporttest.Reader(a)) }()
	must(t, <-written)
}

func TestCloseWithUnreadInputLosesNothing(t *testing.T) {
	a, b := pair(t, loopback)
	must(t, transporttest.WriteAll(b, []byte("never read")))
	must(t, a.WaitRead())
	filled := transporttest.Fill(t, a)
	must(t, a.Close())
	got, err := io.ReadAll(transporttest.Reader(b))
	if err != nil || !bytes.Equal(got, make([]byte, filled)) {
		t.Fatalf("read %d of %d bytes: %v", len(got), filled, err)
	}
}

func TestNothingAllocates(t *testing.T) {
	a, b := pair(t, loopback)
	pieces := []transport.Piece{{Bytes: make([]byte, 8)}, {}, {Bytes: make([]byte, 8)}}
	direct, buf := make([]byte, 4), make([]byte, 64)
	allocs := testing.AllocsPerRun(100, func() {
		for _, count := range []int{1, 3} {
			must(t, a.WaitWrite())
			n, err := a.Write(pieces[:count])
			for got := 0; n > 0 && err == nil; n -= got {
				must(t, b.WaitRead())
				got, err = b.Read(direct[:count-1], buf)
			}
			must(t, err)
			_, err = b.Read(nil, buf)
			must(t, err)
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations a round", allocs)
	}
}

func TestLastBytesSurviveAFailedWrite(t *testing.T) {
	a, b := pair(t, loopback)
	must(t, transporttest.WriteAll(b, []byte("farewell")))
	must(t, b.Close())
	// The first write draws a reset, and later ones meet it.
	for resets := 0; resets < 3; runtime.Gosched() {
		must(t, transporttest.WriteAll(a, []byte("unwanted")))
		if _, err := unix.Getpeername(a.fd); err != nil {
			resets++
		}
	}
	if got, _ := io.ReadAll(transporttest.Reader(a)); string(got) != "farewell" {
		t.Errorf("read %q", got)
	}
	if transporttest.WriteAll(a, []byte("unwanted")) == nil {
		t.Error("writes still succeed")
	}
}
