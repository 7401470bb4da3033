package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/xio"
)

// Here something ends at a bad moment, and must lose and leak nothing.

func sendCloseExit(r *rig) {
	book, n := &ledger{r: r}, r.count(1000, 200)
	p := r.connect(plan{handler: xio.Handler{Message: book.handle}})
	for id := range n {
		r.must(p.near.Send(r.ctx, stamped(id, 2*id)))
	}
	r.must(p.client.Shutdown(r.ctx))
	equal(r, "handled", book.handled(), n)
	r.must(p.far.Close(r.ctx))
}

func peerKilledDuringFlush(r *rig) {
	bound, kill := r.spawn(roleStuck, r.network.Listen())
	s := r.node(xio.Config{ResumeWindow: 50 * time.Millisecond, PeerTimeout: r.noticeDeath()}).dial(r.dialURI(bound))
	for id := range 10 {
		r.must(s.Send(r.ctx, stamped(id, 100)))
	}
	receipt := make(chan error, 1)
	r.must(s.Start(r.ctx, stamped(0, 100), xio.Op{OnReceipt: func(err error) { receipt <- err }}))
	// The peer's library has every message, and its handler has finished none.
	r.until("all are acknowledged", func() bool { return s.Snapshot().Requests.Acknowledged == 11 })
	flushed, closed := background(func() error { return s.Flush(r.ctx) }), background(func() error { return s.Close(r.ctx) })
	kill()
	for _, outcome := range []<-chan error{receipt, flushed, closed} {
		r.is(receive(r, outcome), xio.ErrOutcomeUnknown, xio.ErrResumeExpired)
	}
}

func peersDieMidSendWithATinyPool(r *rig) {
	p := r.connect(plan{server: xio.Config{Pool: r.pool(4 << 20)}, handler: xio.Handler{Message: echo}})
	doomed := r.node(xio.Config{})
	for i := range soak(1000, r.links(100, 6)) {
		s := doomed.dialWith(xio.DialConfig{Lossy: true, OwnLink: true}, p.uri)
		doomed.cutAfterReading.Store(int64(1 + i*997%small))
		for s.Err() == nil {
			reply, _ := s.Call(r.ctx, stamped(i, []int{large, small}[i%2]))
			reply.Release()
		}
		r.roundTrip(p.near, large)
	}
	r.settle(p.server.heldBuffers)
	r.until("their sessions are gone", func() bool { return len(p.server.Snapshot().Sessions) == 1 })
}

func staleHandlersMissTheNewSession(r *rig) {
	kept := newKeeper()
	p := r.serve(kept.handle)
	first := r.call(p.near, stamped(1, large))
	stale := receive(r, kept)
	p.near.Abort(nil)
	r.is(receive(r, first), xio.ErrOutcomeUnknown)
	receive(r, p.far.Done())

	// The new call has the same link, number and slot as the old one.
	s := p.client.dial(p.uri)
	second := background(func() error { r.roundTrip(s, large); return nil })
	fresh := receive(r, kept)
	equal(r, "the stale message", r.verify(stale.Message), 1)
	r.is(stale.Reply(stale.Message), xio.ErrNotSent)
	stale.Release()
	r.must(fresh.Context().Err())
	echo(fresh)
	fresh.Release()
	r.must(receive(r, second))
}

func cancelledLandingKeepsItsCanary(r *rig) {
	const size, announcement = 4 * chunk, 256
	for _, cancelAfter := range []int64{1, chunk + 100} {
		landings, placed := r.pool(0), make(chan *mempool.Buffer, 1)
		ctx, cancel := context.WithCancel(r.ctx)
		var p *pair
		stalling := func(request *xio.Request) {
			if request.Len() == size {
				p.server.stallAfterWriting.Store(announcement + cancelAfter)
			}
			echo(request)
		}
		p = r.connect(plan{handler: xio.Handler{Message: stalling}, dial: xio.DialConfig{Handler: xio.Handler{
			Place: func(_ *xio.Session, _ []byte, n int) *mempool.Buffer {
				if n != size {
					return nil
				}
				b, err := landings.TryGet(n)
				r.is(err, nil)
				placed <- b
				return b
			},
		}}})
		outcome := make(chan error, 1)
		m := xio.Message{Data: xio.Plain(noise()[:size/2], noise()[:size/2])} // two segments are never lent
		r.must(p.near.Start(ctx, m, xio.Op{OnReply: func(_ *xio.Reply, err error) { outcome <- err }}))
		landing := address(receive(r, placed).Bytes())
		r.until("the reply is halfway", p.server.stalled.Load)
		cancel()
		r.is(receive(r, outcome), xio.ErrOutcomeUnknown)

		// Whenever the library gives the memory back, the peer can no longer write it.
		p.server.heal()
		r.until("the landing is free", func() bool { return landings.Stats().Buffers == 0 })
		canary, err := landings.TryGet(size)
		r.must(err)
		equal(r, "the canary's address", address(canary.Bytes()), landing)
		copy(canary.Bytes(), noise()[1:])
		r.roundTrip(p.near, large)
		r.must(p.near.Close(r.ctx))
		equal(r, "the canary lives", bytes.Equal(canary.Bytes(), noise()[1:][:size]), true)
		canary.Release()
		landings.Close()
	}
}

