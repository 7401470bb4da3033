package messenger_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/session"
	"github.com/goxio/goxio/xio"
)

func TestTwentyFloodingClientsAreHeldAtTheThrottle(t *testing.T) {
	eachTransport(t, func(t *testing.T, l *lab) {
		const clients, each, size, limit, window, queue = 20, 360, 1024, 32, 64 << 10, 8
		var k keeper
		defer k.release()
		spec := k.spec(messenger.StatelessServer().WithThrottle(limit, 0))
		spec.endpoint.MaxWindow = window
		server := l.start(entity.OSD(0), spec)
		var flood sync.WaitGroup
		var conns []*messenger.Conn
		for i := range clients {
			c := l.start(entity.Client(int64(i)), nodeSpec{Config: messenger.Config{SendQueue: queue}}).connect(server)
			conns = append(conns, c)
			flood.Go(func() {
				for range each {
					l.wantError(c.Send(l.ctx, numbered(1, size)), nil)
				}
				l.wantError(c.Flush(l.ctx), nil)
			})
		}
		l.eventually("the throttle and every window are full", func() bool {
			return k.seen() >= limit && !slices.ContainsFunc(server.Endpoint().Snapshot().Sessions, func(s session.Snapshot) bool {
				return s.Requests.Held < s.Requests.Window-2*size
			})
		})
		for _, c := range conns {
			l.eventually("the client's own queue is full", func() bool { return c.Snapshot().Queued == queue })
		}
		held, windows := int64(0), int64(0)
		for _, s := range server.Endpoint().Snapshot().Sessions {
			held, windows = held+int64(s.Requests.Received)*size, windows+s.Requests.Window
		}
		if held > limit*size+windows || windows > clients*window || k.seen() != limit {
			t.Errorf("the handler has %d messages, want %d; or the server holds too much", k.seen(), limit)
		}
		t.Logf("of %d bytes offered the server holds %d: the throttle is %d and the windows %d", clients*each*size, held, limit*size, windows)
		throttle := server.throttle(entity.TypeClient)
		if throttle.Messages != limit || throttle.Bytes != limit*(size+8) {
			t.Errorf("the throttle holds %+v, want %d messages of %d bytes", throttle, limit, size+8)
		}
		k.release()
		flood.Wait()
		if k.seen() != clients*each {
			t.Errorf("%d messages arrived, want %d", k.seen(), clients*each)
		}
	})
}

func TestThrottleIsPerPeerTypeAndChangesAtOnce(t *testing.T) {
	inMemory(t, func(t *testing.T, l *lab) {
		var k keeper
		defer k.release()
		server := l.start(entity.OSD(0), k.spec(messenger.LosslessPeer()))
		server.SetPolicy(entity.TypeClient, messenger.StatelessServer().WithThrottle(2, -1))
		l.start(entity.Client(1), nodeSpec{}).send(server, 1, 10)
		l.start(entity.OSD(1), nodeSpec{}).send(server, 1, 10)
		l.eventually("the peer's messages and two of the client's have arrived", func() bool {
			return k.seen() == 12 && server.throttle(entity.TypeClient).Waiting == 1
		})
		if s := server.throttle(entity.TypeOSD); s.MaxMessages != 1024 || s.MaxBytes != 512<<20 || s.Messages != 10 {
			t.Errorf("the default throttle is %+v", s)
		}
		server.SetPolicy(entity.TypeClient, messenger.StatelessServer().WithThrottle(10, -1))
		l.eventually("the rest has arrived", func() bool { return k.seen() == 20 })
	})
}

// Asking for more than a limiter's whole capacity must not block for ever.
func TestMessageLargerThanThrottleIsAdmittedAlone(t *testing.T) {
	eachWire(t, func(t *testing.T, l *lab) {
		const limit = 64 << 10
		var server *node
		spec := dispatching(messenger.Dispatcher{Message: func(in *messenger.Received) {
			if s := server.throttle(entity.TypeClient); s.Bytes > limit && s.Messages > 1 {
				t.Errorf("with %d bytes in hand, the throttle holds %+v", in.DataLen(), s)
			}
		}})
		spec.policy = new(messenger.StatelessServer().WithThrottle(0, limit))
		server = l.start(entity.OSD(0), spec)
		small, large := l.start(entity.Client(1), nodeSpec{}).conn(server), l.start(entity.Client(2), nodeSpec{}).conn(server)
		var rivals sync.WaitGroup
		var done atomic.Bool
		l.must(errors.Join(small.Ping(l.ctx), large.Ping(l.ctx)))
		for range 4 {
			rivals.Go(func() {
				for !done.Load() && <-l.receipt(small, numbered(1, 1000)) == nil {
				}
			})
		}
		for _, size := range []int{limit - 1, limit, limit + 1, 10 * limit} {
			l.wantError(<-l.receipt(large, numbered(2, size-8)), nil)
		}
		done.Store(true)
		rivals.Wait()
	})
}

