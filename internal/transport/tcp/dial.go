package tcp

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/goxio/goxio/internal/transport"
)

const (
	// headStart is how long each address of a name has before the next is tried beside it.
	headStart    = 250 * time.Millisecond
	maxAddresses = 16
)

func dialOne(ctx context.Context, addr transport.Address) (net.Conn, error) {
	dialer := net.Dialer{KeepAlive: noKeepAlive}
	return dialer.DialContext(ctx, "tcp", addr.HostPort())
}

// dial does not let an address that drops our packets hide a name's others, as package net would.
func dial(ctx context.Context, addr transport.Address) (net.Conn, error) {
	if !addr.Named() {
		return dialOne(ctx, addr)
	}
	ctx, stop := context.WithCancel(ctx)
	winner := make(chan net.Conn, 1)
	try := func(addr transport.Address) error {
		conn, err := dialOne(ctx, addr)
		if err == nil {
			select {
			case winner <- conn:
				stop()
			default:
				conn.Close()
			}
		}
		return err
	}
	var others sync.WaitGroup
	others.Go(func() {
		if !pause(ctx) {
			return
		}
		// Unlike LookupHost, this returns as soon as ctx ends. The name's own try reports any error.
		ips, _ := net.DefaultResolver.LookupIPAddr(ctx, addr.Host)
		for i := 1; i < min(len(ips), maxAddresses) && (i == 1 || pause(ctx)); i++ {
			others.Go(func() { _ = try(transport.Address{Host: ips[i].String(), Port: addr.Port}) })
		}
	})
	err := try(addr) // it fails only after trying every address
	stop()
	if others.Wait(); len(winner) == 0 {
		return nil, err
	}
	return <-winner, nil
}

func pause(ctx context.Context) (goOn bool) {
	select {
	case <-time.After(headStart):
		return true
	case <-ctx.Done():
		return false
	}
}
