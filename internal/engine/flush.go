package engine

import (
	"context"
	"slices"

	"github.com/goxio/goxio/internal/core"
)

// A flush waits for the messages that were queued before it to leave the queue, and then for
// the peer to have handled all that was taken by then.
type flush struct {
	waiter  *Waiter
	arrival uint64 // of the last of them
	queued  int    // how many of them are
	seq     uint64 // set once none is
}

// Flush waits until the peer has handled every request so far. It fails if one without a
// callback was lost: since the last Flush or, once the outbox is closing, ever.
func (o *Outbox) Flush(ctx context.Context) error {
	w := o.Waiter()
	defer o.x.shared.recycle(w)
	o.StartFlush(w)
	return o.wait(ctx, w)
}

// StartFlush is Flush that ends w, in place of waiting.
func (o *Outbox) StartFlush(w *Waiter) {
	o.x.mu.Lock()
	o.flushes = append(o.flushes, flush{waiter: w, arrival: o.queue.arrivals, queued: o.queue.length, seq: o.taken})
	o.Handled(0)
	o.x.settle(true)
	o.x.UnlockAndFlush()
}

// FlushMark returns the number that the oldest flush waits for the peer to handle, or 0.
func (o *Outbox) FlushMark() uint64 {
	if len(o.flushes) == 0 || o.flushes[0].queued > 0 {
		return 0
	}
	return o.flushes[0].seq
}

// Handled says that the peer has handled every request through seq.
func (o *Outbox) Handled(seq uint64) {
	if o.handled = max(o.handled, seq); len(o.flushes) > 0 {
		o.endFlushes()
	}
}

func (o *Outbox) endFlushes() {
	done := 0
	for ; done < len(o.flushes) && o.flushes[done].queued == 0 && o.flushes[done].seq <= o.handled; done++ {
		w := o.flushes[done].waiter
		w.Err = o.lost
		w.Done <- struct{}{}
	}
	if o.flushes = slices.Delete(o.flushes, 0, done); done > 0 {
		_ = o.TakeLoss() // they have it
	}
}

// TakeLoss returns what a Flush would report now. The caller holds the lock.
func (o *Outbox) TakeLoss() error {
	lost := o.lost
	if o.refusal == nil {
		o.lost = nil
	}
	return lost
}

// leftQueue follows m's leaving the queue, to be taken or discarded.
func (o *Outbox) leftQueue(m *Outgoing) {
	for i := range o.flushes {
		if f := &o.flushes[i]; m.arrival <= f.arrival {
			f.queued, f.seq = f.queued-1, o.taken
		}
	}
	o.endFlushes()
}

// restartFlushes is for when numbers start afresh.
func (o *Outbox) restartFlushes() {
	for i := range o.flushes {
		o.flushes[i].seq = 0
	}
	o.endFlushes()
}

func (o *Outbox) cancelFlush(w *Waiter, cause error) {
	if i := slices.IndexFunc(o.flushes, func(f flush) bool { return f.waiter == w }); i >= 0 {
		o.flushes = slices.Delete(o.flushes, i, i+1)
		w.Err = core.Unknown(o.fault.Explain(cause))
		w.Done <- struct{}{}
	}
}
