package xio_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

// These tests hold the rules of docs/flow-control.md, and the outcomes of calls, on virtual time.

// A scene is a server, and clients that dial it.
type scene struct {
	*testing.T
	network *xiotest.Network
	server  *xio.Endpoint
	uris    []string
}

func onScene(t *testing.T, test func(*scene)) {
	synctest.Test(t, func(t *testing.T) { test(&scene{T: t, network: xiotest.NewNetwork(1)}) })
}

func (s *scene) serve(cfg xio.Config, h xio.Handler) {
	cfg.Network = s.network.Host("server")
	s.server = endpoint(s.T, cfg)
	s.uris = listen(s.T, s.server, h, "tcp://server:0")
}

func (s *scene) dial(cfg xio.Config, h xio.Handler) *xio.Session {
	cfg.Network = s.network.Host("client")
	session, err := endpoint(s.T, cfg).DialWith(s.Context(), xio.DialConfig{Handler: h}, s.uris...)
	must(s.T, err)
	return session
}

func (s *scene) smallPool() xio.Config {
	pool, err := mempool.New(mempool.Config{Limit: 1 << 20})
	must(s.T, err)
	s.Cleanup(func() { pool.Close() })
	return xio.Config{Pool: pool}
}

func zeros(n int) xio.Message { return xio.Message{Data: xio.Plain(make([]byte, n))} }

func (s *scene) tryCall(session *xio.Session, size int, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(s.Context(), limit)
	defer cancel()
	reply, err := session.Call(ctx, zeros(size))
	reply.Release()
	return err
}

// calls makes so many at once, each of which must be answered in time.
func (s *scene) calls(session *xio.Session, n, size int, limit time.Duration) {
	var callers sync.WaitGroup
	for range n {
		callers.Go(func() {
			if err := s.tryCall(session, size, limit); err != nil {
				s.Error(err)
			}
		})
	}
	callers.Wait()
}

func TestAsManyHandlersAsMayRunCanWaitForEachOther(t *testing.T) {
	for _, size := range []int{0, 4 << 10, 16 << 10, 100 << 10} {
		onScene(t, func(s *scene) {
			const handlers = 256
			var meeting sync.WaitGroup
			meeting.Add(handlers)
			s.serve(xio.Config{}, xio.Handler{Message: func(r *xio.Request) {
				meeting.Done()
				meeting.Wait()
				echoing.Message(r)
			}})
			s.calls(s.dial(xio.Config{}, xio.Handler{}), handlers, size, time.Millisecond)
		})
	}
}

func TestHandlersThatCallBackWithLargeCopiesDoNotDeadlock(t *testing.T) {
	onScene(t, func(s *scene) {
		s.serve(s.smallPool(), xio.Handler{Message: func(r *xio.Request) {
			s.calls(r.Session(), 1, r.Len(), time.Second)
			echoing.Message(r)
		}})
		var clients sync.WaitGroup
		for range 8 {
			session := s.dial(s.smallPool(), echoing)
			clients.Go(func() { s.calls(session, 16, 256<<10, time.Second) })
		}
		clients.Wait()
	})
}

func TestCallersAreServedInOrder(t *testing.T) {
	onScene(t, func(s *scene) {
		const callers, work = 300, time.Millisecond
		s.serve(xio.Config{MaxHandlers: 1}, xio.Handler{Message: func(r *xio.Request) {
			time.Sleep(work)
			echoing.Message(r)
		}})
		session := s.dial(xio.Config{}, xio.Handler{SendQueue: 4})
		var all sync.WaitGroup
		for i := range callers {
			all.Go(func() {
				for range 3 {
					s.calls(session, 1, i%2*(20<<10), 2*callers*work)
				}
			})
		}
		all.Wait()
	})
}

func TestServerMakesNoMoreRepliesThanAClientTakes(t *testing.T) {
	for _, inline := range []bool{false, true} {
		onScene(t, func(s *scene) {
			const queue, size, handlers = 1 << 20, 64 << 10, 8
			var made atomic.Int64
			s.serve(xio.Config{SendQueueBytes: queue, MaxHandlers: handlers}, xio.Handler{Inline: inline, Throttle: xio.NewThrottle(4, 0), Message: func(r *xio.Request) {
				made.Add(size)
				_ = r.Reply(zeros(size)) // the caller checks
			}})
			slow, first := s.dial(xio.Config{MaxHeldBytes: 1}, xio.Handler{}), make(chan *xio.Reply, 1)
			for range 500 {
				must(s.T, slow.Start(s.Context(), xio.Message{}, xio.Op{OnReply: func(r *xio.Reply, err error) {
					if err == nil {
						r.Retain()
						first <- r
					} else if s.Context().Err() == nil {
						s.Error(err)
					}
				}}))
			}
			if time.Sleep(time.Second); made.Load() > 2*size+queue+map[bool]int64{false: handlers * size}[inline] {
				s.Errorf("it has made %d bytes", made.Load())
			}
			s.calls(s.dial(xio.Config{}, xio.Handler{}), 1, size, time.Millisecond)
			for range 500 {
				select {
				case reply := <-first:
					reply.Release()
				case <-time.After(time.Second):
					s.Fatalf("a reply is missing: %+v\n%+v", slow.Snapshot(), s.server.Snapshot().Sessions)
				}
			}
		})
	}
}

