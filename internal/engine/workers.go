package engine

import (
	"time"

	"github.com/goxio/goxio/internal/wire"
)

// This file is the half of a Dispatcher that runs handlers which may block. Calls overlap.
// While a one-way message is handled nothing after it starts, so that what follows sees its effect.

// cancelTime is how long after its deadline a call is left to its caller to cancel.
const cancelTime = 100 * time.Millisecond

// queue has a request wait for a worker.
func (d *Dispatcher) queue(in *Incoming) {
	in.MoveOut()
	d.backlog.Push(&in.node, in)
}

// decline is queue for one that inline code has passed on. It gives up its place in the
// throttle or, if that stands for memory, keeps it on the terms on which it got it.
func (d *Dispatcher) decline(in *Incoming) {
	if cause := d.x.In.discarding; cause != nil {
		in.drop(cause)
		return
	}
	if in.unstart(); !in.Large {
		in.leaveGate()
	} else if in.early {
		in.gate.Demote(&in.claim)
	}
	d.queue(in)
}

func (d *Dispatcher) dropBacklog(drop func(*Incoming)) {
	for in := range d.backlog.All() {
		d.backlog.Remove(&in.node)
		drop(in)
	}
}

func (d *Dispatcher) handlerFree() bool { return !d.exclusive && d.running < d.x.opts.Handlers }

// couldStart reports whether in, with nothing ahead of it in its line, would start if it were whole.
func (d *Dispatcher) couldStart(in *Incoming) bool {
	x := d.x
	passedOn := x.Lasting() && d.inlineRequests > 0 // they may yet go to the backlog
	return x.replies.allows(in.Type) && d.backlog.Len() == 0 && !passedOn && (x.opts.Inline || d.handlerFree())
}

// heldBack reports whether the backlog waits for the peer to take its replies.
func (d *Dispatcher) heldBack() bool {
	in := d.backlog.First()
	return in != nil && !d.x.replies.allows(in.Type) && d.x.replies.backedUp(in.Type)
}

// next admits the request that a worker can start now, or returns nil. It answers tombstones on the way.
func (d *Dispatcher) next() *Incoming {
	b := &d.x.In
	for in := d.backlog.First(); in != nil; in = d.backlog.First() {
		if !in.Void && !d.handlerFree() {
			if gate := &b.requests.gate; gate.Throttle() != nil && in.gate == nil && !d.heldBack() &&
				!gate.EnterEarly(in.claimAt(gate), in.Size, false, false) {
				in.gate = nil
			}
			return nil
		}
		if !b.admit(in, false) {
			return nil
		}
		if !in.Void {
			return in
		}
		d.backlog.Remove(&in.node)
		d.begin(in)
		b.advance()
	}
	return nil
}

func (d *Dispatcher) needsWorker() bool {
	return d.backlog.Len() > 0 && !d.summoned && d.next() != nil && !d.awaitsSeat
}

func (d *Dispatcher) summon() {
	if d.needsWorker() {
		d.summoned = true
		d.x.shared.host.Go(d.workLater)
	}
}

// sit takes one of the workers that peers share, or keeps it if nobody else has the turn.
func (d *Dispatcher) sit(in *Incoming, seated bool) bool {
	switch {
	case d.seats == nil:
		return true
	case seated && !d.awaitsSeat:
		seated = d.seats.Renew(in.Priority)
	case seated:
		d.seats.Release(0)
		fallthrough
	default:
		seated = d.seats.Request(0, in.Priority)
	}
	d.awaitsSeat = !seated
	return seated
}

func (d *Dispatcher) stand(seated bool) {
	if d.seats == nil {
		return
	}
	if seated {
		d.seats.Release(0)
	}
	if d.awaitsSeat {
		d.seats.Cancel()
		d.awaitsSeat = false
	}
}

// Job implements core.Worker.
func (d *Dispatcher) Job() func() { return d.workLater }

// Work calls for the next worker before each handler, in case that one blocks. So quick
// handlers share one or two goroutines, and slow ones get one each. A worker that is
// alone leaves that to the driver, and keeps summoned set until it is done.
func (d *Dispatcher) Work(alone bool) {
	x := d.x
	x.mu.Lock()
	d.summoned = alone
	for seated := false; ; {
		in := d.next()
		if in == nil {
			d.stand(seated)
			break
		}
		if seated = d.sit(in, seated); !seated {
			break
		}
		d.backlog.Remove(&in.node)
		// One that has waited may have outlived its caller, who has had no link to say so.
		in.Void = !alone && in.Deadline != 0 && x.shared.host.Now() >= in.Deadline+cancelTime
		if d.begin(in) {
			d.handle(in)
		}
		x.In.advance()
		d.scheduleInline()
		if d.backlog.Len() > 0 {
			x.settle(false)
		}
	}
	if alone {
		d.summoned = false
	}
	if d.running == 0 && !d.x.regular {
		d.soloViews.rest()
	}
	d.scheduleInline()
	x.settle(false)
	x.UnlockAndFlush()
}

// handle unlocks to run one handler.
func (d *Dispatcher) handle(in *Incoming) {
	x, exclusive, returned := d.x, in.Type != wire.TypeCall, false
	in.solo, d.running, d.exclusive = d.running == 0, d.running+1, exclusive
	if x.In.requests.unlanded != nil {
		x.In.advance() // it may be the next that can start
		d.scheduleInline()
	}
	if d.backlog.Len() == 0 {
		x.settle(false) // the peer may be waiting for a larger window
	} else if d.summon(); d.summoned {
		d.next()
	}
	x.UnlockAndFlush()
	defer func() {
		x.mu.Lock()
		if d.running--; exclusive {
			d.exclusive = false
		}
		if returned {
			in.release()
			return
		}
		in.fail(textExited)
		in.release()
		d.stand(true)
		d.summoned = false
		x.Progress()
		x.UnlockAndFlush()
	}()
	x.owner.Handle(in)
	returned = true
}
