package driver

import (
	"math/rand/v2"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/transport"
)

// In a real session, timers for acks and keepalives would soon make up for a lost wake-up.
// Here nothing does.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A fakeHandle reads one byte at a time, and takes writes in random parts, or not at all.
type fakeHandle struct {
	unread, reads, written atomic.Int64
	arrived, closed        chan struct{}
	size                   int  // of each read, if it is more than that
	roomy                  bool // it takes every write whole
}

func (*fakeHandle) Info() transport.Info { return transport.Info{Pollable: true} }

func (h *fakeHandle) feed(n int64) {
	h.unread.Add(n)
	select {
	case h.arrived <- struct{}{}:
	default:
	}
}

func (h *fakeHandle) Read(_, _ []byte) (int, error) {
	select {
	case <-h.closed:
		return 0, net.ErrClosed
	default:
	}
	if h.reads.Add(1); h.unread.Load() == 0 {
		return 0, nil
	}
	h.unread.Add(-1)
	return max(h.size, 1), nil
}

func (h *fakeHandle) WaitRead() error {
	select {
	case <-h.arrived:
	case <-h.closed:
	}
	return nil
}

func (h *fakeHandle) Write(pieces []transport.Piece) (int, error) {
	n := len(pieces[0].Bytes)
	if !h.roomy {
		n = rand.IntN(n + 1)
	}
	h.written.Add(int64(n))
	return n, nil
}

func (*fakeHandle) WaitWrite() error { runtime.Gosched(); return nil }
func (h *fakeHandle) Close() error   { close(h.closed); return nil }

type fakeLink struct {
	input   func(nth int64, turn *core.Turn)
	inputs  atomic.Int64
	queued  atomic.Int64
	writers int // plain, so that the race detector sees two at once
}

func (*fakeLink) Start(core.Port)     {}
func (*fakeLink) Next() ([]byte, int) { return nil, readSize }
func (*fakeLink) Fail(error)          {}
func (*fakeLink) Stopped()            {}

func (l *fakeLink) Input(_ int, data []byte, turn *core.Turn) int {
	l.input(l.inputs.Add(1), turn)
	return len(data)
}

func (l *fakeLink) Output(b *core.Batch) (more bool) {
	l.writers++
	for { // a test may empty the queue meanwhile
		queued := l.queued.Load()
		if n := min(queued, 3); l.queued.CompareAndSwap(queued, queued-n) {
			b.Frames = append(b.Frames, make([]byte, n)...)
			return queued > n
		}
	}
}

// newPort returns a port whose reader's role is free, with no loop and no watchdog yet.
func newPort(t *testing.T, input func(nth int64, turn *core.Turn)) (*port, *fakeHandle, *fakeLink) {
	host := New(Config{Poll: 20 * time.Microsecond})
	host.maxSpinners = 1
	handle, link := &fakeHandle{arrived: make(chan struct{}, 1), closed: make(chan struct{})}, &fakeLink{input: input}
	p := host.start(handle, link)
	p.reading.Store(false)
	t.Cleanup(func() {
		p.Close()
		if err := host.Close(); err != nil {
			t.Error(err)
		}
		await(t, "no reader spins", func() bool { return host.spinners.Load() == 0 })
	})
	return p, handle, link
}

func await(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !condition(); runtime.Gosched() {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func TestCallerDoesNotReadForOthersForLong(t *testing.T) {
	var byCaller atomic.Int64
	p, handle, link := newPort(t, func(_ int64, turn *core.Turn) {
		if turn.Messages, turn.Woken = 1, 1; !turn.MayRun {
			byCaller.Add(1)
		}
	})
	handle.feed(1000)
	p.Await(t.Context(), make(chan struct{}, 1))
	await(t, "the loop has read the rest", func() bool { return link.inputs.Load() == 1000 })
	if n := byCaller.Load(); n != awaitReads {
		t.Errorf("the caller made %d reads", n)
	}
}

func TestLoopReturnsWhenCallsStop(t *testing.T) {
	done := make(chan struct{}, 1)
	p, handle, link := newPort(t, func(nth int64, turn *core.Turn) {
		if nth == 1 {
			turn.Messages, turn.Woken = 1, 1
			done <- struct{}{}
		}
	})
	handle.feed(1)
	p.Await(t.Context(), done)
	handle.feed(1)
	await(t, "the next message is read", func() bool { return link.inputs.Load() == 2 })
}

// A blockingWorker's first handler returns only when the test ends.
type blockingWorker struct {
	t       *testing.T
	helpers atomic.Int64
}

func (w *blockingWorker) Job() func() { return func() { w.Work(false) } }

func (w *blockingWorker) Work(alone bool) {
	if alone {
		<-w.t.Context().Done()
	} else {
		w.helpers.Add(1)
	}
}

func TestBlockedHandlerGetsANewLoopAndAWorker(t *testing.T) {
	worker := &blockingWorker{t: t}
	p, handle, link := newPort(t, func(_ int64, turn *core.Turn) { turn.Work = worker })
	handle.feed(2)
	p.rouse()
	await(t, "the second message is read", func() bool { return link.inputs.Load() == 2 })
	await(t, "both have a worker", func() bool { return worker.helpers.Load() == 2 })
}

func TestNoOutputIsLeftBehind(t *testing.T) {
	done := make(chan struct{}, 1)
	done <- struct{}{}
	p, handle, link := newPort(t, func(nth int64, turn *core.Turn) { turn.Messages, turn.Woken = 1, int(nth%2) })
	signals := []func(){p.Notify, p.Flush, func() { p.Await(t.Context(), done) }, func() { handle.feed(1); p.Notify() }}
	var total atomic.Int64
	for round := range uint64(2000) {
		var senders sync.WaitGroup
		for sender := range 1 + round%3 {
			senders.Go(func() {
				random := rand.New(rand.NewPCG(round, sender))
				n := 1 + random.Int64N(8)
				total.Add(n)
				link.queued.Add(n)
				signals[random.IntN(len(signals))]()
			})
		}
		senders.Wait()
		await(t, "everything is written", func() bool { return handle.written.Load() == total.Load() })
	}
}
