package cephrdma

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/tcp"
	"github.com/goxio/goxio/internal/transport/transporttest"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/internal/verbs/verbstest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const anyPort = "tcp://127.0.0.1:0"

func newFabric(t *testing.T, profile verbstest.Profile) *verbstest.Fabric {
	return verbstest.New(t, verbstest.Config{Profile: profile, Seed: uint64(time.Now().UnixNano()), AllowRNR: true})
}

func on(t *testing.T, provider verbs.Provider, o Options) *Transport {
	t.Helper()
	tr, err := New(Config{Options: o, Provider: provider, TCP: tcp.New(), CloseWait: 200 * time.Millisecond})
	if err != nil {
		t.Fatal(err)
	}
	return tr
}

func inBothModes(t *testing.T, test func(*testing.T, *verbstest.Fabric, Options)) {
	t.Run("socket", func(t *testing.T) { test(t, newFabric(t, verbstest.MLX5), Options{}) })
	t.Run("cm", func(t *testing.T) { test(t, newFabric(t, verbstest.BNXT), Options{CM: true}) })
}

func pair(t *testing.T, dialler, listener *Transport) (dialled, accepted transport.Handle) {
	return transporttest.Connect(t, dialler, transporttest.Listen(t, listener, anyPort))
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error with %q", err, words)
	}
}

func readToEnd(h transport.Handle) error {
	_, err := io.Copy(io.Discard, transporttest.Reader(h))
	return err
}

func TestContract(t *testing.T) {
	inBothModes(t, func(t *testing.T, f *verbstest.Fabric, o Options) {
		o.BufferSize, o.ReceiveBuffers = 48<<10, 8
		transporttest.Run(t, func() transport.Transport { return on(t, f, o) }, anyPort)
	})
}

// The model fails the test if the end that accepted sends first.
func TestOnIWARPTheDiallerSendsFirst(t *testing.T) {
	for _, profile := range []verbstest.Profile{verbstest.CXGB4, verbstest.SoftIWARP} {
		tr := on(t, newFabric(t, profile), Options{CM: true, BufferSize: 16 << 10, ReceiveBuffers: 32})
		a, b := pair(t, tr, tr)
		answer := transporttest.Noise(100 << 10)
		if n, err := b.Write([]transport.Piece{{Bytes: answer}}); n != 0 || err != nil {
			t.Fatalf("the listener wrote %d bytes first: %v", n, err)
		}
		var writing sync.WaitGroup
		writing.Go(func() {
			if err := errors.Join(transporttest.WriteAll(b, answer), b.Close()); err != nil {
				t.Error(err)
			}
		})
		if err := transporttest.WriteAll(a, []byte("hello")); err != nil {
			t.Fatal(err)
		}
		if got, err := io.ReadAll(transporttest.Reader(a)); err != nil || !bytes.Equal(got, answer) {
			t.Errorf("%s: read %d bytes: %v", profile.Name, len(got), err)
		}
		writing.Wait()
	}
}

func TestAbandonedDialOnIWARPWaitsForItsAnswer(t *testing.T) {
	f := newFabric(t, verbstest.CXGB4)
	tr := on(t, f, Options{CM: true, ReceiveBuffers: 1})
	ln := transporttest.Listen(t, tr, anyPort)
	idle := f.Counts().Objects
	f.SetFaults(verbstest.Faults{LoseRequests: true})
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		eventually(t, func() bool { return f.Calls()["rdma_connect"] == 1 })
		cancel()
	}()
	if _, err := tr.Dial(ctx, ln.Addr(), nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	f.SetFaults(verbstest.Faults{})
	eventually(t, func() bool { return f.Counts().Objects == idle })
}

func eventually(t *testing.T, reached func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !reached(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Error("timed out")
			return
		}
	}
}

