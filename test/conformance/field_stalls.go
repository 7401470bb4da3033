package conformance

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/xio"
)

// These scenarios, and those of field_crashes.go, replay failures that comparable systems
// had in the field. Here something stops, and must not stop anything else.

func loneMessageCompletesPromptly(r *rig) {
	p := r.serve(func(*xio.Request) {})
	for _, size := range []int{4096, large} {
		m, b := r.pooled(0, size, p.client.Pool().TryGet)
		r.must(p.near.Send(r.ctx, m))
		b.Release()
		// No keepalive comes to help: the rig's are minutes apart.
		r.settle(p.client.heldBuffers)
	}
}

func blackHoleWithAFullSendBuffer(r *rig) {
	seen := newEvents()
	p := r.connect(plan{
		client: xio.Config{PeerTimeout: r.stretch(100 * time.Millisecond)}, server: xio.Config{Window: 16 << 20},
		dial: xio.DialConfig{Handler: xio.Handler{Event: seen.record}}, handler: xio.Handler{Message: echo},
	})
	p.server.stall() // so it is the transport's own buffers that fill
	for id := range 1000 {
		r.must(p.near.Send(r.ctx, stamped(id, small)))
	}
	r.is(seen.await(r, xio.EventDown).Err, xio.ErrPeerTimeout)
	if lane := p.near.Snapshot().Requests; lane.Sent == lane.Numbered {
		r.Error("the writer never blocked")
	}
}

func wedgedDataPathIsNamed(r *rig) {
	kept := newKeeper()
	p := r.connect(plan{handler: xio.Handler{Message: kept.handle, Throttle: xio.NewThrottle(1, 0)}})
	r.must(p.near.Send(r.ctx, stamped(0, 10)))
	defer receive(r, kept).Release()
	for id := range 8 {
		r.must(p.near.Send(r.ctx, stamped(id, small)))
	}
	r.waitsFor(p.far, "room in the throttle")
	r.waitsFor(p.near, "credit in the peer's window")
	_, err := p.near.Call(r.within(10*time.Millisecond), stamped(0, 10))
	r.is(err, xio.ErrNotSent, context.DeadlineExceeded)
	equal(r, "reconnects", p.near.Snapshot().Reconnects, 0)
	p.far.Abort(nil)
}

func (r *rig) floodBothWays(cfg xio.Config, prepare func(*node)) {
	near, far, n := &ledger{r: r}, &ledger{r: r}, r.count(400, 30)
	p := r.connect(plan{client: cfg, server: cfg, handler: far.handler(), dial: xio.DialConfig{Handler: near.handler()}})
	prepare(p.client)
	prepare(p.server)
	back := background(func() error { return r.traffic(p.far, 0, n, nil) })
	r.must(r.traffic(p.near, 0, n, nil))
	r.must(receive(r, back))
	equal(r, "handled", [2]int{near.handled(), far.handled()}, [2]int{n, n})
}

func floodWithTheSmallestWindow(r *rig) {
	r.floodBothWays(xio.Config{Window: 1, MaxWindow: 1, MaxHeldBytes: 1, SendQueueBytes: 1, MaxCalls: 1}, func(*node) {})
	r.floodBothWays(xio.Config{Window: 1, MaxWindow: 1}, func(*node) {})
}

func floodWithTinyWrites(r *rig) {
	r.floodBothWays(xio.Config{Window: 16 << 20}, func(n *node) { n.maxIO.Store(4 << 10) })
}

func readingNeverWaitsForWriting(r *rig) {
	const n = 1000 // of 16 KiB each way, which no transport's buffers hold
	near, far := &ledger{r: r}, &ledger{r: r}
	cfg := xio.Config{Window: 32 << 20}
	p := r.connect(plan{client: cfg, server: cfg, handler: far.handler(), dial: xio.DialConfig{Handler: near.handler()}})
	p.client.stall()
	for id := range r.count(n, n/4) {
		for _, s := range []*xio.Session{p.near, p.far} {
			r.must(s.Start(r.ctx, stamped(id, small), xio.Op{OnReply: func(_ *xio.Reply, err error) { r.is(err, nil) }}))
		}
	}
	r.waitsFor(p.near, "the link to take more")
	p.client.heal()
	r.must(p.near.Close(r.ctx))
	equal(r, "handled", [2]int{near.handled(), far.handled()}, [2]int{r.count(n, n/4), r.count(n, n/4)})
}

