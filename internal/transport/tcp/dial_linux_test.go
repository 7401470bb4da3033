package tcp

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/internal/testnet"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/transporttest"
)

// dropPackets listens with a queue that is full, for which the kernel ignores new connections.
func dropPackets(t *testing.T, host string, port uint16) {
	at := netip.AddrPortFrom(netip.MustParseAddr(host), port)
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { unix.Close(fd) })
	if err := errors.Join(unix.Bind(fd, &unix.SockaddrInet4{Addr: at.Addr().As4(), Port: int(port)}), unix.Listen(fd, 0)); err != nil {
		t.Fatal(err)
	}
	filler, err := net.Dial("tcp", at.String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { filler.Close() })
	for queued := 0; queued < 1; {
		queued, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1)
	}
}

func TestDeadAddressesOfANameHideNoLiveOne(t *testing.T) {
	live := transporttest.Listen(t, New(), "tcp://127.0.0.14:0").Addr()
	dead := []string{"127.0.0.12", "127.0.0.13"}
	testnet.Resolve(t, map[string][]string{"last.test": append(dead, live.Host), "none.test": dead})
	for _, host := range dead {
		dropPackets(t, host, live.Port)
	}
	// A deadline would have package net share the time among the addresses itself.
	ctx, cancel := context.WithCancel(t.Context())
	defer time.AfterFunc(time.Minute, cancel).Stop()
	h, err := New().Dial(ctx, transport.Address{Host: "last.test", Port: live.Port}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer h.Close()
	if h.Info().Remote != live {
		t.Errorf("reached %v, want %v", h.Info().Remote, live)
	}
	time.AfterFunc(2*headStart, cancel)
	if _, err := New().Dial(ctx, transport.Address{Host: "none.test", Port: live.Port}, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("Dial returned %v", err)
	}
}
