package shm

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/transporttest"
)

func TestStalledHandshakeHoldsUpNoOther(t *testing.T) {
	ln := listen(t, Config{HandshakeTimeout: time.Hour})
	stalled, err := net.Dial("unix", ln.Addr().Path)
	must(t, err)
	defer stalled.Close()
	transporttest.Connect(t, New(Config{}), ln)
	must(t, ln.Close())
}

func TestStalledHandshakeEnds(t *testing.T) {
	stalled, err := net.Dial("unix", listen(t, Config{HandshakeTimeout: time.Millisecond}).Addr().Path)
	must(t, err)
	defer stalled.Close()
	_, err = io.ReadAll(stalled)
	must(t, err)

	addr := socketAddress(t)
	silent, err := net.Listen("unix", addr.Path)
	must(t, err)
	defer silent.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if _, err := New(Config{}).Dial(ctx, addr, nil); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Dial returned %v", err)
	}
}

func TestAdmitDecidesAtBothEnds(t *testing.T) {
	nobody := Config{Admit: func(uint32, uint32) bool { return false }}
	_, err := New(Config{}).Dial(t.Context(), listen(t, nobody).Addr(), nil)
	wantError(t, err, "is not admitted")
	if _, err := New(nobody).Dial(t.Context(), listen(t, Config{}).Addr(), nil); !errors.Is(err, os.ErrPermission) {
		t.Errorf("Dial returned %v", err)
	}
}

func TestListenReplacesOnlyAStaleSocket(t *testing.T) {
	addr := socketAddress(t)
	must(t, os.WriteFile(addr.Path, []byte("precious"), 0o600))
	if _, err := New(Config{}).Listen(t.Context(), addr); !errors.Is(err, unix.EADDRINUSE) {
		t.Errorf("Listen on a file returned %v", err)
	}
	must(t, os.Remove(addr.Path))

	dead, err := net.ListenUnix("unix", &net.UnixAddr{Name: addr.Path})
	must(t, err)
	dead.SetUnlinkOnClose(false)
	dead.Close()
	winners := make(chan transport.Listener, 8)
	var wg sync.WaitGroup
	for range cap(winners) {
		wg.Go(func() {
			if ln, err := New(Config{}).Listen(t.Context(), addr); err == nil {
				winners <- ln
			}
		})
	}
	if wg.Wait(); len(winners) != 1 {
		t.Fatalf("%d servers took the address", len(winners))
	}
	must(t, (<-winners).Close())
	if _, err := os.Lstat(addr.Path); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the socket file is left: %v", err)
	}

	addr.Path += strings.Repeat("x", maxPath)
	_, err = New(Config{}).Listen(t.Context(), addr)
	wantError(t, err, "1 to 107 bytes")
}

func TestCloseRemovesOnlyItsOwnFile(t *testing.T) {
	for name, succeed := range map[string]func(transport.Address){
		"a listener": func(addr transport.Address) { transporttest.Listen(t, New(Config{}), addr.String()) },
		"a file":     func(addr transport.Address) { must(t, os.WriteFile(addr.Path, nil, 0o600)) },
	} {
		old := listen(t, Config{})
		must(t, os.Remove(old.Addr().Path))
		succeed(old.Addr())
		must(t, old.Close())
		if _, err := os.Lstat(old.Addr().Path); err != nil {
			t.Errorf("%s that took the path is gone: %v", name, err)
		}
	}
}

func TestCloseFindsItsFileFromAnotherDirectory(t *testing.T) {
	first, second := t.TempDir(), t.TempDir()
	t.Chdir(first)
	ln := transporttest.Listen(t, New(Config{}), "shm://socket")
	t.Chdir(second)
	must(t, os.WriteFile("socket", nil, 0o600))
	must(t, ln.Close())
	_, own := os.Lstat(first + "/socket")
	if _, other := os.Lstat("socket"); !errors.Is(own, os.ErrNotExist) || other != nil {
		t.Errorf("its own file: %v; its namesake: %v", own, other)
	}
}
