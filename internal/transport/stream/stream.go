// Package stream is the transport over any net.Conn, such as an in-memory network's.
// It costs two goroutines a handle and a copy each way, and works under testing/synctest.
package stream

import (
	"context"
	"errors"
	"net"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
)

var errNoConn = errors.New("the Network returned no connection and no error")

type network struct {
	scheme string
	dial   func(ctx context.Context, network, address string) (net.Conn, error)
	listen func(ctx context.Context, network, address string) (net.Listener, error)
}

// New returns a transport for scheme. It calls dial and listen with the network "tcp".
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
	if conn == nil {
		return nil, errNoConn
	}
	return newHandle(n.scheme, conn), nil
}

func (n *network) Listen(ctx context.Context, addr transport.Address) (transport.Listener, error) {
	ln, err := n.listen(ctx, "tcp", addr.HostPort())
	if err != nil {
		return nil, err
	}
	if ln == nil {
		return nil, errors.New("the Network's Listen returned no listener and no error")
	}
	return newListener(n.scheme, ln, addr), nil
}

func (*network) Close() error { return nil }
