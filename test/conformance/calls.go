package conformance

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/goxio/goxio/xio"
)

func (r *rig) remoteError(err error, text string) {
	r.Helper()
	if _, ok := errors.AsType[*xio.RemoteError](err); !ok || errors.Is(err, xio.ErrNotSent) || errors.Is(err, xio.ErrOutcomeUnknown) {
		r.Errorf("got error %v, want only a RemoteError", err)
	}
	r.says(err, text)
}

func lateRepliesInAnyOrder(r *rig) {
	kept := newKeeper()
	p := r.connect(plan{server: xio.Config{Window: 1 << 20}, handler: xio.Handler{Message: kept.handle, Inline: true}})
	answered := make(chan int, len(mixedSizes))
	var requests []*xio.Request
	for id, size := range mixedSizes {
		r.must(p.near.Start(r.ctx, stamped(id, size), xio.Op{OnReply: func(reply *xio.Reply, err error) {
			if r.is(err, nil); err == nil {
				equal(r, "the reply's id", r.verify(reply.Message), id)
			}
			answered <- id
		}}))
		requests = append(requests, receive(r, kept))
	}
	for id, request := range slices.Backward(requests) {
		r.must(request.Reply(request.Message))
		r.is(request.Reply(request.Message), xio.ErrNotSent)
		request.Release()
		equal(r, "the next to be answered", receive(r, answered), id)
	}
}

func callsOverlapUpToTheLimit(r *rig) {
	const limit = 4
	var running atomic.Int32
	gate := make(chan struct{})
	p := r.connect(plan{server: xio.Config{MaxHandlers: limit}, handler: xio.Handler{Message: func(request *xio.Request) {
		equal(r, "within the limit", running.Add(1) <= limit, true)
		<-gate
		running.Add(-1)
		echo(request)
	}}})
	var outcomes []<-chan error
	for id := range 3 * limit {
		outcomes = append(outcomes, r.call(p.near, stamped(id, 8)))
	}
	r.until("handlers overlap", func() bool { return running.Load() >= limit })
	r.waitsFor(p.far, "a handler to return")
	close(gate)
	for _, outcome := range outcomes {
		r.must(receive(r, outcome))
	}
}

func oneWayMessagesRunAlone(r *rig) {
	book := &ledger{r: r}
	var running atomic.Int32
	p := r.serve(func(request *xio.Request) {
		equal(r, "handlers at once", running.Add(1), 1)
		if request.Seq()%50 == 0 {
			time.Sleep(3 * time.Millisecond) // long enough for the driver to bring in another worker
		}
		book.handle(request)
		running.Add(-1)
	})
	n := r.count(1000, 120)
	for id := range n {
		r.must(p.near.Send(r.ctx, stamped(id, id)))
	}
	r.must(p.near.Flush(r.ctx))
	equal(r, "handled", book.handled(), n)
}

func handlersThatFail(r *rig) {
	p := r.serve(func(request *xio.Request) {
		if request.Len() > 0 {
			r.is(request.Fail(errors.New("disk on fire")), nil)
		}
	})
	reply, err := p.near.Call(r.ctx, stamped(0, 1))
	r.remoteError(err, "disk on fire")
	equal(r, "the reply of a failed call", reply, nil)
	_, err = p.near.Call(r.ctx, xio.Message{})
	r.remoteError(err, "did not reply")
	_, err = p.far.Call(r.ctx, stamped(0, large))
	r.remoteError(err, "no handler")

	receipt := make(chan error, 1)
	r.must(p.near.Start(r.ctx, stamped(0, 1), xio.Op{OnReceipt: func(err error) { receipt <- err }}))
	r.remoteError(receive(r, receipt), "disk on fire")
}

func receiptsAndFlushWaitForTheHandler(r *rig) {
	kept := newKeeper()
	p := r.serve(kept.handle)
	r.must(p.near.Flush(r.ctx))
	for i, finish := range []func(*xio.Request){(*xio.Request).Finish, (*xio.Request).Release} {
		receipt := make(chan error, 1)
		r.must(p.near.Start(r.ctx, stamped(0, 10), xio.Op{OnReceipt: func(err error) { receipt <- err }}))
		request := receive(r, kept)
		r.until("the library has acknowledged it", func() bool { return p.near.Snapshot().Requests.Acknowledged == request.Seq() })
		r.is(p.near.Flush(r.within(10*time.Millisecond)), xio.ErrOutcomeUnknown, context.DeadlineExceeded)
		equal(r, "receipts before the handler finished", len(receipt), 0)
		r.is(request.Reply(xio.Message{}), xio.ErrNotSent)
		finish(request)
		r.must(receive(r, receipt))
		r.must(p.near.Flush(r.ctx))
		if i == 0 {
			request.Release()
		}
	}
}

