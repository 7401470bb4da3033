// Package virtual is a core.Host on one goroutine, with a clock that only events advance.
// The seed decides every order that a real host leaves to chance.
package virtual

import (
	"container/heap"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/goxio/goxio/internal/core"
)

// A Clock runs events in order of time. An event may itself call Run, which is how a
// goroutine that blocks or is preempted looks to all the others.
type Clock struct {
	Rand *rand.Rand
	// Steps counts the events that have run.
	Steps int

	now     core.Time
	events  events
	numbers uint64
	waits   []wait
	task    *task // that is running, if any
}

type event struct {
	at     core.Time
	number uint64
	run    func()
}

type wait struct {
	ready func() bool
	then  func()
}

// NewClock returns a clock with no events.
func NewClock(seed uint64) *Clock {
	return &Clock{Rand: rand.New(rand.NewPCG(seed, 0)), now: time.Second}
}

// Now implements core.Host.
func (c *Clock) Now() core.Time { return c.now }

// Epoch implements core.Host. It is far ahead, so that no real timer set from it fires.
func (*Clock) Epoch() time.Time { return time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC) }

// Random implements core.Host.
func (c *Clock) Random() uint64 { return c.Rand.Uint64() }

// OneIn is true once in n times.
func (c *Clock) OneIn(n int) bool { return c.Rand.IntN(n) == 0 }

// UpTo returns a duration below limit.
func (c *Clock) UpTo(limit time.Duration) time.Duration {
	return time.Duration(c.Rand.Int64N(int64(limit)))
}

// After runs f when d has passed.
func (c *Clock) After(d time.Duration, f func()) {
	c.numbers++
	c.events = append(c.events, event{c.now + max(d, 0), c.numbers, f})
	heap.Fix(&c.events, len(c.events)-1) // unlike Push, it boxes nothing
}

// Go implements core.Host. Now and then f starts late.
func (c *Clock) Go(f func()) {
	if c.OneIn(32) {
		c.After(c.UpTo(2*time.Millisecond), f)
	} else {
		c.After(c.UpTo(50*time.Microsecond), f)
	}
}

// When runs then soon after an event has made ready true. ready must not call the clock.
func (c *Clock) When(ready func() bool, then func()) {
	if ready() {
		c.Go(then)
	} else {
		c.waits = append(c.waits, wait{ready, then})
	}
}

// Pending returns the number of events to come, and of conditions not yet met.
func (c *Clock) Pending() int { return len(c.events) + len(c.waits) }

// Run lets d pass.
func (c *Clock) Run(d time.Duration) {
	end := c.now + d
	for c.wake(); len(c.events) > 0 && c.events[0].at <= end; c.wake() {
		next := c.events[0]
		c.events.Swap(0, len(c.events)-1)
		if c.events = c.events[:len(c.events)-1]; len(c.events) > 0 {
			heap.Fix(&c.events, 0)
		}
		if c.Steps++; c.Steps > maxSteps {
			panic("virtual: the events never end")
		}
		c.now = next.at
		next.run()
	}
	c.now = max(c.now, end)
}

const maxSteps = 1 << 20

func (c *Clock) wake() {
	c.waits = slices.DeleteFunc(c.waits, func(w wait) bool {
		ready := w.ready()
		if ready {
			c.Go(w.then)
		}
		return ready
	})
}

// events is a heap that only heap.Fix is used on.
type events []event

func (e *events) Len() int      { return len(*e) }
func (e *events) Swap(i, j int) { (*e)[i], (*e)[j] = (*e)[j], (*e)[i] }
func (e *events) Push(any)      { panic("unused") }
func (e *events) Pop() any      { panic("unused") }

func (e *events) Less(i, j int) bool {
	a, b := &(*e)[i], &(*e)[j]
	return a.at < b.at || a.at == b.at && a.number < b.number
}

// NewTimer implements core.Host. Like a real one, it cannot be stopped once it is due.
func (c *Clock) NewTimer(f func()) core.Timer { return &timer{clock: c, f: f} }

type timer struct {
	clock   *Clock
	f       func()
	armed   bool
	setting uint64
}

func (t *timer) Reset(d time.Duration) bool {
	armed := t.Stop()
	t.armed = true
	setting := t.setting
	t.clock.After(d, func() {
		if t.setting == setting {
			t.armed = false
			t.clock.Go(t.f)
		}
	})
	return armed
}

func (t *timer) Stop() (armed bool) {
	t.setting++
	armed, t.armed = t.armed, false
	return armed
}