func TestBothEndsNameABufferSizeThatDiffers(t *testing.T) {
	inBothModes(t, func(t *testing.T, f *verbstest.Fabric, large Options) {
		small := large
		small.BufferSize = 4096
		a, b := pair(t, on(t, f, large), on(t, f, small))
		if err := transporttest.WriteAll(a, make([]byte, 4097)); err != nil {
			t.Fatal(err)
		}
		wantError(t, readToEnd(b), "ms_async_rdma_buffer_size = 4096")
		b.Close() // which must not hide the cause from a
		wantError(t, readToEnd(a), "ms_async_rdma_buffer_size = 131072")
	})
}

func TestOptionsReachTheQueuePair(t *testing.T) {
	f := newFabric(t, verbstest.IRDMA)
	tr := on(t, f, Options{Device: "irdma_2", ServiceLevel: 5, TrafficClass: 104, BufferSize: 2048, SendBuffers: 3, ReceiveBuffers: 2})
	a, b := pair(t, tr, on(t, f, Options{Device: "irdma_1", BufferSize: 2048, ReceiveBuffers: 2}))
	// Two sends find a receive, and three wait for one.
	for taken := 0; taken < 5*2048; {
		if err := a.WaitWrite(); err != nil {
			t.Fatal(err)
		}
		if taken += transporttest.Fill(t, a); taken > 5*2048 {
			t.Fatalf("%d bytes were taken", taken)
		}
	}
	paths := f.Paths()
	if p := paths[1]; p.ServiceLevel != 5 || p.TrafficClass != 104 || p.MTU != 1024 || p.Peer.GID != verbstest.Addr(1).As16() {
		t.Errorf("the dialler's path is %+v", p)
	}
	b.Close()
}

func TestWhatThisHostLacksIsNamed(t *testing.T) {
	f := newFabric(t, verbstest.MLX5)
	for option, o := range map[string]Options{
		"device_name": {Device: "mlx4_0"}, "port_num": {Port: 2}, "gid_idx": {GIDIndex: 1},
		"buffer_size": {BufferSize: 1}, "sl": {ServiceLevel: 16}, "send_buffers": {SendBuffers: -1},
	} {
		_, err := New(Config{Options: o, Provider: f})
		wantError(t, err, "ms_async_rdma_"+option)
	}
	_, err := New(Config{Provider: newFabric(t, verbstest.CXGB4)})
	wantError(t, err, "ms_async_rdma_cm = true")

	ln := transporttest.Listen(t, on(t, f, Options{CM: true}), anyPort)
	_, err = on(t, f, Options{CM: true, Device: "mlx5_3"}).Dial(t.Context(), ln.Addr(), nil)
	wantError(t, err, "ms_async_rdma_device_name")

	limited := verbstest.New(t, verbstest.Config{Profile: verbstest.MLX5, Memlock: 1 << 20})
	ln = transporttest.Listen(t, tcp.New(), anyPort)
	_, err = on(t, limited, Options{}).Dial(t.Context(), ln.Addr(), nil)
	wantError(t, err, "ulimit -l")
	tr, _ := New(Config{Provider: f, TCP: tcp.New(), MaxPinned: 1 << 20})
	_, err = tr.Dial(t.Context(), ln.Addr(), nil)
	wantError(t, err, "MaxPinnedMemory")
}

func TestListenerExplainsWhatCameInPlaceOfARecord(t *testing.T) {
	f := newFabric(t, verbstest.MLX5)
	ln := transporttest.Listen(t, on(t, f, Options{}), anyPort)
	first := record{End: verbs.End{GID: verbstest.Addr(1).As16(), QP: 99}}
	unrouted, later := first, first
	unrouted.GID[0], later.peerQP = 0xfe, 5
	for sent, want := range map[string]string{
		"ceph v2\n":                       "ms_type",
		"0000:":                           "ended before",
		strings.Repeat("x", recordSize):   "describes no queue pair",
		string(later.encode()):            "for queue pair 5",
		string(unrouted.encode()):         "ms_async_rdma_gid_idx",
		string(first.encode()) + fromCeph: "for queue pair 19",
	} {
		conn, err := net.Dial("tcp", ln.Addr().HostPort())
		if err != nil {
			t.Fatal(err)
		}
		_, err = io.WriteString(conn, sent)
		h, acceptErr := ln.Accept()
		if err := errors.Join(err, acceptErr, conn.(*net.TCPConn).CloseWrite()); err != nil {
			t.Fatal(err)
		}
		wantError(t, readToEnd(h), want)
		h.Close()
		conn.Close()
	}
}

