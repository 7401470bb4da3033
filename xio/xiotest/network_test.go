package xiotest_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/bits"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/goxio/goxio/xio/xiotest"
)

// A fixture is a connection from host a to port 1 of host b.
type fixture struct {
	*testing.T
	*xiotest.Network
	ln   net.Listener
	a, b net.Conn
}

func run(t *testing.T, seed uint64, test func(fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := fixture{T: t, Network: xiotest.NewNetwork(seed)}
		var err error
		f.ln, err = f.Host("b").Listen(t.Context(), "tcp", ":1")
		f.want(err, nil)
		f.a, err = f.dial("a", "b:1")
		f.want(err, nil)
		f.b, err = f.ln.Accept()
		f.want(err, nil)
		test(f)
	})
}

func (f fixture) want(got, want error) {
	f.Helper()
	if !errors.Is(got, want) {
		f.Fatalf("got %v, want %v", got, want)
	}
}

func (f fixture) dial(from, to string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(f.Context(), time.Hour)
	defer cancel()
	return f.Host(from).DialContext(ctx, "tcp", to)
}

func (f fixture) write(c net.Conn, text string, want error) {
	f.Helper()
	f.want(c.SetWriteDeadline(time.Now().Add(time.Hour)), nil)
	_, err := io.WriteString(c, text)
	f.want(err, want)
}

// read reads until an error, or for an hour.
func (f fixture) read(c net.Conn, text string, want error) {
	f.Helper()
	f.want(c.SetReadDeadline(time.Now().Add(time.Hour)), nil)
	got, err := io.ReadAll(c)
	if f.want(err, want); string(got) != text {
		f.Fatalf("read %q, want %q", got, text)
	}
}

func TestCloseFollowsTheLastBytes(t *testing.T) {
	run(t, 0, func(f fixture) {
		f.write(f.a, "last words", nil)
		f.want(f.a.Close(), nil)
		f.write(f.b, "too late", syscall.EPIPE)
		f.read(f.b, "last words", nil)
		_, err := f.a.Read(make([]byte, 1))
		f.want(err, net.ErrClosed)
		f.want(f.b.Close(), nil)
		if n := f.Cut("a", "b"); n != 0 {
			f.Errorf("the network still holds %d connections", n)
		}
	})
}

func TestCutEndsBlockedCalls(t *testing.T) {
	run(t, 0, func(f fixture) {
		f.SetFaults("a", "b", xiotest.Faults{Buffer: 2})
		time.AfterFunc(time.Second, func() {
			if n := f.Cut("b", "a"); n != 1 {
				f.Errorf("cut %d connections", n)
			}
		})
		var wg sync.WaitGroup
		wg.Go(func() { f.read(f.a, "", syscall.ECONNRESET) })
		f.write(f.a, "lost", syscall.ECONNRESET)
		wg.Wait()
		f.read(f.b, "", syscall.ECONNRESET)
		_, err := f.dial("a", "b:1")
		f.want(err, nil)
	})
}

func TestStallOfOneDirection(t *testing.T) {
	run(t, 0, func(f fixture) {
		f.Link("a", "b").SetFaults(xiotest.Faults{Stall: true, Buffer: 4})
		f.write(f.a, "held back", os.ErrDeadlineExceeded)
		f.write(f.b, "passes", nil)
		f.read(f.a, "passes", os.ErrDeadlineExceeded)
		f.want(f.a.Close(), nil)
		f.read(f.b, "", os.ErrDeadlineExceeded)
		f.write(f.b, "the close is held back too", nil)
		_, err := f.dial("b", "a:1")
		f.want(err, context.DeadlineExceeded)

		time.AfterFunc(time.Second, func() { f.Link("a", "b").SetFaults(xiotest.Faults{}) })
		f.write(f.b, string(make([]byte, 1<<20)), syscall.EPIPE)
		f.read(f.b, "held", nil)
	})
}

func TestDelay(t *testing.T) {
	run(t, 0, func(f fixture) {
		f.SetFaults("a", "b", xiotest.Faults{Delay: time.Second})
		start := time.Now()
		_, err := f.dial("a", "b:1")
		f.want(err, nil)
		f.write(f.a, "slow, ", nil)
		f.SetFaults("a", "b", xiotest.Faults{})
		f.write(f.a, "then fast", nil)
		f.want(f.a.Close(), nil)
		f.read(f.b, "slow, then fast", nil)
		if took := time.Since(start); took != 3*time.Second {
			f.Errorf("a dial and a write took %v", took)
		}
	})
}

func TestCorruptionFollowsTheSeed(t *testing.T) {
	const size, every = 100_000, 100
	damage := func(seed uint64, chunk int) (got []byte) {
		run(t, seed, func(f fixture) {
			f.Link("a", "b").SetFaults(xiotest.Faults{CorruptEvery: every})
			zeros := make([]byte, chunk)
			for range size / chunk {
				_, err := f.a.Write(zeros)
				f.want(err, nil)
			}
			f.a.Close()
			got, _ = io.ReadAll(f.b)
		})
		return got
	}
	first, flips := damage(1, 1000), 0
	for _, b := range first {
		flips += bits.OnesCount8(b)
	}
	if flips < size/every*9/10 || flips > size/every*11/10 {
		t.Errorf("%d flips in %d bytes", flips, size)
	}
	if !bytes.Equal(first, damage(1, 10)) || bytes.Equal(first, damage(2, 1000)) {
		t.Error("the damage must depend on the seed, and on nothing else")
	}
}

func TestConcurrentWritesStayWhole(t *testing.T) {
	run(t, 0, func(f fixture) {
		f.SetFaults("a", "b", xiotest.Faults{Buffer: 1})
		for _, text := range []string{"aaaa", "bbbb", "cccc"} {
			go f.write(f.a, text, nil)
		}
		for range 3 {
			got := make([]byte, 4)
			if _, err := io.ReadFull(f.b, got); err != nil || bytes.Count(got, got[:1]) != 4 {
				f.Errorf("read %q, %v", got, err)
			}
		}
	})
}

func TestDialAndListenErrors(t *testing.T) {
	run(t, 0, func(f fixture) {
		f.Link("c", "b").SetFaults(xiotest.Faults{Refuse: true})
		for route, want := range map[[2]string]error{
			{"a", "B:1"}: nil, {"b", "127.0.0.1:1"}: nil,
			{"a", "b:2"}: syscall.ECONNREFUSED, {"c", "b:1"}: syscall.ECONNREFUSED, {"a", "localhost:1"}: syscall.ECONNREFUSED,
		} {
			_, err := f.dial(route[0], route[1])
			f.want(err, want)
		}
		for _, bad := range []string{"unknown:1", "b", "b:http", "b:65536"} {
			if _, err := f.dial("a", bad); err == nil {
				f.Errorf("dialled %q", bad)
			}
		}
		_, err := f.Host("b").Listen(f.Context(), "tcp", "0.0.0.0:1")
		f.want(err, syscall.EADDRINUSE)
		_, err = f.Host("b").Listen(f.Context(), "tcp", "a:2")
		f.want(err, syscall.EADDRNOTAVAIL)

		unaccepted, err := f.dial("a", "b:1")
		f.want(err, nil)
		f.want(f.ln.Close(), nil)
		f.read(unaccepted, "", syscall.ECONNRESET)
		_, err = f.Host("b").Listen(f.Context(), "tcp", "b:1")
		f.want(err, nil)
	})
}
