package conformance

import (
	"context"
	"iter"

	"github.com/goxio/goxio/xio"
)

// A watcher reads updates only when asked to.
type watcher struct {
	r          *rig
	next       func() (xio.Update, bool)
	state      map[*xio.Session]xio.Event
	generation uint64
}

func (n *node) watcher() *watcher {
	next, stop := iter.Pull(n.Watch(n.r.ctx))
	n.r.Cleanup(stop)
	return &watcher{r: n.r, next: next}
}

func (w *watcher) read() xio.Update {
	w.r.Helper()
	update, ok := w.next()
	if !ok {
		w.r.Fatalf("the watch ended at %v", w.state)
	}
	if update.Snapshot {
		w.state = map[*xio.Session]xio.Event{}
	}
	for _, event := range update.Events {
		if w.state[event.Session] = event; event.Generation > update.Generation || !update.Snapshot && event.Generation <= w.generation {
			w.r.Errorf("event %d in an update from %d to %d", event.Generation, w.generation, update.Generation)
		}
	}
	w.generation = update.Generation
	return update
}

func (w *watcher) await(s *xio.Session, kind xio.EventKind) xio.Event {
	w.r.Helper()
	for w.state[s].Session == nil || w.state[s].Kind != kind {
		w.read()
	}
	return w.state[s]
}

func watchFollowsASession(r *rig) {
	server, client := r.node(xio.Config{}), r.node(xio.Config{})
	uri, w := server.listen(xio.Handler{}), client.watcher()
	if first := w.read(); !first.Snapshot || len(first.Events) != 0 {
		r.Errorf("the first update is %+v", first)
	}
	client.stall()
	s, err := client.Open(xio.DialConfig{}, uri)
	r.must(err)
	w.await(s, xio.EventConnecting)
	client.heal()
	equal(r, "the path is in use", w.await(s, xio.EventUp).Paths[0].InUse, true)
	client.block(uri)
	equal(r, "the path is in use", w.await(s, xio.EventDown).Paths[0].InUse, false)
	client.heal()
	w.await(s, xio.EventUp)
	r.must(client.Close())
	r.is(w.await(s, xio.EventClosed).Err, xio.ErrClosed)
	for _, more := w.next(); more; _, more = w.next() {
	}
	r.must(r.ctx.Err())

	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	for range server.Watch(ctx) {
		cancel()
	}
}

// A peer is killed while one watcher is not reading and another has not subscribed.
func lateAndSlowWatchersLearnOfADeath(r *rig) {
	bound, kill := r.spawn(roleEcho, r.network.Listen())
	client := r.node(xio.Config{PeerTimeout: r.noticeDeath()})
	s, slow := client.dial(r.dialURI(bound)), client.watcher()
	slow.await(s, xio.EventUp)
	kill()
	r.until("the session is down", func() bool { return s.Snapshot().LastError != nil })
	for _, w := range []*watcher{slow, client.watcher()} {
		w.read()
		equal(r, "the peer's state", w.state[s].Kind, xio.EventDown)
		equal(r, "it has a cause", w.state[s].Err != nil, true)
	}

	r.spawn(roleEcho, bound)
	receive(r, s.Done())
	for _, w := range []*watcher{slow, client.watcher()} {
		w.read()
		equal(r, "the peer's state", w.state[s].Kind, xio.EventRestarted)
	}
}

func slowWatcherGetsANewSnapshot(r *rig) {
	const remembered = 1024
	p := r.serve(echo)
	w := p.client.watcher()
	w.await(p.near, xio.EventUp)
	p.near.Abort(nil)
	for range remembered {
		s, err := p.client.Open(xio.DialConfig{}, p.uri)
		r.must(err)
		s.Abort(nil)
	}
	equal(r, "it is a snapshot", w.read().Snapshot, true)
	equal(r, "the first session is still known", w.state[p.near].Session != nil, false)
	equal(r, "sessions known", len(w.state), remembered)
}

func slowEventCallbackReachesTheEnd(r *rig) {
	gate, seen := make(chan struct{}), newEvents()
	p := r.connect(plan{handler: xio.Handler{Message: echo}, dial: xio.DialConfig{Handler: xio.Handler{Event: func(event xio.Event) {
		<-gate
		seen.record(event)
	}}}})
	for range r.links(40, 3) {
		p.client.cut()
		r.roundTrip(p.near, 10)
	}
	r.must(p.near.Close(r.ctx))
	close(gate)
	equal(r, "the first event", receive(r, seen).Kind, xio.EventUp)
	seen.await(r, xio.EventClosed)
}
