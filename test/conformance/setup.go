package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/goxio/goxio/xio"
)

func privateDataAndFeatures(r *rig) {
	server, client := r.node(xio.Config{}), r.node(xio.Config{})
	question, answer := noise()[:xio.MaxSetupData], noise()[1:][:xio.MaxSetupData]
	seen := make(chan xio.Peer, 1)
	_, uri := server.listenWith(xio.ListenConfig{Features: 0b0111, Accept: func(_ context.Context, offer *xio.Offer) error {
		seen <- offer.Session.Peer()
		offer.Data, offer.Handler = answer, xio.Handler{Message: echo}
		return offer.Session.TrySend(stamped(0, 5))
	}})
	kept := newKeeper()
	s := client.dialWith(xio.DialConfig{Data: question, Features: 0b1100, RequiredFeatures: 0b0010, Handler: xio.Handler{Message: kept.handle}}, uri)
	far, near := receive(r, seen), s.Peer()
	equal(r, "private data", bytes.Equal(far.Data, question) && bytes.Equal(near.Data, answer), true)
	equal(r, "features", [2]uint64{far.Features, near.Features}, [2]uint64{0b0110, 0b0110})
	equal(r, "incarnations", [2]uint64{far.Incarnation, near.Incarnation}, [2]uint64{client.ID(), server.ID()})
	equal(r, "the session's id", server.Snapshot().Sessions[0].ID, s.ID())
	r.roundTrip(s, 10)
	kept.answer(r)

	_, err := client.DialWith(r.ctx, xio.DialConfig{Data: make([]byte, xio.MaxSetupData+1)}, uri)
	r.is(err, xio.ErrTooLarge)
}

// converse proves its secret three times over, and returns the peer's name.
func converse(name, secret string) xio.Authenticator {
	return func(ctx context.Context, x *xio.Exchange) (any, error) {
		var peer []byte
		for round := range 3 {
			if err := x.Send(fmt.Appendf(nil, "%s%d%s", secret, round, name)); err != nil {
				return nil, err
			}
			proof, err := x.Receive(ctx)
			if err != nil {
				return nil, err
			}
			var ok bool
			if peer, ok = bytes.CutPrefix(proof, fmt.Appendf(nil, "%s%d", secret, round)); !ok {
				return nil, errors.New("wrong secret")
			}
		}
		return string(peer), nil
	}
}

func authenticators(r *rig) {
	server, client := r.node(xio.Config{}), r.node(xio.Config{})
	var accepted atomic.Int32
	_, uri := server.listenWith(xio.ListenConfig{
		Handler: xio.Handler{Message: echo}, Authenticate: converse("osd", "sesame"),
		Accept: func(_ context.Context, offer *xio.Offer) error {
			accepted.Add(1)
			equal(r, "the client's identity", offer.Session.Peer().Identity, "admin")
			return nil
		},
	})
	s := client.dialWith(xio.DialConfig{Authenticate: converse("admin", "sesame")}, uri)
	equal(r, "the server's identity", s.Peer().Identity, "osd")

	_, err := client.DialWith(r.ctx, xio.DialConfig{Authenticate: converse("admin", "guess")}, uri)
	r.says(err, "wrong secret")
	_, err = client.Dial(r.ctx, uri)
	r.says(err, "authenticat")
	_, err = client.DialWith(r.ctx, xio.DialConfig{Authenticate: converse("admin", "sesame")}, server.listen(xio.Handler{}))
	r.says(err, "this listener does not")

	// The token resumes the session, with no second authentication.
	client.cut()
	r.roundTrip(s, 10)
	equal(r, "sessions accepted", accepted.Load(), 1)
}

func impostorGetsNoPrivateData(r *rig) {
	ended := make(chan error, 1)
	_, uri := r.node(xio.Config{}).listenWith(xio.ListenConfig{
		Authenticate: func(ctx context.Context, x *xio.Exchange) (any, error) {
			_ = x.Send([]byte("trust me"))
			<-ctx.Done()
			ended <- context.Cause(ctx)
			return nil, nil
		},
		Accept: func(context.Context, *xio.Offer) error { r.Error("the impostor got the setup"); return nil },
	})
	_, err := r.node(xio.Config{}).DialWith(r.ctx, xio.DialConfig{Authenticate: converse("admin", "sesame"), Data: []byte("private")}, uri)
	r.says(err, "wrong secret")
	r.is(receive(r, ended), xio.ErrReset)
}

func rejectWithAReason(r *rig) {
	server, client := r.node(xio.Config{}), r.node(xio.Config{})
	_, uri := server.listenWith(xio.ListenConfig{Accept: func(_ context.Context, offer *xio.Offer) error {
		if len(offer.Session.Peer().Data) > 0 {
			return errors.New("in maintenance")
		}
		return &xio.RejectError{Code: -13, Reason: "blocklisted", Data: []byte("until noon")}
	}})
	_, err := client.Dial(r.ctx, uri)
	if reject, ok := errors.AsType[*xio.RejectError](err); !ok || reject.Code != -13 || reject.Reason != "blocklisted" || string(reject.Data) != "until noon" {
		r.Errorf("got %v (%+v)", err, reject)
	}

	// A rejection is final even for a session that would keep trying, and nothing queued was seen.
	client.stall()
	s, err := client.Open(xio.DialConfig{Data: []byte{1}}, uri)
	r.must(err)
	outcome := r.call(s, stamped(0, 10))
	client.heal()
	err = receive(r, outcome)
	r.is(err, xio.ErrNotSent)
	r.says(err, "in maintenance")
	r.until("both ends have forgotten them", func() bool { return len(server.Snapshot().Sessions)+len(client.Snapshot().Sessions) == 0 })
}