// fill sends until s has no room, and returns the next id.
func (r *rig) fill(s *xio.Session, id, size int) int {
	r.Helper()
	for start := id; id < start+10000; id++ {
		if err := s.TrySend(stamped(id, size)); err != nil {
			r.is(err, xio.ErrFull, xio.ErrNotSent)
			return id
		}
	}
	r.Fatal("the send queue has no bound")
	return 0
}

func fullQueuesPushBack(r *rig) {
	for _, size := range []int{100, large} {
		book := &ledger{r: r}
		p := r.connect(plan{client: xio.Config{SendQueueBytes: 64 << 10}, handler: book.handler()})
		p.client.stall()
		id := r.fill(p.near, 0, size)
		r.is(p.near.Start(r.ctx, stamped(id, size), xio.Op{NoWait: true, OnReply: func(*xio.Reply, error) { r.Error("a callback for a refused call") }}), xio.ErrFull)
		r.is(p.near.Send(r.within(time.Millisecond), stamped(id, size)), xio.ErrNotSent, context.DeadlineExceeded)
		r.is(p.near.Writable(r.within(time.Millisecond)), context.DeadlineExceeded)
		waiting := background(func() error { return p.near.Send(r.ctx, stamped(id, size)) })
		p.client.heal()
		r.must(receive(r, waiting))
		r.must(p.near.Flush(r.ctx))
		r.must(p.near.Writable(r.ctx))
		equal(r, "handled", book.handled(), id+1)
	}
}

func deadlinesReachTheHandler(r *rig) {
	deadlines, ends := make(chan time.Time, 1), make(chan error, 1)
	p := r.serve(func(request *xio.Request) {
		deadline, _ := request.Context().Deadline()
		if request.Len() == 0 {
			deadlines <- deadline
			echo(request)
			return
		}
		<-request.Context().Done()
		ends <- request.Context().Err()
	})
	want, _ := r.ctx.Deadline()
	start := time.Now()
	r.roundTrip(p.near, 0)
	if late := receive(r, deadlines).Sub(want); late < 0 || late > time.Since(start)+2*time.Millisecond {
		r.Errorf("the handler's deadline is %v after the caller's", late)
	}
	reply, err := p.near.Call(context.Background(), xio.Message{})
	r.must(err)
	reply.Release()
	equal(r, "no deadline", receive(r, deadlines).IsZero(), true)

	// On a slow machine the deadline may pass before the handler starts.
	for d := 10 * time.Millisecond; len(ends) == 0; d *= 2 {
		_, err = p.near.Call(r.within(d), stamped(0, 1))
		if _, handlerFirst := errors.AsType[*xio.RemoteError](err); !handlerFirst {
			r.is(err, context.DeadlineExceeded)
		}
		r.must(p.near.Flush(r.ctx))
	}
	r.is(<-ends, context.DeadlineExceeded)
}

func cancellationReachesTheHandler(r *rig) {
	kept := newKeeper()
	p := r.serve(kept.handle)
	why := errors.New("the user left")
	for _, blocking := range []bool{true, false} {
		ctx, cancel := context.WithCancelCause(r.ctx)
		outcome := make(chan error, 2)
		if blocking {
			go func() { _, err := p.near.Call(ctx, stamped(0, 10)); outcome <- err }()
		} else {
			r.must(p.near.Start(ctx, stamped(0, 10), xio.Op{OnReply: func(_ *xio.Reply, err error) { outcome <- err }}))
		}
		request := receive(r, kept)
		cancel(why)
		r.is(receive(r, outcome), xio.ErrOutcomeUnknown, context.Canceled, why)
		receive(r, request.Context().Done())
		echo(request)
		request.Release()
		r.until("the call's slot is free", func() bool { return p.near.Snapshot().Calls == 0 })
		equal(r, "second outcomes", len(outcome), 0)
		r.is(p.near.Send(ctx, xio.Message{}), xio.ErrNotSent, why)
	}
}

