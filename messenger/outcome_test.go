package messenger_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

func (l *lab) within(limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(l.ctx, limit)
	l.t.Cleanup(cancel)
	return ctx
}

func TestCallThatTimesOutBeforeItsDataIsTakenIsNotSent(t *testing.T) {
	inMemory(t, func(t *testing.T, l *lab) {
		var k keeper
		server := l.start(entity.OSD(0), k.spec(messenger.StatefulServer().WithThrottle(1, 0)))
		c := l.start(entity.Client(0), nodeSpec{}).connect(server)
		l.must(c.Send(l.ctx, numbered(1, 0)))
		together(20, func(int) {
			_, err := c.Call(l.within(time.Second), numbered(2, 1<<20))
			l.wantError(err, messenger.ErrNotSent, context.DeadlineExceeded)
		})
		k.release()
		if l.must(c.Flush(l.ctx)); k.seen() != 1 {
			t.Errorf("%d calls ran after they had failed as not sent", k.seen()-1)
		}
	})
}

func TestCallThatIsCancelledInTheQueueDoesNotRun(t *testing.T) {
	inMemory(t, func(_ *testing.T, l *lab) {
		var server *node
		server = l.start(entity.OSD(0), nodeSpec{Config: messenger.Config{Workers: 1, Dispatcher: messenger.Dispatcher{Message: func(in *messenger.Received) {
			time.Sleep(time.Minute)
			server.take(in)
		}}}})
		c := l.start(entity.Client(0), nodeSpec{}).connect(server)
		l.must(c.Send(l.ctx, numbered(1, 0)))
		_, err := c.Call(l.within(time.Second), numbered(2, 0))
		l.wantError(err, context.DeadlineExceeded)
		l.call(c, numbered(3, 0), time.Hour)
		server.wantReceived(1, 3)
	})
}

// No time passes here, so no sweep sees the cancellation before a slot comes free.
func TestCallInACrowdThatIsCancelledInTheQueueIsNotSent(t *testing.T) {
	inMemory(t, func(t *testing.T, l *lab) {
		const slots = 4
		answer := make(chan struct{})
		var server *node
		server = l.start(entity.OSD(0), dispatching(messenger.Dispatcher{Message: func(in *messenger.Received) {
			<-answer
			server.take(in)
		}}))
		c := l.start(entity.Client(0), nodeSpec{endpoint: xio.Config{MaxCalls: slots}}).connect(server)
		var crowd sync.WaitGroup
		for range slots + 1 {
			crowd.Go(func() { l.call(c, numbered(1, 0), time.Hour) })
		}
		synctest.Wait()
		answer <- struct{}{}
		synctest.Wait()
		ctx, cancel := context.WithCancel(l.ctx)
		crowd.Go(func() {
			_, err := c.Call(ctx, numbered(2, 0))
			l.wantError(err, context.Canceled, messenger.ErrNotSent)
		})
		synctest.Wait()
		cancel()
		close(answer)
		crowd.Wait()
		l.must(c.Flush(l.ctx))
		server.wantReceived(1, 1, 1, 1, 1)
	})
}

func TestHandlerThatGivesUpAtTheDeadlineIsATimeout(t *testing.T) {
	inMemory(t, func(_ *testing.T, l *lab) {
		c := l.start(entity.Client(0), nodeSpec{}).connect(l.start(entity.OSD(0), dispatching(messenger.Dispatcher{Message: func(in *messenger.Received) {
			<-in.Context().Done()
			_ = in.Fail(in.Context().Err()) // the caller has left
		}})))
		together(20, func(i int) {
			_, err := c.Call(l.within(time.Duration(1+i)*time.Millisecond), numbered(0, 0))
			l.wantError(err, context.DeadlineExceeded, messenger.ErrOutcomeUnknown)
		})
	})
}

func TestRefusedReplyGivesItsCause(t *testing.T) {
	inMemory(t, func(_ *testing.T, l *lab) {
		server := l.start(entity.OSD(0), dispatching(messenger.Dispatcher{Message: func(in *messenger.Received) {
			l.wantError(in.Reply(numbered(0, 1<<20)), xio.ErrTooLarge)
		}}))
		_, err := l.start(entity.Client(0), nodeSpec{endpoint: xio.Config{MaxMessageSize: 64 << 10}}).conn(server).Call(l.ctx, numbered(0, 0))
		l.wantText(err, "too large")
	})
}

