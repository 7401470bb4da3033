package sim

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/session"
)

// A trial holds one rule of docs/flow-control.md against new endpoints on a healthy network.
// It sets what the rule depends on, and leaves the rest to the seed. All its data is plain slices.
type trial struct {
	rule string
	run  func(*world)
}

var trials = []trial{
	{"one order", (*world).crossFloods},
	{"fair shares", (*world).hogAndBystander},
	{"first come, first served", (*world).queueOfSenders},
	{"urgent messages", (*world).urgentPasses},
	{"replies count", (*world).stalledClients},
	{"limits mean what they say", (*world).handlersMeet},
	{"credit runs ahead", (*world).warmCalls},
	{"streams have their own credit", (*world).stalledStream},
	{"a silent stripe", (*world).silentStripe},
}

// A role is the behaviour of an end in a trial.
type role struct {
	options func(*engine.Options)
	serve   func(*end, *message, *engine.Incoming)
	server  *role // of the end that this one dials
	hoards  bool  // it releases no reply
}

func (w *world) runTrial(trial trial) {
	w.trial = trial.rule
	w.Counts["trials of "+trial.rule]++
	trial.run(w)
}

// A stage is where a trial takes place.
type stage struct {
	*world
	server    *endpoint
	messenger bool
	adjust    func(*settings)
}

// newStage starts a server. adjust applies to it, and to every client.
func (w *world) newStage(adjust func(*settings)) *stage {
	s := &stage{world: w, messenger: w.OneIn(2)}
	s.adjust = func(set *settings) {
		set.link.MaxChannels, set.link.Door, set.cfg.FailFastAfter, set.limits.Small = 100, core.NewDoor(100, 100), 0, 1024
		adjust(set)
	}
	s.server = w.start("server", s.adjust)
	return s
}

// connect returns the end of a new client, once both ends take messages.
func (s *stage) connect(client, server role) *end {
	// The rules hold with stripes as without.
	return s.connectTo(s.Rand.IntN(len(s.server.addrs)), pick(s.world, 1, 1, 3), client, server)
}

func (s *stage) connectTo(addr, connections int, client, server role) *end {
	e := s.start(fmt.Sprint("client", len(s.ends)), s.adjust).newEnd()
	client.server, e.role = &server, &client
	e.dial(s.messenger, sessionapi.Dial{Paths: slices.Repeat(s.server.addrs[addr:addr+1], connections), NoUpgrade: true, Stripe: true})
	s.within(time.Second, "connecting", func() bool { return e.wasUp })
	s.Run(s.trip())
	return e
}

// trip is more than a lone message and its reply take, whatever their size.
func (w *world) trip() time.Duration { return 100*w.latency + 20*time.Millisecond }

// within requires that done comes true in time.
func (w *world) within(limit time.Duration, what string, done func() bool) {
	for end := w.Now() + limit; !done(); w.Run(w.latency + 200*time.Microsecond) {
		if w.Now() > end {
			w.require(false, "%s takes more than %v: %s", what, limit, w.drained())
		}
	}
}

func (e *end) calls(n, size int) (all []*message) {
	for range n {
		m := e.newMessage(context.Background(), wire.TypeCall, plain(size))
		all = append(all, m)
		e.submit(m)
	}
	return all
}

func (w *world) answered(limit time.Duration, what string, calls []*message) {
	w.within(limit, what, func() bool { return !slices.ContainsFunc(calls, func(m *message) bool { return !m.concluded }) })
	for _, m := range calls {
		w.require(m.err == nil, "%v fails: %v", m, m.err)
	}
}

func replyWith(size int) func(*end, *message, *engine.Incoming) {
	return func(e *end, m *message, in *engine.Incoming) {
		if m.kind == wire.TypeCall {
			e.reply(m, in, plain(size))
		}
	}
}

// onWorkers lets handlers block. The messenger's Fast, if there is one, passes all on.
func onWorkers(o *engine.Options) { o.Inline = o.Inline && o.Envelope != nil }

func (w *world) sleep(d time.Duration) {
	over := false
	w.After(d, func() { over = true })
	w.Block(func() bool { return over })
}

// crossFloods has large messages go both ways through tiny pools, while handlers that hold
// theirs call back.
func (w *world) crossFloods() {
	onlyThePool := w.OneIn(2) // is short
	s := w.newStage(func(set *settings) {
		if set.pool = 8 << 10; onlyThePool {
			set.maxHandlers, set.limits.MaxCalls, set.limits.MaxHeld, set.limits.ReplyBytes = 16, 64, 64000, 64000
		}
	})
	server := role{options: onWorkers, serve: func(e *end, m *message, in *engine.Incoming) {
		if onlyThePool || w.OneIn(2) {
			e.nestedCall(context.Background(), plain(4000))
		}
		e.reply(m, in, plain(4000))
	}}
	var calls []*message
	for _, e := range []*end{s.connect(role{serve: replyWith(4000)}, server), s.connect(role{serve: replyWith(4000)}, server)} {
		calls = slices.Concat(calls, e.calls(8, 4000), e.peer().calls(4, 4000))
	}
	w.answered(40*w.trip(), "the flood", calls)
}

