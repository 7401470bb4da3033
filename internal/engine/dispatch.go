package engine

import (
	"slices"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/admission"
	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/internal/chain"
	"github.com/goxio/goxio/internal/core"
)

// maxInline is how many requests start at once for inline code, which the lock is released for.
const maxInline = 64

// A Dispatcher runs the application's code. Inline code (inline handlers, callbacks and Place)
// runs on one goroutine at a time: the one that set dispatching, which is the reading one
// whenever that is allowed. Handlers that may block run on workers; see workers.go.
//
// Whoever unlocks to run either defers no unlock, which would turn a panic into a fatal error.
type Dispatcher struct {
	x *Exchange

	dispatching    bool
	reader         *core.Turn // that is dispatching
	following      *core.Turn // that will call AfterInput
	scheduled      bool       // offLoop will run
	tasks          []task
	maxInline      int
	inlineRequests int         // among tasks and batch
	halted         atomic.Bool // a reply has backed the peer up, during this batch
	woken          int         // blocked callers, in this turn
	lastRead       uint32      // the link's activity at the last turn

	// These belong to whoever is dispatching.
	views    viewSource
	batch    []task
	position int

	backlog    chain.List[Incoming] // waits for workers
	summoned   bool                 // a worker is on its way
	running    int
	soloViews  viewSource // for a handler that starts while no other runs
	exclusive  bool       // a handler runs that nothing may overlap
	seats      *budget.Share
	awaitsSeat bool

	drained                           func()
	offLoopLater, workLater           func()
	resumeLater, resumeSoon, seatFree func()
}

// A task is a request for inline code, a message to place or, with a callback, the end of a call.
type task struct {
	in       *Incoming
	callback any
	err      error
	place    bool
	result   result
}

type result uint8

const (
	exited result = iota // unless it says otherwise, the code ended its goroutine
	taken
	declined
)

func (d *Dispatcher) init(x *Exchange) {
	host := x.shared.host
	d.x, d.offLoopLater, d.resumeLater, d.workLater = x, d.offLoop, x.resume, func() { d.Work(false) }
	d.resumeSoon, d.seatFree = func() { host.Go(d.resumeLater) }, func() { host.Go(d.workLater) }
}

// Complete has Owner.Complete called for an operation of the carrier's own. The caller holds the lock.
func (d *Dispatcher) Complete(callback any, err error) {
	t := d.addTask(nil)
	t.callback, t.err = callback, err
}

// addTask uses a task again, which has been left with no callback and no error.
func (d *Dispatcher) addTask(in *Incoming) *task {
	n := len(d.tasks)
	if n == cap(d.tasks) {
		d.tasks = append(d.tasks, task{})
	}
	d.tasks = d.tasks[:n+1]
	t := &d.tasks[n]
	t.in, t.place, t.result = in, false, exited
	return t
}

// follow has AfterInput end this turn, and reports whether its goroutine is the one that dispatches.
func (d *Dispatcher) follow(turn *core.Turn) bool {
	if d.following != turn {
		read := turn.Activity()
		d.following, d.woken, d.lastRead, d.x.regular = turn, 0, read, read-d.lastRead <= 2
		turn.Add(d)
		// Only what arrives now may be left in the read buffer, so that little is searched for it.
		in := &d.x.In
		if turn.MayRun && !d.dispatching && in.requests.messages.Len()+in.replies.messages.Len() < maxInline {
			d.dispatching, d.reader = true, turn
		}
	}
	return d.reader == turn
}