// The converse: the peer still reads a request whose sender has moved on and reused what it can.
func cancelledRequestIsNotOverwritten(r *rig) {
	kept := newKeeper()
	p := r.serve(kept.handle)
	fromSession := func(n int) (*mempool.Buffer, error) { return p.near.Buffer(r.ctx, n) }
	ctx, cancel := context.WithCancel(r.ctx)
	m, b := r.pooled(1, large, fromSession)
	outcome := background(func() error { _, err := p.near.Call(ctx, m); return err })
	request := receive(r, kept)
	defer request.Release()
	cancel()
	r.is(receive(r, outcome), xio.ErrOutcomeUnknown)
	b.Release()
	for _, next := range []func(){func() {}, p.client.cut, func() { p.near.Abort(nil) }} {
		next()
		for range 4 {
			_, b = r.pooled(2, large, fromSession)
			defer b.Release()
		}
		equal(r, "the request", r.verify(request.Message), 1)
	}
}

func clientDiesAtEachBulkStage(r *rig) {
	var handled atomic.Int64
	p := r.serve(func(request *xio.Request) {
		handled.Add(1)
		echo(request)
	})
	doomed := r.node(xio.Config{})
	m := xio.Message{Data: xio.Plain(noise()[:chunk], noise()[:chunk])} // two segments are never lent
	for _, countdown := range []*atomic.Int64{&doomed.cutAfterWriting, &doomed.cutAfterReading} {
		// In the announcement or grant, at the start, middle and end of the data, and in what follows.
		for _, after := range []int64{1, 40, 100, 200, chunk, chunk + 200, 2 * chunk, 2*chunk + 200} {
			s := doomed.dialWith(xio.DialConfig{Lossy: true, OwnLink: true}, p.uri)
			before := handled.Load()
			countdown.Store(after)
			reply, err := s.Call(r.ctx, m)
			reply.Release()
			countdown.Store(0)
			doomed.cut()
			r.until("the session is gone", func() bool { return len(p.server.Snapshot().Sessions) == 1 })
			r.settle(p.server.heldBuffers)
			switch times := handled.Load() - before; {
			case err == nil && times == 1, errors.Is(err, xio.ErrNotSent) && times == 0, errors.Is(err, xio.ErrOutcomeUnknown) && times <= 1:
			default:
				r.Errorf("cut after %d bytes: handled %d times, and the caller got %v", after, times, err)
			}
		}
	}
	r.roundTrip(p.near, large)
}

func killedClientsLeaveNothing(r *rig) {
	var handled atomic.Int64
	cfg := xio.Config{ResumeWindow: 10 * time.Millisecond, PeerTimeout: r.noticeDeath()}
	p := r.connect(plan{server: cfg, handler: xio.Handler{Message: func(request *xio.Request) {
		r.verify(request.Message)
		handled.Add(1)
		echo(request)
	}}})
	for round := range soak(100, r.links(10, 2)) {
		target := handled.Load() + int64(round%10)
		_, kill := r.spawn(roleFlood, p.uri)
		r.until("its calls arrive", func() bool { return handled.Load() >= target })
		kill()
		r.until("it is forgotten", func() bool {
			snapshot := p.server.Snapshot()
			return len(snapshot.Sessions) == 1 && len(snapshot.Nexuses) == 1 && snapshot.Pool.Buffers == 0
		})
		r.roundTrip(p.near, large)
	}
}

