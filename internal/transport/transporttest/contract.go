package transporttest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"runtime"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/goxio/goxio/internal/transport"
)

// Run checks the contract on connections to uri, where it listens anew for each check.
// After each, goroutines and descriptors must be back where they began.
func Run(t *testing.T, newTransport func() transport.Transport, uri string) {
	// The netpoller opens its own descriptors when the first timer starts.
	time.AfterFunc(time.Hour, func() {}).Stop()
	for _, c := range []struct {
		name  string
		check func(*testing.T, transport.Transport, transport.Listener)
	}{
		{"BytesArriveInOrderBothWays", paired(bytesArriveInOrder)},
		{"NoWakeUpIsLost", paired(noWakeUpIsLost)},
		{"FullHandleResumes", paired(fullHandleResumes)},
		{"LastBytesPrecedeEOF", paired(lastBytesPrecedeEOF)},
		{"CloseEndsWaits", paired(closeEndsWaits)},
		{"PeerCloseEndsWaits", paired(peerCloseEndsWaits)},
		{"CloseRacesWithTraffic", closeRacesWithTraffic},
		{"ClosedListener", closedListener},
		{"CancelledDial", cancelledDial},
	} {
		t.Run(c.name, func(t *testing.T) {
			goroutines, descriptors := goleak.IgnoreCurrent(), Descriptors(t)
			tr := newTransport()
			t.Cleanup(func() {
				if err := tr.Close(); err != nil {
					t.Error(err)
				}
				goleak.VerifyNone(t, goroutines)
				if now := Descriptors(t); now > descriptors {
					t.Errorf("%d descriptors are open, up from %d", now, descriptors)
				}
			})
			c.check(t, tr, Listen(t, tr, uri))
		})
	}
}

func paired(check func(t *testing.T, a, b transport.Handle)) func(*testing.T, transport.Transport, transport.Listener) {
	return func(t *testing.T, tr transport.Transport, ln transport.Listener) {
		a, b := Connect(t, tr, ln)
		check(t, a, b)
	}
}

func bytesArriveInOrder(t *testing.T, a, b transport.Handle) {
	want := Noise(3 << 20)
	var wg sync.WaitGroup
	for i, h := range []transport.Handle{a, b} {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(i)))
			for rest := want; len(rest) > 0; {
				parts := make([][]byte, 1+random.IntN(1<<random.IntN(9)))
				for j := range parts {
					parts[j], rest = split(random, rest)
				}
				if err := WriteAll(h, parts...); err != nil {
					t.Error(err)
					return
				}
			}
		})
		wg.Go(func() {
			random := rand.New(rand.NewPCG(2, uint64(i)))
			scratch := make([]byte, len(want))
			for rest := want; len(rest) > 0; {
				buf, other := split(random, scratch[1:])
				direct, _ := split(random, other)
				if len(direct)+len(buf) == 0 {
					continue
				}
				n, err := h.Read(direct, buf)
				if n == 0 && err == nil {
					err = h.WaitRead()
				}
				first := min(n, len(direct))
				if err != nil || !bytes.HasPrefix(rest, direct[:first]) || !bytes.HasPrefix(rest[first:], buf[:n-first]) {
					t.Errorf("the stream differs at byte %d (error: %v)", len(want)-len(rest), err)
					a.Close()
					b.Close()
					return
				}
				rest = rest[n:]
			}
		})
	}
	wg.Wait()
}

// split cuts off anything from no bytes to 64 KiB, small sizes as often as large ones.
func split(random *rand.Rand, p []byte) (head, tail []byte) {
	n := min(len(p), random.IntN(1<<random.IntN(17)))
	return p[:n], p[n:]
}

// noWakeUpIsLost parks before every Read, as a caller does whose last Read came up short.
func noWakeUpIsLost(t *testing.T, a, b transport.Handle) {
	play := func(h transport.Handle, turn int) {
		for round := range 1000 {
			ball := []byte{byte(round)}
			var err error
			if round%2 == turn {
				err = WriteAll(h, ball)
			} else if err = h.WaitRead(); err == nil {
				_, err = Reader(h).Read(ball)
			}
			if err != nil || ball[0] != byte(round) {
				t.Errorf("round %d: got %d, %v", round, ball[0], err)
				h.Close()
				return
			}
		}
	}
	var wg sync.WaitGroup
	wg.Go(func() { play(a, 0) })
	play(b, 1)
	wg.Wait()
}

// Fill writes zeros until h has no room, and returns their number.
func Fill(t testing.TB, h transport.Handle) (total int) {
	t.Helper()
	pieces := []transport.Piece{{Bytes: make([]byte, 64<<10)}}
	for total < 256<<20 {
		n, err := h.Write(pieces)
		if err != nil {
			t.Fatal(err)
		}
		if n == 0 {
			return total
		}
		total += n
	}
	t.Fatalf("the handle took %d bytes that nobody reads", total)
	return total
}