func largerThanTheThrottle(r *rig) {
	const limit = 64 << 10
	throttle := xio.NewThrottle(0, limit)
	p := r.connect(plan{handler: xio.Handler{Throttle: throttle, Message: func(request *xio.Request) {
		if usage := throttle.Snapshot(); usage.Bytes > limit && usage.Messages > 1 {
			r.Errorf("%d messages hold %d bytes", usage.Messages, usage.Bytes)
		}
		echo(request)
	}}})
	ctx, stop := context.WithCancel(r.ctx)
	var others sync.WaitGroup
	for range 3 {
		s := p.client.dial(p.uri)
		others.Go(func() {
			for ctx.Err() == nil {
				r.roundTrip(s, 1000)
			}
		})
	}
	for _, size := range []int{limit - 1, limit, limit + 1, 10 * limit} {
		r.roundTrip(p.near, size)
	}
	stop()
	others.Wait()
}

// Requests hold the whole throttle, and the whole pool, while their handlers wait for replies.
func nestedCallsPassAFullThrottle(r *rig) {
	const slots = 2
	throttle, gate := xio.NewThrottle(slots, 0), make(chan struct{})
	p := r.connect(plan{
		server: xio.Config{Pool: r.pool(4 << 20)}, dial: xio.DialConfig{Handler: xio.Handler{Message: echo}},
		handler: xio.Handler{Throttle: throttle, Message: func(request *xio.Request) {
			<-gate
			reply, err := request.Session().Call(request.Context(), request.Message)
			if r.is(err, nil); err == nil {
				r.verify(reply.Message)
			}
			reply.Release()
			echo(request)
		}},
	})
	var outcomes []<-chan error
	for id := range 8 * slots {
		outcomes = append(outcomes, r.call(p.near, stamped(id, []int{small, large}[id%2])))
	}
	r.waitsFor(p.far, "room in the throttle")
	defer r.exhaust(p.server.Pool(), large)()
	close(gate)
	for _, outcome := range outcomes {
		r.must(receive(r, outcome))
	}
}

// exhaust takes every buffer that could serve size, and returns the function that gives them back.
func (r *rig) exhaust(pool *mempool.Pool, size int) (release func()) {
	var held []*mempool.Buffer
	for {
		b, err := pool.TryGet(size)
		if err != nil {
			r.is(err, mempool.ErrExhausted)
			break
		}
		held = append(held, b)
	}
	return func() {
		for _, b := range held {
			b.Release()
		}
	}
}

func oneStalledConsumerAmongMany(r *rig) {
	const held = 2 * large
	kept := newKeeper()
	p := r.connect(plan{client: xio.Config{SendQueueBytes: 4 << 20}, server: xio.Config{MaxHeldBytes: held}, handler: xio.Handler{Message: func(request *xio.Request) {
		if echo(request); !request.IsCall() {
			kept.handle(request)
		}
	}}})
	sent := r.fill(p.near, 0, large)
	r.until("it holds all it may", func() bool { return len(kept) >= held/large })
	r.waitsFor(p.far, "the application to release")

	var healthy sync.WaitGroup
	for range r.count(99, 10) {
		s := p.client.dial(p.uri)
		healthy.Go(func() {
			r.roundTrip(s, 100)
			r.roundTrip(s, 2*small)
		})
	}
	healthy.Wait()
	equal(r, "links", len(p.client.Snapshot().Nexuses), 1)
	equal(r, "messages that the stalled one holds", len(kept), held/large)
	equal(r, "bytes that the stalled one holds", p.far.Snapshot().Requests.LargeHeld, held)
	for range sent {
		kept.answer(r)
	}
}

