package xio_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/goxio/goxio/internal/testca"
	"github.com/goxio/goxio/xio"
)

// A given is a Network of one listener with the habits of somebody else's code.
type given struct {
	net.Listener
	addr      func(net.Addr) net.Addr
	closedErr error
	deaf      bool // Close does not end Accept
	nameless  bool // connections have no addresses
}

type namelessConn struct{ net.Conn }

func (namelessConn) LocalAddr() net.Addr  { return nil }
func (namelessConn) RemoteAddr() net.Addr { return nil }

func (g *given) Listen(context.Context, string, string) (net.Listener, error) { return g, nil }

func (g *given) DialContext(ctx context.Context, _, _ string) (net.Conn, error) {
	return g.disguise(new(net.Dialer).DialContext(ctx, "tcp", g.Listener.Addr().String()))
}

func (g *given) disguise(conn net.Conn, err error) (net.Conn, error) {
	if err == nil && g.nameless {
		conn = namelessConn{conn}
	}
	return conn, err
}

func (g *given) Accept() (net.Conn, error) {
	conn, err := g.disguise(g.Listener.Accept())
	if err != nil && g.closedErr != nil {
		err = g.closedErr
	}
	return conn, err
}

func (g *given) Addr() net.Addr {
	if g.addr != nil {
		return g.addr(g.Listener.Addr())
	}
	return g.Listener.Addr()
}

func (g *given) Close() error {
	if g.deaf {
		return nil
	}
	return g.Listener.Close()
}

func (g given) open(t *testing.T) *given {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { ln.Close() })
	g.Listener = ln
	return &g
}

func called(name string) func(net.Addr) net.Addr {
	return func(net.Addr) net.Addr { return &net.UnixAddr{Net: "unix", Name: name} }
}

func TestAnyGivenListenerServesAndCloses(t *testing.T) {
	config := testca.New(t).Config("node")
	for name, habits := range map[string]given{
		"its own error after Close": {closedErr: errors.New("stopped")},
		"Accept outlives Close":     {deaf: true},
		"a path for an address":     {addr: called("/run/a socket")},
		"a word for an address":     {addr: called("pipe")},
		"no address at all":         {addr: func(net.Addr) net.Addr { return nil }, nameless: true},
	} {
		for _, scheme := range []string{"tcp", "tls"} {
			t.Run(name+" on "+scheme, func(t *testing.T) {
				cfg := xio.Config{Network: habits.open(t), TLS: config}
				server := endpoint(t, cfg)
				wantEcho(t, dial(t, endpoint(t, cfg), listen(t, server, echoing, scheme+"://:0")...), []byte("served"))
				must(t, server.Close())
			})
		}
	}
}

func TestAGivenListenerThatCannotServeIsRefused(t *testing.T) {
	network := given{addr: called(strings.Repeat("x", 400) + ":1")}.open(t)
	_, err := endpoint(t, xio.Config{Network: network}).Listen(t.Context(), echoing, loopback)
	wantCauses(t, err, xio.ErrBadAddress)
}