// AfterInput implements core.Runner.
func (d *Dispatcher) AfterInput(turn *core.Turn) {
	x := d.x
	x.mu.Lock()
	inPlace := d.reader == turn
	if inPlace || turn.MayRun && !d.dispatching {
		d.dispatching, d.reader = true, turn
		d.runInline()
	} else {
		x.In.advance()
		d.scheduleInline()
	}
	if d.following == turn {
		d.following = nil
	}
	if inPlace && x.In.requests.messages.Len()+x.In.replies.messages.Len() > 0 {
		for _, l := range [...]*line{&x.In.requests, &x.In.replies} {
			for in := l.messages.First(); in != nil; in = in.node.Next() {
				in.MoveOut()
			}
		}
	}
	if d.woken > 0 {
		turn.Woken, turn.Callers = turn.Woken+d.woken, turn.Callers+d.woken
		x.Out.crowd, d.woken = d.woken > 1 || x.Out.calls.open > 0, 0
	}
	if d.needsWorker() {
		if d.summoned = true; turn.Work == nil {
			turn.Work = d
		} else {
			x.shared.host.Go(d.workLater)
		}
	}
	x.settle(false)
	x.UnlockAndFlush()
}

func (d *Dispatcher) scheduleInline() {
	if !d.dispatching && !d.scheduled && (len(d.tasks) > 0 || d.x.In.placing != nil) {
		d.scheduled = true
		d.x.shared.host.Go(d.offLoopLater)
	}
}

func (d *Dispatcher) offLoop() {
	x := d.x
	x.mu.Lock()
	if d.scheduled = false; d.dispatching {
		x.mu.Unlock()
		return
	}
	d.dispatching = true
	d.finishOffLoop()
}

// finishOffLoop is called with the lock, and releases it.
func (d *Dispatcher) finishOffLoop() {
	x, returned := d.x, false
	defer func() {
		if !returned {
			x.shared.host.Go(func() {
				x.mu.Lock()
				d.finishOffLoop()
			})
		}
	}()
	d.runInline()
	returned = true
	d.summon()
	x.settle(true)
	x.UnlockAndFlush()
}

// runInline runs inline code until none is due, and then stops dispatching. It unlocks once
// for each batch. If the application ends the goroutine, the next call goes on from there.
func (d *Dispatcher) runInline() {
	x := d.x
	for {
		if len(d.batch) == 0 {
			if x.In.advance(); x.In.placing != nil {
				d.addTask(x.In.placing).place = true
			}
			if len(d.tasks) == 0 {
				break
			}
			d.batch, d.tasks, d.position = d.tasks, d.batch, 0
		}
		write := d.earlyWrite()
		x.UnlockAndFlush()
		if d.runBatch(); write != nil {
			write()
		}
		if x.mu.Lock(); d.halted.Load() {
			d.postpone()
		}
		d.finishBatch()
	}
	if d.dispatching, d.reader = false, nil; !d.x.regular {
		d.views.rest()
	}
}

// earlyWrite returns nil unless the batch is for a small message that came alone. What that gives
// rise to has no company to wait for, so the peer can work on it while the books are kept here.
func (d *Dispatcher) earlyWrite() func() {
	if in := d.batch[0].in; d.reader == nil || d.reader.Messages != 1 || in == nil || in.Size >= CopyBelow {
		return nil
	}
	return d.reader.Write
}

func (t task) mustRun() bool {
	return t.callback != nil || t.place || t.in.Large || t.in.Role != Payload
}

// postpone puts the requests that have yet to run back at the head of their line.
func (d *Dispatcher) postpone() {
	d.halted.Store(false)
	if d.position == len(d.batch) {
		return
	}
	l := &d.x.In.requests
	first := l.messages.First()
	if first != nil && first.claim.Due() || slices.ContainsFunc(d.tasks, func(t task) bool { return t.in != nil && t.callback == nil }) {
		// Later ones have started, or hold what these would need.
		d.tasks = slices.Insert(d.tasks, 0, d.batch[d.position:]...)
	} else {
		if first != nil {
			l.gate.StopWaiting(&first.claim)
		}
		for _, t := range slices.Backward(d.batch[d.position:]) {
			d.inlineRequests--
			t.in.unstart()
			t.in.leaveGate()
			l.messages.PushFront(&t.in.node, t.in)
		}
	}
	clear(d.batch[d.position:])
	d.batch = d.batch[:d.position]
}