func cancelledCallsWithLargeReplies(r *rig) {
	var cancels sync.Map
	p := r.connect(plan{client: xio.Config{MaxCalls: 32}, server: xio.Config{MaxCalls: 32}, handler: xio.Handler{Message: func(request *xio.Request) {
		cancel, _ := cancels.LoadAndDelete(r.verify(request.Message))
		r.is(request.Reply(stamped(0, 2*small)), nil)
		cancel.(context.CancelFunc)()
	}}})
	var ended, cancelled atomic.Int64
	n := r.count(10000, 200)
	for id := range n {
		ctx, cancel := context.WithCancel(r.ctx)
		cancels.Store(id, cancel)
		r.must(p.near.Start(ctx, stamped(id, 0), xio.Op{OnReply: func(_ *xio.Reply, err error) {
			if err != nil {
				r.is(err, xio.ErrOutcomeUnknown, context.Canceled)
				cancelled.Add(1)
			}
			ended.Add(1)
		}}))
	}
	r.until("both ends are back at their baseline", func() bool {
		near, far := p.near.Snapshot(), p.far.Snapshot()
		return ended.Load() >= int64(n) && near.Calls == 0 && far.Unanswered == 0 && far.Replies.QueuedBytes == 0 && near.Replies.Held == 0
	})
	equal(r, "outcomes", ended.Load(), int64(n))
	equal(r, "some were cancelled in time", cancelled.Load() > 0, true)
	r.settle(p.server.heldBuffers)
	r.settle(p.client.heldBuffers)
}

// The link is cut at every few bytes of link setup, authentication, setup and the move to a portal, and then of a resume.
func faultAtEveryHandshakeStep(r *rig) {
	var books sync.Map
	server, client := r.node(xio.Config{}), r.node(xio.Config{})
	portal := server.listen(xio.Handler{})
	_, uri := server.listenWith(xio.ListenConfig{Authenticate: converse("osd", "s"), Accept: func(_ context.Context, offer *xio.Offer) error {
		book, _ := books.Load(string(offer.Session.Peer().Data))
		offer.Handler, offer.Portals = book.(*ledger).handler(), []string{portal}
		return nil
	}})
	for i, countdown := range []*atomic.Int64{&client.cutAfterWriting, &client.cutAfterReading} {
		for after := 1; after < 1000 && !r.Failed(); after += 1000 / r.links(40, 3) {
			book, name := &ledger{r: r}, fmt.Sprint(i, "/", after)
			books.Store(name, book)
			countdown.Store(int64(after))
			s, err := client.Open(xio.DialConfig{Authenticate: converse("admin", "s"), Data: []byte(name), OwnLink: true}, uri)
			r.must(err)
			r.must(r.traffic(s, 0, 4, nil))
			countdown.Store(int64(after / 3))
			r.must(r.traffic(s, 4, 8, func(id int) {
				if id == 6 {
					client.cut()
				}
			}))
			countdown.Store(0)
			r.must(s.Close(r.ctx))
			equal(r, "handled", book.handled(), 8)
		}
	}
}

func clientStartsFirstAndTheServerRestarts(r *rig) {
	bound, kill := r.spawn(roleEcho, r.network.Listen())
	kill()
	seen, client := newEvents(), r.node(xio.Config{PeerTimeout: r.noticeDeath()})
	for range 2 {
		s, err := client.Open(xio.DialConfig{Handler: xio.Handler{Event: seen.record}}, r.dialURI(bound))
		r.must(err)
		early := r.call(s, stamped(0, large))
		seen.await(r, xio.EventDown)
		_, kill = r.spawn(roleEcho, bound)
		r.must(receive(r, early))
		kill()
		queued := r.call(s, stamped(0, 10))
		_, kill = r.spawn(roleEcho, bound)
		r.is(receive(r, queued), xio.ErrPeerRestarted)
		seen.await(r, xio.EventRestarted)
		r.roundTrip(client.dial(r.dialURI(bound)), 10)
		kill()
	}
}

func acceptRacesClose(r *rig) {
	client := r.node(xio.Config{})
	for round := range soak(2500, r.links(120, 6)) {
		server := r.node(xio.Config{})
		l, uri := server.listenWith(xio.ListenConfig{Handler: xio.Handler{Message: echo}})
		var racers sync.WaitGroup
		ctx, cancel := context.WithCancel(r.ctx)
		dials := client.dials.Load()
		for i := range 4 {
			racers.Go(func() {
				if s, err := client.DialWith(ctx, xio.DialConfig{Lossy: true, OwnLink: i == 0}, uri); err == nil {
					s.Abort(nil)
				}
			})
		}
		// Close as the dial starts, as a link appears, or as a session does.
		for snapshot := server.Snapshot(); client.dials.Load() == dials ||
			round%3 == 1 && len(snapshot.Nexuses) == 0 || round%3 == 2 && !server.served(); snapshot = server.Snapshot() {
			r.must(r.ctx.Err())
			time.Sleep(20 * time.Microsecond)
		}
		if round%2 == 0 {
			r.must(l.Close())
		}
		r.must(server.Close())
		cancel()
		racers.Wait()
	}
	equal(r, "sessions left", len(client.Snapshot().Sessions), 0)
}

// served reports whether the node has, or has had, a session.
func (n *node) served() bool {
	for update := range n.Watch(n.r.ctx) {
		return update.Generation > 0 || len(n.Snapshot().Sessions) > 0
	}
	return false
}
