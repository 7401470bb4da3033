package session

import (
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// A receiver is the receiving half of a lane. A message starts once it, and all before
// it, are both admitted and whole.
type receiver struct {
	queue        ring.Ring[*incoming] // arrived, and not yet started
	admitted     uint64
	complete     uint64 // what an ack may claim
	toldComplete uint64
	credit
	grewAt   int64
	heldNote heldNote

	large   budget.Usage // of payloads that no throttle counts
	grants  []uint64     // to be written
	awaited int          // granted, and not yet arrived
	waits   *waits
}

// startable returns the next message to start, or nil.
func (l *receiver) startable() *incoming {
	if seq := l.queue.First(); seq <= l.admitted && seq <= l.complete {
		return *l.queue.At(seq)
	}
	return nil
}

func (l *receiver) advanceComplete() {
	for l.complete < l.queue.Last() && (*l.queue.At(l.complete + 1)).whole {
		l.complete++
	}
}

func (c *connection) Receive(frames []byte, loan *mempool.Buffer, turn *core.Turn) (err error) {
	s := c.s
	s.mu.Lock()
	s.touch()
	s.woken = 0
	// While this goroutine dispatches, messages can stay in its read buffer.
	inPlace := turn.MayRun && !s.dispatching
	fresh := [2]uint64{s.in[requests].queue.Last() + 1, s.in[replies].queue.Last() + 1}
	for len(frames) > 0 && err == nil {
		f := wire.Frame(frames)
		frames = frames[min(f.Size(), len(frames)):] // a chunk comes without its body
		switch t := f.Type(); {
		case c != s.conn || t >= wire.TypeAuth:
			err = c.control(f)
		case t.IsMessage():
			turn.Messages++
			if err = s.receiveMessage(f, loan, inPlace); err == nil {
				loan = nil
			}
		default:
			err = s.receiveSignal(f)
		}
	}
	if loan != nil {
		loan.Release()
	}
	s.deliver(turn, inPlace)
	for lane := range s.in {
		queue := &s.in[lane].queue
		for seq := max(fresh[lane], queue.First()); inPlace && seq <= queue.Last(); seq++ {
			(*queue.At(seq)).moveOut()
		}
	}
	s.unlock()
	return err
}

func (s *machine) receiveSignal(f wire.Frame) error {
	switch f.Type() {
	case wire.TypeAck:
		return s.receiveAck(f)
	case wire.TypeRemote:
		return s.receiveRemote(f)
	case wire.TypeChunk:
		if f.Has(wire.FlagRemote) {
			return s.receiveRemoteChunk(f)
		}
		return s.receiveChunk(f)
	case wire.TypeGrant:
		return s.receiveGrant(f)
	case wire.TypeYield:
		return s.receiveYield(f)
	case wire.TypeCancel:
		s.receiveCancel(f.Word(0), f.Has(wire.FlagFailed))
	case wire.TypeWant:
		s.in[laneOf(f)].starved = true
	case wire.TypeProbe:
		if seq := f.Word(0); seq != 0 {
			s.probed = seq
		} else {
			s.ackSoon = true
		}
	default:
		return wire.Violation("unexpected %s frame", f.Type())
	}
	return nil
}

func (s *machine) receiveMessage(f wire.Frame, loan *mempool.Buffer, inPlace bool) error {
	t, lane := f.Type(), requests
	if t == wire.TypeReply {
		lane = replies
	}
	l := &s.in[lane]
	if f.Seq() != l.queue.Last()+1 {
		return wire.Violation("%s number %d follows number %d", t, f.Seq(), l.queue.Last())
	}
	if s.peerClosing && lane == requests && f.Seq() > s.peerLast {
		return wire.Violation("%s number %d follows the FIN", t, f.Seq())
	}
	if l.used >= l.toldLimit {
		return wire.Violation("%s number %d is beyond the window", t, f.Seq())
	}
	in := s.newIncoming(f, loan)
	if int64(in.size) > s.cfg.MaxMessage || in.announced && in.size == 0 {
		return fmt.Errorf("%w: %w: %d bytes, limit %d", wire.ErrProtocol, core.ErrTooLarge, in.size, s.cfg.MaxMessage)
	}
	in.lane = l
	l.used += in.cost
	l.held += in.cost
	s.heard = true
	if s.impliedAck(in); lane == requests && in.detail != 0 {
		in.deadline = s.cfg.Host.Now() + time.Duration(in.detail)*time.Millisecond
	}
	if loan != nil {
		s.ackSoon = true
	}
	if !inPlace || in.announced || lane == requests && !s.opts.Inline || s.opts.Align {
		in.moveOut()
	}
	if s.log.On() {
		s.conn.log.Trace("message received", append(messageFields(t, in.Seq, len(in.Header), len(in.Data), in.size),
			zap.Bool("announced", in.announced), zap.Bool("lent", loan != nil))...)
	}
	if in.whole && l.complete+1 == in.Seq {
		l.complete++
	}
	// A small reply with nothing ahead of it needs no admission, and so no queue.
	if lane == replies && !in.extras && l.queue.Len() == 0 {
		l.queue.Pass()
		l.admitted++
		s.answer(in)
	} else {
		l.queue.Push(in)
	}
	return nil
}

func (s *machine) receiveCancel(seq uint64, expired bool) {
	s.conn.log.Trace("cancel received", zap.Uint64("seq", seq))
	if l := &s.in[requests]; l.queue.Has(seq) {
		s.voidIncoming(l, *l.queue.At(seq))
		return
	}
	for in := s.oldest; in != nil && in.Seq <= seq; in = in.newer {
		// A context with the same deadline is about to end by itself, with the right error.
		if in.Seq == seq && (!expired || in.deadline == 0) {
			in.cancel(errCallerLeft)
		}
	}
}

// voidIncoming turns a queued message into a tombstone. The peer sends no more of it.
func (s *machine) voidIncoming(l *receiver, in *incoming) {
	if in.Seq == l.admitted+1 {
		l.stopWaiting()
	}
	if in.placed && !in.revoking {
		s.conn.link.Placer.Revoke(in.target, func() {})
	}
	in.stopAwaiting()
	in.dropPayload()
	in.void, in.whole, s.ackSoon = true, true, true
	l.advanceComplete()
}

// dropUnacknowledged forgets what the peer will send again.
func (s *machine) dropUnacknowledged() {
	for lane := range s.in {
		l := &s.in[lane]
		if l.admitted >= l.complete {
			l.stopWaiting()
			l.admitted = l.complete
		}
		for l.queue.Last() > l.complete {
			in := l.queue.PopLast()
			if in.placed && !in.revoking {
				s.conn.ch.Abandon(in.target, nil)
			}
			in.discard()
		}
		l.grants = l.grants[:0]
	}
}

// salvageReplies ends the calls whose replies arrived whole before the session ended.
func (s *machine) salvageReplies() {
	l := &s.in[replies]
	for l.stopWaiting(); l.queue.Len() > 0; {
		in := l.queue.Pop()
		if in.Seq > l.admitted && in.loan != nil && in.untrusted {
			in.copyLoan(mempool.Wrap(make([]byte, in.size), nil), 0)
		}
		s.answer(in)
	}
	l.admitted = l.complete
}

func (s *machine) dropIncoming() {
	l := &s.in[requests]
	for l.stopWaiting(); l.queue.Len() > 0; {
		l.queue.PopLast().discard()
	}
	l.admitted, l.complete = l.queue.Last(), l.queue.Last()
	s.spareIn = nil
}