func TestWarmLargeCallsTakeOneRoundTrip(t *testing.T) {
	onScene(t, func(s *scene) {
		const roundTrip = 50 * time.Millisecond
		s.network.SetFaults("client", "server", xiotest.Faults{Delay: roundTrip / 2, Buffer: 64 << 20})
		s.serve(xio.Config{}, echoing)
		session := s.dial(xio.Config{}, xio.Handler{})
		s.calls(session, 1, 17<<10, 3*roundTrip)
		for _, size := range []int{17 << 10, 256 << 10, 1 << 20} {
			s.calls(session, 1, size, roundTrip+time.Millisecond)
		}
		for range 2 { // the credit grows to what the path holds
			s.calls(session, 16, 1<<20, 3*roundTrip+time.Millisecond)
		}
		s.calls(session, 16, 1<<20, roundTrip+time.Millisecond)
	})
}

func TestTimeoutIsNeverTheHandlersError(t *testing.T) {
	onScene(t, func(s *scene) {
		s.serve(xio.Config{}, xio.Handler{Message: func(r *xio.Request) { <-r.Context().Done() }})
		session := s.dial(xio.Config{}, xio.Handler{})
		for limit := range time.Duration(20) {
			wantCauses(s.T, s.tryCall(session, 0, (1+limit)*333*time.Microsecond), context.DeadlineExceeded, xio.ErrOutcomeUnknown)
		}
	})
}

func TestHandlerThatEndsItsGoroutineFailsOnlyItsCall(t *testing.T) {
	for _, inline := range []bool{false, true} {
		onScene(t, func(s *scene) {
			s.serve(xio.Config{MaxHandlers: 1}, xio.Handler{Inline: inline, Message: func(r *xio.Request) {
				if r.Len() == 1 {
					runtime.Goexit()
				}
				echoing.Message(r)
			}})
			session := s.dial(xio.Config{}, xio.Handler{})
			for range 3 {
				if err := s.tryCall(session, 1, time.Second); !strings.Contains(fmt.Sprint(err), "ended its goroutine") {
					s.Errorf("got %v", err)
				}
				s.calls(session, 4, 0, time.Millisecond)
			}
		})
	}
}

func TestLateReplyFailsAndAnswersNoOtherCall(t *testing.T) {
	onScene(t, func(s *scene) {
		var forgotten *xio.Request
		s.serve(xio.Config{}, xio.Handler{Inline: true, Message: func(r *xio.Request) {
			if forgotten != nil {
				forgotten.Finish()
				wantCauses(s.T, forgotten.Context().Err(), context.Canceled)
				wantCauses(s.T, forgotten.Reply(zeros(1)), xio.ErrNotSent)
			}
			forgotten = r
			echoing.Message(r)
		}})
		session := s.dial(xio.Config{}, xio.Handler{})
		for range 300 {
			wantEcho(s.T, session, []byte("its own"))
		}
	})
}

func TestCloseWaitsOutAnOutageAndShutdownDoesNot(t *testing.T) {
	onScene(t, func(s *scene) {
		s.serve(xio.Config{}, echoing)
		outage := func() *xio.Session {
			session := s.dial(xio.Config{}, xio.Handler{})
			s.calls(session, 1, 0, time.Second)
			s.network.SetFaults("client", "server", xiotest.Faults{Refuse: true})
			s.network.Cut("client", "server")
			return session
		}
		session := outage()
		must(s.T, session.Send(s.Context(), zeros(1)))
		time.AfterFunc(30*time.Second, func() { s.network.SetFaults("client", "server", xiotest.Faults{}) })
		must(s.T, session.Close(s.Context()))

		outage()
		start := time.Now()
		if must(s.T, s.server.Shutdown(s.Context())); time.Since(start) != 2*time.Second {
			s.Errorf("Shutdown took %v", time.Since(start))
		}
	})
}
