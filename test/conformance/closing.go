package conformance

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/goxio/goxio/nexus"
	"github.com/goxio/goxio/session"
	"github.com/goxio/goxio/xio"
)

func (r *rig) reaches(s *xio.Session, state session.State) {
	r.Helper()
	r.until("the session is in "+state.String(), func() bool { return s.Snapshot().State == state })
}

func closeDrainsCalls(r *rig) {
	kept := newKeeper()
	p := r.serve(kept.handle)
	outcomes := []<-chan error{r.call(p.near, stamped(0, 10)), r.call(p.near, stamped(1, large))}
	closed := background(func() error { return p.near.Close(r.ctx) })
	r.reaches(p.far, session.CloseWait)
	r.is(p.near.TrySend(xio.Message{}), xio.ErrNotSent, xio.ErrClosed, net.ErrClosed)
	r.is(p.far.TrySend(xio.Message{}), xio.ErrNotSent, xio.ErrClosed)
	equal(r, "closed before the replies", len(closed), 0)
	kept.answer(r)
	kept.answer(r)
	for _, outcome := range append(outcomes, closed) {
		r.must(receive(r, outcome))
	}
	receive(r, p.far.Done())
	for _, s := range []*xio.Session{p.near, p.far} {
		r.is(s.Err(), xio.ErrClosed)
		r.must(s.Close(r.ctx))
		r.must(s.Flush(r.ctx))
	}
}

func simultaneousClose(r *rig) {
	near, far := &ledger{r: r}, &ledger{r: r}
	p := r.connect(plan{handler: far.handler(), dial: xio.DialConfig{Handler: near.handler()}})
	p.client.stall()
	var closes []<-chan error
	for _, s := range []*xio.Session{p.near, p.far} {
		for id, size := range mixedSizes {
			r.must(s.Send(r.ctx, stamped(id, size)))
		}
		closes = append(closes, background(func() error { return s.Close(r.ctx) }))
		r.reaches(s, session.FinWait1)
	}
	p.client.heal()
	for _, closed := range closes {
		r.must(receive(r, closed))
	}
	equal(r, "handled", [2]int{near.handled(), far.handled()}, [2]int{len(mixedSizes), len(mixedSizes)})
}

func closeSurvivesACut(r *rig) {
	kept := newKeeper()
	p := r.serve(kept.handle)
	outcome := r.call(p.near, stamped(0, large))
	closed := background(func() error { return p.near.Close(r.ctx) })
	r.reaches(p.far, session.CloseWait)
	p.client.cut()
	kept.answer(r)
	r.must(receive(r, outcome))
	r.must(receive(r, closed))
}

func closeIsBounded(r *rig) {
	kept := newKeeper()
	p := r.serve(kept.handle)
	outcome := r.call(p.near, stamped(0, 10))
	request := receive(r, kept)
	r.is(p.near.Close(r.within(5*time.Millisecond)), xio.ErrOutcomeUnknown, context.DeadlineExceeded)
	r.is(receive(r, outcome), xio.ErrOutcomeUnknown, xio.ErrClosed)
	receive(r, request.Context().Done())
	request.Release()

	// Without a deadline of the caller's, the timer of the state ends the wait.
	s := r.node(xio.Config{CloseTimeout: 20 * time.Millisecond}).dial(p.uri)
	r.must(s.Send(r.ctx, stamped(0, 10)))
	defer receive(r, kept).Release()
	r.is(s.Close(r.ctx), xio.ErrOutcomeUnknown, xio.ErrPeerTimeout)
}

func abortTellsThePeer(r *rig) {
	kept := newKeeper()
	p := r.connect(plan{handler: xio.Handler{Message: kept.handle, Throttle: xio.NewThrottle(1, 0)}})
	seen := r.call(p.near, stamped(0, 10))
	request := receive(r, kept)
	// Its two large segments need a grant on every transport, and the throttle allows none.
	unseen := r.call(p.near, xio.Message{Data: xio.Plain(noise()[:large], noise()[:large])})
	why := errors.New("the map changed")
	p.near.Abort(why)
	r.is(receive(r, seen), xio.ErrOutcomeUnknown, why)
	r.is(receive(r, unseen), xio.ErrNotSent, why)
	r.is(p.near.Flush(r.ctx), xio.ErrOutcomeUnknown, why)
	r.is(p.near.Close(r.ctx), xio.ErrOutcomeUnknown, why)
	receive(r, p.far.Done())
	r.is(p.far.Err(), xio.ErrReset)
	r.says(p.far.Err(), why.Error())
	r.is(request.Reply(xio.Message{}), xio.ErrNotSent)
	request.Release()
}

