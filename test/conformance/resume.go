package conformance

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/goxio/goxio/session"
	"github.com/goxio/goxio/xio"
)

// underFaults runs traffic both ways, and injects one fault after another for as long as it lasts.
func (r *rig) underFaults(faults int, inject func(victim *node, after int64), pending func(victim *node) bool) {
	near, far := &ledger{r: r}, &ledger{r: r}
	server, client := r.node(xio.Config{}), r.node(xio.Config{})
	server.fragile.Store(true)
	client.fragile.Store(true)
	accepted := make(chan *xio.Session, 1)
	h := far.handler()
	h.Event = func(event xio.Event) {
		select {
		case accepted <- event.Session:
		default:
		}
	}
	s := client.dialWith(xio.DialConfig{Handler: near.handler()}, server.listen(h))
	peer := receive(r, accepted)
	random, sent := rand.New(rand.NewPCG(1, 2)), 0
	for fault := 0; fault < faults && !r.Failed(); fault++ {
		victim := [...]*node{client, server}[fault%2]
		inject(victim, 1+random.Int64N(1<<random.IntN(19)))
		for pending(victim) && !r.Failed() {
			back := background(func() error { return r.traffic(peer, sent, sent+20, nil) })
			r.is(r.traffic(s, sent, sent+20, nil), nil)
			r.is(receive(r, back), nil)
			sent += 20
		}
	}
	r.must(s.Close(r.ctx))
	equal(r, "handled", [2]int{near.handled(), far.handled()}, [2]int{sent, sent})
	if dials := client.dials.Load(); dials <= int64(faults/2) {
		r.Errorf("%d faults caused only %d dials", faults, dials)
	}
}

func cutsLoseNothing(r *rig) {
	r.underFaults(r.links(60, 6),
		func(n *node, after int64) { n.cutAfterReading.Store(after) }, func(n *node) bool { return n.cutAfterReading.Load() > 0 })
}

func corruptionIsReplayed(r *rig) {
	r.underFaults(r.links(60, 6),
		func(n *node, after int64) { n.flipAfterReading.Store(after) }, func(n *node) bool { return n.flipAfterReading.Load() > 0 })
}

func repliesAreReplayed(r *rig) {
	kept := newKeeper()
	p := r.serve(kept.handle)
	for _, size := range []int{10, large} {
		outcome := r.call(p.near, stamped(0, size))
		request := receive(r, kept)
		p.client.stall()
		sent := p.far.Snapshot().Replies.Sent
		echo(request)
		request.Release()
		r.until("the reply has left", func() bool { return p.far.Snapshot().Replies.Sent > sent })
		p.client.cut()
		p.client.heal()
		r.must(receive(r, outcome))
	}
	r.must(p.near.Flush(r.ctx))
	equal(r, "requests handled again", len(kept), 0)
	equal(r, "reconnects", p.near.Snapshot().Reconnects, 2)
}

// isolate leaves the client's session without a link until heal.
func (p *pair) isolate() {
	p.client.block(p.uri)
	p.client.r.reaches(p.near, session.Reconnecting)
}

func cancelledWhileDownIsNotSent(r *rig) {
	book := &ledger{r: r}
	p := r.connect(plan{handler: book.handler()})
	p.isolate()
	r.must(p.near.Send(r.ctx, stamped(0, 10)))
	for _, size := range []int{10, large} {
		_, err := p.near.Call(r.within(5*time.Millisecond), stamped(99, size))
		r.is(err, xio.ErrNotSent, context.DeadlineExceeded)
	}
	p.client.heal()
	r.must(r.traffic(p.near, 1, 10, nil))
	equal(r, "handled", book.handled(), 10)
}

func keepaliveNoticesSilence(r *rig) {
	// Whichever end is the impatient one, the other beats fast enough for it.
	for _, impatientClient := range []bool{true, false} {
		seen := newEvents()
		quick, plan := xio.Config{PeerTimeout: r.stretch(40 * time.Millisecond)}, plan{handler: xio.Handler{Message: echo}}
		if impatientClient {
			plan.client, plan.dial.Handler.Event = quick, seen.record
		} else {
			plan.server, plan.handler.Event = quick, seen.record
		}
		p := r.connect(plan)
		r.roundTrip(p.near, 10)
		p.client.stall()
		r.is(seen.await(r, xio.EventDown).Err, xio.ErrPeerTimeout)
		p.client.heal()
		r.roundTrip(p.near, 10)
	}
}

func retriesBackOff(r *rig) {
	const least, most = 2 * time.Millisecond, 64 * time.Millisecond
	p := r.connect(plan{client: xio.Config{MinBackoff: least, MaxBackoff: most}, handler: xio.Handler{Message: echo}})
	start := time.Now()
	p.isolate()
	r.until("eight tries have failed", func() bool { return p.near.Snapshot().Paths[0].Failures >= 8 })
	// Seven pauses, of which jitter takes at most half: 2, 4, 8, 16, 32, 64 and 64 ms.
	if took := time.Since(start); took < 95*time.Millisecond {
		r.Errorf("eight tries took only %v", took)
	}
	snapshot := p.near.Snapshot()
	r.is(snapshot.FirstError, errCut)
	r.is(snapshot.LastError, errBlocked)
	p.client.heal()
	r.roundTrip(p.near, 10)
	equal(r, "failures once it works", p.near.Snapshot().Paths[0].Failures, 0)
}