// Requests must not hold the places that the answers to their nested calls need.
func TestRepliesAndHeartbeatsFlowWhileThrottlesAreFull(t *testing.T) {
	eachTransport(t, func(t *testing.T, l *lab) {
		const limit, calls = 4, 24
		policy := messenger.LosslessPeer().WithThrottle(limit, 0)
		replica := l.start(entity.OSD(1), nodeSpec{})
		var primary *node
		proceed := make(chan struct{})
		spec := dispatching(messenger.Dispatcher{
			Fast: func(in *messenger.Received) bool { return in.Type == 2 && in.Reply(in.Message) == nil },
			Message: func(in *messenger.Received) {
				<-proceed
				ack, err := primary.conn(replica).Call(l.ctx, messenger.Message{Front: in.Front, Data: in.Data})
				if l.wantError(err, nil); err == nil {
					l.wantError(in.Reply(ack.Message), nil)
					ack.Release()
				}
			},
		})
		spec.policy = &policy
		primary = l.start(entity.OSD(0), spec)
		var callers sync.WaitGroup
		for _, n := range numbers(1, calls) { // from the replica: requests and acks share a session and a throttle
			callers.Go(func() {
				reply, err := replica.conn(primary).Call(l.ctx, numbered(n, int(n%2)*100_000))
				if err != nil || numberOf(reply) != n {
					t.Errorf("call %d got the wrong answer, or %v", n, err)
					return
				}
				reply.Release()
			})
		}
		l.eventually("the throttle is full", func() bool { return primary.throttle(entity.TypeOSD).Waiting > 0 })
		beat, err := l.start(entity.Mon(0), nodeSpec{}).conn(primary).Call(l.ctx, messenger.Message{Type: 2})
		close(proceed)
		l.must(err)
		beat.Release()
		callers.Wait()
	})
}

func TestCallsGoOnOneAtATimeWhileBothPoolsAreExhausted(t *testing.T) {
	eachWire(t, func(t *testing.T, l *lab) {
		const poolSize, size = 4 << 20, 100_000
		payload := mempool.Wrap(make([]byte, size), nil)
		defer payload.Release()
		msg := messenger.Message{Data: []mempool.Segment{payload.Segment()}}
		spec := nodeSpec{pool: mempool.Config{Limit: poolSize}}
		spec.AlignData = true
		a, b := l.start(entity.OSD(0), spec), l.start(entity.OSD(1), spec)
		c := a.connect(b)
		for _, n := range []*node{a, b} {
			all, err := n.Pool().TryGet(poolSize)
			l.must(err)
			defer all.Release()
		}
		ctx, cancel := context.WithTimeout(l.ctx, patience)
		defer cancel()
		var calls sync.WaitGroup
		for range 4 {
			calls.Go(func() {
				reply, err := c.Call(ctx, msg)
				defer reply.Release()
				if err != nil || reply.DataLen() != size {
					t.Errorf("a wrong answer, or %v", err)
				}
			})
		}
		calls.Wait()
	})
}

func TestLargestMessageThatThePoolAllowsArrives(t *testing.T) {
	eachWire(t, func(_ *testing.T, l *lab) {
		const poolSize = 4 << 20
		server := l.start(entity.OSD(0), nodeSpec{pool: mempool.Config{Limit: poolSize}})
		c := l.start(entity.Client(1), nodeSpec{}).connect(server)
		const front = 4096 - 70 // on msgr2, this needs the most padding to align the data
		l.must(<-l.receipt(c, messenger.Message{Front: make([]byte, front), Data: xio.Plain(make([]byte, poolSize-4096-front))}))
	})
}