func TestHandlerThatEndsItsGoroutineHarmsNoOtherCall(t *testing.T) {
	eachWire(t, func(_ *testing.T, l *lab) {
		handle := func(in *messenger.Received) {
			if numberOf(in) == 1 {
				runtime.Goexit()
			}
			answering(0)(in)
		}
		for i, d := range []messenger.Dispatcher{{Message: handle}, {Fast: func(in *messenger.Received) bool { handle(in); return true }}} {
			server := l.start(entity.OSD(int64(i)), nodeSpec{Config: messenger.Config{Workers: 1, Dispatcher: d}})
			c := l.start(entity.Client(int64(i)), nodeSpec{}).conn(server)
			together(20, func(int) {
				l.wantError(c.Send(l.ctx, numbered(1, 0)), nil)
				l.call(c, numbered(2, 0), patience)
			})
			if !l.onMsgr2() {
				_, err := c.Call(l.ctx, numbered(1, 0))
				l.wantText(err, "ended its goroutine")
			}
		}
	})
}

func TestLateReplyReachesNobody(t *testing.T) {
	onVirtualWires(t, func(t *testing.T, l *lab) {
		var forgotten *messenger.Received
		server := l.start(entity.OSD(0), dispatching(messenger.Dispatcher{Fast: func(in *messenger.Received) bool {
			if forgotten == nil {
				forgotten = in
				return true
			}
			l.wantError(forgotten.Reply(numbered(1, 0)), messenger.ErrNotSent)
			l.wantError(in.Reply(numbered(2, 0)), nil)
			return true
		}}))
		c := l.start(entity.Client(0), nodeSpec{}).conn(server)
		_, err := c.Call(l.within(time.Second), numbered(0, 0))
		l.wantError(err, context.DeadlineExceeded)
		reply, err := c.Call(l.ctx, numbered(0, 0))
		if l.must(err); numberOf(reply) != 2 {
			t.Error("a call got the answer to another")
		}
		reply.Release()
	})
}

func TestCloseWaitsOutAnOutage(t *testing.T) {
	onVirtualWires(t, func(_ *testing.T, l *lab) {
		server, client := l.start(entity.OSD(0), nodeSpec{}), l.start(entity.Client(0), nodeSpec{})
		c := client.connect(server)
		l.faults(client, server, xiotest.Faults{Refuse: true})
		l.cut(client, server)
		l.must(c.Send(l.ctx, numbered(1, 0)))
		time.AfterFunc(30*time.Second, func() { l.faults(client, server, xiotest.Faults{}) })
		l.must(c.Close(l.ctx))
		synctest.Wait()
		server.wantReceived(1)
	})
}

func TestShutdownDoesNotWaitForAVanishedPeerWhoseCallsWereAnswered(t *testing.T) {
	for _, survivor := range []string{"caller", "handler"} {
		t.Run(survivor, func(t *testing.T) {
			onVirtualWires(t, func(t *testing.T, l *lab) {
				server, client := l.start(entity.OSD(0), nodeSpec{}), l.start(entity.Client(0), nodeSpec{})
				l.call(client.conn(server), numbered(1, 0), patience)
				l.faults(client, server, xiotest.Faults{Refuse: true})
				l.cut(client, server)
				start, n := time.Now(), map[string]*node{"caller": client, "handler": server}[survivor]
				if l.must(n.Shutdown(l.ctx)); time.Since(start) > 3*time.Second {
					t.Errorf("it took %v", time.Since(start))
				}
			})
		})
	}
}

