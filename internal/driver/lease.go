package driver

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goxio/goxio/internal/core"
)

// Waking another goroutine costs more than a whole round trip on a fast link. Two things
// avoid it, and in both the reader's role lies free for a moment: the loop runs quick
// handlers itself, and it stands down while one caller after another polls for its own
// reply. A watchdog starts a new loop if the role stays free.
const (
	watchdogPeriod = time.Millisecond
	// loneCalls is how many calls in a row, one at a time, make the loop stand down.
	loneCalls = 8
	// awaitReads is how many reads a caller makes for others.
	awaitReads = 8
)

type lease struct {
	lone atomic.Int32

	mu        sync.Mutex // a leaf
	watchdog  *time.Timer
	watching  bool
	leases    uint64 // times that the role was set free
	seen      uint64 // leases, at the last check
	work      core.Worker
	workLease uint64
	pace      pace
}

// rouse starts the loop if the role is free.
func (p *port) rouse() bool {
	if p.reading.Load() || !p.reading.CompareAndSwap(false, true) {
		return false
	}
	p.host.Go(p.loopLater)
	return true
}

// freeReader is called under mu.
func (p *port) freeReader() {
	if p.leases++; !p.watching {
		p.watching, p.seen = true, p.leases
		if p.watchdog == nil {
			p.watchdog = time.AfterFunc(watchdogPeriod, p.check)
		} else {
			p.watchdog.Reset(watchdogPeriod)
		}
	}
	p.reading.Store(false)
}

func (p *port) check() {
	p.mu.Lock()
	var stuck core.Worker
	if p.work != nil && p.workLease <= p.seen {
		stuck, p.work = p.work, nil
		p.pace.stuck(p.host.Now())
	}
	if p.watching = p.leases != p.seen; p.watching {
		p.seen = p.leases
		p.watchdog.Reset(watchdogPeriod)
	} else {
		p.rouse()
	}
	p.mu.Unlock()
	if stuck != nil {
		stuck.Work(false)
	}
}

// runHandlers reports whether this goroutine is still the loop afterwards.
func (p *port) runHandlers(work core.Worker) bool {
	start, messages := p.host.Now(), p.turn.Messages
	p.mu.Lock()
	if p.spinLimit <= 0 || !p.pace.quick(start) || p.work != nil {
		p.mu.Unlock()
		p.stopSpinning()
		p.skips.Left = max(p.skips.Left, 1) // the worker needs this core
		p.host.Go(work.Job())
		return true
	}
	p.freeReader()
	mine := p.leases
	p.work, p.workLease = work, mine
	p.mu.Unlock()

	work.Work(true)

	end := p.host.Now()
	p.mu.Lock()
	if p.workLease == mine {
		p.work = nil
	}
	p.pace.ran(start, end, messages)
	p.mu.Unlock()
	if !p.reading.CompareAndSwap(false, true) {
		return false
	}
	p.attend()
	return true
}

// standDown frees the role if the last read did nothing but answer one of a row of lone calls.
func (p *port) standDown() bool {
	if p.turn.Woken != 1 || p.turn.Messages != 1 || !p.spinning || p.turn.Paused {
		if p.lone.Load() != 0 {
			p.lone.Store(0)
		}
		return false
	}
	if p.lone.Load() < loneCalls {
		return false
	}
	p.endLease()
	return true
}

func (p *port) endLease() {
	p.leave()
	p.mu.Lock()
	p.freeReader()
	p.mu.Unlock()
}

func (p *port) Await(ctx context.Context, done chan struct{}) {
	if p.reading.Load() || !p.reading.CompareAndSwap(false, true) {
		p.lone.Add(1)
		p.flush()
		return
	}
	p.attend()
	p.flush()
	for reads := 1; len(done) == 0; reads++ {
		got, _ := p.spin(&caller{ctx, done})
		if got && p.turn.Work != nil {
			p.host.Go(p.turn.Work.Job())
		}
		if len(done) == 0 && (!got || reads == awaitReads) || got && p.turn.Messages > p.turn.Woken || p.turn.Paused {
			p.lone.Store(0)
			p.host.Go(p.loopLater)
			return
		}
	}
	p.endLease()
}
