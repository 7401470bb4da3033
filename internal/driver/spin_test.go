package driver

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/goxio/goxio/internal/backoff"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
)

// heldPort returns a port whose reader's role is the test's, and whose spins end before they would yield.
func heldPort(t *testing.T, input func(nth int64, turn *core.Turn)) (*port, *fakeHandle, *fakeLink) {
	p, handle, link := newPort(t, input)
	p.reading.Store(true)
	p.attend()
	p.spinLimit = time.Nanosecond
	t.Cleanup(func() { p.reading.Store(false) })
	return p, handle, link
}

// spins waits once, as the loop or a caller does, and reports whether that read at all.
func spins(p *port, done chan struct{}) bool {
	reads := &p.handle.(*fakeHandle).reads
	before := reads.Load()
	if done == nil {
		p.spin(nil)
	} else {
		p.spin(&caller{context.Background(), done})
	}
	return reads.Load() > before
}

// skipped counts the waits before the next one that spins.
func skipped(p *port) (n int) {
	for !spins(p, nil) {
		n++
	}
	return n
}

func TestSpinsThatFindNothingBecomeRarer(t *testing.T) {
	p, handle, _ := heldPort(t, func(int64, *core.Turn) {})
	for i, want := range []int{0, 0, 1, 3, 7, 15, 31, 63, 127, 255, 511, 512, 512} {
		if got := skipped(p); got != want {
			t.Fatalf("spin %d came after %d waits without one, want %d", i, got, want)
		}
	}
	handle.feed(10)
	for handle.unread.Load() > 0 {
		skipped(p)
	}
	if got := skipped(p) + skipped(p); got != 0 {
		t.Errorf("after ten hits, one miss costs %d spins", got)
	}
}

func TestALinkThatAsksToParkLeavesOnlyCallersSpinning(t *testing.T) {
	p, handle, _ := heldPort(t, func(_ int64, turn *core.Turn) { turn.Park = true })
	handle.feed(1)
	if p.read(true); spins(p, nil) {
		t.Error("the loop spins")
	}
	if !spins(p, make(chan struct{}, 1)) {
		t.Error("a caller does not spin")
	}
}

func TestAKeepaliveStartsNoSpin(t *testing.T) {
	p, handle, _ := heldPort(t, func(nth int64, turn *core.Turn) { turn.Keepalive = nth != 2 })
	hear := func() {
		p.stopSpinning()
		p.skips = backoff.Skips{}
		handle.feed(1)
		p.read(true)
	}
	if hear(); spins(p, nil) {
		t.Error("an idle link spins after a beat")
	}
	if hear(); !spins(p, nil) {
		t.Error("no spin follows a message")
	}
	if hear(); !spins(p, make(chan struct{}, 1)) {
		t.Error("a beat keeps a caller from polling for its reply")
	}
}

func TestOnlySoManyReadersSpin(t *testing.T) {
	p, _, _ := heldPort(t, nil)
	other := &port{host: p.host}
	if other.startSpinning(); spins(p, nil) {
		t.Error("two readers spin on one spare core")
	}
	if other.stopSpinning(); !spins(p, nil) {
		t.Error("the core stays unused")
	}
}

func TestCallerDoesNotWriteForOthersForLong(t *testing.T) {
	p, handle, link := newPort(t, nil)
	handle.roomy = true
	link.queued.Store(1 << 60)
	defer link.queued.Store(0)
	var returned atomic.Bool
	go func() {
		p.Await(t.Context(), make(chan struct{}, 1))
		returned.Store(true)
	}()
	await(t, "the caller has left the writing to the loop", returned.Load)
}

// A handlerFunc is a core.Worker that runs once, where the loop has it run.
type handlerFunc func()

func (f handlerFunc) Work(bool)   { f() }
func (f handlerFunc) Job() func() { return f }

const halvedSize = 4 * worthAWrite * wire.SmallestMessage

func TestAnswersToHalfABatchGoOutBeforeTheRestIsHandled(t *testing.T) {
	for _, c := range []struct {
		size, messages int
		inline         bool
		written        []int64 // at each Input
	}{
		{halvedSize, worthAWrite, true, []int64{0, 1}},
		{halvedSize, worthAWrite, false, []int64{0, 1}},
		{halvedSize, worthAWrite - 1, true, []int64{0, 0}},
		{halvedSize / 4, worthAWrite, true, []int64{0}},
		{readSize, worthAWrite, true, []int64{0}},
	} {
		p, handle, link := heldPort(t, nil)
		handle.roomy, handle.size = true, c.size
		var written []int64
		answer := func() {
			link.queued.Add(1)
			p.Notify()
		}
		link.input = func(_ int64, turn *core.Turn) {
			written = append(written, handle.written.Load())
			if turn.Messages += c.messages; c.inline {
				answer()
			} else {
				turn.Work = handlerFunc(answer)
			}
		}
		handle.feed(1)
		for got, _ := p.read(true); got; got, _ = p.read(true) {
			if p.turn.Work != nil {
				p.turn.Work.Work(true)
			}
			p.flushIfDirty()
		}
		if !slices.Equal(written, c.written) {
			t.Errorf("%+v: written %v", c, written)
		}
	}
}

func TestALoopDoesNotParkOnAHalfThatAnotherLeft(t *testing.T) {
	p, handle, link := newPort(t, nil)
	link.input = func(nth int64, turn *core.Turn) {
		if turn.Messages += worthAWrite; nth > 1 {
			return
		}
		turn.Work = handlerFunc(func() { // meanwhile another loop reads, and frees the role for a handler of its own
			handle.size = halvedSize
			if handle.unread.Add(1); p.reading.CompareAndSwap(false, true) {
				p.read(true)
				p.skips.Left = 1
				p.reading.Store(false)
			} else {
				handle.feed(0)
			}
		})
	}
	handle.unread.Add(1)
	p.rouse()
	await(t, "both halves are handled", func() bool { return link.inputs.Load() == 3 })
}

func TestCallerStopsSpinningWhenItsContextEnds(t *testing.T) {
	p, _, _ := heldPort(t, nil)
	p.spinLimit = time.Hour
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var returned atomic.Bool
	go func() {
		p.spin(&caller{ctx, make(chan struct{}, 1)})
		p.stopSpinning()
		returned.Store(true)
	}()
	await(t, "the caller has stopped", returned.Load)
}