func resumeWindowExpires(r *rig) {
	kept := newKeeper()
	cfg := xio.Config{ResumeWindow: 50 * time.Millisecond}
	p := r.connect(plan{client: cfg, server: cfg, handler: xio.Handler{Message: kept.handle}})
	seen := r.call(p.near, stamped(0, large))
	request := receive(r, kept)
	defer request.Release()
	p.client.block(p.uri)
	r.is(receive(r, seen), xio.ErrOutcomeUnknown, xio.ErrResumeExpired, errCut)
	r.is(p.near.Send(r.ctx, xio.Message{}), xio.ErrNotSent, xio.ErrResumeExpired, errCut)
	r.is(p.near.Close(r.ctx), xio.ErrOutcomeUnknown, errCut)
	receive(r, request.Context().Done())
	r.is(context.Cause(request.Context()), xio.ErrResumeExpired)
	r.is(p.far.Err(), xio.ErrResumeExpired)
}

func forgottenSessionIsReset(r *rig) {
	p := r.connect(plan{server: xio.Config{ResumeWindow: time.Millisecond}})
	p.isolate()
	outcome := r.call(p.near, stamped(0, 10))
	receive(r, p.far.Done())
	p.client.heal()
	r.is(receive(r, outcome), xio.ErrNotSent, xio.ErrReset, errCut)
}

func failFast(r *rig) {
	book := &ledger{r: r}
	p := r.connect(plan{client: xio.Config{FailFastAfter: 10 * time.Millisecond}, handler: book.handler()})
	p.isolate()
	r.must(p.near.Send(r.ctx, stamped(0, 10)))
	for range 2 { // the first waits, and the second is refused
		_, err := p.near.Call(r.ctx, stamped(99, 10))
		r.is(err, xio.ErrNotSent, xio.ErrUnreachable, errCut)
	}
	r.must(p.near.Send(r.ctx, stamped(1, large)))
	p.client.heal()
	r.reaches(p.near, session.Online)
	r.must(r.traffic(p.near, 2, 10, nil))
	equal(r, "handled", book.handled(), 10)
}

func lossySessionsEndAtAFault(r *rig) {
	kept := newKeeper()
	p := r.connect(plan{dial: xio.DialConfig{Lossy: true}, handler: xio.Handler{Message: kept.handle}})
	outcome := r.call(p.near, stamped(0, 10))
	defer receive(r, kept).Release()
	equal(r, "the server knows", p.far.Peer().Lossy, true)
	p.client.cut()
	r.is(receive(r, outcome), xio.ErrOutcomeUnknown, errCut)
	receive(r, p.far.Done())
	equal(r, "dials", p.client.dials.Load(), 1)
}

func restartIsNeverResumed(r *rig) {
	seen := newEvents()
	p := r.connect(plan{dial: xio.DialConfig{Handler: xio.Handler{Event: seen.record}}})
	p.isolate()
	r.must(p.near.Send(r.ctx, stamped(0, 10)))
	r.must(p.server.Close())
	book := &ledger{r: r}
	r.node(xio.Config{}).listenWith(xio.ListenConfig{Handler: book.handler()}, p.listener.Addrs()...)
	p.client.heal()
	r.is(seen.await(r, xio.EventRestarted).Err, xio.ErrPeerRestarted, errCut)
	r.is(p.near.Flush(r.ctx), xio.ErrNotSent, xio.ErrPeerRestarted)
	equal(r, "handled by the successor", book.handled(), 0)
	r.must(r.traffic(p.client.dial(p.uri), 0, 5, nil))
}

func neverReachedIsReported(r *rig) {
	client, uri := r.node(xio.Config{ResumeWindow: 30 * time.Millisecond}), r.node(xio.Config{}).listen(xio.Handler{})
	client.block(uri)
	_, err := client.Dial(r.ctx, uri)
	r.is(err, errBlocked)
	equal(r, "tries by Dial", client.dials.Load(), 1)
	s, err := client.Open(xio.DialConfig{}, uri)
	r.must(err)
	_, err = s.Call(r.ctx, stamped(0, 10))
	r.is(err, xio.ErrNotSent, xio.ErrUnreachable)
	if s.Snapshot().Paths[0].Failures > 0 && !errors.Is(err, errBlocked) {
		r.Errorf("%v lacks the cause", err)
	}
}

func failoverAndReturn(r *rig) {
	book := &ledger{r: r}
	server, client := r.node(xio.Config{}), r.node(xio.Config{})
	l, _ := server.listenWith(xio.ListenConfig{Handler: book.handler(), Accept: func(_ context.Context, offer *xio.Offer) error {
		offer.Portals = nil
		return nil
	}}, r.network.Listen(), r.network.Listen(), r.network.Listen())
	var paths []string
	for _, bound := range l.Addrs() {
		paths = append(paths, r.dialURI(bound))
	}
	s, sent := client.dial(paths...), 0
	// Each change happens with traffic in flight, which goes on until the session has moved.
	moves := func(to string, change func()) {
		for first := sent; sent == first || pathInUse(s) != to; sent += 30 {
			r.must(r.traffic(s, sent, sent+30, func(id int) {
				if id == first+15 {
					change()
				}
			}))
		}
	}
	moves(paths[0], func() {})
	moves(paths[1], func() { client.block(paths[0]) })
	moves(paths[2], func() { client.block(paths[1]) })
	moves(paths[0], client.heal)
	equal(r, "handled", book.handled(), sent)
}

func failoverToAPortal(r *rig) {
	server, client := r.node(xio.Config{}), r.node(xio.Config{})
	l, lead := server.listenWith(xio.ListenConfig{Handler: xio.Handler{Message: echo}}, r.network.Listen(), r.network.Listen())
	s := client.dial(lead)
	equal(r, "the path", pathInUse(s), lead)
	client.block(lead)
	r.roundTrip(s, large)
	equal(r, "the path", pathInUse(s), l.Addrs()[1])
}
