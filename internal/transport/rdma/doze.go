package rdma

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/goxio/goxio/internal/backoff"
)

// When its last goroutine parks, a process goes idle, and the next call into C must wake the
// runtime's monitor thread. That and the way through Go's poller cost as much as the rest of a
// round trip. So a reader whose waits are short first dozes: its own thread waits for the event.
const (
	dozeFor = 200 * time.Microsecond
	// With one processor, Go's poller runs only in a real park. So a row of dozes has an end.
	maxDozes = 128
)

// dozing keeps all of a process but one thread from doing it, since each holds a processor meanwhile.
var dozing atomic.Bool

// A dozer belongs to a handle's reader.
type dozer struct {
	skips backoff.Skips // waits without a doze
	hits  int
}

// park is w.park, after a doze if that is likely to end the wait.
func (d *dozer) park(w *waiter, g *group) {
	if d.skips.Skip() || g.failed.Load() || !dozing.CompareAndSwap(false, true) {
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

func (d *dozer) note(hit bool) {
	if !hit {
		d.skips.Miss()
		return
	}
	d.skips.Hit()
	if d.hits++; d.hits%maxDozes == 0 {
		d.skips.Left = 1
	}
}