func TestShutdownObeysItsContextWhateverACallbackDoes(t *testing.T) {
	for name, stuck := range map[string]func(block func()) messenger.Dispatcher{
		"accept": func(block func()) messenger.Dispatcher {
			return messenger.Dispatcher{Accept: func(*messenger.Conn) { block() }}
		},
		"reset": func(block func()) messenger.Dispatcher {
			return messenger.Dispatcher{Reset: func(*messenger.Conn, error) { block() }}
		},
		"fast": func(block func()) messenger.Dispatcher {
			return messenger.Dispatcher{Fast: func(*messenger.Received) bool { block(); return true }}
		},
		"message": func(block func()) messenger.Dispatcher {
			return messenger.Dispatcher{Message: func(*messenger.Received) { block() }}
		},
	} {
		t.Run(name, func(t *testing.T) {
			onVirtualWires(t, func(t *testing.T, l *lab) {
				over, lossy := make(chan struct{}), messenger.StatelessServer()
				defer close(over)
				spec := dispatching(stuck(func() { <-over }))
				spec.policy = &lossy
				server, client := l.start(entity.OSD(0), spec), l.start(entity.Client(0), nodeSpec{})
				client.send(server, 1, 1)
				time.Sleep(time.Second)
				client.kill()
				time.Sleep(time.Second)
				start := time.Now()
				if err := server.Shutdown(l.within(time.Second)); !errors.Is(err, context.DeadlineExceeded) || time.Since(start) != time.Second {
					t.Errorf("got %v after %v", err, time.Since(start))
				}
			})
		})
	}
}

func TestShutdownGivesUpOnASilentPeerThatIsOwedOnlyReplies(t *testing.T) {
	onVirtualWires(t, func(t *testing.T, l *lab) {
		server, client := l.start(entity.OSD(0), nodeSpec{}), l.start(entity.Client(0), nodeSpec{})
		c := client.connect(server)
		l.faults(server, client, xiotest.Faults{Stall: true})
		l.hoard(c, 1, numbered(0, 0))
		synctest.Wait()
		l.faults(client, server, xiotest.Faults{Stall: true})
		l.must(server.Shutdown(l.within(15 * time.Second)))
	})
}

func TestEncodeThatEndsItsGoroutineFailsOnlyItsMessage(t *testing.T) {
	onVirtualWires(t, func(_ *testing.T, l *lab) {
		server := l.start(entity.OSD(0), nodeSpec{})
		server.kill()
		c := l.start(entity.Client(0), nodeSpec{}).conn(server)
		outcome := l.receipt(c, messenger.Message{Encode: func(entity.Features, *messenger.Message) error { runtime.Goexit(); return nil }})
		server.restart()
		l.wantText(<-outcome, "ended its goroutine")
		l.call(c, numbered(0, 0), time.Second)
	})
}

func TestFlushDoesNotReportAFailedCall(t *testing.T) {
	onVirtualWires(t, func(_ *testing.T, l *lab) {
		server, client := l.start(entity.OSD(0), nodeSpec{}), l.start(entity.Client(0), nodeSpec{})
		c := client.connect(server)
		l.faults(client, server, xiotest.Faults{Stall: true})
		h := l.hoard(c, 1, numbered(0, 0))
		synctest.Wait()
		l.cut(client, server)
		server.restart()
		l.faults(client, server, xiotest.Faults{})
		l.eventually("the call has failed", func() bool { return h.failures.Load() == 1 })
		l.must(c.Flush(l.ctx))
	})
}

// Callers that come in crowds do not watch their contexts themselves.
func TestCallersInACrowdEndWithTheirContexts(t *testing.T) {
	onVirtualWires(t, func(t *testing.T, l *lab) {
		var k keeper
		defer k.release()
		server := l.start(entity.OSD(0), dispatching(messenger.Dispatcher{Message: func(in *messenger.Received) {
			if numberOf(in) == 0 {
				answering(0)(in)
			} else {
				k.take(in)
			}
		}}))
		c := l.start(entity.Client(0), nodeSpec{}).connect(server)
		together(32, func(i int) {
			for range 10 {
				l.call(c, numbered(0, 0), patience)
			}
			ctx, cancel := context.WithCancel(l.ctx)
			limit, began := time.Duration(1+i*i)*100*time.Microsecond, time.Now()
			time.AfterFunc(limit, cancel)
			_, err := c.Call(ctx, numbered(1, 0))
			if l.wantError(err, context.Canceled); time.Since(began) > limit+time.Millisecond {
				t.Errorf("a call that was cancelled after %v ended after %v", limit, time.Since(began))
			}
		})
	})
}
