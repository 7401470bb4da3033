package shm

import (
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/transporttest"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error that says %q", err, text)
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("never happened: " + what)
		}
	}
}

// socketAddress is short, and in a directory that every user can enter. When the test
// ends, no segment may still be mapped.
func socketAddress(t testing.TB) transport.Address {
	dir, err := os.MkdirTemp("", "shm") //nolint:usetesting // t.TempDir is private, and too long for a socket
	must(t, err)
	must(t, os.Chmod(dir, 0o777))
	before := mappings(t)
	t.Cleanup(func() {
		os.RemoveAll(dir)
		if now := mappings(t); now != before {
			t.Errorf("%d mappings of segments, up from %d", now, before)
		}
	})
	return transport.Address{Scheme: transport.SHM, Path: filepath.Join(dir, "socket")}
}

func mappings(t testing.TB) int {
	maps, err := os.ReadFile("/proc/self/maps")
	must(t, err)
	return bytes.Count(maps, []byte("memfd:"+memfdName))
}

func listen(t testing.TB, cfg Config) transport.Listener {
	return transporttest.Listen(t, New(cfg), socketAddress(t).String())
}

func pair(t testing.TB, cfg Config) (a, b *handle) {
	dialled, accepted := transporttest.Connect(t, New(cfg), listen(t, cfg))
	return dialled.(*handle), accepted.(*handle)
}

func TestContract(t *testing.T) {
	transporttest.Run(t, func() transport.Transport { return New(Config{}) }, socketAddress(t).String())
}

func TestLayoutOfVersion1(t *testing.T) {
	var c *control
	got := [...]uintptr{
		version, unsafe.Offsetof(c.readerParks), unsafe.Offsetof(c.closed), unsafe.Offsetof(c.writerParks),
		unsafe.Offsetof(c.consumed), unsafe.Offsetof(c.returns), unsafe.Offsetof(c.ring), unsafe.Sizeof(*c),
	}
	if want := [...]uintptr{1, 0, 4, 128, 256, 384, 64 << 10, 576 << 10}; got != want {
		t.Errorf("the layout is %v, want %v", got, want)
	}
}

func TestClosedHandleGivesUpItsAddresses(t *testing.T) {
	// The marker tells our pages from a later mapping at the same address.
	const marker = "written after Close"
	var address uintptr
	t.Run("use", func(t *testing.T) {
		a, _ := pair(t, Config{})
		must(t, a.Close())
		copy(a.own.control.ring[:], marker)
		address = uintptr(unsafe.Pointer(&a.own.control.ring))
	})
	memory, err := os.Open("/proc/self/mem")
	must(t, err)
	defer memory.Close()
	eventually(t, "the control was unmapped", func() bool {
		runtime.GC()
		got := make([]byte, len(marker))
		_, _ = memory.ReadAt(got, int64(address))
		return string(got) != marker
	})
}

// BenchmarkRoundTrip spins at both ends, so it needs two free cores.
func BenchmarkRoundTrip(b *testing.B) {
	client, server := pair(b, Config{})
	receive := func(h *handle, buf []byte) (n int, err error) {
		for n == 0 && err == nil {
			n, err = h.Read(nil, buf)
		}
		return n, err
	}
	pieces := []transport.Piece{{Bytes: make([]byte, 110)}}
	go func() {
		for buf := make([]byte, 4096); ; {
			if _, err := receive(server, buf); err != nil {
				return
			}
			_, _ = server.Write(pieces)
		}
	}()
	for buf := make([]byte, 4096); b.Loop(); {
		_, _ = client.Write(pieces)
		if _, err := receive(client, buf); err != nil {
			b.Fatal(err)
		}
	}
}
