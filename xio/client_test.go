package xio_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

// A fleet is servers on a virtual network, which count how often each call runs.
type fleet struct {
	t       *testing.T
	network *xiotest.Network
	servers map[string]*xio.Endpoint
	ids     atomic.Int64

	mu     sync.Mutex
	delays map[string]time.Duration
	runs   map[string]int // by call
	served map[string]int // by server
}

func withFleet(t *testing.T, cfg xio.ClientConfig, delays map[string]time.Duration, test func(*testing.T, *fleet, *xio.Client)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{t: t, network: xiotest.NewNetwork(1), servers: map[string]*xio.Endpoint{}, delays: delays, runs: map[string]int{}, served: map[string]int{}}
		var uris []string
		for _, name := range []string{"a", "b", "c"}[:len(delays)] {
			uris = append(uris, f.start(name))
		}
		client, err := endpoint(t, xio.Config{Network: f.network.Host("client")}).NewClient(cfg, uris...)
		must(t, err)
		synctest.Wait()
		test(t, f, client)
		must(t, client.Close(t.Context()))
		_, err = client.Call(t.Context(), xio.Message{})
		wantCauses(t, err, xio.ErrNotSent, xio.ErrClosed)
	})
}

func (f *fleet) start(name string) string {
	f.network.SetFaults("client", name, xiotest.Faults{})
	f.servers[name] = endpoint(f.t, xio.Config{Network: f.network.Host(name)})
	return listen(f.t, f.servers[name], xio.Handler{Message: func(r *xio.Request) {
		f.mu.Lock()
		f.runs[string(r.Header)]++
		f.served[name]++
		delay := f.delays[name]
		f.mu.Unlock()
		select {
		case <-time.After(delay):
			_ = r.Reply(xio.Message{Header: []byte(name)})
		case <-r.Context().Done():
		}
	}}, "tcp://"+name+":1")[0]
}

// kill lets no last word out.
func (f *fleet) kill(name string) {
	sever(f.network, name)
	must(f.t, f.servers[name].Close())
}

