// Package xionet gives a net.Listener and net.Conn over any transport of an endpoint, so that
// net/http and the like get shared memory, RDMA, and connections that survive a broken link.
//
// Every connection is an *xio.Stream. Its Close does not wait for what was written, so call
// Endpoint.Shutdown before the process exits.
package xionet

import (
	"context"
	"fmt"
	"net"
	"sync"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/xio"
)

var errListenerClosed = fmt.Errorf("xionet: the listener is %w", xio.ErrClosed)

// Dial connects to a listener from Listen. The URIs are paths to one endpoint, as for
// Endpoint.Dial. Each connection has a session of its own, on a link that they share.
// ctx bounds only the dial.
func Dial(ctx context.Context, e *xio.Endpoint, uris ...string) (net.Conn, error) {
	session, err := e.Dial(ctx, uris...)
	if err != nil {
		return nil, err
	}
	stream, err := session.OpenStream(ctx, nil)
	if err != nil {
		session.Abort(err)
		return nil, err
	}
	go func() {
		<-stream.Done()
		_ = session.Close(context.WithoutCancel(ctx)) // as on a socket, only the peer learns of a loss now
	}()
	return stream, nil
}

// Listen binds every URI, or none. The listener's Addr is the first as a URI, with its real
// port; a dialler learns the others from there. Once the listener is closed its connections
// go on, but no longer survive a broken link. Closing the endpoint closes it too.
func Listen(ctx context.Context, e *xio.Endpoint, uris ...string) (net.Listener, error) {
	l := &listener{arrivals: make(chan *xio.Stream), closed: make(chan struct{}), gone: core.Unseal(e).Host.Life().Done()}
	var err error
	if l.inner, err = e.Listen(ctx, xio.Handler{Stream: l.offer}, uris...); err != nil {
		return nil, err
	}
	return l, nil
}

type listener struct {
	inner    *xio.Listener
	arrivals chan *xio.Stream
	closed   chan struct{}
	gone     <-chan struct{} // the endpoint has closed
	closing  sync.Once
}

func (l *listener) offer(s *xio.Stream) {
	select {
	case l.arrivals <- s:
	case <-l.closed:
		s.Abort(errListenerClosed)
	case <-l.gone:
		s.Abort(errListenerClosed)
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case s := <-l.arrivals:
		return s, nil
	case <-l.closed:
	case <-l.gone:
	}
	return nil, errListenerClosed
}

func (l *listener) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return l.inner.Close()
}

func (l *listener) Addr() net.Addr { return uri(l.inner.Addrs()[0]) }

type uri string

func (uri) Network() string  { return "xio" }
func (u uri) String() string { return string(u) }
