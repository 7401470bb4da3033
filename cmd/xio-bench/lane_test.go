package main

import (
	"errors"
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/xio"
)

func heapBuffer(n int) (*mempool.Buffer, error) { return mempool.Wrap(make([]byte, n), nil), nil }

// A fakeChannel completes operations when drained, or, if they block, after a delay.
type fakeChannel struct {
	channel
	pending, spare []*slot
	mostPending    int
	delay          time.Duration
}

func (c *fakeChannel) starter(s *slot, _ string) func() error {
	return func() error {
		c.pending = append(c.pending, s)
		c.mostPending = max(c.mostPending, s.lane.inFlight)
		return nil
	}
}

func (c *fakeChannel) perform(*slot, string) error {
	time.Sleep(c.delay)
	return nil
}

func (c *fakeChannel) drain(outcome func() error) {
	for len(c.pending) > 0 {
		c.pending, c.spare = c.spare[:0], c.pending
		for _, s := range c.spare {
			s.complete(outcome())
		}
	}
}

func succeed() error { return nil }

func newFakeLane(p plan) (*lane, *fakeChannel) {
	ch := new(fakeChannel)
	request, _ := newPayload(p.Size, p.Verify, heapBuffer) // The heap has room.
	return newLane(p, 0, ch, &request, xio.Handle{}), ch
}

func TestALaneKeepsItsDepthAndAllocatesNothing(t *testing.T) {
	l, ch := newFakeLane(plan{mode: defaultMode, Size: 64, Depth: 64, Verify: true})
	p := newPass()
	allocs := testing.AllocsPerRun(1, func() {
		l.run(p, 100_000, schedule{})
		ch.drain(succeed)
		p.running.Wait()
	})
	if allocs != 0 || ch.mostPending != 64 || l.completed != 200_000 {
		t.Errorf("%v allocations, depth %d, %d completed", allocs, ch.mostPending, l.completed)
	}
}

func TestAFailureStopsThePass(t *testing.T) {
	l, ch := newFakeLane(plan{mode: defaultMode, Depth: 4})
	p, broken := newPass(), errors.New("broken")
	l.run(p, math.MaxUint64, schedule{})
	ch.drain(func() error {
		if l.completed == 10 {
			return broken
		}
		return nil
	})
	p.running.Wait()
	if !errors.Is(p.failure, broken) || l.errors != 4 || l.started != 14 {
		t.Errorf("failure %v, %d errors of %d started", p.failure, l.errors, l.started)
	}
}

func TestAnOpenLoopCountsFromWhenEachWasDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, ch := newFakeLane(plan{mode: mode{Style: styleBlocking}, Depth: 1})
		ch.delay = 30 * time.Millisecond
		p := newPass()
		p.epoch = time.Now()
		l.run(p, 10, schedule{interval: 10 * time.Millisecond})
		p.running.Wait()
		// The tenth was due at 90 ms and ended at 300.
		if worst := time.Duration(p.latencies.Max()).Round(time.Millisecond); worst != 210*time.Millisecond {
			t.Errorf("the worst latency is %v", worst)
		}
	})
}

func TestVerifyNamesEachFault(t *testing.T) {
	const size = 2*patternPeriod + 5
	source, _ := newPayload(size, true, heapBuffer)
	whole := func(s stamp) []xio.Segment { return source.data(s.window()) }
	for name, c := range map[string]struct {
		seqs []uint64
		data func(stamp) []xio.Segment
		want [3]uint64 // lost, duplicated, corrupt
	}{
		"intact":       {[]uint64{0, 1, 2}, whole, [3]uint64{}},
		"in segments":  {[]uint64{0, 1, 2}, func(s stamp) []xio.Segment { return xio.Plain(whole(s)[0].Bytes[:7], nil, whole(s)[0].Bytes[7:]) }, [3]uint64{}},
		"a gap":        {[]uint64{0, 2}, whole, [3]uint64{1, 0, 0}},
		"a lost tail":  {[]uint64{0}, whole, [3]uint64{2, 0, 0}},
		"twice":        {[]uint64{0, 1, 1, 2}, whole, [3]uint64{0, 1, 0}},
		"out of order": {[]uint64{0, 2, 1}, whole, [3]uint64{1, 1, 0}},
		"stale bytes":  {[]uint64{0, 1, 2}, func(stamp) []xio.Segment { return whole(stamp{}) }, [3]uint64{0, 0, 2}},
		"cut short":    {[]uint64{0, 1, 2}, func(s stamp) []xio.Segment { return xio.Plain(whole(s)[0].Bytes[:size-1]) }, [3]uint64{0, 0, 3}},
		"a last byte": {[]uint64{0, 1, 2}, func(s stamp) []xio.Segment {
			return xio.Plain(whole(s)[0].Bytes[:size-1], []byte{^whole(s)[0].Bytes[size-1]})
		}, [3]uint64{0, 0, 3}},
	} {
		j := &job{plan: plan{Size: size, Verify: true}, next: make([]atomic.Uint64, 1)}
		for _, seq := range c.seqs {
			j.handle(stamp{seq: seq}.append(nil), c.data(stamp{seq: seq}))
		}
		var res result
		res.reconcile(3, 3, j.counts())
		if got := [3]uint64{res.Lost, res.Duplicated, res.Corrupt}; got != c.want || (res.damage() == nil) != (got == [3]uint64{}) {
			t.Errorf("%s: lost, duplicated and corrupt are %v, want %v", name, got, c.want)
		}
	}
}

// BenchmarkOverhead shows what the client adds to each asynchronous operation.
func BenchmarkOverhead(b *testing.B) {
	l, ch := newFakeLane(plan{mode: defaultMode, Size: 64, Depth: 64})
	p := newPass()
	p.epoch = time.Now()
	b.ResetTimer()
	l.run(p, uint64(b.N), schedule{})
	ch.drain(succeed)
}
