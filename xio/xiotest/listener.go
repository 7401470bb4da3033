package xiotest

import (
	"context"
	"net"
	"time"
)

// A listener is guarded by the network's lock.
type listener struct {
	host    *Host
	addr    address
	queue   []*conn
	closed  bool
	changed signal
}

func (l *listener) Addr() net.Addr { return l.addr }

func (l *listener) Accept() (net.Conn, error) {
	n := l.host.network
	n.mu.Lock()
	defer n.mu.Unlock()
	for !l.closed && len(l.queue) == 0 {
		n.wait(context.Background(), &l.changed, time.Time{})
	}
	if l.closed {
		return nil, &net.OpError{Op: "accept", Net: "tcp", Addr: l.addr, Err: net.ErrClosed}
	}
	c := l.queue[0]
	l.queue[0], l.queue = nil, l.queue[1:]
	return c, nil
}

// Close resets the connections that were never accepted.
func (l *listener) Close() error {
	l.host.network.mu.Lock()
	defer l.host.network.mu.Unlock()
	if l.closed {
		return &net.OpError{Op: "close", Net: "tcp", Addr: l.addr, Err: net.ErrClosed}
	}
	for _, c := range l.queue {
		c.in.reset()
	}
	l.closed, l.queue = true, nil
	delete(l.host.listeners, l.addr.port)
	l.changed.fire()
	return nil
}