func (d *Dispatcher) runBatch() {
	for d.position < len(d.batch) {
		if d.halted.Load() && d.position > 0 && !slices.ContainsFunc(d.batch[d.position:], task.mustRun) {
			return
		}
		t := &d.batch[d.position]
		d.position++ // first, since the task may end this goroutine
		switch {
		case t.callback != nil:
			d.x.owner.Complete(t.callback, t.in, t.err)
			t.result = taken
		case t.place:
			d.x.In.place(t.in)
		case d.x.owner.Inline(t.in):
			t.result = taken
		default:
			t.result = declined
		}
	}
}

func (d *Dispatcher) finishBatch() {
	for i := d.finishRun(d.batch); i < len(d.batch); i += 1 + d.finishRun(d.batch[i+1:]) {
		t := &d.batch[i]
		switch in := t.in; {
		case t.callback != nil:
			if t.callback, t.err = nil, nil; in != nil {
				in.release()
			}
		case t.place:
			in.asked, in.hasExtras, d.x.In.placing = true, true, nil
			in.release()
		case t.result == declined:
			d.inlineRequests--
			d.decline(in)
		default:
			if d.inlineRequests--; t.result == exited {
				in.fail(textExited)
			}
			in.release()
		}
	}
	d.batch = d.batch[:0]
}

// mayStartInline reports whether there is room for in among the next batch, and it is in's turn.
func (d *Dispatcher) mayStartInline(in *Incoming) bool {
	answer := d.x.In.replies.first()
	overtakes := answer != nil && !d.x.terms.Replies && answer.Seq < in.Seq
	return !overtakes && d.inlineRequests < d.maxInline
}

func (d *Dispatcher) startInline(in *Incoming) {
	if in.Void || d.x.terms.Log.On() {
		if !d.begin(in) {
			return
		}
	} else {
		in.start()
	}
	d.inlineRequests++
	d.addTask(in)
}

// begin starts a request, and reports whether it needs a handler. A tombstone is answered here.
func (d *Dispatcher) begin(in *Incoming) bool {
	if in.start(); in.Void {
		in.fail(textCancelled)
		in.release()
		return false
	}
	if log := d.x.terms.Log; log.On() {
		log.Trace("message dispatched", zap.Stringer("kind", in.Type), zap.Uint64("seq", in.Seq))
	}
	return true
}

// last reports whether a reply is unlikely to have company for its write.
func (d *Dispatcher) last() bool {
	return !d.dispatching && d.backlog.Len()+d.x.In.requests.messages.Len() == 0
}

// failSoon ends a carrier from where the inbox is in the middle of a change.
func (d *Dispatcher) failSoon(c Carrier, cause error) {
	x := d.x
	x.shared.host.Go(func() {
		x.mu.Lock()
		c.Fail(cause)
		x.UnlockAndFlush()
	})
}

// WhenDrained runs f, on another goroutine, once no message waits and none of the application's
// code runs or is due. It takes the lock.
func (d *Dispatcher) WhenDrained(f func()) {
	d.x.mu.Lock()
	defer d.x.mu.Unlock()
	d.drained = f
	d.checkDrained()
}

func (d *Dispatcher) checkDrained() {
	x := d.x
	// What entered the throttle early is stuck while what is ahead of it waits for a peer or for the throttle.
	if gate := &x.In.requests.gate; gate.HasEarly() {
		gate.Park(x.In.blocked || gate.Waiting() != admission.Nothing || d.heldBack())
	}
	if d.drained != nil && d.last() && len(d.tasks)+d.running == 0 {
		x.shared.host.Go(d.drained)
		d.drained = nil
	}
}

func (d *Dispatcher) trim() {
	if !d.dispatching && len(d.tasks) == 0 {
		d.tasks, d.batch = nil, nil
		d.views.rest()
	}
	if d.running == 0 {
		d.soloViews.rest()
	}
}
