package core

import (
	"sync"
	"sync/atomic"
)

// A Turn takes one read through a link. Parsing runs none of the application's code: that
// runs afterwards, in the turn's runners. The Turn belongs to the reader's role.
type Turn struct {
	// MayRun says that this goroutine may run the application's inline code.
	MayRun bool
	// Transient says that the frames in hand are gone before the runners run.
	Transient bool
	// Yield asks Input to return early, since what follows depends on a runner.
	Yield bool
	// Paused says that the link takes nothing more until it calls Port.Resume.
	Paused bool
	// Keepalive says that a beat arrived, and nothing else.
	Keepalive bool
	// Park says that a spin for what comes next would not be worth its cost.
	Park bool
	// Work, if set, has handlers that may block, and the driver must run it. If it says
	// that the worker is alone, it must also run it elsewhere should that take long.
	Work Worker
	// Callers counts the blocked callers that got their reply, Woken those and the readers of
	// streams, and Messages all that arrived.
	Callers, Woken, Messages int
	// Waking counts the Callers that have yet to run. It stays zero unless MayRun.
	Waking sync.WaitGroup

	// Write, if set, may write what the link has to say so far, ahead of the turn's end.
	Write func()

	activity atomic.Uint32
	runners  []Runner
	finished int // of runners
	rest     []byte
}

// A Runner has work that follows Input.
type Runner interface {
	// AfterInput is called again, on another goroutine, if the application ends this one.
	AfterInput(*Turn)
}

// A Worker runs handlers until none is left to start.
type Worker interface {
	Work(alone bool)
	// Job returns a function that calls Work(false), without allocating one.
	Job() func()
}

// Add has r run once Input has returned.
func (t *Turn) Add(r Runner) { t.runners = append(t.runners, r) }

// Begin starts a turn.
func (t *Turn) Begin(mayRun bool) {
	t.MayRun, t.Paused, t.Keepalive, t.Park, t.Work = mayRun, false, false, false, nil
	t.Callers, t.Woken, t.Messages = 0, 0, 0
}

// Feed gives link the bytes that were read, and runs what follows from them.
func (t *Turn) Feed(link Link, direct int, data []byte) {
	t.activity.Add(1)
	t.rest = data[link.Input(direct, data, t):]
	t.Finish(link)
}

// Finish is the rest of Feed, for the goroutine that takes over from one that the application ended.
func (t *Turn) Finish(link Link) {
	for {
		for ; t.finished < len(t.runners); t.finished++ {
			t.runners[t.finished].AfterInput(t)
			t.runners[t.finished] = nil
		}
		if t.runners, t.finished, t.Yield = t.runners[:0], 0, false; len(t.rest) == 0 || t.Paused {
			break
		}
		t.rest = t.rest[link.Input(0, t.rest, t):]
	}
	t.activity.Add(1)
}

// Unread returns what a link that paused has left. Feed it that first.
func (t *Turn) Unread() []byte { return t.rest }

// Activity changes with every read, and is odd while one is being handled. It is safe from any goroutine.
func (t *Turn) Activity() uint32 { return t.activity.Load() }