func dialWithAnExhaustedPool(r *rig) {
	server, client := r.node(xio.Config{Pool: r.pool(4 << 20)}), r.node(xio.Config{Pool: r.pool(4 << 20)})
	uri := server.listen(xio.Handler{Message: echo})
	releaseServer, releaseClient := r.exhaust(server.Pool(), large), r.exhaust(client.Pool(), large)
	s := client.dial(uri)
	r.roundTrip(s, small)
	if err := s.TrySend(stamped(0, large)); err != nil { // shared memory has room of its own
		r.is(err, xio.ErrNotSent, xio.ErrFull, mempool.ErrExhausted)
	}
	waiting := background(func() error { r.roundTrip(s, large); return nil })
	releaseClient()
	releaseServer()
	r.must(receive(r, waiting))
}

func stallAtEveryStepOfSetup(r *rig) {
	hang := func(ctx context.Context, _ *xio.Exchange) (any, error) { <-ctx.Done(); return nil, context.Cause(ctx) }
	patient := r.node(xio.Config{})
	_, guarded := patient.listenWith(xio.ListenConfig{Authenticate: hang})
	_, undecided := patient.listenWith(xio.ListenConfig{Accept: func(ctx context.Context, _ *xio.Offer) error {
		<-ctx.Done()
		return nil
	}})
	dial := func(n *node, authenticate xio.Authenticator, uri string) error {
		_, err := n.DialWith(r.ctx, xio.DialConfig{Authenticate: authenticate}, uri)
		return err
	}
	for _, step := range []struct {
		text  string
		stall func(impatient *node) error
	}{
		{"link state CONNECTING", func(n *node) error { n.stall(); return dial(n, nil, undecided) }},
		{"link state SETUP", func(n *node) error { n.stallAfterWriting.Store(1); return dial(n, nil, undecided) }},
		{"in state SETUP", func(n *node) error { return dial(n, nil, guarded) }},
		{"in state SETUP", func(n *node) error { return dial(n, hang, guarded) }},
		{"in state SETUP", func(n *node) error { return dial(n, nil, undecided) }},
		// The same from the accepting end.
		{"link state SETUP", func(n *node) error {
			mute := r.node(xio.Config{})
			mute.dropWrites.Store(true)
			return dial(mute, nil, n.listen(xio.Handler{}))
		}},
		{"in state SETUP", func(n *node) error {
			_, uri := n.listenWith(xio.ListenConfig{Authenticate: hang})
			return dial(patient, hang, uri)
		}},
	} {
		// On a slow machine an earlier step may time out, without a stall.
		for timeout := r.stretch(10 * time.Millisecond); ; timeout *= 2 {
			err := step.stall(r.node(xio.Config{HandshakeTimeout: timeout}))
			if err == nil || r.ctx.Err() != nil {
				r.Fatalf("want a timeout %s, got %v", step.text, err)
			}
			if text := err.Error(); strings.Contains(text, step.text) && strings.Contains(text, xio.ErrPeerTimeout.Error()) {
				break
			}
		}
	}
	r.until("the patient end has given up too", func() bool { return len(patient.Snapshot().Sessions) == 0 })
}

func stallInHello(r *rig) {
	server, client := r.node(xio.Config{}), r.node(xio.Config{HandshakeTimeout: r.stretch(200 * time.Millisecond)})
	portal := server.listen(xio.Handler{})
	lead := server.withPortal(xio.Handler{Message: echo}, portal)
	s, err := client.Open(xio.DialConfig{}, lead)
	r.must(err)
	r.until("it is on the portal", func() bool { return pathInUse(s) == portal })
	// The lead's link is still up, so the next thing to go unanswered is the hello.
	server.stall()
	client.block(portal)
	r.until("the hello has timed out", func() bool { return errors.Is(s.Snapshot().Paths[1].Err, xio.ErrPeerTimeout) })
	server.heal()
	r.roundTrip(s, 10)
}
