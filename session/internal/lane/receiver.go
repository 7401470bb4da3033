package lane

import (
	"context"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/chain"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

var errCallerLeft = fmt.Errorf("the caller gave up: %w", context.Canceled)

// A receiver is the receiving half of a lane.
type receiver struct {
	// pending has every arrival from the first that is not whole on. Its numbers are the lane's.
	pending      ring.Ring[*arrival]
	toldComplete uint64
	credit

	held       chain.List[engine.Incoming] // every arrival until its last release, in order
	unfinished *engine.Incoming            // none before it is
	holding    bool                        // the inbox gets nothing yet
	withheld   *engine.Incoming            // the first that it has not got

	grants  []uint64 // to be written, or declined
	awaited int      // granted, and not yet arrived
	spare   []*arrival
}

// complete returns what an ack may claim.
func (l *receiver) complete() uint64 { return l.pending.First() - 1 }

func (l *receiver) handled() uint64 {
	for l.unfinished != nil && l.unfinished.Finished() {
		l.unfinished = l.unfinished.Held.Next()
	}
	if l.unfinished == nil {
		return l.pending.Last()
	}
	return l.unfinished.Seq - 1
}

func (l *receiver) shrink() {
	if l.spare = nil; l.pending.Len() == 0 {
		l.pending.Reset(l.pending.Last())
	}
}

// Hold keeps requests from the inbox until Admit.
func (p *Pair) Hold() { p.in[Requests].holding = true }

// Admit ends Hold.
func (p *Pair) Admit() {
	l := &p.in[Requests]
	for l.holding = false; l.withheld != nil; {
		in := l.withheld
		if err := p.x.In.Open(in); err != nil {
			p.session.Fail(err)
			return
		}
		l.withheld = in.Held.Next()
		p.x.In.Arrive(in)
	}
}

// discardWithheld drops those after number seq.
func (l *receiver) discardWithheld(seq uint64) {
	for in := l.withheld; in != nil; {
		next := in.Held.Next()
		if in.Seq > seq {
			in.Discard()
		}
		in = next
	}
}

// Released implements engine.Carrier.
func (p *Pair) Released(first, last *engine.Incoming, cost int64) {
	l := &p.in[laneOfType(first.Type)]
	// One that was discarded while Place had it shares its number with its replay.
	if in := l.unfinished; in == first || in != nil && in.Started() && in.Seq > first.Seq && in.Seq <= last.Seq {
		l.unfinished = last.Held.Next()
	}
	if l.withheld == first { // it never started, and so goes alone
		l.withheld = last.Held.Next()
	}
	l.held.Cut(&first.Held, &last.Held)
	l.taken -= cost
}

// An Input is one call of Stream.Receive.
type Input struct {
	Turn    *core.Turn
	InPlace bool      // messages may stay in the read buffer
	now     core.Time // read once, if a message has a deadline
}

// ReceiveMessage takes a message's frame. Unless it fails, it takes over the reference to loan.
func (p *Pair) ReceiveMessage(f wire.Frame, loan *mempool.Buffer, input *Input) error {
	t := f.Type()
	l := &p.in[laneOfType(t)]
	if f.Seq() != l.pending.Last()+1 {
		return wire.Violation("%s number %d follows number %d", t, f.Seq(), l.pending.Last())
	}
	if l.used >= l.toldLimit {
		return wire.Violation("%s number %d is beyond the window", t, f.Seq())
	}
	in := p.x.In.New(p)
	in.Seq, in.Type, in.Slot, in.Detail, in.Cost, in.Checked = f.Seq(), t, f.Slot(), f.Detail(), f.Cost(), p.conn.Link.Checksums
	a := p.describe(l, in, f, loan, input.Turn)
	if int64(in.Size) > p.cfg.MaxMessage || a != nil && in.Size == 0 {
		return fmt.Errorf("%w: %w: %d bytes, limit %d", wire.ErrProtocol, core.ErrTooLarge, in.Size, p.cfg.MaxMessage)
	}
	if loan != nil {
		in.SetBuffer(loan)
		p.acks.need = ackNow
	}
	if p.prepare(in, input); in.Large || l.holding {
		in.MoveOut()
	}
	if p.log.On() {
		p.conn.Log.Trace("message received", append(messageFields(t, in.Seq, len(in.Header), len(in.Data), in.Size),
			zap.Bool("announced", a != nil), zap.Bool("lent", loan != nil))...)
	}
	l.enter(in, a)
	p.impliedAck(in)
	p.handOn(l, in)
	return nil
}

// prepare gives an arrival what depends on its read: a copy if it cannot stay there, and its deadline.
func (p *Pair) prepare(in *engine.Incoming, input *Input) {
	if !input.InPlace {
		in.MoveOut()
	}
	if in.Type == wire.TypeReply || in.Detail == 0 {
		return
	}
	if input.now == 0 {
		input.now = p.cfg.Host.Now()
	}
	in.Deadline = input.now + time.Duration(in.Detail)*time.Millisecond
}

// ReceiveSimple is the common case of ReceiveMessage: runs of simple messages, with nothing
// before them still to come. It returns the frames from the first that is anything else.
func (p *Pair) ReceiveSimple(frames wire.Frame, input *Input) (rest []byte) {
	if !p.attached || p.closing || p.in[Requests].holding || p.log.On() {
		return frames
	}
	for len(frames) > 0 && frames.Type().IsMessage() {
		t, l := frames.Type(), &p.in[laneOfType(frames.Type())]
		if l.pending.Len() > 0 {
			break
		}
		var run engine.Run
		credit := l.toldLimit - l.used
		run.Frames, run.Seq, run.Credit = frames, l.pending.First(), credit
		run.MaxSize, run.Checked = p.cfg.MaxMessage, p.conn.Link.Checksums
		first := p.x.In.NewRun(p, &run, &l.held)
		if frames = run.Frames; first == nil {
			break
		}
		l.count(first, credit-run.Credit)
		l.pending.PassTo(run.Seq)
		if input.Turn.Messages += int(run.Seq - first.Seq); t == wire.TypeSend || run.Largest >= engine.CopyBelow {
			p.acks.need = max(p.acks.need, ackReminded)
		}
		if t != wire.TypeReply {
			p.slotReused(first) // the others leave it to an ack: calls that come together seldom reuse slots in order
		}
		if !input.InPlace || t != wire.TypeReply && run.Details != 0 {
			for in := first; in != nil; in = in.Held.Next() {
				p.prepare(in, input)
			}
		}
		answered, rejected, err := p.x.In.ArriveRun(first)
		if answered != 0 {
			p.answered(answered)
		}
		if err != nil {
			p.reject(l, rejected, err)
			break
		}
	}
	return frames
}

// count is for first and those that follow it in held.
func (l *receiver) count(first *engine.Incoming, cost int64) {
	if l.used, l.taken = l.used+cost, l.taken+cost; l.unfinished == nil {
		l.unfinished = first
	}
}

// enter counts an arrival. a is nil for one that is whole.
func (l *receiver) enter(in *engine.Incoming, a *arrival) {
	l.held.Push(&in.Held, in)
	l.count(in, in.Cost)
	if in.Ready = a == nil && l.pending.Len() == 0; in.Ready {
		l.pending.PassTo(in.Seq + 1)
		return
	}
	if a == nil {
		a = l.newArrival()
		a.whole = true
	}
	a.in = in
	l.pending.Push(a)
}

func (p *Pair) handOn(l *receiver, in *engine.Incoming) {
	if l.holding {
		if l.withheld == nil {
			l.withheld = in
		}
	} else if err := p.x.In.Open(in); err == nil {
		p.x.In.Arrive(in)
	} else {
		p.reject(l, in, err)
	}
}

func (p *Pair) reject(l *receiver, in *engine.Incoming, cause error) {
	in.MoveOut()
	l.withheld = in // so that it is discarded
	p.session.Fail(cause)
}

// describe takes the flags and parts of a message of any shape. It returns nil unless that is announced.
func (p *Pair) describe(l *receiver, in *engine.Incoming, f wire.Frame, loan *mempool.Buffer, turn *core.Turn) (a *arrival) {
	if f.Has(wire.FlagAnnounced) {
		a = l.newArrival()
		a.eager, a.settles = p.conn.Link.Eager && f.Has(wire.FlagEager), p.acks.settles
		turn.Yield = turn.Yield || a.eager // it must be admitted before its first chunk is read
	}
	in.Large, in.Void, in.Failed, in.Header = a != nil || loan != nil, f.Has(wire.FlagVoid), f.Has(wire.FlagFailed), f.Header()
	in.HasMetadata = f.Has(wire.FlagMetadata) && in.Type != wire.TypeReply
	body, count, size := f[f.HeadSize():], f.Segments(), 0
	for i := range count {
		var sum uint32
		var segment mempool.Segment
		switch size, sum = f.Segment(i); {
		case a != nil:
			a.sizes = append(a.sizes, size)
		case loan != nil && i == count-1:
			segment, in.Checked = loan.Segment(), false
		default:
			segment.Bytes, body = body[:size:size], body[size:]
		}
		in.Data, in.Sums = append(in.Data, segment), append(in.Sums, sum)
		in.Size += size
	}
	if a != nil || loan != nil && !p.mayStay(loan) {
		in.Room = p.room(in.Size, size)
	}
	return a
}

// ReceiveSignal takes any frame of the lanes that is not a message.
func (p *Pair) ReceiveSignal(f wire.Frame) error {
	switch f.Type() {
	case wire.TypeAck:
		return p.receiveAck(f)
	case wire.TypeChunk:
		return p.receiveChunk(f)
	case wire.TypeGrant:
		return p.receiveGrant(f)
	case wire.TypeYield:
		return p.receiveYield(f)
	case wire.TypeCancel:
		p.receiveCancel(f.Word(0), f.Has(wire.FlagFailed))
	case wire.TypeWant:
		l := &p.in[laneOf(f)]
		l.starved, l.grown = true, false
	case wire.TypeProbe:
		p.receiveProbe(f.Word(0))
	default:
		return wire.Violation("unexpected %s frame", f.Type())
	}
	return nil
}

func (p *Pair) receiveCancel(seq uint64, expired bool) {
	p.conn.Log.Trace("cancel received", zap.Uint64("seq", seq))
	l := &p.in[Requests]
	in := l.unfinished
	for in != nil && in.Seq < seq {
		in = in.Held.Next()
	}
	switch {
	case in == nil || in.Seq != seq || in.Finished():
	case !in.Started():
		p.Unwanted(in)
		in.Cancel(errCallerLeft)
	case expired && in.Deadline != 0:
		in.Expire() // its context is about to end by itself, with the right error
	default:
		in.Cancel(errCallerLeft)
	}
}

// truncate forgets what the peer will send again. The inbox drops those that it has.
func (p *Pair) truncate(l *receiver) {
	for l.pending.Len() > 0 {
		a := l.pending.PopLast()
		if a.placed && !a.revoking {
			p.conn.Channel.Abandon(a.target, nil)
		}
		a.in = nil
	}
	l.discardWithheld(l.complete())
	l.grants, l.awaited = l.grants[:0], 0
}
