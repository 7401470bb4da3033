package sim

import (
	"time"
	"unsafe"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/test/sim/virtual"
)

func (e *end) Handle(in *core.Incoming) {
	w, m := e.w, e.checkRequest(in)
	w.Counts["messages"]++
	oneWay, throttled := m.kind != wire.TypeCall, e.opts.Throttle != nil && !e.rethrottled
	m.started, m.holds = true, 1
	e.running++
	e.oneWay = e.oneWay || oneWay
	if m.kind != wire.TypeSend {
		e.unanswered++
	}
	if throttled {
		e.ep.throttled++
	}
	e.checkBounds()
	letGo := func() {
		w.require(m.matches(in), "%v changed while it was held", m)
		if m.holds--; m.holds > 0 {
			return
		}
		if e.finish(m); throttled {
			e.ep.throttled--
		}
	}

	if w.OneIn(6) {
		w.pause(3 * w.latency)
	}
	if w.OneIn(4) {
		m.holds++
		in.Retain()
		e.later(m, in, func() {
			e.answer(m, in)
			w.After(w.UpTo(w.latency), func() {
				letGo()
				in.Release()
			})
		})
	} else {
		e.answer(m, in)
	}
	if w.OneIn(16) {
		e.send(1)
	}
	letGo()
	e.running--
	e.oneWay = e.oneWay && !oneWay
}

// later runs f after a while. For a call that is going to be cancelled, it may wait to be told of that.
func (e *end) later(m *message, in *core.Incoming, f func()) {
	w := e.w
	if _, ends := m.ctx.(*virtual.Context); ends {
		ctx := in.Context()
		due, timed := m.ctx.Deadline()
		seen, told := ctx.Deadline()
		w.require(told == timed && !seen.Before(due), "%v has the deadline %v, and its handler %v", m, due, seen)
		if !timed {
			w.Counts["handlers that wait for a cancel"]++
			w.When(func() bool { return ctx.Err() != nil }, f)
			return
		}
	}
	w.After(w.UpTo(pick(w, w.latency, 5*w.latency, 15*time.Millisecond)), f)
}

// answer replies, echoes, fails, finishes, or leaves it to the last release.
func (e *end) answer(m *message, in *core.Incoming) {
	w := e.w
	var err error
	switch {
	case w.OneIn(10):
		return
	case m.kind != wire.TypeCall:
		if w.OneIn(3) {
			m.reply = new(content)
			e.finish(m)
			in.Finish()
		}
	case w.OneIn(10):
		e.finish(m)
		err = in.Reply([]byte("no"), nil, true)
	case w.OneIn(4) && m.size <= usualSize:
		m.reply = &m.content
		e.finish(m)
		err = in.Reply(in.Header, in.Data, false)
	default:
		reply := w.newContent(usualSize)
		m.reply = &reply
		e.finish(m)
		w.lend(m.reply, func(header []byte, data []mempool.Segment) { err = in.Reply(header, data, false) })
	}
	w.require(err == nil || e.ending != nil, "the reply to %v fails: %v", m, err)
}

func (e *end) finish(m *message) {
	if !m.finished && m.kind != wire.TypeSend {
		e.unanswered--
	}
	m.finished = true
}

func (e *end) Place(_ []byte, size int) *mempool.Buffer {
	w := e.w
	if w.OneIn(4) {
		w.pause(2 * w.latency)
	}
	if e.opts.Align || w.OneIn(3) {
		return nil
	}
	w.Counts["chosen landings"]++
	return w.newBuffer(make([]byte, size), nil)
}

// checkRequest holds promise 2 against a request that is about to be handled, and returns its record.
func (e *end) checkRequest(in *core.Incoming) *message {
	w, peer := e.w, e.peer()
	w.require(peer.peer() == e && in.Seq-1 < uint64(len(peer.sent)), "%v gets number %d, which nobody sent it", e, in.Seq)
	m := peer.sent[in.Seq-1]
	w.record([]byte{byte(e.id), byte(in.Seq)})
	w.require(!m.started, "%v is handled twice", m)
	w.require(m.kind == in.Type && m.matches(in), "%v arrives changed", m)
	// Workers start calls in order, but race each other from there to the handler.
	racing := m.kind == wire.TypeCall && !e.opts.Inline
	w.require(racing || in.Seq > e.lastStarted && !e.oneWay, "%v is handled out of turn", m)
	for ; e.lastStarted < in.Seq; e.lastStarted++ {
		earlier := peer.sent[e.lastStarted]
		w.require(earlier == m || earlier.mayBeAbandoned() || earlier.kind == wire.TypeCall && !e.opts.Inline, "%v is lost", earlier)
	}
	if n := len(in.Data); e.opts.Align && n > 0 && len(in.Data[n-1].Bytes) > 0 {
		w.require(uintptr(unsafe.Pointer(&in.Data[n-1].Bytes[0]))%4096 == 0, "%v is not aligned", m)
	}
	return m
}
