package rdma

import (
	"runtime"
	"sync/atomic"
	"time"
)

// When its last goroutine parks, a process goes idle, and the next call into C must wake the
// runtime's monitor thread. That and the way through Go's poller cost as much as the rest of a
// round trip. So a reader whose waits are short first dozes: its own thread waits for the event.
const (
	dozeFor = 200 * time.Microsecond
	// After each doze that brought nothing, twice as many waits go without one, up to this many.
	maxDozeSkips = 512
	// With one processor, Go's poller runs only in a real park. So a row of dozes has an end.
	maxDozes = 128
)

// dozing keeps all of a process but one thread from doing it, since each holds a processor meanwhile.
var dozing atomic.Bool

// A dozer belongs to a handle's reader.
type dozer struct {
	skips   int // waits left without a doze
	penalty int // what skips will be after the next miss
	hits    int
}

// park is w.park, after a doze if that is likely to end the wait.
func (d *dozer) park(w *waiter, g *group) {
	if !d.due() || g.failed.Load() || !dozing.CompareAndSwap(false, true) {
		w.park(g, nil)
		return
	}
	g.dozers.Add(1)
	w.lieDown(g)
	runtime.Gosched() // whoever the reader woke goes first
	g.cq.Await(dozeFor, w.wakeUp)
	g.dozers.Done()
	dozing.Store(false)
	d.note(len(w.wakeUp) > 0)
	w.sleep(g, nil)
}

func (d *dozer) due() bool {
	d.skips = max(d.skips-1, -1)
	return d.skips < 0
}

func (d *dozer) note(hit bool) {
	if !hit {
		d.skips, d.penalty = d.penalty, min(2*d.penalty+1, maxDozeSkips)
		return
	}
	if d.hits, d.penalty = d.hits+1, d.penalty/2; d.hits%maxDozes == 0 {
		d.skips = 1
	}
}