func TestEndOfTheSocketEndsTheLink(t *testing.T) {
	tr := on(t, newFabric(t, verbstest.MLX5), Options{})
	a, b := pair(t, tr, tr)
	a.(*handle).socket.Close() // as the kernel does for a process that has died
	if err := readToEnd(b); err != nil {
		t.Error(err)
	}
}

func TestFINEndsTheLinkThoughTheSocketStays(t *testing.T) {
	tr := on(t, newFabric(t, verbstest.MLX5), Options{})
	a, b := pair(t, tr, tr)
	if err := transporttest.WriteAll(a, []byte("last"), nil, []byte(" words")); err != nil {
		t.Fatal(err)
	}
	a.(*handle).drain()
	if got, err := io.ReadAll(transporttest.Reader(b)); string(got) != "last words" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestFaultsOfTheDeviceEndTheLink(t *testing.T) {
	inBothModes(t, func(t *testing.T, f *verbstest.Fabric, o Options) {
		tr := on(t, f, o)
		a, _ := pair(t, tr, tr)
		f.SetPort(0, false)
		wantError(t, readToEnd(a), "is down")
		f.SetPort(0, true)

		a, _ = pair(t, tr, tr)
		f.Emit(0, verbs.DeviceFatal)
		wantError(t, readToEnd(a), "device failed")
	})
}

func TestListenerOutlivesItsDevice(t *testing.T) {
	f := newFabric(t, verbstest.MLX5)
	tr := on(t, f, Options{CM: true})
	ln := transporttest.Listen(t, tr, anyPort)
	f.RemoveAdapter(0)
	for _, want := range []string{"has gone", "RDMA device must have"} {
		_, err := ln.Accept()
		wantError(t, err, want)
	}
	f.AddAdapter(0)
	if err := ln.(*managedListener).bind(); err != nil { // the first thing that Accept does
		t.Fatal(err)
	}
	transporttest.Connect(t, tr, ln)
}

// Whichever call fails, both ends come to an end, and the Fabric finds nothing left.
func TestEveryCallMayFail(t *testing.T) {
	inBothModes(t, func(t *testing.T, f *verbstest.Fabric, o Options) {
		o.BufferSize, o.ReceiveBuffers = 1024, 2
		tr := on(t, f, o)
		before := f.Calls()
		if !exchange(t, tr) {
			t.Fatal("no exchange without faults")
		}
		for call, count := range f.Calls() {
			for n := range min(count-before[call], 4) {
				f.FailCall(call, n+1)
				exchange(t, tr)
				f.FailCall("", 0)
				eventually(t, func() bool { return f.Counts().Objects == 0 })
			}
		}
		if used := tr.pinned.Usage().Bytes; used != 0 {
			t.Errorf("%d bytes still count as pinned", used)
		}
	})
}

// exchange reports whether a word got through.
func exchange(t *testing.T, tr *Transport) bool {
	ln, err := tr.Listen(t.Context(), transport.Address{Host: "127.0.0.1"})
	if err != nil {
		return false
	}
	var serving sync.WaitGroup
	defer serving.Wait()
	defer ln.Close()
	serving.Go(func() {
		if h, err := ln.Accept(); err == nil {
			defer h.Close()
			word := make([]byte, 4)
			if _, err := io.ReadFull(transporttest.Reader(h), word); err == nil {
				_ = transporttest.WriteAll(h, word) // the dialler finds out
			}
		}
	})
	h, err := tr.Dial(t.Context(), ln.Addr(), nil)
	if err != nil {
		return false
	}
	defer h.Close()
	err = transporttest.WriteAll(h, []byte("word"))
	got, _ := io.ReadAll(transporttest.Reader(h))
	return err == nil && string(got) == "word"
}