func redirects(r *rig) {
	first, second, client := r.node(xio.Config{}), r.node(xio.Config{}), r.node(xio.Config{})
	book := &ledger{r: r}
	var target atomic.Value
	target.Store(second.listen(book.handler()))
	_, uri := first.listenWith(xio.ListenConfig{Accept: func(context.Context, *xio.Offer) error { return xio.Redirect(target.Load().(string)) }})
	s, err := client.Open(xio.DialConfig{}, uri)
	r.must(err)
	r.must(r.traffic(s, 0, 20, nil))
	equal(r, "handled", book.handled(), 20)
	equal(r, "the peer", s.Peer().Incarnation, second.ID())

	target.Store(uri)
	_, err = client.Dial(r.ctx, uri)
	r.is(err, xio.ErrLimit)
	target.Store("nonsense")
	_, err = client.Dial(r.ctx, uri)
	r.says(err, "malformed address")
}

func pathInUse(s *xio.Session) string {
	for _, path := range s.Snapshot().Paths {
		if path.InUse {
			return path.URI
		}
	}
	return ""
}

// withPortal returns the URI of a listener that sends its diallers on to portal.
func (n *node) withPortal(h xio.Handler, portal string) string {
	_, uri := n.listenWith(xio.ListenConfig{Handler: h, Accept: func(_ context.Context, offer *xio.Offer) error {
		offer.Portals = []string{portal}
		return nil
	}})
	return uri
}

func moveToAPortal(r *rig) {
	server, client, book := r.node(xio.Config{}), r.node(xio.Config{}), &ledger{r: r}
	portal := server.listen(xio.Handler{})
	lead := server.withPortal(book.handler(), portal)
	s, err := client.Open(xio.DialConfig{}, lead)
	r.must(err)
	n := r.count(500, 40)
	r.must(r.traffic(s, 0, n, nil))
	r.until("it is on the portal", func() bool { return pathInUse(s) == portal })
	r.until("the lead is unused", func() bool { return client.Snapshot().Nexuses[0].Sessions == 0 })
	equal(r, "handled", book.handled(), n)
	equal(r, "reconnects", s.Snapshot().Reconnects, 0)

	equal(r, "the path when Dial returns", pathInUse(client.dialPatiently(lead, portal)), portal)
	stay := client.dialWith(xio.DialConfig{NoUpgrade: true}, lead).Snapshot()
	equal(r, "paths without upgrade", len(stay.Paths), 1)
}

// dialPatiently allows for a machine so slow that Dial gives up waiting for the better path.
func (n *node) dialPatiently(uri, better string) *xio.Session {
	n.r.Helper()
	s := n.dial(uri)
	if pathInUse(s) != better {
		s = n.dial(uri) // both links are up by now
	}
	return s
}

func portalsThatFail(r *rig) {
	server, client := r.node(xio.Config{}), r.node(xio.Config{})
	blocked := server.listen(xio.Handler{})
	client.block(blocked)
	for portal, reason := range map[string]string{
		blocked: errBlocked.Error(), r.node(xio.Config{}).listen(xio.Handler{}): "another endpoint",
	} {
		book := &ledger{r: r}
		lead := server.withPortal(book.handler(), portal)
		s := client.dial(lead)
		r.must(r.traffic(s, 0, 20, nil))
		r.until("the portal has failed", func() bool { return s.Snapshot().Paths[0].Err != nil })
		path := s.Snapshot().Paths[0]
		r.says(path.Err, reason)
		equal(r, "it is a portal", path.Portal, true)
		equal(r, "the path in use", pathInUse(s), lead)
		equal(r, "handled", book.handled(), 20)
	}
}

func cancelledDial(r *rig) {
	offered, ended := make(chan struct{}), make(chan struct{})
	server, client := r.node(xio.Config{}), r.node(xio.Config{})
	_, uri := server.listenWith(xio.ListenConfig{Accept: func(ctx context.Context, _ *xio.Offer) error {
		close(offered)
		<-ctx.Done()
		close(ended)
		return nil
	}})
	ctx, cancel := context.WithCancel(r.ctx)
	dialled := background(func() error { _, err := client.Dial(ctx, uri); return err })
	receive(r, offered)
	cancel()
	r.is(receive(r, dialled), context.Canceled)
	receive(r, ended)
	r.until("both ends have forgotten it", func() bool { return len(server.Snapshot().Sessions)+len(client.Snapshot().Sessions) == 0 })
}

func eventsComeInOrder(r *rig) {
	near, far := newEvents(), newEvents()
	var greeted atomic.Bool
	gate := make(chan struct{})
	p := r.connect(plan{dial: xio.DialConfig{Handler: xio.Handler{Event: near.record}}, handler: xio.Handler{
		Event: func(event xio.Event) {
			<-gate
			greeted.Store(true)
			far.record(event)
		},
		Message: func(request *xio.Request) {
			equal(r, "the first event came first", greeted.Load(), true)
			echo(request)
		},
	}})
	outcome := r.call(p.near, stamped(0, 10))
	r.waitsFor(p.far, "the event callback")
	close(gate)
	r.must(receive(r, outcome))
	p.client.cut()
	r.roundTrip(p.near, 10)
	r.must(p.near.Close(r.ctx))

	var generation uint64
	for _, want := range []struct {
		kind  xio.EventKind
		cause error
	}{{xio.EventUp, nil}, {xio.EventDown, errCut}, {xio.EventUp, nil}, {xio.EventClosed, xio.ErrClosed}} {
		event := receive(r, near)
		equal(r, "kind", event.Kind, want.kind)
		r.is(event.Err, want.cause)
		equal(r, "path", event.Path, p.uri)
		equal(r, "generations grow", event.Generation > generation, true)
		generation = event.Generation
	}
	r.is(far.await(r, xio.EventClosed).Err, xio.ErrClosed)
}
