package engine

import (
	"github.com/goxio/goxio/internal/chain"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// This file takes in a run of simple messages, and asks once for the run what is otherwise
// asked for each. Whatever is out of the ordinary goes on to Arrive.

// A Run is what a carrier says, and learns, of simple messages that have one type and follow each other.
type Run struct {
	Frames  wire.Frame // it starts them, and NewRun leaves what follows it
	Seq     uint64     // the number that comes next
	Credit  int64      // what is left of the window, which the last message may overdraw
	MaxSize int64
	Checked bool

	Largest int    // of the messages' sizes
	Details uint32 // zero if all of theirs are
}

// NewRun is New for each message of a run, which it reads and appends to the carrier's list.
// It returns nil if there is none.
func (b *Inbox) NewRun(c Carrier, run *Run, held *chain.List[Incoming]) (first *Incoming) {
	t, frames := run.Frames.Type(), run.Frames
	for ; frames.IsSimple(t) && frames.Seq() == run.Seq && run.Credit > 0 && int64(frames.BodySize()) <= run.MaxSize; run.Seq++ {
		in := b.x.spareIncoming()
		in.Arrival = Arrival{}
		in.Type, in.Seq, in.Slot, in.Detail, in.Cost = t, run.Seq, frames.Slot(), frames.Detail(), frames.Cost()
		in.Since, in.Checked, in.Ready, in.inPlace, in.refs = b.since, run.Checked, true, true, 1
		in.Size, in.sums[0] = frames.SimpleSegment()
		run.Credit -= in.Cost
		run.Largest = max(run.Largest, in.Size)
		run.Details |= in.Detail

		header, data, rest := frames.Simple()
		in.Data, in.Sums = in.segments[:frames.Segments()], in.sums[:frames.Segments()]
		in.Carrier, in.Header, in.segments[0] = c, header, mempool.Segment{Bytes: data}
		frames = rest
		if held.Push(&in.Held, in); first == nil {
			first = in
		}
	}
	run.Frames = frames
	return first
}

// ArriveRun is Open and Arrive for the messages from NewRun. It stops at one that Open rejects.
// answered is the highest number of a request that they reply to, or 0.
func (b *Inbox) ArriveRun(in *Incoming) (answered uint64, rejected *Incoming, err error) {
	x, o := b.x, &b.x.Out
	switch o.heard = true; {
	case x.Lasting() || b.replies.messages.Len() > 0:
	case in.Type == wire.TypeReply:
		in, answered = o.answerRun(in)
	case x.opts.Inline:
		in = b.startRun(in)
	}
	for next := in; next != nil; {
		in, next = next, next.Held.Next()
		if err := b.Open(in); err != nil {
			return answered, in, err
		}
		if in.Type != wire.TypeReply {
			b.Arrive(in)
			continue
		}
		c := o.calls.bySlot(in.Slot, in.Detail)
		if c != nil {
			answered = max(answered, c.seq)
		}
		if b.replies.messages.Len() > 0 {
			b.Arrive(in)
			continue
		}
		in.start()
		o.answer(c, in)
	}
	return answered, nil, nil
}

// startRun starts the requests that need only a place in the next batch of inline code, and returns the rest.
func (b *Inbox) startRun(in *Incoming) (rest *Incoming) {
	x, d := b.x, &b.x.Dispatch
	if b.requests.gate.Throttle() != nil || b.discarding != nil || b.requests.messages.Len() > 0 {
		return in
	}
	awaitReplies, room := in.awaitsReply(), min(d.maxInline-d.inlineRequests, x.replies.surelyAllows())
	var count, bytes int
	for ; in != nil && count < room; in = in.Held.Next() {
		in.started, count, bytes = true, count+1, bytes+in.Size
		d.addTask(in)
	}
	if d.inlineRequests += count; awaitReplies {
		x.replies.unanswered += count
	}
	x.countTraffic(count, bytes)
	return in
}

// answerRun is answer for the replies that go to a callback, and returns the rest.
func (o *Outbox) answerRun(in *Incoming) (rest *Incoming, answered uint64) {
	var count, bytes int
	for ; in != nil; in = in.Held.Next() {
		c := o.calls.bySlot(in.Slot, in.Detail)
		if c == nil || c.callback == nil || c.kind != wire.TypeCall {
			break
		}
		in.started, count, bytes, answered = true, count+1, bytes+in.Size, max(answered, c.seq)
		o.x.Dispatch.addTask(in).callback = c.callback
		o.calls.close(c)
		c.carried = false
		o.vacate(c)
	}
	if count > 0 {
		o.x.countTraffic(count, bytes)
		o.countLetGo(count)
	}
	return in, answered
}

// finishRun finishes the first tasks, for as long as their messages came in a row and need only
// be recycled. It returns how many those are.
func (d *Dispatcher) finishRun(tasks []task) (count int) {
	var last *Incoming
	var cost int64
	for ; count < len(tasks); count++ {
		t := &tasks[count]
		in := t.in
		if in == nil || t.result != taken || last != nil && !last.Held.Precedes(&in.Held) ||
			in.refs > 1 || in.hasExtras || in.borrowed != nil || in.awaitsReply() {
			break
		}
		if t.callback == nil {
			d.inlineRequests--
		} else {
			t.callback = nil
		}
		last, cost = in, cost+in.Cost
		in.recycle()
	}
	if last != nil {
		last.Carrier.Released(tasks[0].in, last, cost)
	}
	return count
}
