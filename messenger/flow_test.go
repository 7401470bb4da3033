package messenger_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

// These tests hold the rules of docs/flow-control.md.

// answering replies to every call with so many bytes.
func answering(size int) func(*messenger.Received) {
	reply := numbered(0, size)
	return func(in *messenger.Received) { _ = in.Reply(reply) } // the caller checks
}

// A hoarder starts calls, and keeps their replies until it is released.
type hoarder struct {
	keeper
	failures atomic.Int64
}

func (l *lab) hoard(c *messenger.Conn, calls int, msg messenger.Message) *hoarder {
	h := new(hoarder)
	l.t.Cleanup(h.release)
	for range calls {
		l.must(c.Start(l.ctx, msg, messenger.Op{OnReply: func(in *messenger.Received, err error) {
			if err != nil {
				h.failures.Add(1)
			} else {
				h.take(in)
			}
		}}))
	}
	return h
}

func TestCallsThatWaitForEachOtherAllStart(t *testing.T) {
	inMemory(t, func(_ *testing.T, l *lab) {
		const handlers = 64 // half of the default workers
		for i, size := range []int{0, 4 << 10, 16 << 10, 1 << 20} {
			var meeting sync.WaitGroup
			meeting.Add(handlers)
			server := l.start(entity.OSD(int64(i)), dispatching(messenger.Dispatcher{Message: func(in *messenger.Received) {
				meeting.Done()
				meeting.Wait()
				answering(0)(in)
			}}))
			c := l.start(entity.Client(int64(i)), nodeSpec{}).conn(server)
			together(handlers, func(int) { l.call(c, numbered(0, size), 100*time.Millisecond) })
		}
	})
}

func TestLargePlainSlicesCrossThroughSmallPools(t *testing.T) {
	eachWire(t, func(_ *testing.T, l *lab) {
		spec := nodeSpec{pool: mempool.Config{Limit: 2 << 20}}
		a, b := l.start(entity.OSD(0), spec), l.start(entity.OSD(1), spec)
		conns, msg := []*messenger.Conn{a.connect(b), b.connect(a)}, numbered(0, 512<<10)
		together(32, func(i int) {
			l.wantError(conns[i%2].Send(l.ctx, msg), nil)
			l.call(conns[i%2], msg, patience)
		})
	})
}

func TestClientThatTakesNoRepliesStopsOnlyItself(t *testing.T) {
	onVirtualWires(t, func(t *testing.T, l *lab) {
		const calls, size, queue, workers = 1500, 64 << 10, 1 << 20, 4
		for i, fast := range []bool{false, true} {
			var handled atomic.Int64
			reply := answering(size)
			handle := func(in *messenger.Received) { handled.Add(1); reply(in) }
			spec := nodeSpec{Config: messenger.Config{Workers: workers, Dispatcher: messenger.Dispatcher{Message: handle}}, endpoint: xio.Config{SendQueueBytes: queue}}
			if fast {
				spec.Dispatcher.Fast = func(in *messenger.Received) bool { handle(in); return true }
			}
			server := l.start(entity.OSD(int64(i)), spec)
			slow := l.start(entity.Client(int64(2*i)), nodeSpec{Config: messenger.Config{SendQueue: calls}, endpoint: xio.Config{MaxHeldBytes: queue}})
			h := l.hoard(slow.connect(server), calls, numbered(0, 0))
			time.Sleep(time.Second)
			const inTransit = 2 * queue // what the network and one write hold
			if owed := (handled.Load() - int64(h.seen())) * size; owed > queue+workers*size+inTransit {
				t.Errorf("the server has made %d bytes of replies that nobody takes", owed)
			}
			l.call(l.start(entity.Client(int64(2*i+1)), nodeSpec{}).conn(server), numbered(0, size), time.Millisecond)
			h.release()
			l.eventually("every call has ended", func() bool { return h.seen()+int(h.failures.Load()) == calls })
			if n := h.failures.Load(); n > 0 {
				t.Errorf("%d calls failed", n)
			}
		}
	})
}

func TestNoReplyIsDroppedForLackOfRoom(t *testing.T) {
	eachWire(t, func(_ *testing.T, l *lab) {
		spec := dispatching(messenger.Dispatcher{Message: answering(256 << 10)})
		spec.endpoint.SendQueueBytes, spec.pool.Limit = 256<<10, 1<<20
		c := l.start(entity.Client(0), nodeSpec{}).conn(l.start(entity.OSD(0), spec))
		together(300, func(int) { l.call(c, numbered(0, 0), patience) })
	})
}

func TestEveryCallerGetsItsTurn(t *testing.T) {
	onVirtualWires(t, func(_ *testing.T, l *lab) {
		const callers, work = 200, time.Millisecond
		server := l.start(entity.OSD(0), nodeSpec{Config: messenger.Config{Workers: 1, Dispatcher: messenger.Dispatcher{Message: func(in *messenger.Received) {
			time.Sleep(work)
			answering(0)(in)
		}}}})
		c := l.start(entity.Client(0), nodeSpec{Config: messenger.Config{SendQueue: 4}, endpoint: xio.Config{MaxCalls: 4}}).connect(server)
		together(callers, func(i int) {
			for range 3 {
				l.call(c, numbered(0, i%2*(20<<10)), 2*callers*work)
			}
		})
	})
}