// hogAndBystander has one client fill the throttle with slow calls. Another waits for its turn, not for all.
func (w *world) hogAndBystander() {
	s := w.newStage(func(set *settings) {
		set.throttleMessages, set.throttleBytes, set.maxWorkers, set.limits.MaxCalls = 4, 0, pick[int64](w, 2, 64), 64
	})
	throttled := func(o *engine.Options) { onWorkers(o); o.Throttle, o.Handlers = &s.server.throttle, 16 }
	slow, hurry := 3*w.trip(), false
	hog := role{options: throttled, serve: func(e *end, m *message, in *engine.Incoming) {
		if !hurry {
			w.sleep(slow)
		}
		e.reply(m, in, plain(10))
	}}
	bystander := s.connect(role{}, role{options: throttled, serve: replyWith(10)})
	var calls []*message
	for range pick(w, 1, 3) {
		calls = append(calls, s.connect(role{}, hog).calls(24, pick(w, 10, 2000))...)
	}
	w.Run(w.trip())
	w.answered(4*slow, "the bystander's call", bystander.calls(1, pick(w, 10, 2000)))
	hurry = true
	w.answered(slow+80*w.trip(), "the hogs' calls", calls)
}

// queueOfSenders has senders of all sizes wait for a queue of one.
func (w *world) queueOfSenders() {
	s := w.newStage(func(*settings) {})
	e := s.connect(role{options: func(o *engine.Options) { o.SendQueue = 1 }}, role{serve: replyWith(10)})
	var calls []*message
	for range 12 {
		calls = append(calls, e.calls(1, pick(w, 10, 4000))...)
		w.Run(w.UpTo(w.latency))
	}
	w.answered(12*w.trip(), "the queue", calls)
	w.require(slices.Equal(calls, e.sent), "senders pass each other")
}

// urgentPasses fills the calls and the queue of a messenger.
func (w *world) urgentPasses() {
	s := w.newStage(func(set *settings) {
		set.limits.MaxCalls, set.maxHandlers, set.maxWorkers, set.throttleMessages, set.throttleBytes = 2, 16, 16, 16, 0
		set.cfg.MaxWindow, set.cfg.WindowMemory = 1<<20, 1<<24
	})
	s.messenger = true
	var alarm *message
	e := s.connect(role{options: func(o *engine.Options) { o.SendQueue = 2 }}, role{serve: func(e *end, m *message, in *engine.Incoming) {
		if m.kind == wire.TypeCall {
			w.Block(func() bool { return alarm != nil && alarm.started })
			e.reply(m, in, plain(10))
		}
	}})
	calls := e.calls(8, 10)
	w.Run(w.trip())
	alarm = e.newMessage(context.Background(), wire.TypeSend, plain(10))
	alarm.priority = urgent
	e.submit(alarm)
	w.within(w.trip(), "the urgent message", func() bool { return alarm.started })
	w.answered(8*w.trip(), "the calls", calls)
}

// stalledClients has some take no reply. They cost a bounded amount, stop nobody else, and lose nothing.
func (w *world) stalledClients() {
	const handlers, size = 2, 3000
	s := w.newStage(func(set *settings) {
		set.limits.MaxCalls, set.limits.ReplyBytes, set.limits.MaxHeld, set.maxHandlers = 64, 8000, 4000, handlers
		set.cfg.Window, set.cfg.MaxWindow, set.cfg.WindowMemory = 2000, 8000, 1<<20
	})
	server := role{options: func(o *engine.Options) { o.Throttle = &s.server.throttle }, serve: replyWith(size)}
	var stalled []*end
	var calls []*message
	for range 3 {
		e := s.connect(role{hoards: true}, server)
		stalled, calls = append(stalled, e), append(calls, e.calls(16, pick(w, 10, 2000))...)
	}
	bystander := s.connect(role{}, server)
	for range 3 {
		w.answered(12*w.trip(), "the bystander's call", bystander.calls(1, pick(w, 10, 2000)))
	}
	for _, e := range stalled {
		held := session.Inspect(e.peer().s).Replies.QueuedBytes
		w.require(held <= s.server.limits.ReplyBytes+2*handlers*maxCost, "the server holds %d bytes of replies for %v", held, e)
		e.role.hoards = false
	}
	w.answered(48*w.trip(), "the stalled clients' calls", calls)
}

// handlersMeet has as many handlers as may run wait for each other.
func (w *world) handlersMeet() {
	handlers, size, arrived := 2+w.Rand.IntN(14), pick(w, 10, 250, 2000), 0
	s := w.newStage(func(set *settings) {
		set.maxHandlers, set.maxWorkers, set.throttleMessages, set.throttleBytes = handlers, int64(handlers), int64(handlers), 0
		set.limits.MaxCalls, set.limits.MaxHeld, set.pool = handlers, 1<<20, 512<<10
		set.cfg.MaxWindow, set.cfg.WindowMemory = 1<<20, 1<<24
	})
	e := s.connect(role{}, role{options: onWorkers, serve: func(e *end, m *message, in *engine.Incoming) {
		arrived++
		w.Block(func() bool { return arrived == handlers })
		e.reply(m, in, plain(10))
	}})
	w.answered(time.Duration(handlers)*w.trip(), "the meeting", e.calls(handlers, size))
}

// warmCalls wants large calls and replies on a byte stream to need no grant.
func (w *world) warmCalls() {
	connections := pick(w, 1, 1, 2)
	s := w.newStage(func(set *settings) {
		set.pool, set.limits.MaxHeld, set.throttleBytes = 512<<10, 64000, 0
		if connections > 1 {
			set.cfg.ChunkSize = 8000 // what is larger may be faster in pieces
		}
	})
	inPool := func(o *engine.Options) { o.Place = false }
	e := s.connectTo(0, connections, role{options: inPool}, role{options: inPool, serve: replyWith(4000)})
	w.answered(w.trip(), "the first call", e.calls(1, 4000))
	waits := func() int { return w.Counts["grants"] + w.Counts["asks"] }
	before := waits()
	for range 3 {
		w.Run(w.trip())
		w.answered(w.trip(), "a warm call", e.calls(1, 4000))
	}
	w.require(waits() == before, "warm calls wait for %d grants or asks", waits()-before)
}
