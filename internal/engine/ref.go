package engine

import (
	"context"
	"errors"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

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
	r.in.release()
	x.Progress()
	x.UnlockAndFlush()
}

// Finish says that a one-way message is handled, before its last release.
func (r Ref) Finish() {
	x := r.lock()
	if in := r.in; !in.finished && in.Type != wire.TypeCall {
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
	x, in := r.lock(), r.in
	defer x.mu.Unlock()
	if in.ctx != nil {
		return in.ctx
	}
	ctx, cancel := context.WithCancelCause(context.Background())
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
func (r Ref) Reply(header []byte, data []mempool.Segment, answer *Op) error {
	x := r.in.x
	size, plain, err := measure(header, data)
	x.mu.Lock()
	if err == nil && plain > x.shared.Small && int64(size) <= x.terms.MaxMessage && !r.released() {
		b := x.lent(plain)
		if x.mu.Unlock(); b == nil {
			b = x.shared.memory.ForReply(plain)
		}
		g := gather(data, b)
		defer g.release()
		data = g.data
		x.mu.Lock()
	}
	switch in := r.in; {
	case r.released():
		err = core.NotSent(errReleased)
	case err != nil:
		in.refused, in.hasExtras, err = err, true, core.NotSent(err)
	case answer != nil && (in.Type != wire.TypeCall || in.finished):
		return x.Out.submit(context.Background(), header, data, size, answer)
	case in.Type != wire.TypeCall:
		err = core.NotSent(errOneWay)
	default:
		err = in.answer(header, data, size, 0)
	}
	x.unlockAfterReply()
	return err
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
		err = r.in.answer([]byte(wire.Text(v.Text)), data, size, wire.FlagFailed)
	}
	x.unlockAfterReply()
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

// unlockAfterReply leaves it to inline dispatch, if that is under way, to see to what follows.
func (x *Exchange) unlockAfterReply() {
	if !x.Dispatch.dispatching {
		x.Progress()
	}
	x.UnlockAndFlush()
}

func (in *Incoming) answer(header []byte, data []mempool.Segment, size int, flags wire.Flags) error {
	switch limit := in.x.terms.MaxMessage; {
	case in.finished:
		return core.NotSent(errAnswered)
	case in.orphan:
		in.finish()
		return core.NotSent(in.cancelled)
	case int64(size) > limit:
		cause := core.TooLarge(size, limit)
		in.refuse(cause)
		return core.NotSent(cause)
	case in.hasExtras && in.cancelled != nil:
		in.fail(textCancelled) // nobody wants the data
	default:
		in.reply(header, data, size, flags)
	}
	return nil
}

func (in *Incoming) finishUnanswered() {
	switch {
	case in.Type == wire.TypeSend:
		in.finish()
	case in.Type == wire.TypeReceipt:
		in.reply(nil, nil, 0, 0)
	case in.refused != nil:
		in.refuse(in.refused)
	case in.x.Lasting():
		in.reply(in.x.opts.Envelope.Deferral(), nil, 0, 0)
	default:
		in.fail(textNoReply)
	}
}

func (in *Incoming) refuse(cause error) {
	in.fail([]byte(wire.Text("the reply was refused: " + cause.Error())))
}

// fail finishes any request that is not, with an error if it takes a reply.
func (in *Incoming) fail(text []byte) {
	switch {
	case in.finished:
	case in.Type == wire.TypeSend:
		in.finish()
	default:
		in.reply(text, nil, 0, wire.FlagFailed)
	}
}

func (in *Incoming) reply(header []byte, data []mempool.Segment, size int, flags wire.Flags) {
	x := in.x
	if in.finish(); in.orphan {
		return
	}
	m := x.newOutgoing(wire.TypeReply, laneReply, header, data, size)
	m.Slot, m.Detail, m.Flags = in.Slot, uint32(in.Seq), flags
	x.replies.count++
	x.replies.add(m)
	in.Carrier.Reply(m, x.Dispatch.last())
}
