// Package tcp is the transport over kernel TCP sockets.
package tcp

import (
	"context"
	"net"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
)

// noKeepAlive turns the kernel's probes off: the nexus sends its own.
const noKeepAlive = -1

type sockets struct{}

// New returns the transport. Its sockets have Nagle's algorithm off, as package net
// leaves them, and buffers that the kernel tunes.
func New() transport.Transport { return sockets{} }

func (sockets) Dial(ctx context.Context, addr transport.Address, _ *trace.Log) (transport.Handle, error) {
	conn, err := dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	return newHandle(conn.(*net.TCPConn))
}

func (sockets) Listen(ctx context.Context, addr transport.Address) (transport.Listener, error) {
	config := net.ListenConfig{KeepAlive: noKeepAlive}
	config.SetMultipathTCP(false)
	ln, err := config.Listen(ctx, "tcp", addr.HostPort())
	if err != nil {
		return nil, err
	}
	return listener{ln.(*net.TCPListener)}, nil
}

func (sockets) Close() error { return nil }

type listener struct{ socket *net.TCPListener }

func (l listener) Accept() (transport.Handle, error) {
	conn, err := l.socket.AcceptTCP()
	if err != nil {
		return nil, err
	}
	return newHandle(conn)
}

func (l listener) Addr() transport.Address {
	return transport.NetAddress(transport.TCP, l.socket.Addr())
}

func (l listener) Close() error { return l.socket.Close() }
