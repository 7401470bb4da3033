package engine

import (
	"context"
	"errors"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

const textRefused = "the reply was refused: "

var (
	errReleased = errors.New("the message was released: Retain it to answer after its handler has returned")
	errOneWay   = errors.New("a one-way message takes no reply")
	errAnswered = errors.New("the call already has its reply")

	textNoReply   = []byte("the handler did not reply")
	textCancelled = []byte("cancelled")
	textExited    = []byte("the handler ended its goroutine")
)

// A Ref is the application's hold on a message. It never stands for another one, although
// records are recycled. Its methods take the lock.
type Ref struct {
	in         *Incoming
	generation uint32
}

// Ref is for whoever holds a reference.
func (in *Incoming) Ref() Ref { return Ref{in, in.generation} }

// Incoming returns the record, which is the message's until its last release.
func (r Ref) Incoming() *Incoming { return r.in }

// Owner returns that of the message's exchange, also after the last release. For the zero Ref it is nil.
func (r Ref) Owner() Owner {
	if r.in == nil {
		return nil
	}
	return r.in.x.owner
}

func (r Ref) released() bool { return r.in.generation != r.generation }

// lock is for the calls that must come with a reference.
func (r Ref) lock() *Exchange {
	x := r.in.x
	if x.mu.Lock(); r.released() {
		x.mu.Unlock()
		panic("xio: message used after its last release")
	}
	return x
}

// Retain adds a reference, and reports whether that moved Header and Data.
func (r Ref) Retain() (moved bool) {
	x := r.lock()
	defer x.mu.Unlock()
	r.in.refs++
	moved = r.in.inPlace
	r.in.MoveOut()
	return moved
}

// Release drops one.
func (r Ref) Release() {
	x := r.lock()
	holdsUp := r.in.hasExtras || r.in.Type != wire.TypeReply // others may wait for what it gives back
	if r.in.release(); holdsUp {
		x.Progress()
	} else if x.carrier != nil {
		x.carrier.Settle(true)
	}
	x.UnlockAndFlush()
}

// Finish says that a one-way message is handled, before its last release.
func (r Ref) Finish() {
	x := r.in.x
	x.mu.Lock()
	if in := r.in; !r.released() && !in.finished && in.Type != wire.TypeCall {
		in.finishUnanswered()
		x.Progress()
	}
	x.UnlockAndFlush()
}

// Abort ends the carrier that the message came by.
func (r Ref) Abort(cause error) {
	x := r.lock()
	if !r.in.orphan {
		r.in.Carrier.Fail(cause)
	}
	x.UnlockAndFlush()
}

// Context has the caller's deadline. It ends when the caller gives up, the carrier ends or
// the message is finished.
func (r Ref) Context() context.Context {
	x, in := r.in.x, r.in
	x.mu.Lock()
	defer x.mu.Unlock()
	if in.ctx != nil && !r.released() {
		return in.ctx
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	if r.released() {
		cancel(errReleased)
		return ctx
	}
	in.ctx, in.stop, in.hasExtras = ctx, cancel, true
	if in.Deadline != 0 {
		var stopTimer func()
		in.ctx, stopTimer = x.shared.host.WithDeadline(ctx, in.Deadline)
		in.stop = func(cause error) { cancel(cause); stopTimer() }
	}
	if in.cancelled != nil || in.finished {
		in.stop(in.cancelled)
	}
	return in.ctx
}

// Reply answers a call, and never waits. If the message is no call that lacks its reply, the
// reply is queued by answer, unless that is nil.
func (r Ref) Reply(header []byte, data []mempool.Segment, answer *Op) (err error) {
	x, in := r.in.x, r.in
	var b body
	if b.header, b.data = header, data; !b.measure() {
		err = b.fault()
	} else if b.plain > x.shared.Small {
		return r.replyWithCopy(b.header, b.data, b.plain, answer)
	}
	x.mu.Lock()
	switch {
	case r.released():
		err = core.NotSent(errReleased)
	case err != nil:
		in.refused, in.hasExtras, err = err, true, core.NotSent(err)
	case in.Type == wire.TypeCall && (!in.finished || answer == nil):
		err = in.answer(&b, 0)
	case answer == nil:
		err = core.NotSent(errOneWay)
	default:
		if err = x.Out.obstacle(answer, b.size); err == nil {
			x.Out.enqueue(context.Background(), &b, answer)
		}
	}
	x.UnlockAndFlush()
	return err
}

func (r Ref) replyWithCopy(header []byte, data []mempool.Segment, plain int, answer *Op) error {
	x := r.in.x
	x.mu.Lock()
	var b *mempool.Buffer
	limit := x.terms.MaxMessage
	if int64(plain) <= limit {
		b = x.lent(plain)
	}
	if x.mu.Unlock(); int64(plain) > limit {
		cause := core.TooLarge(plain, limit)
		_ = r.Fail(core.Verdict{Text: textRefused + cause.Error()}) // only a call can be told
		return core.NotSent(cause)
	}
	if b == nil {
		b = x.shared.memory.ForReply(plain)
	}
	g := gather(data, b)
	defer g.release()
	return r.Reply(header, g.data, answer)
}

// Fail answers a call or a receipt with an error.
func (r Ref) Fail(v core.Verdict) (err error) {
	x := r.in.x
	var data []mempool.Segment
	var size int
	if len(v.Data) > wire.MaxData {
		v.Text, v.Data = "(without its data, which is too large) "+v.Text, ""
	}
	if v.Code != 0 || v.Data != "" {
		data = []mempool.Segment{{Bytes: wire.AppendFailure(nil, v.Code, v.Data)}}
		size = len(data[0].Bytes)
	}
	x.mu.Lock()
	switch {
	case r.released():
		err = core.NotSent(errReleased)
	case r.in.Type == wire.TypeSend:
		err = core.NotSent(errOneWay)
	default:
		err = r.in.answer(&body{header: []byte(wire.Text(v.Text)), data: data, size: size}, wire.FlagFailed)
	}
	x.UnlockAndFlush()
	return err
}

// verdict is the reverse of Fail.
func (in *Incoming) verdict() core.Verdict {
	v := core.Verdict{Text: string(in.Header)}
	if len(in.Data) > 0 {
		v.Code, v.Data = wire.ParseFailure(in.Data[0].Bytes)
	}
	return v
}

func (in *Incoming) answer(b *body, flags wire.Flags) error {
	x := in.x
	switch limit := x.terms.MaxMessage; {
	case in.finished:
		return core.NotSent(errAnswered)
	case in.orphan:
		in.finish()
		x.Progress()
		return core.NotSent(in.cancelled)
	case int64(b.size) > limit:
		cause := core.TooLarge(b.size, limit)
		in.refuse(cause)
		x.Progress()
		return core.NotSent(cause)
	case in.hasExtras && in.cancelled != nil:
		in.fail(textCancelled) // nobody wants the data
	default:
		in.reply(b, flags)
	}
	if x.replies.unanswered >= x.shared.MaxCalls-1 || x.changed != nil {
		x.Progress()
	}
	return nil
}

func (in *Incoming) finishUnanswered() {
	switch {
	case in.Type == wire.TypeSend:
		in.finish()
	case in.Type == wire.TypeReceipt:
		in.reply(new(body), 0)
	case in.refused != nil:
		in.refuse(in.refused)
	case in.x.Lasting():
		in.reply(&body{header: in.x.opts.Envelope.Deferral()}, 0)
	default:
		in.fail(textNoReply)
	}
}

func (in *Incoming) refuse(cause error) {
	in.fail([]byte(wire.Text(textRefused + cause.Error())))
}

// fail finishes any request that is not, with an error if it takes a reply.
func (in *Incoming) fail(text []byte) {
	switch {
	case in.finished:
	case in.Type == wire.TypeSend:
		in.finish()
	default:
		in.reply(&body{header: text}, wire.FlagFailed)
	}
}

func (in *Incoming) reply(b *body, flags wire.Flags) {
	x := in.x
	if in.finish(); in.orphan {
		return
	}
	m := x.newOutgoing(wire.TypeReply, laneReply, b)
	m.Slot, m.Detail, m.Flags = in.Slot, uint32(in.Seq), flags
	x.replies.count++
	x.replies.add(m)
	in.Carrier.Reply(m, x.Dispatch.last())
}
