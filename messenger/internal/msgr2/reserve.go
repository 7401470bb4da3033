package msgr2

import (
	"context"

	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/mempool"
)

// When the pool is exhausted, one message for each throttle, and one answer, can land on the
// heap. Otherwise daemons whose pools are full of their clients' requests could not forward
// those to each other.

// From alignedHeapSize on, Go aligns every allocation to a page.
const alignedHeapSize = 64 << 10

// reserveOf returns a throttle's reserve or, given nil, that of answers.
func (w *Wire) reserveOf(throttle *budget.Budget) *budget.Budget {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.reserves[throttle] == nil {
		w.reserves[throttle] = budget.New(1, 0)
	}
	return w.reserves[throttle]
}

// awaitMemory gives in a buffer from the pool or from its reserve, whichever comes first.
func (l *link) awaitMemory(ctx context.Context, in *inbound, size int) error {
	w, throttle := l.session.wire, l.session.policy.Throttle
	if awaited, err := l.isAwaited(); err != nil {
		return err
	} else if awaited {
		throttle = nil
	}
	reserve := w.reserveOf(throttle)
	waiting, wake := context.WithCancel(ctx)
	defer wake()
	turn := &budget.Waiter{Wake: wake}
	if !reserve.Request(turn, 0) {
		err := l.pause(func() (err error) {
			if int64(size) > w.cfg.Pool.Limit() { // The message fits, but not with its frame.
				<-waiting.Done()
				return context.Cause(waiting)
			}
			in.buffer, err = w.cfg.Pool.Get(waiting, size)
			return err
		})
		if err == nil || !reserve.Request(turn, 0) {
			reserve.Cancel(turn)
			return err
		}
	}
	// The reserve goes with the message, not the buffer: one that is sent on is held until an
	// ack, which may be behind the next message.
	in.buffer, in.reserve = mempool.Wrap(make([]byte, size, max(size, alignedHeapSize)), nil), reserve
	return nil
}
