package session

import (
	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// A dispatcher starts messages, in order. Inline code (inline handlers, callbacks and
// Place) runs on one goroutine at a time: the one that set dispatching, which is the
// reading one whenever that is allowed. Handlers that may block run on workers. Whoever
// unlocks to run either defers no unlock, which would turn its panic into a fatal error.
type dispatcher struct {
	dispatching bool
	scheduled   bool // dispatchLater will run
	placing     bool // admission waits for Owner.Place
	tasks       []task
	spareTasks  []task
	woken       int

	summoned bool // a worker is on its way
	running  int  // handlers on workers
	oneWay   bool // one of them has a one-way message

	unanswered     int
	oldest, newest *incoming // unfinished requests, by number

	dispatchLater, workLater func()
	spareIn                  *incoming
	spareIns                 int
}

// A task is a request for the inline handler or, with a callback, the end of a call.
type task struct {
	in       *incoming
	callback any
	err      error
}

// deliver follows the frames of one read.
func (s *machine) deliver(turn *core.Turn, mayRun bool) {
	if mayRun {
		s.dispatch()
	} else {
		s.advance()
		s.dispatchSoon()
	}
	if s.woken > 0 {
		turn.Woken += s.woken
		s.crowd = s.woken > 1 || s.open > 0
	}
	if s.needsWorker() {
		if s.summoned = true; turn.Work == nil {
			turn.Work = s
		} else {
			s.cfg.Host.Go(s.workLater)
		}
	}
	s.settle(false)
}

// progress follows any other change that may let a message move on.
func (s *machine) progress() {
	s.advance()
	s.dispatchSoon()
	s.summon()
	s.settle(true)
}

// advance does all that needs none of the application's code.
func (s *machine) advance() {
	if l := &s.in[replies]; l.queue.Len() > 0 {
		for s.admit(replies); l.startable() != nil; {
			s.answer(l.queue.Pop())
		}
		// An answer that nobody wanted may have made room for the next.
		if s.admit(replies); l.startable() != nil {
			s.advance()
		}
	}
	if s.in[requests].queue.Len() > 0 {
		s.admit(requests)
		s.nextRequest()
	}
	if s.accessing() {
		s.advanceAccesses()
	}
	s.checkRoom()
}

// nextRequest returns the request that can start now, or nil. It answers tombstones on the way.
func (s *machine) nextRequest() *incoming {
	l, out := &s.in[requests], &s.out[replies]
	for {
		in := l.startable()
		if in == nil {
			return nil
		}
		// A peer that does not take its replies gets no more of them.
		if in.Type != wire.TypeSend && (s.unanswered >= s.cfg.MaxCalls ||
			out.bytes >= s.cfg.SendQueueBytes || out.ring.Len() >= s.cfg.MaxCalls+2*ackEvery) {
			return nil
		}
		if !in.void {
			return in
		}
		if s.start(); in.Type != wire.TypeSend {
			s.reply(in, errCancelled, nil, 0, true)
		}
		in.release()
	}
}

// start takes the next request from the queue.
func (s *machine) start() {
	in := s.in[requests].queue.Pop()
	s.bytesIn += uint64(in.size)
	in.unfinished, in.older, in.newer = true, s.newest, nil
	if s.newest == nil {
		s.oldest = in
	} else {
		s.newest.newer = in
	}
	if s.newest = in; in.Type != wire.TypeSend {
		s.unanswered++
	}
	if s.log.On() && !in.void {
		s.log.Trace("message dispatched", zap.Stringer("kind", in.Type), zap.Uint64("seq", in.Seq))
	}
}

func (s *machine) finish(in *incoming) {
	if in.unfinished = false; in.older == nil {
		s.oldest = in.newer
	} else {
		in.older.newer = in.newer
	}
	if in.newer == nil {
		s.newest = in.older
	} else {
		in.newer.older = in.older
	}
	if in.Type != wire.TypeSend {
		s.unanswered--
	}
	if in.extras && in.stop != nil {
		in.stop(nil)
	}
}

// handled returns the number through which every request is finished.
func (s *machine) handled() uint64 {
	if s.oldest != nil {
		return s.oldest.Seq - 1
	}
	return s.in[requests].queue.First() - 1
}

func (s *machine) reply(in *incoming, header []byte, data []mempool.Segment, size int, failed bool) {
	if s.finish(in); s.ended != nil {
		return
	}
	m := s.enqueue(replies, wire.TypeReply, header, data, size)
	if m.Slot, m.Detail = in.slot, uint32(in.Seq); failed {
		m.Flags = wire.FlagFailed
	}
	// With more requests waiting, their replies can share this one's write.
	s.wake(s.in[requests].queue.Len() == 0)
}

func (s *machine) dispatchSoon() {
	if !s.dispatching && !s.scheduled && (s.placing || len(s.tasks) > 0 || s.opts.Inline && s.nextRequest() != nil) {
		s.scheduled = true
		s.cfg.Host.Go(s.dispatchLater)
	}
}

func (s *machine) dispatchOffLoop() {
	s.mu.Lock()
	if s.scheduled = false; !s.dispatching {
		s.dispatch()
		s.summon()
		s.settle(true)
	}
	s.unlock()
}

// dispatch runs inline code until none is due. It unlocks once for each batch.
func (s *machine) dispatch() {
	s.dispatching = true
	for {
		if s.advance(); s.placing {
			s.askWhere()
			continue
		}
		for s.opts.Inline {
			in := s.nextRequest()
			if in == nil {
				break
			}
			s.start()
			s.tasks = append(s.tasks, task{in: in})
		}
		batch := s.tasks
		if len(batch) == 0 {
			break
		}
		s.tasks = s.spareTasks
		s.unlock()
		for i := range batch {
			batch[i].run(s.owner)
		}
		s.mu.Lock()
		for i := range batch {
			if in := batch[i].in; in != nil {
				in.release()
			}
		}
		clear(batch)
		s.spareTasks = batch[:0]
	}
	s.dispatching = false
}

func (t *task) run(owner core.Owner) {
	switch {
	case t.callback == nil:
		owner.Handle(&t.in.Incoming)
	case t.in == nil:
		owner.Complete(t.callback, nil, t.err)
	default:
		owner.Complete(t.callback, &t.in.Incoming, nil)
	}
}

// nextForWorker holds everything back while a one-way message is handled, so that a call
// sees the effect of those sent before it.
func (s *machine) nextForWorker() *incoming {
	if s.opts.Inline || s.oneWay || s.running >= s.cfg.MaxHandlers {
		return nil
	}
	return s.nextRequest()
}

func (s *machine) needsWorker() bool { return !s.summoned && s.nextForWorker() != nil }

func (s *machine) summon() {
	if s.needsWorker() {
		s.summoned = true
		s.cfg.Host.Go(s.workLater)
	}
}

func (s *machine) Job() func() { return s.workLater }

// Work calls for the next worker before each handler, in case that one blocks. So quick
// handlers share one or two goroutines, and slow ones get one each. A worker that is
// alone leaves that to the driver, and keeps summoned set until it is done.
func (s *machine) Work(alone bool) {
	s.mu.Lock()
	s.summoned = alone
	for in := s.nextForWorker(); in != nil; in = s.nextForWorker() {
		s.start()
		oneWay := in.Type != wire.TypeCall
		s.running, s.oneWay = s.running+1, oneWay
		s.summon()
		s.unlock()
		s.owner.Handle(&in.Incoming)
		s.mu.Lock()
		if s.running--; oneWay {
			s.oneWay = false
		}
		in.release()
		s.advance()
		s.dispatchSoon()
		s.settle(false)
	}
	if alone {
		s.summoned = false
	}
	s.unlock()
}
