package session

import (
	"context"
	"errors"
	"fmt"

	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

var (
	errCallerLeft = fmt.Errorf("the caller gave up: %w", context.Canceled)
	errNoReply    = []byte("the handler did not reply")
	errCancelled  = []byte("cancelled")
)

// An incoming is a received message, from its head's arrival to its last release. The
// queue holds its first reference, and passes that to the handler or the caller.
type incoming struct {
	core.Incoming
	s    *machine
	lane *receiver
	incomingState
	landing

	older, newer *incoming // among unfinished requests; newer also links the spare list
	revoked      func()    // in.afterRevoke, made once
	segments     [3]mempool.Segment
	sums         [3]uint32
	storage
}

type incomingState struct {
	slot, detail uint32
	refs         int32
	size         int
	cost         int64
	deadline     core.Time

	announced, whole, void, failed bool
	inPlace                        bool // Header and Data point into the read buffer
	unfinished                     bool
	extras                         bool // the landing is in use
}

// A landing has what only large, throttled or cancellable messages need.
type landing struct {
	throttle *budget.Budget
	counted  bool // in its lane's large budget

	buffer    *mempool.Buffer
	loan      *mempool.Buffer
	untrusted bool
	asked     bool // the owner, where it should land
	chosen    *mempool.Buffer
	arrival

	ctx       context.Context
	stop      func(error)
	cancelled error
}

func (s *machine) newIncoming(f wire.Frame, loan *mempool.Buffer) *incoming {
	in := s.spareIn
	if in != nil {
		s.spareIn, s.spareIns = in.newer, s.spareIns-1
	} else {
		in, s.spareIns = &incoming{s: s}, 0
		in.Received = in
	}
	_ = f[wire.SmallestMessage-1] // one bounds check for all that follows
	in.incomingState = incomingState{}
	in.slot, in.detail, in.refs, in.cost, in.inPlace, in.whole = f.Slot(), f.Detail(), 1, f.Cost(), true, true
	in.Seq, in.Type, in.Checked = f.Seq(), f.Type(), s.conn.link.Checksums
	if f.IsSimple() {
		in.Data, in.Sums = in.segments[:1], in.sums[:1]
		in.segments[0].Buffer = nil
		in.Header, in.segments[0].Bytes, in.sums[0] = f.Simple()
		in.size = f.BodySize()
	} else {
		in.describe(f, loan)
	}
	return in
}

// describe takes the flags and parts of a message of any shape.
func (in *incoming) describe(f wire.Frame, loan *mempool.Buffer) {
	announced := f.Has(wire.FlagAnnounced)
	in.announced, in.extras, in.void, in.failed = announced, announced || loan != nil, f.Has(wire.FlagVoid), f.Has(wire.FlagFailed)
	in.whole, in.Header = !announced || in.void, f.Header()
	in.Data, in.Sums = in.segments[:0], in.sums[:0]
	body, count := f[f.HeadSize():], f.Segments()
	for i := range count {
		size, sum := f.Segment(i)
		var segment mempool.Segment
		switch {
		case announced:
			in.sizes = append(in.sizes, size)
		case loan != nil && i == count-1:
			segment, in.loan, in.untrusted, in.Checked = loan.Segment(), loan, !in.s.conn.link.Lender.Trusted(), false
		default:
			segment.Bytes, body = body[:size:size], body[size:]
		}
		in.Data, in.Sums = append(in.Data, segment), append(in.Sums, sum)
		in.size += size
	}
}

// moveOut copies what still lies in the read buffer.
func (in *incoming) moveOut() {
	if !in.inPlace {
		return
	}
	in.inPlace = false
	n := len(in.Header)
	for i := range in.Data {
		if in.Data[i].Buffer == nil {
			n += len(in.Data[i].Bytes)
		}
	}
	if last := len(in.Data) - 1; in.s.opts.Align && last >= 0 && in.Data[last].Buffer == nil && len(in.Data[last].Bytes) > 0 {
		n = max(n, pageSize)
	}
	// The last segment goes first, where it is aligned.
	room := in.take(n)
	for i := len(in.Data) - 1; i >= 0; i-- {
		if segment := &in.Data[i]; segment.Buffer == nil {
			segment.Bytes, room = keep(room, segment.Bytes)
		}
	}
	in.Header, _ = keep(room, in.Header)
}

// dropPayload gives back all that admission took.
func (in *incoming) dropPayload() {
	for _, b := range [...]*mempool.Buffer{in.buffer, in.loan, in.chosen} {
		if b != nil {
			b.Release()
		}
	}
	if in.throttle != nil {
		in.throttle.Release(int64(in.size))
	}
	if in.counted {
		in.lane.large.Count--
		in.lane.large.Bytes -= int64(in.size)
	}
	in.buffer, in.loan, in.chosen, in.throttle, in.counted = nil, nil, nil, nil, false
	in.Data, in.Sums, in.placed = nil, nil, false
}

// discard drops a message that never started.
func (in *incoming) discard() {
	in.stopAwaiting()
	in.dropPayload()
	in.void = true
	in.release()
}

func (in *incoming) release() {
	if in.refs--; in.refs > 0 {
		return
	}
	s := in.s
	if in.unfinished {
		if in.Type == wire.TypeCall {
			s.reply(in, errNoReply, nil, 0, true)
		} else {
			in.finishOneWay()
		}
	}
	in.lane.held -= in.cost
	in.lane.heldNote.release(in)
	if in.extras {
		in.dropPayload()
		in.landing = landing{arrival: arrival{sizes: in.sizes[:0]}}
	}
	in.free()
	if s.spareIns < maxSpare && s.ended == nil {
		in.newer, s.spareIn, s.spareIns = s.spareIn, in, s.spareIns+1
	}
}

func (in *incoming) finishOneWay() {
	if in.Type == wire.TypeReceipt {
		in.s.reply(in, nil, nil, 0, false)
	} else {
		in.s.finish(in)
	}
}

// lock is for the application's calls, which must come with a reference.
func (in *incoming) lock() *machine {
	s := in.s
	if s.mu.Lock(); in.refs <= 0 {
		s.mu.Unlock()
		panic("xio: message used after its last release")
	}
	return s
}

func (in *incoming) Retain() {
	s := in.lock()
	in.refs++
	in.moveOut()
	s.mu.Unlock()
}

func (in *incoming) Release() {
	s := in.lock()
	in.release()
	s.progress()
	s.unlock()
}

func (in *incoming) Finish() {
	s := in.lock()
	if in.unfinished && in.Type != wire.TypeCall {
		in.finishOneWay()
		s.progress()
	}
	s.unlock()
}

func (in *incoming) Reply(header []byte, data []mempool.Segment, failed bool) (err error) {
	size := sizeOf(data)
	s := in.lock()
	switch {
	case in.Type == wire.TypeSend || in.Type == wire.TypeReceipt && !failed:
		err = core.NotSent(errors.New("a one-way message takes no reply"))
	case !in.unfinished:
		err = core.NotSent(errors.New("the call already has its reply"))
	case s.ended != nil:
		err = core.NotSent(s.ended)
		s.finish(in)
	case int64(size) > s.maxMessage():
		err = s.tooLarge(size)
		s.reply(in, []byte("the reply was refused: "+err.Error()), nil, 0, true)
		err = core.NotSent(err)
	case in.cancelled != nil:
		s.reply(in, errCancelled, nil, 0, true) // nobody wants the data
	default:
		s.reply(in, header, data, size, failed)
	}
	if !s.dispatching {
		s.progress()
	}
	s.unlock()
	return err
}

func (in *incoming) Context() context.Context {
	s := in.lock()
	defer s.mu.Unlock()
	if in.ctx != nil {
		return in.ctx
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	in.ctx, in.stop, in.extras = ctx, cancel, true
	if in.deadline != 0 {
		var stopTimer func()
		in.ctx, stopTimer = context.WithDeadline(ctx, s.cfg.Host.Epoch().Add(in.deadline))
		in.stop = func(cause error) { cancel(cause); stopTimer() }
	}
	if in.cancelled != nil || !in.unfinished {
		in.stop(in.cancelled)
	}
	return in.ctx
}

func (in *incoming) cancel(cause error) {
	if in.cancelled, in.extras = cause, true; in.stop != nil {
		in.stop(cause)
	}
}
