package messenger_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/entity"
)

func prioritized(n uint64, priority uint16) messenger.Message {
	msg := numbered(n, 0)
	msg.Priority = priority
	return msg
}

func TestSendQueueIsByPriorityAndBounded(t *testing.T) {
	inMemory(t, func(_ *testing.T, l *lab) {
		server := l.start(entity.OSD(0), nodeSpec{})
		server.kill()
		c := l.start(entity.Client(1), nodeSpec{Config: messenger.Config{SendQueue: 4}}).conn(server)
		for n, priority := range []uint16{messenger.PriorityLow, 0, messenger.PriorityLow, 0} {
			l.must(c.TrySend(prioritized(uint64(n+1), priority)))
		}
		l.wantError(c.TrySend(numbered(9, 0)), messenger.ErrNotSent, messenger.ErrFull)
		ctx, cancel := context.WithTimeout(l.ctx, time.Second)
		defer cancel()
		l.wantError(c.Send(ctx, numbered(9, 0)), messenger.ErrNotSent, context.DeadlineExceeded)
		l.must(c.TrySend(prioritized(5, messenger.PriorityHigh))) // has room of its own
		l.must(c.TrySend(prioritized(6, messenger.PriorityHighest)))
		server = server.restart()
		l.must(c.Flush(l.ctx))
		server.wantReceived(6, 5, 2, 4, 1, 3)
	})
}

func TestConnectionsTakeTurnsByPriority(t *testing.T) {
	inMemory(t, func(_ *testing.T, l *lab) {
		var server *node
		proceed := make(chan struct{})
		spec := dispatching(messenger.Dispatcher{Message: func(in *messenger.Received) { <-proceed; server.take(in) }})
		spec.Workers = 1
		server = l.start(entity.OSD(0), spec)
		for i, priority := range []uint16{0, messenger.PriorityLow, 0, 0, messenger.PriorityHigh} {
			c := l.start(entity.Client(int64(i)), nodeSpec{}).connect(server)
			l.must(errors.Join(c.TrySend(prioritized(uint64(10*i+1), priority)), c.TrySend(prioritized(uint64(10*i+2), priority))))
			time.Sleep(time.Millisecond)
		}
		close(proceed)
		synctest.Wait()
		server.wantReceived(1, 41, 42, 21, 31, 2, 22, 32, 11, 12)
	})
}

func TestMessagesAreHandledOneAtATimeAndBlockOnlyTheirConnection(t *testing.T) {
	eachTransport(t, func(t *testing.T, l *lab) {
		var server *node
		var running atomic.Int32
		proceed := make(chan struct{})
		server = l.start(entity.OSD(0), dispatching(messenger.Dispatcher{
			Fast: func(in *messenger.Received) bool { return numberOf(in) == 0 },
			Message: func(in *messenger.Received) {
				if numberOf(in) == 9999 {
					<-proceed
					return
				}
				if running.Add(1) > 1 {
					t.Error("two messages of one connection overlap")
				}
				server.take(in)
				running.Add(-1)
			},
		}))
		defer close(proceed)
		l.start(entity.Client(1), nodeSpec{}).send(server, 9999, 9999)
		client := l.start(entity.Client(2), nodeSpec{})
		client.send(server, 0, 3000)
		l.must(client.conn(server).Flush(l.ctx))
		server.wantReceived(numbers(1, 3000)...)
	})
}

func TestCallsOverlapUpToHalfTheWorkers(t *testing.T) {
	inMemory(t, func(t *testing.T, l *lab) {
		var running atomic.Int32
		proceed := make(chan struct{})
		spec := dispatching(messenger.Dispatcher{Message: func(in *messenger.Received) {
			running.Add(1)
			<-proceed
			l.must(in.Reply(messenger.Message{}))
		}})
		spec.Workers = 8
		c := l.start(entity.Client(1), nodeSpec{}).connect(l.start(entity.OSD(0), spec))
		var calls sync.WaitGroup
		for range 10 {
			calls.Add(1)
			l.must(c.Start(l.ctx, numbered(1, 0), messenger.Op{OnReply: func(_ *messenger.Received, err error) {
				l.wantError(err, nil)
				calls.Done()
			}}))
		}
		time.Sleep(time.Second)
		if n := running.Load(); n != 4 {
			t.Errorf("%d calls run at once, want 4", n)
		}
		close(proceed)
		calls.Wait()
	})
}

func TestAcceptComesFirstAndResetLast(t *testing.T) {
	eachTransport(t, func(t *testing.T, l *lab) {
		type tally struct{ handled int }
		final := make(chan int, 1)
		spec := dispatching(messenger.Dispatcher{
			Accept: func(c *messenger.Conn) {
				time.Sleep(10 * time.Millisecond) // invites a message to get ahead
				c.SetState(new(tally))
				l.wantError(c.TrySend(numbered(7, 0)), nil)
			},
			Fast: func(in *messenger.Received) bool {
				if in.Conn().State() == nil {
					t.Error("a message came before Accept returned")
				}
				return false
			},
			Message: func(in *messenger.Received) { in.Conn().State().(*tally).handled++ },
			Reset:   func(c *messenger.Conn, _ error) { final <- c.State().(*tally).handled },
		})
		spec.policy = new(messenger.StatefulServer())
		server, client := l.start(entity.OSD(0), spec), l.start(entity.Client(1), nodeSpec{})
		client.send(server, 1, 100)
		l.must(client.Shutdown(l.ctx))
		if n := <-final; n != 100 {
			t.Errorf("Reset came after %d of 100 messages", n)
		}
		client.wantReceived(7)
		client.wantEvents("connect")
	})
}