func TestUrgentMessagesAndPingsPassCallsThatWaitForASlot(t *testing.T) {
	inMemory(t, func(t *testing.T, l *lab) {
		var k keeper
		defer k.release()
		client := l.start(entity.Client(0), nodeSpec{Config: messenger.Config{SendQueue: 2}, endpoint: xio.Config{MaxCalls: 2}})
		c := client.connect(l.start(entity.OSD(0), k.spec(messenger.StatefulServer())))
		l.hoard(c, 4, numbered(0, 0))
		l.wantError(c.TrySend(numbered(0, 0)), messenger.ErrFull)
		l.must(c.TrySend(messenger.Message{Priority: messenger.PriorityHighest}))
		l.must(c.Ping(l.ctx))
		if synctest.Wait(); k.seen() != 3 {
			t.Errorf("%d messages have arrived, want two calls and the urgent one", k.seen())
		}
	})
}

func TestWarmLargeCallsTakeOneRoundTrip(t *testing.T) {
	onVirtualWires(t, func(t *testing.T, l *lab) {
		const roundTrip = 50 * time.Millisecond
		server, client := l.start(entity.OSD(0), nodeSpec{}), l.start(entity.OSD(1), nodeSpec{})
		path := xiotest.Faults{Delay: roundTrip / 2, Buffer: 8 << 20}
		l.faults(server, client, path)
		l.faults(client, server, path)
		for _, c := range []*messenger.Conn{client.connect(server), server.connect(client)} {
			l.call(c, numbered(0, 17<<10), 3*roundTrip)
			for _, size := range []int{17 << 10, 256 << 10, 1 << 20} {
				l.call(c, numbered(0, size), roundTrip+time.Millisecond)
			}
		}
	})
}

func TestHandlerThatForwardsACopyIsNotStoppedByWhatItHolds(t *testing.T) {
	onVirtualWires(t, func(_ *testing.T, l *lab) {
		store := l.start(entity.OSD(0), nodeSpec{})
		spec := dispatching(messenger.Dispatcher{Message: func(in *messenger.Received) {
			c := in.Conn().State().(*messenger.Conn)
			l.call(c, numbered(0, in.DataLen()), time.Second)
			answering(0)(in)
		}})
		var proxy *node
		var ready sync.WaitGroup
		ready.Add(1)
		spec.pool.Limit, spec.Dispatcher.Accept = 1<<20, func(c *messenger.Conn) { ready.Wait(); c.SetState(proxy.conn(store)) }
		proxy = l.start(entity.OSD(1), spec)
		ready.Done()
		c := l.start(entity.Client(0), nodeSpec{}).connect(proxy)
		together(16, func(int) { l.call(c, numbered(0, 256<<10), time.Second) })
	})
}

func TestAWaitIsTracedAndALongOneLogged(t *testing.T) {
	onVirtualWires(t, func(t *testing.T, l *lab) {
		var k keeper
		var log traceLog
		spec := k.spec(messenger.StatefulServer().WithThrottle(1, 0))
		spec.Logger = xio.NewLogger(&log, xio.TraceLevel)
		server := l.start(entity.OSD(0), spec)
		client := l.start(entity.Client(0), nodeSpec{})
		client.send(server, 1, 2)
		time.Sleep(time.Minute)
		k.release()
		l.must(client.conn(server).Flush(l.ctx))
		follow(t, log.lines(l, server), step("waiting", "for", "throttle"), step("still waiting", "for", "throttle", "level", "warn"), step("wait over", "for", "throttle"))
	})
}

func TestPeersThatAnswerEachOthersOneWayMessagesDoNotDeadlock(t *testing.T) {
	onVirtualWires(t, func(_ *testing.T, l *lab) {
		const asks = 100
		var answers atomic.Int64
		reply := answering(256 << 10)
		spec := dispatching(messenger.Dispatcher{Message: func(in *messenger.Received) {
			if time.Sleep(time.Millisecond); in.DataLen() == 0 {
				reply(in)
			} else {
				answers.Add(1)
			}
		}})
		spec.endpoint.SendQueueBytes = 1 << 20
		a, b := l.start(entity.OSD(0), spec), l.start(entity.OSD(1), spec)
		a.connect(b)
		a.send(b, 1, asks)
		b.send(a, 1, asks)
		l.eventually("all are answered", func() bool { return answers.Load() == 2*asks })
	})
}

func TestAnswerByTidPassesAsMuchAsTheThrottleHolds(t *testing.T) {
	onVirtualWires(t, func(_ *testing.T, l *lab) {
		const burst = 14
		policy := messenger.StatefulServer().WithThrottle(burst+2, 0)
		spec := dispatching(messenger.Dispatcher{Message: func(in *messenger.Received) {
			time.Sleep(time.Millisecond)
			l.call(in.Conn(), numbered(0, 0), time.Second)
		}})
		spec.policy, spec.pool.Limit = &policy, 1<<20
		server := l.start(entity.OSD(0), spec)
		c := l.start(entity.Client(0), dispatching(messenger.Dispatcher{Message: func(in *messenger.Received) {
			l.wantError(in.Conn().Send(l.ctx, messenger.Message{Tid: in.Tid}), nil)
		}})).connect(server)
		for range burst {
			l.must(c.Send(l.ctx, numbered(0, 64<<10)))
		}
		l.must(c.Flush(l.ctx))
		time.Sleep(time.Second)
	})
}

func TestPingWorksAgainAfterThePeerHasNotReadForLong(t *testing.T) {
	onVirtualWires(t, func(_ *testing.T, l *lab) {
		var k keeper
		server, client := l.start(entity.OSD(0), k.spec(messenger.StatefulServer().WithThrottle(1, 0))), l.start(entity.Client(0), nodeSpec{})
		client.send(server, 1, 3)
		time.Sleep(time.Second)
		_ = client.conn(server).Ping(l.within(time.Second)) // on msgr2 it waits behind the messages
		time.Sleep(time.Minute)
		k.release()
		l.must(client.conn(server).Ping(l.within(time.Second)))
	})
}