func gracefulShutdown(r *rig) {
	kept := newKeeper()
	p := r.serve(kept.handle)
	outcome := r.call(p.near, stamped(0, large))
	request := receive(r, kept)
	down := background(func() error { return p.server.Shutdown(r.ctx) })
	r.reaches(p.near, session.LastAck)
	err := p.near.TrySend(xio.Message{})
	r.is(err, xio.ErrNotSent, xio.ErrClosed)
	r.says(err, "shutting down")
	_, err = r.node(xio.Config{}).Dial(r.ctx, p.uri)
	r.is(err, xio.ErrClosed)
	_, err = p.server.Dial(r.ctx, p.uri)
	r.is(err, xio.ErrClosed)
	_, err = p.server.Listen(r.ctx, xio.Handler{}, r.network.Listen())
	r.is(err, xio.ErrClosed)

	p.client.cut() // a draining endpoint still resumes the sessions that it has
	echo(request)
	request.Release()
	r.must(receive(r, outcome))
	r.must(receive(r, down))
	r.must(p.near.Close(r.ctx))
}

func forcedShutdown(r *rig) {
	kept := newKeeper()
	p := r.serve(kept.handle)
	outcome := r.call(p.near, stamped(0, 10))
	defer receive(r, kept).Release()
	r.is(p.server.Shutdown(r.within(5*time.Millisecond)), xio.ErrClosed, context.DeadlineExceeded)
	r.is(receive(r, outcome), xio.ErrOutcomeUnknown, xio.ErrReset)
}

func handlerClosesItsEndpoint(r *rig) {
	for _, inline := range []bool{false, true} {
		server, closed := r.node(xio.Config{}), make(chan error, 1)
		s := r.node(xio.Config{}).dial(server.listen(xio.Handler{Inline: inline, Message: func(request *xio.Request) {
			err := server.Close()
			r.verify(request.Message)
			closed <- err
		}}))
		_, err := s.Call(r.ctx, stamped(0, large))
		r.is(err, xio.ErrOutcomeUnknown, xio.ErrReset)
		r.must(receive(r, closed))
	}
}

func sessionsShareALink(r *rig) {
	p := r.serve(echo)
	for range 9 {
		r.roundTrip(p.client.dial(p.uri), 100)
	}
	own := p.client.dialWith(xio.DialConfig{OwnLink: true}, p.uri)
	r.roundTrip(p.client.dialWith(xio.DialConfig{LinkKey: "other"}, p.uri), 100)
	near, far := p.client.Snapshot().Nexuses, p.server.Snapshot().Nexuses
	if len(near) != 3 || len(far) != 3 {
		r.Fatalf("%d and %d links, want 3", len(near), len(far))
	}
	for i, sessions := range []int{10, 1, 1} {
		equal(r, "sessions on the link", near[i].Sessions, sessions)
		equal(r, "the link's id", far[i].ID, near[i].ID)
	}
	r.must(own.Close(r.ctx))
	r.until("a link of its own goes with the session", func() bool { return len(p.client.Snapshot().Nexuses) == 2 })
}

func delayedClose(r *rig) {
	p := r.connect(plan{client: xio.Config{Linger: time.Hour}, handler: xio.Handler{Message: echo}})
	r.must(p.near.Close(r.ctx))
	r.until("the link is idle", func() bool { return p.client.Snapshot().Nexuses[0].State == nexus.Idle })
	s := p.client.dial(p.uri)
	equal(r, "dials", p.client.dials.Load(), 1)
	r.must(s.Close(r.ctx))

	// A cached link that died unnoticed does not fail the dial that finds it so.
	p.client.cutAfterWriting.Store(1)
	r.roundTrip(p.client.dial(p.uri), 10)
	r.must(p.client.Close())

	brief := r.node(xio.Config{Linger: 5 * time.Millisecond})
	r.must(brief.dial(p.uri).Close(r.ctx))
	r.until("every link is gone", func() bool { return len(brief.Snapshot().Nexuses)+len(p.server.Snapshot().Nexuses) == 0 })
}

func limitsOnPeers(r *rig) {
	for name, cfg := range map[string]xio.Config{
		"connections": {MaxConnections: 1}, "window memory": {Window: 4 << 10, WindowMemory: 16 << 10},
	} {
		p := r.connect(plan{server: cfg, handler: xio.Handler{Message: echo}})
		_, err := r.node(xio.Config{}).Dial(r.ctx, p.uri)
		r.is(err, xio.ErrLimit)
		r.says(err, name)
		r.roundTrip(p.near, 10)
	}
}
