package lane

import (
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/wire"
)

// ackEvery is how many messages go unacknowledged before an ack stops waiting for company.
const ackEvery = 64

// maxLoneCall is the size up to which a write for an ack is a fair part of a call's cost. If no
// other request is held, the ack of such a call waits a moment for its reply to stand in.
const maxLoneCall = 128 << 10

// An urgency says when an ack goes out. Small calls and replies acknowledge each other, so the
// ack that ends a run of them waits for the session's next tick.
type urgency uint8

const (
	ackNever    urgency = iota
	ackOnTick           // in a second or so
	ackReminded         // in a few milliseconds
	ackNow
)

// An ack says, for each lane, what has arrived whole and how far the peer may send; and
// through which request the handlers have finished.
type acks struct {
	want urgency // of the ack that is planned
	// need is what the next news will deserve: ackNow if the peer holds a large buffer for us or
	// its queue is full; ackReminded if it holds a small one, or cannot otherwise learn that a
	// message was handled.
	need        urgency
	toldHandled uint64
	probed      uint64 // the peer waits for handled to reach this
	probeSent   uint64
	pressed     uint64 // the last request that had begun to arrive when the peer said that its queue is full

	rides      bool // an ack goes with the next write, for which it does not ask
	controlDue bool
	cancels    []cancellation
	settles    uint32 // counts the calls of Settle
}

// Settle implements engine.Carrier. It sends what the peer now needs to hear.
func (p *Pair) Settle(direct bool) {
	if p.acks.settles++; p.conn != nil {
		if !p.ackIsPlanned() {
			p.planAck(direct)
		}
		if p.probeDue() {
			p.Wake(direct)
		}
		if p.attached && p.x.Out.TakePing() {
			p.ping()
		}
	}
	if p.traceWaits(); p.closing && !p.ended {
		p.session.Settled()
	}
}

// ackIsPlanned reports whether planAck would change nothing.
func (p *Pair) ackIsPlanned() bool {
	a := &p.acks
	if a.want == ackNow {
		return !p.in[Requests].starved && !p.in[Replies].starved
	}
	return a.want > ackNever && a.want >= a.need && a.probed == 0 && !p.closing && p.in[Requests].canWait() && p.in[Replies].canWait()
}

func (l *receiver) canWait() bool {
	return !l.starved && l.complete()-l.toldComplete < ackEvery && l.limit()-l.toldLimit <= l.window/4
}

func (p *Pair) planAck(direct bool) {
	a, handled := &p.acks, p.Handled()
	urgent, news := a.need == ackNow || a.probed != 0 && handled >= a.probed, handled != a.toldHandled
	for lane := range p.in {
		l := &p.in[lane]
		if l.starved && p.hungry(lane) {
			p.growWindow(&l.credit)
			urgent = urgent || l.limit() > max(l.used, l.toldLimit)
			p.Touch()
		}
		credit, arrived := l.limit()-l.toldLimit, l.complete()-l.toldComplete
		news = news || credit > 0 || arrived > 0
		if arrived < ackEvery && credit <= l.window/4 {
			continue
		}
		if lane == Replies && p.attached && !p.x.Out.Calling() { // no reply can come before the next request
			a.rides, a.controlDue = true, true
		} else {
			urgent = true
		}
	}
	switch {
	case a.want == ackNow:
	case urgent || news && p.closing:
		p.sendAck(direct)
	case !news:
	case a.need == ackReminded && a.want < ackReminded:
		a.want = ackReminded
		p.conn.Channel.Later()
	case a.want == ackNever:
		a.want = ackOnTick
		p.Touch()
	}
}

func (p *Pair) sendAck(direct bool) {
	p.acks.want = ackNow
	p.sendControl(direct)
}

// Remind answers Channel.Later.
func (p *Pair) Remind() {
	if p.acks.want == ackReminded {
		p.sendAck(false)
	}
}

// impliedAck acts on what a message says about the other lane. A reply acknowledges its
// request; and a request, the reply that last named its slot.
func (p *Pair) impliedAck(in *engine.Incoming) {
	if in.Type == wire.TypeReply {
		p.answered(p.x.Out.CallOf(in))
	} else {
		p.slotReused(in)
	}
	if in.Type == wire.TypeSend || in.Size >= engine.CopyBelow {
		p.acks.need = max(p.acks.need, ackReminded)
	}
}

func (p *Pair) answered(seq uint64) {
	l := &p.out[Requests]
	if l.warm(); seq < l.next {
		p.acknowledge(l, seq)
	}
}

func (p *Pair) slotReused(in *engine.Incoming) {
	if l, seq := &p.out[Replies], p.out[Replies].ring.First(); in.Type != wire.TypeSend && seq < l.next && l.message(seq).Slot == in.Slot {
		p.acknowledge(l, seq)
	}
}

func (p *Pair) writeAck(b *core.Batch) {
	a, in := &p.acks, &p.in
	a.rides = false
	in[Requests].toldComplete, in[Replies].toldComplete = in[Requests].complete(), in[Replies].complete()
	if a.toldHandled, a.want = p.Handled(), ackNever; a.toldHandled >= a.probed {
		a.probed = 0
	}
	if a.need = min(a.need, ackReminded); a.toldHandled == p.Arrived() {
		a.need = ackNever
	}
	p.conn.WriteWords(b, wire.TypeAck, 0, in[Requests].toldComplete, in[Replies].toldComplete, in[Requests].tell(), in[Replies].tell(), a.toldHandled)
	if p.log.On() {
		p.conn.Log.Trace("ack sent", zap.Uint64s("received", []uint64{in[Requests].toldComplete, in[Replies].toldComplete}),
			zap.Int64s("limit", []int64{in[Requests].toldLimit, in[Replies].toldLimit}), zap.Uint64("handled", a.toldHandled))
	}
}

func (p *Pair) receiveAck(f wire.Frame) error {
	if f.Word(0) >= p.out[Requests].next || f.Word(1) >= p.out[Replies].next || f.Word(4) > f.Word(0) {
		return wire.Violation("an ack for messages that were not sent")
	}
	for lane := range p.out {
		l := &p.out[lane]
		p.acknowledge(l, f.Word(lane))
		if limit := int64(f.Word(2 + lane)); limit > l.limit {
			if l.limit = limit; l.wanting {
				l.wanting = false
				p.Wake(false)
			}
		}
	}
	if p.attached {
		p.x.Out.Handled(f.Word(4))
	}
	return nil
}

func (p *Pair) receiveProbe(seq uint64) {
	if seq != 0 {
		p.acks.probed = seq
	} else {
		p.acks.need, p.acks.pressed = ackNow, p.Arrived()
	}
}

// probeDue reports whether the peer must be asked for an ack as soon as the oldest flush can end.
func (p *Pair) probeDue() bool {
	mark := p.x.Out.FlushMark()
	return mark != 0 && mark != p.acks.probeSent && p.attached
}

// ping asks the link for an echo, which waits for no window and no throttle.
func (p *Pair) ping() {
	conn := p.conn
	conn.Channel.Echo(func(time.Duration) {
		p.cfg.Host.Go(func() {
			p.session.Locked(func() {
				if p.conn == conn {
					p.x.Out.Pong()
				}
			})
		})
	})
}