// A lone caller polls the link for its own reply, and must not be kept there by traffic for others.
func deadlinesHoldOnABusyLink(r *rig) {
	p := r.connect(plan{client: xio.Config{Poll: 20 * time.Millisecond}, handler: xio.Handler{Message: func(request *xio.Request) {
		if request.Len() == 1 {
			<-request.Context().Done()
			<-request.Session().Done()
		}
		echo(request)
	}}})
	for range 50 {
		r.roundTrip(p.near, 0)
	}
	ctx, cancel := context.WithCancel(r.ctx)
	other := p.client.dial(p.uri)
	chatter := background(func() error {
		for ctx.Err() == nil {
			r.roundTrip(other, 0)
		}
		return nil
	})
	for range 5 {
		s := p.client.dial(p.uri)
		for range 50 {
			r.roundTrip(s, 0)
		}
		_, err := s.Call(r.within(5*time.Millisecond), stamped(0, 1))
		r.is(err, context.DeadlineExceeded)
	}
	r.must(r.ctx.Err())
	cancel()
	r.must(receive(r, chatter))
}

func handlersMayBlockAndCallBack(r *rig) {
	// Each handler calls back with one byte less, so that as many block at once as the first had bytes.
	bounce := xio.Handler{Message: func(request *xio.Request) {
		if n := request.Len(); n > 0 {
			r.roundTrip(request.Session(), n-1)
		}
		echo(request)
	}}
	p := r.connect(plan{handler: bounce, dial: xio.DialConfig{Handler: bounce}})
	for range 30 {
		r.roundTrip(p.near, 0)
	}
	r.roundTrip(p.near, 20)
}

// The progress loop lends its role to lone callers and its goroutine to quick handlers. This
// switches between all such modes. A lost wake-up hangs it, as no keepalive is near.
func everyHandOverOfTheLoop(r *rig) {
	const slow = 3
	h := xio.Handler{Message: func(request *xio.Request) {
		if request.Len() == slow {
			time.Sleep(time.Duration(request.Seq()%8) * 300 * time.Microsecond)
		}
		echo(request)
	}}
	p := r.connect(plan{handler: h, dial: xio.DialConfig{Handler: h}})
	sessions := []*xio.Session{p.near, p.far, p.client.dialWith(xio.DialConfig{Handler: h}, p.uri)}
	random := rand.New(rand.NewPCG(3, 4))
	for range soak(5000, r.count(200, 10)) {
		s, other := sessions[random.IntN(3)], sessions[random.IntN(3)]
		for range random.IntN(24) {
			r.roundTrip(s, 0)
		}
		switch random.IntN(6) {
		case 0:
			r.roundTrip(other, slow)
		case 1:
			r.must(other.Send(r.ctx, stamped(0, random.IntN(slow+1))))
		case 2:
			outcome := r.call(other, stamped(0, slow))
			r.roundTrip(s, 0)
			r.must(receive(r, outcome))
		case 3:
			r.roundTrip(other, 2*small)
		case 4:
			r.must(other.Flush(r.ctx))
		default:
			time.Sleep(time.Duration(random.IntN(2000)) * time.Microsecond)
		}
	}
}

func throttleStopsSenders(r *rig) {
	const messages, clients, size = 5, 4, 4 << 10
	throttle, kept := xio.NewThrottle(messages, 0), newKeeper()
	uri := r.node(xio.Config{}).listen(xio.Handler{Message: kept.handle, Throttle: throttle})
	client, sent := r.node(xio.Config{SendQueueBytes: 16 * size}), 0
	for range clients {
		s := client.dial(uri)
		r.until("the window is shut", func() bool {
			sent += r.fill(s, 0, size)
			return s.Snapshot().Requests.Credit == 0
		})
	}
	r.until("the throttle is full", func() bool { return len(kept) >= messages && throttle.Snapshot().Waiting == clients })
	for range sent {
		equal(r, "within the throttle", len(kept) <= messages, true)
		kept.answer(r)
	}
	r.until("the throttle is empty", func() bool { return throttle.Snapshot().Messages == 0 })
}
