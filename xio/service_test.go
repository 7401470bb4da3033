package xio_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

// virtualSession joins the hosts "client" and "server" of a new network.
func virtualSession(t *testing.T, h xio.Handler) (*xiotest.Network, *xio.Session) {
	network := xiotest.NewNetwork(1)
	listen(t, endpoint(t, xio.Config{Network: network.Host("server")}), h, "tcp://server:1")
	return network, dial(t, endpoint(t, xio.Config{Network: network.Host("client")}), "tcp://server:1")
}

func sever(network *xiotest.Network, host string) {
	network.SetFaults("client", host, xiotest.Faults{Refuse: true})
	network.Cut("client", host)
}

func TestErrorCodes(t *testing.T) {
	coded := &xio.RemoteError{Code: -3, Text: "gone", Data: "\x00\xff"}
	most := strings.Repeat("x", xio.MaxSetupData)
	for _, c := range []struct {
		cause error
		want  xio.RemoteError
	}{
		{coded, *coded},
		{fmt.Errorf("get: %w", coded), xio.RemoteError{Code: -3, Text: `get: xio: "gone" (code -3)`, Data: coded.Data}},
		{&xio.RemoteError{Text: "plain"}, xio.RemoteError{Text: `xio: the peer's handler failed: "plain"`}},
		{&xio.RemoteError{Data: most}, xio.RemoteError{Data: most}},
		{&xio.RemoteError{Code: -3, Data: most + "x"}, xio.RemoteError{Code: -3, Text: "(without its data, which is too large) "}},
	} {
		synctest.Test(t, func(t *testing.T) {
			_, s := virtualSession(t, xio.Handler{Message: func(r *xio.Request) { _ = r.Fail(c.cause) }})
			outcomes := make(chan error, 2)
			must(t, s.Start(t.Context(), xio.Message{}, xio.Op{OnReceipt: func(err error) { outcomes <- err }}))
			_, err := s.Call(t.Context(), xio.Message{})
			for _, err := range []error{err, <-outcomes} {
				if got, _ := errors.AsType[*xio.RemoteError](err); got == nil || *got != c.want {
					t.Errorf("%v arrived as %#v", c.cause, err)
				}
				if errors.Is(err, coded) != (c.want.Code != 0) || errors.Is(err, &xio.RemoteError{Code: 4}) || errors.Is(err, &xio.RemoteError{}) {
					t.Errorf("%v matches the wrong codes", err)
				}
			}
		})
	}
}

func TestAnotherCallsCodeIsNotThisOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, s := virtualSession(t, echoing)
		ctx, cancel := context.WithCancelCause(t.Context())
		cancel(&xio.RemoteError{Code: 2})
		if _, err := s.Call(ctx, xio.Message{}); !errors.Is(err, xio.ErrNotSent) || errors.Is(err, &xio.RemoteError{Code: 2}) {
			t.Errorf("got %v", err)
		}
	})
}

func tellMetadata(r *xio.Request) {
	r.Retain() // which moves the bytes under an inline handler
	defer r.Release()
	_ = r.Reply(xio.Message{Header: r.Header, Data: xio.Plain(r.Metadata())})
}

func wantMetadata(t *testing.T, s *xio.Session, size int, sent, want string) {
	t.Helper()
	reply, err := s.CallWith(t.Context(), xio.Message{Header: []byte("head"), Data: xio.Plain(make([]byte, size))}, xio.Op{Metadata: []byte(sent)})
	must(t, err)
	defer reply.Release()
	if string(reply.Header) != "head" || string(reply.Bytes()) != want {
		t.Errorf("the handler saw the header %q and the metadata %q", reply.Header, reply.Bytes())
	}
}

func TestMetadata(t *testing.T) {
	for _, inline := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			network, s := virtualSession(t, xio.Handler{Message: tellMetadata, Inline: inline, Place: func(_ *xio.Session, header []byte, _ int) *mempool.Buffer {
				if string(header) != "head" {
					t.Errorf("Place saw the header %q", header)
				}
				return nil
			}})
			most := strings.Repeat("m", xio.MaxHeaderSize-len("head")-2)
			for _, size := range []int{0, 64, 1 << 20} {
				for _, metadata := range []string{"trace", "", most} {
					network.Cut("client", "server")
					wantMetadata(t, s, size, metadata, metadata)
				}
			}
			_, err := s.CallWith(t.Context(), xio.Message{Header: []byte("head")}, xio.Op{Metadata: []byte(most + "m")})
			wantCauses(t, err, xio.ErrNotSent, xio.ErrTooLarge)
		})
	}
}

// An oldNetwork hides from the dialler that its peers know of metadata.
type oldNetwork struct{ xio.Network }

type oldConn struct {
	net.Conn
	rest io.Reader
}

func (n oldNetwork) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := n.Network.DialContext(ctx, network, address)
	return &oldConn{Conn: conn}, err
}

