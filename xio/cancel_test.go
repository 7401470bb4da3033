package xio_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

// keeping returns a handler that retains each request for the test.
func keeping() (xio.Handler, chan *xio.Request) {
	kept := make(chan *xio.Request, 8)
	return xio.Handler{Message: func(r *xio.Request) { r.Retain(); kept <- r }}, kept
}

// begin runs f until it ends or all is quiet.
func begin(f func() error) <-chan error {
	outcome := make(chan error, 1)
	go func() { outcome <- f() }()
	synctest.Wait()
	return outcome
}

func beginCall(ctx context.Context, s *xio.Session) <-chan error {
	return begin(func() error {
		reply, err := s.Call(ctx, xio.Message{})
		reply.Release()
		return err
	})
}

// atOnce returns an outcome that must come with no help from a timer.
func atOnce(t *testing.T, outcome <-chan error) error {
	t.Helper()
	if synctest.Wait(); len(outcome) == 0 {
		t.Fatal("the operation is still waiting")
	}
	return <-outcome
}

func wantOnlyOutcome(t *testing.T, err, outcome, cause error) {
	t.Helper()
	wantCauses(t, err, outcome)
	for _, verdict := range []error{xio.ErrNotSent, xio.ErrOutcomeUnknown, xio.ErrFull} {
		if verdict != outcome && errors.Is(err, verdict) { //nolint:errorlint // two sentinels
			t.Errorf("error %q matches %q", err, verdict)
		}
	}
	if _, remote := errors.AsType[*xio.RemoteError](err); remote {
		t.Errorf("error %q blames the handler", err)
	}
	if cause != xio.ErrFull { //nolint:errorlint // the bare sentinel cannot be told from the verdict
		wantCauses(t, err, cause)
	}
}

// An errgroup cancels its context with the first error, and a proxy aborts one session with that of another.
func TestTheErrorOfAnotherOperationIsOnlyACause(t *testing.T) {
	for _, other := range []error{
		xio.ErrFull, core.ErrNoRoom, core.NotSent(xio.ErrPeerRestarted), core.Unknown(context.DeadlineExceeded), &xio.RemoteError{Text: "no"},
	} {
		h, kept := keeping()
		inCluster(t, h, func(t *testing.T, c *cluster) {
			long, stop := context.WithTimeout(t.Context(), time.Hour)
			defer stop()
			ctx, cancel := context.WithCancelCause(long)
			cancelled, aborted := beginCall(ctx, c.session), beginCall(long, c.session)
			request := <-kept
			handling := request.Context()
			cancel(other)
			wantOnlyOutcome(t, atOnce(t, cancelled), xio.ErrOutcomeUnknown, other)
			wantOnlyOutcome(t, c.session.Send(ctx, xio.Message{}), xio.ErrNotSent, other)
			if handling.Err() == nil {
				t.Errorf("cancelled by %q: the handler goes on", other)
			}

			c.session.Abort(other)
			wantOnlyOutcome(t, atOnce(t, aborted), xio.ErrOutcomeUnknown, other)
			wantOnlyOutcome(t, atOnce(t, beginCall(long, c.session)), xio.ErrNotSent, other)
			wantCauses(t, c.session.Err(), other)
			if last := <-c.events; last.Kind != xio.EventClosed {
				t.Errorf("aborted with %q: the last event is %v", other, last.Kind)
			}
		})
	}
}

func TestACancelledWaitForThePoolMatchesItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 64 << 10
		pool, err := mempool.New(mempool.Config{Limit: 2 * size})
		must(t, err)
		defer pool.Close()
		all, err := pool.TryGet(2 * size)
		must(t, err)
		defer all.Release()
		s, err := endpoint(t, xio.Config{Network: xiotest.NewNetwork(1).Host("client"), Pool: pool}).Open(xio.DialConfig{}, "tcp://osd:7000")
		must(t, err)
		why := errors.New("the user left")
		ctx, cancel := context.WithCancelCause(t.Context())
		sending := begin(func() error { return s.Send(ctx, xio.Message{Data: xio.Plain(make([]byte, size))}) })
		cancel(why)
		wantCauses(t, atOnce(t, sending), xio.ErrNotSent, mempool.ErrExhausted, context.Canceled, why)
	})
}

func TestACancelledCallStopsHoldingUpLaterReplies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := xiotest.NewNetwork(1)
		large := xio.Message{Data: xio.Plain(make([]byte, 64<<10))}
		listen(t, endpoint(t, xio.Config{Network: network.Host("osd")}), xio.Handler{Message: func(r *xio.Request) {
			if r.Seq() <= 2 {
				r.Message = large
			}
			_ = r.Reply(r.Message)
		}}, "tcp://:7000")
		s := dial(t, endpoint(t, xio.Config{Network: network.Host("client"), MaxHeldBytes: 1}), "tcp://osd:7000")
		held, err := s.Call(t.Context(), xio.Message{})
		must(t, err)
		defer held.Release()

		ctx, cancel := context.WithCancel(t.Context())
		blocked, behind := beginCall(ctx, s), beginCall(t.Context(), s)
		if time.Sleep(5 * time.Second); len(behind) > 0 {
			t.Fatal("the second large reply did not wait for the first to be released")
		}
		cancel()
		wantCauses(t, atOnce(t, blocked), context.Canceled)
		must(t, atOnce(t, behind))
	})
}

func TestACancelledFlushDoesNotDelayTheNext(t *testing.T) {
	h, kept := keeping()
	inCluster(t, h, func(t *testing.T, c *cluster) {
		ctx, cancel := context.WithCancel(t.Context())
		var flushes []<-chan error
		for _, ctx := range []context.Context{ctx, t.Context()} {
			must(t, c.session.Send(ctx, xio.Message{}))
			flushes = append(flushes, begin(func() error { return c.session.Flush(ctx) }))
		}
		cancel()
		wantCauses(t, atOnce(t, flushes[0]), context.Canceled)
		for range flushes {
			(<-kept).Release()
			synctest.Wait()
		}
		must(t, atOnce(t, flushes[1]))
	})
}
