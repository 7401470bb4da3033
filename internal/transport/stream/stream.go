// Package stream is the transport over any net.Conn, such as an in-memory network's.
// It costs two goroutines a handle and a copy each way, and works under testing/synctest.
package stream

import (
	"context"
	"net"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
)

type network struct {
	scheme string
	dial   func(ctx context.Context, network, address string) (net.Conn, error)
	listen func(ctx context.Context, network, address string) (net.Listener, error)
}

// New returns a transport for scheme. It calls dial and listen with the network "tcp".
// The handles of transport.TLS count as encrypted, and so as intact.
func New(
	scheme string,
	dial func(ctx context.Context, network, address string) (net.Conn, error),
	listen func(ctx context.Context, network, address string) (net.Listener, error),
) transport.Transport {
	return &network{scheme, dial, listen}
}

func (n *network) Dial(ctx context.Context, addr transport.Address, _ *trace.Log) (transport.Handle, error) {
	conn, err := n.dial(ctx, "tcp", addr.HostPort())
	if err != nil {
		return nil, err
	}
	return newHandle(n.scheme, conn), nil
}

func (n *network) Listen(ctx context.Context, addr transport.Address) (transport.Listener, error) {
	ln, err := n.listen(ctx, "tcp", addr.HostPort())
	if err != nil {
		return nil, err
	}
	return &listener{n.scheme, ln}, nil
}

func (*network) Close() error { return nil }

type listener struct {
	scheme string
	inner  net.Listener
}

func (l *listener) Accept() (transport.Handle, error) {
	conn, err := l.inner.Accept()
	if err != nil {
		return nil, err
	}
	return newHandle(l.scheme, conn), nil
}

func (l *listener) Addr() transport.Address { return transport.NetAddress(l.scheme, l.inner.Addr()) }

func (l *listener) Close() error { return l.inner.Close() }
