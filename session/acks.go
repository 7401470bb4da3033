package session

import (
	"slices"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
)

// ackEvery is how many messages go unacknowledged before an ack stops waiting for company.
const ackEvery = 64

// An ack says, for each lane, what has arrived whole and how far the peer may send; and
// through which request the handlers have finished. A reply also acknowledges its request.
type acks struct {
	controlDue  bool
	ackDue      bool
	ackSoon     bool // the peer holds a large buffer for us, or its queue is full
	ackShortly  bool // it holds a small one, or cannot otherwise learn that a message was handled
	ackOnTick   bool
	toldHandled uint64
	probed      uint64 // the peer waits for handled to reach this

	peerHandled uint64
	lastOneWay  uint64
	flushes     []*core.Waiter // in order of Seq
	probeSent   uint64
}

// settle sends what the peer now needs to hear, and closes what has drained.
func (s *machine) settle(direct bool) {
	c := s.conn
	if c == nil {
		if s.graceOver && s.ended == nil && s.quiet() {
			s.checkOutage(s.cfg.Host.Now())
		}
		return
	}
	if !s.ackDue {
		handled := s.handled()
		urgent, news := s.ackSoon || s.probed != 0 && handled >= s.probed, handled != s.toldHandled
		for lane := range s.in {
			l := &s.in[lane]
			if l.starved && l.queue.Len() == 0 {
				s.growWindow(l)
			}
			credit, arrived := l.limit()-l.toldLimit, l.complete-l.toldComplete
			news = news || credit > 0 || arrived > 0
			urgent = urgent || arrived >= ackEvery || credit > l.window/4 || credit > 0 && l.starved && l.queue.Len() == 0
		}
		if urgent || news && s.refusal != nil {
			s.ackDue = true
			s.sendControl(direct)
		} else if news {
			s.ackEventually()
		}
	}
	if c.finPending {
		c.checkDrained()
	}
}

// ackEventually is for news that is not urgent. Small calls and replies acknowledge each
// other, so the ack that ends a run of them waits for the session's next tick.
func (s *machine) ackEventually() {
	if c := s.conn; !s.ackShortly {
		s.ackOnTick = true
		s.touch()
	} else if !c.lingering {
		c.lingering = true
		c.ch.Later()
	}
}

// impliedAck acts on what a message says about the other lane. A reply acknowledges its
// request; and a request, the reply that last named its slot.
func (s *machine) impliedAck(in *incoming) {
	switch l := &s.out[replies]; in.Type {
	case wire.TypeReply:
		if c := s.callFor(in); c != nil && c.seq < s.out[requests].next {
			s.acknowledge(&s.out[requests], c.seq)
		}
	case wire.TypeCall, wire.TypeReceipt:
		if seq := l.ring.First(); seq < l.next && (*l.ring.At(seq)).Slot == in.slot {
			s.acknowledge(l, seq)
		}
	}
	if in.Type == wire.TypeSend || in.size >= copyBelow {
		s.ackShortly = true
	}
}

func (c *connection) Linger() {
	s := c.s
	s.mu.Lock()
	defer s.unlock()
	if c.lingering = false; c == s.conn {
		s.ackDue = true
		s.sendControl(false)
	}
}

// position starts this end's windows afresh, and says where it stands.
func (s *machine) position() (p wire.Position) {
	for lane := range s.in {
		l := &s.in[lane]
		l.used, l.starved = 0, false
		l.toldLimit, l.toldComplete = max(l.limit(), 0), l.complete
		p.Received[lane], p.Credit[lane] = l.complete, uint64(l.toldLimit)
	}
	p.Handled = s.handled()
	s.toldHandled, s.probed, s.ackDue, s.ackSoon = p.Handled, 0, false, false
	s.controlDue = true // for a probe
	return p
}

func (c *connection) writeAck(b *core.Batch) {
	s := c.s
	for lane := range s.in {
		l := &s.in[lane]
		if limit := l.limit(); limit > l.toldLimit {
			l.toldLimit, l.starved = limit, false
		}
		l.toldComplete = l.complete
	}
	if s.toldHandled, s.ackDue, s.ackSoon = s.handled(), false, false; s.toldHandled >= s.probed {
		s.probed = 0
	}
	in := &s.in
	s.ackShortly, s.ackOnTick = s.ackShortly && s.toldHandled < in[requests].queue.Last(), false
	c.writeWords(b, wire.TypeAck, 0, in[requests].complete, in[replies].complete,
		uint64(in[requests].toldLimit), uint64(in[replies].toldLimit), s.toldHandled)
	if s.log.On() {
		c.log.Trace("ack sent", zap.Uint64s("received", []uint64{in[requests].complete, in[replies].complete}),
			zap.Int64s("limit", []int64{in[requests].toldLimit, in[replies].toldLimit}), zap.Uint64("handled", s.toldHandled))
	}
}

func (s *machine) receiveAck(f wire.Frame) error {
	if f.Word(0) >= s.out[requests].next || f.Word(1) >= s.out[replies].next || f.Word(4) > f.Word(0) {
		return wire.Violation("an ack for messages that were not sent")
	}
	for lane := range s.out {
		l := &s.out[lane]
		s.acknowledge(l, f.Word(lane))
		if limit := int64(f.Word(2 + lane)); limit > l.limit {
			if l.limit, l.wanting = limit, false; l.next <= l.ring.Last() {
				s.wake(false)
			}
		}
	}
	s.peerHandledThrough(f.Word(4))
	return nil
}

func (s *machine) Flush(w *core.Waiter) {
	s.mu.Lock()
	defer s.unlock()
	w.Seq = s.out[requests].ring.Last()
	s.flushes = append(s.flushes, w)
	if s.ended != nil {
		s.endFlushes()
	} else if s.peerHandledThrough(0); len(s.flushes) > 0 {
		s.sendControl(true)
	}
}

// writeProbe asks for an ack as soon as the oldest flush can end.
func (c *connection) writeProbe(b *core.Batch) {
	if s := c.s; len(s.flushes) > 0 && s.flushes[0].Seq != s.probeSent {
		s.probeSent = s.flushes[0].Seq
		c.writeWords(b, wire.TypeProbe, 0, s.probeSent)
	}
}

func (s *machine) peerHandledThrough(seq uint64) {
	s.peerHandled = max(s.peerHandled, seq)
	done := 0
	for ; done < len(s.flushes) && s.flushes[done].Seq <= s.peerHandled; done++ {
		s.flushes[done].Done <- struct{}{}
	}
	if done > 0 {
		if s.flushes = slices.Delete(s.flushes, 0, done); len(s.flushes) > 0 {
			s.sendControl(false)
		}
	}
}

func (s *machine) endFlushes() {
	for _, w := range s.flushes {
		if w.Seq > s.peerHandled {
			w.Err = s.ending.Loss
		}
		w.Done <- struct{}{}
	}
	s.flushes = nil
}

// loss returns nil if the peer is known to have handled every request whose sender still
// cares, and otherwise the outcome that fits them all.
func (s *machine) loss() func(cause error) error {
	l := &s.out[requests]
	// Only the ring can hold a message that never went out whole.
	exposed := func(seq uint64) bool { return !l.ring.Has(seq) || (*l.ring.At(seq)).exposed }
	var outcome func(error) error
	for _, c := range s.slots {
		if c.seq != 0 && !c.abandoned {
			if outcome = core.NotSent; exposed(c.seq) {
				return core.Unknown
			}
		}
	}
	for seq := s.peerHandled + 1; seq <= s.lastOneWay; seq++ {
		if outcome = core.NotSent; exposed(seq) {
			return core.Unknown
		}
	}
	return outcome
}
