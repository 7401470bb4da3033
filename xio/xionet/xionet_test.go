package xionet_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/nettest"

	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xionet"
	"github.com/goxio/goxio/xio/xiotest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func endpoint(t *testing.T, cfg xio.Config) *xio.Endpoint {
	e, err := xio.New(cfg)
	must(t, err)
	t.Cleanup(func() { e.Close() })
	return e
}

func TestConn(t *testing.T) {
	server, client := endpoint(t, xio.Config{}), endpoint(t, xio.Config{})
	l, err := xionet.Listen(t.Context(), server, "tcp://127.0.0.1:0")
	must(t, err)
	nettest.TestConn(t, func() (near, far net.Conn, stop func(), err error) {
		if near, err = xionet.Dial(t.Context(), client, l.Addr().String()); err == nil {
			far, err = l.Accept()
		}
		return near, far, func() { near.Close(); far.Close() }, err
	})
}

type lab struct {
	network        *xiotest.Network
	server, client *xio.Endpoint
	listener       net.Listener
}

func inMemory(t *testing.T, test func(*testing.T, *lab)) {
	synctest.Test(t, func(t *testing.T) {
		l := &lab{network: xiotest.NewNetwork(1)}
		l.server, l.client = endpoint(t, xio.Config{Network: l.network.Host("server")}), endpoint(t, xio.Config{Network: l.network.Host("client")})
		var err error
		l.listener, err = xionet.Listen(t.Context(), l.server, "tcp://server:80")
		must(t, err)
		test(t, l)
	})
}

func (l *lab) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	return xionet.Dial(ctx, l.client, "tcp://server:80")
}

func TestHTTPSurvivesCutsAndLeavesNoSession(t *testing.T) {
	inMemory(t, func(t *testing.T, l *lab) {
		part := bytes.Repeat([]byte("0123456789"), 10_000)
		server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if _, _, err := net.SplitHostPort(r.RemoteAddr); err != nil {
				t.Error(err)
			}
			for range 20 {
				_, _ = w.Write(part) // the client checks
				l.network.Cut("client", "server")
			}
		})}
		go func() { _ = server.Serve(l.listener) }()
		client := http.Client{Transport: &http.Transport{DialContext: l.dial}}
		response, err := client.Get("http://server/")
		must(t, err)
		body, err := io.ReadAll(response.Body)
		if must(t, err); !bytes.Equal(body, bytes.Repeat(part, 20)) {
			t.Errorf("the body has %d bytes, or other ones", len(body))
		}
		client.CloseIdleConnections()
		time.Sleep(5 * time.Second) // of virtual time
		if near, far := len(l.client.Snapshot().Sessions), len(l.server.Snapshot().Sessions); near+far != 0 {
			t.Errorf("the client still has %d sessions, and the server %d", near, far)
		}
		must(t, server.Shutdown(t.Context()))
	})
}

func TestShutdownDeliversWhatWasWritten(t *testing.T) {
	inMemory(t, func(t *testing.T, l *lab) {
		conn, err := l.dial(t.Context(), "", "")
		must(t, err)
		_, err = io.WriteString(conn, "last words")
		must(t, errors.Join(err, conn.Close(), l.client.Shutdown(t.Context())))
		far, err := l.listener.Accept()
		must(t, err)
		if got, err := io.ReadAll(far); string(got) != "last words" || err != nil {
			t.Errorf("got %q, %v", got, err)
		}
	})
}

func TestCloseFailsWhatWasNotAccepted(t *testing.T) {
	inMemory(t, func(t *testing.T, l *lab) {
		conn, err := l.dial(t.Context(), "", "")
		must(t, err)
		synctest.Wait()
		must(t, l.listener.Close())
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, xio.ErrAborted) {
			t.Errorf("Read gave %v", err)
		}
		if _, err := l.listener.Accept(); !errors.Is(err, net.ErrClosed) {
			t.Errorf("Accept gave %v", err)
		}
		if _, err := l.dial(t.Context(), "", ""); err == nil {
			t.Error("a dial reached the closed listener")
		}
	})
}

func TestAcceptEndsWithTheEndpoint(t *testing.T) {
	inMemory(t, func(t *testing.T, l *lab) {
		go l.server.Close()
		if _, err := l.listener.Accept(); !errors.Is(err, net.ErrClosed) {
			t.Errorf("Accept gave %v", err)
		}
	})
}