// keepReading calls Read, and never WaitRead, until stop is called.
func keepReading(h transport.Handle) (stop func()) {
	done := make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		for buf := make([]byte, 64<<10); ; {
			select {
			case <-done:
				return
			case <-time.After(time.Millisecond):
				_, _ = h.Read(nil, buf)
			}
		}
	})
	return func() { close(done); wg.Wait() }
}

func fullHandleResumes(t *testing.T, a, b transport.Handle) {
	if n, err := b.Read(nil, make([]byte, 1)); n != 0 || err != nil {
		t.Fatalf("Read of a silent handle = %d, %v", n, err)
	}
	defer keepReading(a)()
	filled, tail := Fill(t, a), Noise(1<<20)
	written := make(chan error)
	go func() { written <- WriteAll(a, tail) }()
	got := make([]byte, filled+len(tail))
	_, err := io.ReadFull(Reader(b), got)
	if err := errors.Join(err, <-written); err != nil || !bytes.Equal(got[filled:], tail) {
		t.Fatalf("the bytes after the first %d differ (error: %v)", filled, err)
	}
}

func lastBytesPrecedeEOF(t *testing.T, a, b transport.Handle) {
	want := Noise(10_000)
	if err := WriteAll(a, want); err != nil {
		t.Fatal(err)
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { a.Close() })
	if got, err := io.ReadAll(Reader(b)); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("read %d of %d bytes: %v", len(got), len(want), err)
	}
	b.Close()
	wantCause(t, b, io.EOF)
}

// block runs a reader and a writer on h, whose peer neither reads nor writes, until they fail.
func block(t *testing.T, h transport.Handle) <-chan error {
	Fill(t, h)
	ended := make(chan error, 2)
	go func() {
		_, err := Reader(h).Read(make([]byte, 1))
		ended <- err
	}()
	go func() {
		var err error
		for chunk := make([]byte, 64<<10); err == nil; {
			err = WriteAll(h, chunk)
		}
		ended <- err
	}()
	runtime.Gosched()
	return ended
}

func closeEndsWaits(t *testing.T, a, _ transport.Handle) {
	ended := block(t, a)
	for range 2 {
		if err := a.Close(); err != nil {
			t.Error(err)
		}
		if err := <-ended; !errors.Is(err, net.ErrClosed) {
			t.Errorf("a wait ended with %v", err)
		}
	}
	wantCause(t, a, net.ErrClosed)
}

func peerCloseEndsWaits(t *testing.T, a, b transport.Handle) {
	ended := block(t, a)
	b.Close()
	first, second := <-ended, <-ended
	if !errors.Is(second, first) || errors.Is(first, net.ErrClosed) {
		t.Errorf("the waits ended with %v and %v", first, second)
	}
	wantCause(t, a, first)
}

func wantCause(t *testing.T, h transport.Handle, want error) {
	t.Helper()
	_, readErr := h.Read(nil, make([]byte, 1))
	_, writeErr := h.Write([]transport.Piece{{Bytes: []byte{1}}})
	for call, err := range map[string]error{"Read": readErr, "Write": writeErr, "WaitRead": h.WaitRead(), "WaitWrite": h.WaitWrite()} {
		if !errors.Is(err, want) {
			t.Errorf("%s returned %v, want %v", call, err, want)
		}
	}
}

func closeRacesWithTraffic(t *testing.T, tr transport.Transport, ln transport.Listener) {
	ones := bytes.Repeat([]byte{1}, 5000)
	for range 10 {
		a, b := Connect(t, tr, ln)
		var wg, flowing sync.WaitGroup
		flowing.Add(2)
		for _, h := range []transport.Handle{a, b} {
			wg.Go(func() {
				for WriteAll(h, ones) == nil {
					runtime.Gosched()
				}
			})
			wg.Go(func() {
				started := sync.OnceFunc(flowing.Done)
				for buf := make([]byte, len(ones)); ; {
					n, err := Reader(h).Read(buf)
					started()
					if !bytes.Equal(buf[:n], ones[:n]) {
						t.Error("Read returned bytes that were never written")
					}
					if err != nil {
						return
					}
				}
			})
			for range 2 {
				wg.Go(func() { flowing.Wait(); h.Close() })
			}
		}
		wg.Wait()
	}
}

func closedListener(t *testing.T, tr transport.Transport, ln transport.Listener) {
	if second, err := tr.Listen(t.Context(), ln.Addr()); err == nil {
		second.Close()
		t.Error("a second listener took the same address")
	}
	accepted := make(chan error)
	go func() {
		_, err := ln.Accept()
		accepted <- err
	}()
	runtime.Gosched()
	ln.Close()
	if err := <-accepted; !errors.Is(err, net.ErrClosed) {
		t.Errorf("Accept returned %v", err)
	}
	if h, err := tr.Dial(t.Context(), ln.Addr(), nil); err == nil {
		h.Close()
		t.Error("Dial reached a closed listener")
	}
}

func cancelledDial(t *testing.T, tr transport.Transport, ln transport.Listener) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := tr.Dial(ctx, ln.Addr(), nil); !errors.Is(err, context.Canceled) {
		t.Errorf("Dial returned %v", err)
	}
}
