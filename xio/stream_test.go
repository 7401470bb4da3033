package xio_test

import (
	"context"
	"errors"
	"io"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/goxio/goxio/internal/race"
	"github.com/goxio/goxio/xio"
)

// streamSession returns a session on TCP to a server that answers calls, and has handle for streams.
func streamSession(tb testing.TB, handle func(*xio.Stream)) *xio.Session {
	var ends [2]*xio.Endpoint
	for i := range ends {
		e, err := xio.New(xio.Config{})
		if err != nil {
			tb.Fatal(err)
		}
		ends[i] = e
		tb.Cleanup(func() { e.Close() })
	}
	answer := func(r *xio.Request) { _ = r.Reply(xio.Message{}) } // the caller checks
	l, err := ends[0].Listen(tb.Context(), xio.Handler{Message: answer, Inline: true, Stream: handle}, "tcp://127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	s, err := ends[1].Dial(tb.Context(), l.Addrs()...)
	if err != nil {
		tb.Fatal(err)
	}
	return s
}

func discardStream(s *xio.Stream) {
	defer s.Close()
	if _, err := s.WriteTo(io.Discard); err != nil {
		s.Abort(err)
	}
}

// sameBytes is an endless reader that costs nothing.
type sameBytes struct{}

func (sameBytes) Read(p []byte) (int, error) { return len(p), nil }

// pour returns once the peer has read size bytes.
func pour(ctx context.Context, session *xio.Session, size int64) error {
	s, err := session.OpenStream(ctx, nil)
	if err != nil {
		return err
	}
	defer s.Close()
	_, err = s.ReadFrom(io.LimitReader(sameBytes{}, size))
	closeErr := s.CloseWrite()
	_, readErr := s.WriteTo(io.Discard)
	return errors.Join(err, closeErr, readErr)
}

func memoryInUse() int64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapInuse + stats.StackInuse)
}

func TestIdleStreamsAreSmall(t *testing.T) {
	if race.Enabled {
		t.Skip("the race detector makes stacks larger")
	}
	const streams = 10_000
	var waiting sync.WaitGroup
	session := streamSession(t, func(s *xio.Stream) {
		defer s.Close()
		var p [1]byte
		for _, err := s.Read(p[:]); err == nil; _, err = s.Read(p[:]) {
			waiting.Done()
		}
	})
	runtime.GC()
	before := memoryInUse()
	var all []*xio.Stream
	for range streams {
		s, err := session.OpenStream(t.Context(), []byte("header"))
		if waiting.Add(1); err == nil {
			_, err = s.Write([]byte{1})
		}
		if all = append(all, s); err != nil {
			t.Fatal(err)
		}
	}
	waiting.Wait()
	runtime.GC()
	each := (memoryInUse() - before) / streams
	if t.Logf("%d bytes for both ends of a stream, with its handler's goroutine", each); each >= 8<<10 {
		t.Error("want less than 8 KiB")
	}
	for _, s := range all {
		s.Close()
	}
	if err := session.Close(t.Context()); err != nil {
		t.Error(err)
	}
}

// BenchmarkStreamBandwidth has a stream and 1 MiB calls at depth 8 take turns on one session. It
// reports the median of the ratios of their rates.
func BenchmarkStreamBandwidth(b *testing.B) {
	const depth, rounds = 8, 16
	session := streamSession(b, discardStream)
	buffer, err := session.Buffer(b.Context(), 1<<20)
	if err != nil {
		b.Fatal(err)
	}
	defer buffer.Release()
	var ratios []float64
	for b.Loop() {
		start := time.Now()
		if err := pour(b.Context(), session, depth*rounds<<20); err != nil {
			b.Fatal(err)
		}
		streamed := time.Since(start)
		var callers sync.WaitGroup
		for range depth {
			callers.Go(func() {
				for range rounds {
					reply, err := session.Call(b.Context(), xio.Message{Data: []xio.Segment{buffer.Segment()}})
					if reply.Release(); err != nil {
						b.Error(err)
					}
				}
			})
		}
		callers.Wait()
		ratios = append(ratios, float64(time.Since(start)-streamed)/float64(streamed))
	}
	slices.Sort(ratios)
	b.ReportMetric(ratios[len(ratios)/2], "x-calls")
}

// BenchmarkCallsBesideAStream pours 10 GiB through a stream while it makes 64 B calls on the
// same session. The memory is the peak of heap and stacks, for both ends together.
func BenchmarkCallsBesideAStream(b *testing.B) {
	const size = 10 << 30
	session, request := streamSession(b, discardStream), xio.Message{Data: xio.Plain(make([]byte, 64))}
	var latencies []time.Duration
	var peak int64
	b.SetBytes(size)
	for b.Loop() {
		poured := make(chan error, 1)
		go func() { poured <- pour(b.Context(), session, size) }()
		for len(poured) == 0 {
			start := time.Now()
			reply, err := session.Call(b.Context(), request)
			if reply.Release(); err != nil {
				b.Fatal(err)
			}
			if latencies = append(latencies, time.Since(start)); len(latencies)%256 == 1 {
				peak = max(peak, memoryInUse())
			}
		}
		if err := <-poured; err != nil {
			b.Fatal(err)
		}
	}
	slices.Sort(latencies)
	b.ReportMetric(latencies[len(latencies)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(latencies[len(latencies)*99/100].Seconds()*1000, "p99-ms")
	b.ReportMetric(float64(peak)/(1<<20), "MiB")
}
