package stream_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/stream"
	"github.com/goxio/goxio/internal/transport/transporttest"
	"github.com/goxio/goxio/xio/xiotest"
)

func TestContractOverSockets(t *testing.T) {
	transporttest.Run(t, func() transport.Transport {
		return stream.New(transport.TCP, new(net.Dialer).DialContext, new(net.ListenConfig).Listen)
	}, "tcp://127.0.0.1:0")
}

// over returns a transport that dials from host a and listens on host b.
func over(n *xiotest.Network) transport.Transport {
	return stream.New(transport.TCP, n.Host("a").DialContext, n.Host("b").Listen)
}

func TestContractInMemory(t *testing.T) {
	transporttest.Run(t, func() transport.Transport { return over(xiotest.NewNetwork(0)) }, "tcp://b:0")
}

func inBubble(t *testing.T, test func(t *testing.T, n *xiotest.Network, a, b transport.Handle)) {
	synctest.Test(t, func(t *testing.T) {
		n := xiotest.NewNetwork(0)
		a, b := transporttest.Connect(t, over(n), transporttest.Listen(t, over(n), "tcp://b:0"))
		test(t, n, a, b)
	})
}

func TestCloseOfAStalledHandleIsBounded(t *testing.T) {
	inBubble(t, func(t *testing.T, n *xiotest.Network, a, _ transport.Handle) {
		n.SetFaults("a", "b", xiotest.Faults{Stall: true, Buffer: 1})
		transporttest.Fill(t, a)
		start := time.Now()
		go a.Close() // The second caller must wait without stopping the bubble's clock.
		a.Close()
		if took := time.Since(start); took <= 0 || took > time.Second {
			t.Errorf("Close took %v", took)
		}
	})
}

func TestFailedWriteSparesThePeersLastBytes(t *testing.T) {
	inBubble(t, func(t *testing.T, _ *xiotest.Network, a, b transport.Handle) {
		want := transporttest.Noise(100_000)
		err := errors.Join(transporttest.WriteAll(a, want), a.Close(), transporttest.WriteAll(b, []byte("too late")))
		if err != nil {
			t.Fatal(err)
		}
		synctest.Wait()
		if got, err := io.ReadAll(transporttest.Reader(b)); err != nil || !bytes.Equal(got, want) {
			t.Errorf("read %d of %d bytes: %v", len(got), len(want), err)
		}
	})
}

func TestCutIsTheCause(t *testing.T) {
	inBubble(t, func(t *testing.T, n *xiotest.Network, a, _ transport.Handle) {
		time.AfterFunc(time.Hour, func() { n.Cut("a", "b") })
		if err := a.WaitRead(); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("WaitRead returned %v", err)
		}
	})
}