// call returns who answered, and how often the call had run by then.
func (f *fleet) call(c *xio.Client, op xio.Op) (server string, runs int, err error) {
	id := fmt.Sprint(f.ids.Add(1))
	reply, err := c.CallWith(f.t.Context(), xio.Message{Header: []byte(id)}, op)
	if err == nil {
		server = string(reply.Header)
		reply.Release()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return server, f.runs[id], err
}

func (f *fleet) wantAnswer(c *xio.Client, op xio.Op, from string, within time.Duration) {
	f.t.Helper()
	began := time.Now()
	if server, _, err := f.call(c, op); server != from || time.Since(began) > within {
		f.t.Errorf("after %v, %q answered (%v); want %q within %v", time.Since(began), server, err, from, within)
	}
}

const ms = time.Millisecond

func TestOneServerIsKilledAndOneIsSlow(t *testing.T) {
	for _, hedge := range []time.Duration{0, 5 * ms} {
		withFleet(t, xio.ClientConfig{HedgeAfter: hedge}, map[string]time.Duration{"a": ms, "b": 200 * ms, "c": ms}, func(t *testing.T, f *fleet, c *xio.Client) {
			const callers, each = 16, 200
			var wg sync.WaitGroup
			var unknown, repeated, slow atomic.Int64
			for caller := range callers {
				wg.Go(func() {
					for i := range each {
						repeatable, began := (caller+i)%2 == 0, time.Now()
						switch _, runs, err := f.call(c, xio.Op{Repeatable: repeatable}); {
						case repeatable && (err != nil || hedge > 0 && time.Since(began) > 4*hedge):
							t.Errorf("a repeatable call took %v, and gave %v", time.Since(began), err)
						case !repeatable && (runs > 1 || err != nil && !errors.Is(err, xio.ErrOutcomeUnknown)):
							t.Errorf("another call ran %d times, and gave %v", runs, err)
						case err != nil:
							unknown.Add(1)
						case runs > 1:
							repeated.Add(1)
						case time.Since(began) >= 200*ms:
							slow.Add(1)
						}
					}
				})
			}
			time.Sleep(50*ms + ms/2)
			f.kill("a")
			wg.Wait()
			t.Logf("hedge %v: %d calls, %d repeated, %d unknown, %d slow; served %v", hedge, callers*each, repeated.Load(), unknown.Load(), slow.Load(), f.served)
			if repeated.Load()+unknown.Load() == 0 || unknown.Load() > callers || slow.Load() > callers*each/100 {
				t.Error("the kill must hit calls in flight and no others, and the slow server must be avoided")
			}
		})
	}
}

func TestClientOutlivesRestarts(t *testing.T) {
	withFleet(t, xio.ClientConfig{}, map[string]time.Duration{"a": 0}, func(t *testing.T, f *fleet, c *xio.Client) {
		for _, away := range []time.Duration{0, time.Second, time.Hour} {
			f.kill("a")
			time.Sleep(away)
			synctest.Wait()
			_, _, err := f.call(c, xio.Op{FailFast: true})
			wantCauses(t, err, xio.ErrNotSent, xio.ErrUnreachable)
			f.start("a")
			f.wantAnswer(c, xio.Op{}, "a", 10*time.Second)
		}
		f.kill("a")
		synctest.Wait()
		_, err := c.Session(t.Context())
		wantCauses(t, err, xio.ErrNotSent, xio.ErrUnreachable)
	})
}

func TestACallInFlight(t *testing.T) {
	withFleet(t, xio.ClientConfig{}, map[string]time.Duration{"a": time.Second, "b": time.Second}, func(t *testing.T, f *fleet, c *xio.Client) {
		time.AfterFunc(ms, func() { f.network.Cut("client", "a") })
		if server, runs, err := f.call(c, xio.Op{}); server != "a" || runs != 1 {
			t.Errorf("across a cut, %q answered after %d runs: %v", server, runs, err)
		}
		time.AfterFunc(ms, func() { sever(f.network, "b") })
		f.wantAnswer(c, xio.Op{Repeatable: true}, "a", time.Second+ms)

		// Once it may have run, no later failure can say that it was not sent.
		time.AfterFunc(ms, func() { sever(f.network, "a") })
		_, _, err := f.call(c, xio.Op{Repeatable: true})
		if wantCauses(t, err, xio.ErrOutcomeUnknown, xio.ErrUnreachable); errors.Is(err, xio.ErrNotSent) {
			t.Error(err)
		}
	})
}

func TestAQueuedCallMovesOn(t *testing.T) {
	withFleet(t, xio.ClientConfig{}, map[string]time.Duration{"a": 0, "b": 0}, func(t *testing.T, f *fleet, c *xio.Client) {
		f.network.SetFaults("client", "a", xiotest.Faults{Stall: true})
		time.AfterFunc(ms, func() { sever(f.network, "a") })
		reply, err := c.Call(t.Context(), xio.Message{Data: xio.Plain(make([]byte, 8<<20))}) // too large to have left
		must(t, err)
		defer reply.Release()
		if string(reply.Header) != "b" {
			t.Errorf("%s answered", reply.Header)
		}
	})
}

func TestClientAvoidsADrainingServer(t *testing.T) {
	withFleet(t, xio.ClientConfig{}, map[string]time.Duration{"a": time.Second, "b": 2 * time.Second}, func(t *testing.T, f *fleet, c *xio.Client) {
		var wg sync.WaitGroup
		wg.Go(func() { f.wantAnswer(c, xio.Op{}, "a", time.Second) })
		synctest.Wait()
		wg.Go(func() { must(t, f.servers["a"].Shutdown(t.Context())) })
		synctest.Wait()
		for range 5 {
			wg.Go(func() { f.wantAnswer(c, xio.Op{}, "b", 2*time.Second) })
		}
		wg.Wait()
	})
}

func TestSessionsOfEqualServersTakeTurns(t *testing.T) {
	withFleet(t, xio.ClientConfig{}, map[string]time.Duration{"a": 0, "b": 0, "c": 0}, func(t *testing.T, f *fleet, c *xio.Client) {
		f.kill("b")
		synctest.Wait()
		for _, want := range []string{"a:1", "c:1", "a:1"} {
			s, err := c.Session(t.Context())
			if must(t, err); s.RemoteAddr().String() != want {
				t.Errorf("got the session with %v, want %s", s.RemoteAddr(), want)
			}
		}
	})
}

func TestASlowServerIsForgiven(t *testing.T) {
	withFleet(t, xio.ClientConfig{}, map[string]time.Duration{"a": 200 * ms, "b": 20 * ms}, func(t *testing.T, f *fleet, c *xio.Client) {
		f.wantAnswer(c, xio.Op{}, "a", 200*ms)
		f.mu.Lock()
		f.delays["a"] = ms
		f.mu.Unlock()
		for began := time.Now(); time.Since(began) < 10*time.Second && f.served["a"] < 20; {
			_, _, err := f.call(c, xio.Op{})
			must(t, err)
		}
		f.wantAnswer(c, xio.Op{}, "a", ms)
	})
}

func TestARejectedClientDoesNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := xiotest.NewNetwork(1)
		_, err := endpoint(t, xio.Config{Network: network.Host("a")}).ListenWith(t.Context(), xio.ListenConfig{
			Accept: func(context.Context, *xio.Offer) error { return &xio.RejectError{Code: 7} },
		}, "tcp://a:1")
		must(t, err)
		e := endpoint(t, xio.Config{Network: network.Host("client")})
		_, err = e.NewClient(xio.ClientConfig{}, "tcp://a:1", "tcp://b:0")
		wantCauses(t, err, xio.ErrBadAddress)
		c, err := e.NewClient(xio.ClientConfig{}, "tcp://a:1") // closing the endpoint ends it
		must(t, err)
		began := time.Now()
		_, err = c.Call(t.Context(), xio.Message{})
		if reject, _ := errors.AsType[*xio.RejectError](err); reject == nil || reject.Code != 7 || time.Since(began) > 0 {
			t.Errorf("after %v: %v", time.Since(began), err)
		}
		must(t, e.Close())
		_, err = c.Call(t.Context(), xio.Message{})
		wantCauses(t, err, xio.ErrNotSent, xio.ErrClosed) // and the bubble fails if it is still dialling
	})
}
