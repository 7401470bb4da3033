package engine

import (
	"context"
	"slices"

	"github.com/goxio/goxio/internal/core"
)

// A ping travels beside all messages, and so needs no budget. One probe at a time serves all
// who asked before it left.
type pings struct {
	waiters []*Waiter
	probed  int // so many of them wait for the probe that is out
	out     bool
}

// Ping waits for proof that the peer is alive.
func (o *Outbox) Ping(ctx context.Context) error {
	x := o.x
	w := o.Waiter()
	defer x.shared.recycle(w)
	x.mu.Lock()
	switch o.pings.waiters = append(o.pings.waiters, w); {
	case o.ended:
		o.endPings(1, o.refusal)
	case o.failingFast:
		o.endPings(1, core.ErrUnreachable)
	case !o.open:
		x.opts.Envelope.Wanted()
	}
	x.settle(true)
	x.UnlockAndFlush()
	return o.wait(ctx, w)
}

// TakePing reports whether the carrier must send a probe now, and call Pong at its answer.
func (o *Outbox) TakePing() bool {
	p := &o.pings
	if len(p.waiters) == 0 || p.out || !o.open {
		return false
	}
	p.probed, p.out = len(p.waiters), true
	return true
}

// Pong is for the answer to the probe.
func (o *Outbox) Pong() {
	o.endPings(o.pings.probed, nil)
	o.RepeatPings()
}

// RepeatPings is for when the probe may have been lost with its link.
func (o *Outbox) RepeatPings() { o.pings.probed, o.pings.out = 0, false }

func (o *Outbox) endPings(n int, cause error) {
	p := &o.pings
	for i, w := range p.waiters[:n] {
		if cause != nil {
			w.Err = core.Failure(i < p.probed, o.fault.Explain(cause))
		}
		w.Done <- struct{}{}
	}
	p.waiters, p.probed = slices.Delete(p.waiters, 0, n), 0
}

func (o *Outbox) cancelPing(w *Waiter, cause error) {
	p := &o.pings
	if i := slices.Index(p.waiters, w); i >= 0 {
		w.Err = core.Failure(i < p.probed, o.fault.Explain(cause))
		if p.waiters = slices.Delete(p.waiters, i, i+1); i < p.probed {
			p.probed--
		}
		w.Done <- struct{}{}
	}
}
