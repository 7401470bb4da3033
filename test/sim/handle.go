package sim

import (
	"context"
	"time"
	"unsafe"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/test/sim/virtual"
)

// Inline is package xio's inline handler, or the messenger's Fast.
func (e *end) Inline(in *engine.Incoming) bool {
	w, m := e.w, e.checkRequest(in, true)
	w.require(!e.inline, "inline handlers of %v overlap", e)
	if e.isMessenger() && (e.role != nil || w.OneIn(3)) {
		w.Counts["messages passed on to workers"]++
		return false
	}
	e.inline = true
	e.handle(m, in, false)
	e.inline = false
	return true
}

func (e *end) Handle(in *engine.Incoming) {
	m := e.checkRequest(in, false)
	oneWay := m.kind != wire.TypeCall
	e.w.require(!oneWay || !e.oneWay, "%v is handled out of turn", m)
	e.running++
	e.oneWay = e.oneWay || oneWay
	e.handle(m, in, true)
	e.running--
	e.oneWay = e.oneWay && !oneWay
}

func (e *end) handle(m *message, in *engine.Incoming, mayBlock bool) {
	w := e.w
	w.Counts["messages"]++
	throttled := e.opts.Throttle != nil && !e.rethrottled && !m.answers
	m.started, m.holds = true, 1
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

	if e.role != nil {
		e.role.serve(e, m, in)
		letGo()
		return
	}
	if w.OneIn(6) {
		w.pause(3 * w.latency)
	}
	if mayBlock && w.healedAt == 0 && w.OneIn(12) { // two ends that do this may wait for each other, until it times out
		e.nestedCall(w.NewContext(w.UpTo(50*time.Millisecond), true), w.newContent(usualSize))
	}
	if w.OneIn(4) {
		m.holds++
		in.Ref().Retain()
		e.later(m, in, func() {
			e.answer(m, in)
			w.After(w.UpTo(w.latency), func() {
				letGo()
				in.Ref().Release()
			})
		})
	} else {
		e.answer(m, in)
	}
	if w.OneIn(16) {
		e.send(1)
	}
	letGo()
}

// nestedCall has a handler call its peer, and wait.
func (e *end) nestedCall(ctx context.Context, c content) {
	e.w.Counts["nested calls"]++
	m := e.newMessage(ctx, wire.TypeCall, c)
	e.submit(m)
	e.w.Block(func() bool { return m.concluded })
}

// later runs f after a while. For a call that is going to be cancelled, it may wait to be told of that.
func (e *end) later(m *message, in *engine.Incoming, f func()) {
	w := e.w
	if _, ends := m.ctx.(*virtual.Context); ends {
		ctx := in.Ref().Context()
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
func (e *end) answer(m *message, in *engine.Incoming) {
	w := e.w
	var err error
	switch {
	case m.tid != 0 && !m.answers && (m.kind == wire.TypeSend || w.OneIn(4)):
		e.answerByTid(m, in)
	case (m.tid == 0 || m.answers) && w.OneIn(10):
		return
	case m.kind != wire.TypeCall:
		if w.OneIn(3) {
			m.reply = new(content)
			e.finish(m)
			in.Ref().Finish()
		}
	case w.OneIn(10):
		e.finish(m)
		err = in.Ref().Fail(core.Verdict{Text: "no"})
	case w.OneIn(4) && m.size <= usualSize:
		m.reply = &m.content
		e.finish(m)
		err = in.Ref().Reply(in.Header, in.Data, nil)
	default:
		e.reply(m, in, w.newContent(usualSize))
	}
	w.require(err == nil || e.ending != nil, "the reply to %v fails: %v", m, err)
}

func (e *end) reply(m *message, in *engine.Incoming, reply content) {
	m.reply = &reply
	e.finish(m)
	e.w.lend(m.reply, func(header []byte, data []mempool.Segment) {
		err := in.Ref().Reply(header, data, nil)
		e.w.require(err == nil || e.ending != nil, "the reply to %v fails: %v", m, err)
	})()
}

// answerByTid replies to a one-way message, or sends the answer to a call as a message of its own.
func (e *end) answerByTid(m *message, in *engine.Incoming) {
	a := e.newMessage(context.Background(), wire.TypeSend, e.w.newContent(usualSize))
	if a.tid, a.answers, m.answer = m.tid, true, a; m.kind == wire.TypeCall {
		e.submit(a)
		return
	}
	_, err := e.try(a, func(header []byte, data []mempool.Segment) (bool, error) {
		return true, in.Ref().Reply(header, data, &engine.Op{Type: wire.TypeSend, Class: engine.Answer, Priority: a.priority})
	})
	e.w.require(err == nil || e.ending != nil, "the answer to %v fails: %v", m, err)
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
func (e *end) checkRequest(in *engine.Incoming, inline bool) *message {
	w, peer := e.w, e.peer()
	w.require(peer.peer() == e && len(in.Header) >= labelSize && idOf(in) < len(peer.sent), "%v gets number %d, which nobody sent it", e, in.Seq)
	m := peer.sent[idOf(in)]
	w.record([]byte{byte(e.id), byte(in.Seq)})
	w.require(!m.started && m.seen == (e.opts.Inline && !inline), "%v is handled twice", m)
	w.require(m.kind == in.Type && m.matches(in), "%v arrives changed", m)
	if !m.seen && !m.answers {
		// Workers start calls in order, but race each other from there to the handler.
		races := func(m *message) bool { return m.kind == wire.TypeCall && !inline }
		w.require(races(m) || m.id >= e.reached[m.priority], "%v is handled out of turn", m)
		for _, earlier := range peer.sent[min(e.reached[m.priority], m.id):m.id] {
			w.require(earlier.priority != m.priority || earlier.answers || earlier.mayBeAbandoned() || races(earlier), "%v is lost", earlier)
		}
		e.reached[m.priority] = max(e.reached[m.priority], m.id+1)
	}
	m.seen = true
	if n := len(in.Data); e.opts.Align && n > 0 && len(in.Data[n-1].Bytes) > 0 {
		w.require(uintptr(unsafe.Pointer(&in.Data[n-1].Bytes[0]))%4096 == 0, "%v is not aligned", m)
	}
	return m
}
