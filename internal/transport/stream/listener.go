package stream

import (
	"cmp"
	"net"
	"sync"

	"github.com/goxio/goxio/internal/transport"
)

// A listener keeps the contract of package transport, whatever the user's net.Listener does
// when it is closed: Accept may then fail with any error, or go on waiting.
type listener struct {
	inner  net.Listener
	addr   transport.Address
	closed chan struct{}
	close  func() error
}

func newListener(scheme string, inner net.Listener, asked transport.Address) *listener {
	l := &listener{inner: inner, addr: transport.NetAddress(scheme, inner.Addr()), closed: make(chan struct{})}
	if l.addr.Port == 0 {
		// It has no host and port, like a Unix socket. It gets a URI that can be dialled through the same Network.
		l.addr.Host, l.addr.Port = cmp.Or(asked.Host, "localhost"), cmp.Or(asked.Port, 1)
	}
	l.close = sync.OnceValue(func() error {
		close(l.closed)
		return inner.Close()
	})
	return l
}

type arrival struct {
	conn net.Conn
	err  error
}

func (l *listener) Accept() (transport.Handle, error) {
	if l.isClosed() {
		return nil, net.ErrClosed
	}
	arrivals := make(chan arrival)
	go l.await(arrivals)
	select {
	case <-l.closed:
		return nil, net.ErrClosed
	case a := <-arrivals:
		switch {
		case a.err == nil && a.conn != nil:
			return newHandle(l.addr.Scheme, a.conn), nil
		case l.isClosed():
			return nil, net.ErrClosed
		}
		return nil, cmp.Or(a.err, errNoConn)
	}
}

func (l *listener) await(arrivals chan<- arrival) {
	conn, err := l.inner.Accept()
	select {
	case arrivals <- arrival{conn, err}:
	case <-l.closed:
		if err == nil && conn != nil {
			conn.Close()
		}
	}
}

func (l *listener) isClosed() bool {
	select {
	case <-l.closed:
		return true
	default:
		return false
	}
}

func (l *listener) Addr() transport.Address { return l.addr }

func (l *listener) Close() error { return l.close() }