func (c *oldConn) Read(p []byte) (int, error) {
	if c.rest == nil {
		first := make([]byte, 2048)
		if _, err := c.Conn.Read(first); err != nil {
			return 0, err
		}
		var setup wire.LinkSetup
		if err := wire.Frame(first[len(wire.Magic):]).Decode(&setup); err != nil {
			return 0, err
		}
		setup.Supported &^= wire.FeatureMetadata
		c.rest = io.MultiReader(bytes.NewReader(wire.Prefix{Type: wire.TypeLinkSetup}.Append([]byte(wire.Magic), wire.Marshal(setup), true)), c.Conn)
	}
	return c.rest.Read(p)
}

func TestAnOldPeerGetsNoMetadata(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := xiotest.NewNetwork(1)
		listen(t, endpoint(t, xio.Config{Network: network.Host("server")}), xio.Handler{Message: tellMetadata}, "tcp://server:1")
		s, err := endpoint(t, xio.Config{Network: oldNetwork{network.Host("client")}}).Open(xio.DialConfig{}, "tcp://server:1")
		must(t, err)
		wantMetadata(t, s, 64, "queued before the peer is known", "")
		wantMetadata(t, s, 1<<20, "trace", "")
	})
}

func TestFailFastIsForOneCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		proceed := make(chan struct{})
		network, s := virtualSession(t, xio.Handler{Message: func(r *xio.Request) {
			<-proceed
			_ = r.Reply(xio.Message{})
		}})
		hasty, patient := make(chan error, 2), make(chan error, 1)
		must(t, s.Start(t.Context(), xio.Message{}, xio.Op{FailFast: true, OnReply: func(_ *xio.Reply, err error) { hasty <- err }}))
		must(t, s.Start(t.Context(), xio.Message{}, xio.Op{OnReply: func(_ *xio.Reply, err error) { patient <- err }}))
		go func() {
			_, err := s.CallWith(t.Context(), xio.Message{}, xio.Op{FailFast: true})
			hasty <- err
		}()
		synctest.Wait()
		began := time.Now()
		sever(network, "server")
		wantCauses(t, <-hasty, xio.ErrOutcomeUnknown, xio.ErrUnreachable)
		wantCauses(t, <-hasty, xio.ErrOutcomeUnknown, xio.ErrUnreachable)
		_, err := s.CallWith(t.Context(), xio.Message{}, xio.Op{FailFast: true})
		wantCauses(t, err, xio.ErrNotSent, xio.ErrUnreachable)
		if waited := time.Since(began); waited > 0 {
			t.Errorf("they waited %v", waited)
		}

		network.SetFaults("client", "server", xiotest.Faults{})
		close(proceed)
		must(t, <-patient)
		reply, err := s.CallWith(t.Context(), xio.Message{}, xio.Op{FailFast: true})
		must(t, err)
		reply.Release()
	})
}

func TestSerialHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var steps, want []uint64
		_, s := virtualSession(t, xio.Handler{Serial: true, Message: func(r *xio.Request) {
			steps = append(steps, r.Seq())
			time.Sleep(time.Second / time.Duration(r.Seq()))
			steps = append(steps, r.Seq())
		}})
		for seq := uint64(1); seq <= 300; seq++ {
			must(t, s.Start(t.Context(), xio.Message{Data: xio.Plain(make([]byte, seq%7*5000))}, xio.Op{OnReply: func(*xio.Reply, error) {}}))
			want = append(want, seq, seq)
		}
		if must(t, s.Flush(t.Context())); !slices.Equal(steps, want) {
			t.Errorf("the handlers began and ended in the order %v", steps)
		}
	})
}

func TestAddressValueAndDraining(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network, proceed := xiotest.NewNetwork(1), make(chan struct{})
		server := endpoint(t, xio.Config{Network: network.Host("server")})
		_, err := server.ListenWith(t.Context(), xio.ListenConfig{
			Accept: func(_ context.Context, o *xio.Offer) error {
				o.Session.SetValue(o.Session.RemoteAddr().String())
				return nil
			},
			Handler: xio.Handler{Message: func(r *xio.Request) {
				<-proceed
				_ = r.Reply(xio.Message{Header: []byte(r.Session().Value().(string))})
			}},
		}, "tcp://server:1")
		must(t, err)
		s := dial(t, endpoint(t, xio.Config{Network: network.Host("client")}), "tcp://server:1")
		if s.RemoteAddr().String() != "server:1" || s.Value() != nil {
			t.Errorf("the dialler has the address %q and the value %v", s.RemoteAddr(), s.Value())
		}
		must(t, s.Start(t.Context(), xio.Message{}, xio.Op{OnReply: func(r *xio.Reply, err error) {
			if err != nil || r.Session() != s || !bytes.HasPrefix(r.Header, []byte("client:")) {
				t.Errorf("got %+v, %v", r, err)
			}
		}}))
		synctest.Wait()
		select {
		case <-s.Draining():
			t.Error("it drains too soon")
		default:
		}
		closed := make(chan error)
		go func() { closed <- server.Shutdown(t.Context()) }()
		<-s.Draining()
		must(t, s.Err())
		close(proceed)
		must(t, <-closed)
	})
}
