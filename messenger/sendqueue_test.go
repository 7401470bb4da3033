package messenger_test

import (
	"errors"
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

func TestOversizedMessageIsRefusedBeforeTheConnectionIsUp(t *testing.T) {
	eachWire(t, func(t *testing.T, l *lab) {
		const limit = 1 << 20
		server, client := l.start(entity.OSD(0), nodeSpec{}), l.start(entity.Client(1), nodeSpec{endpoint: xio.Config{MaxMessageSize: limit}})
		server.kill()
		c, most, over := client.conn(server), numbered(1, limit-8), numbered(2, limit-7)
		l.wantError(c.Send(l.ctx, over), messenger.ErrNotSent, xio.ErrTooLarge)
		l.wantError(c.TrySend(over), messenger.ErrNotSent, xio.ErrTooLarge)
		over.Encode = func(_ entity.Features, m *messenger.Message) error { m.Data = nil; return nil }
		l.must(errors.Join(c.Send(l.ctx, most), c.Send(l.ctx, over)))
		server = server.restart()
		l.must(c.Flush(l.ctx))
		l.eventually("both are handled", func() bool { return len(server.received()) == 2 })
	})
}

// In these two states xio refuses a message though it has no room to wait for.
func TestQueueDoesNotSpinOnAWireThatKeepsRefusing(t *testing.T) {
	sendAndWait := func(l *lab, c *messenger.Conn, msg messenger.Message, relieve func()) {
		var offers atomic.Int64
		msg.Encode = func(entity.Features, *messenger.Message) error {
			if offers.Add(1) > 1000 {
				return errors.New("offered without end")
			}
			return nil
		}
		l.must(c.Send(l.ctx, msg))
		time.Sleep(5 * time.Second)
		relieve()
		l.must(c.Flush(l.ctx))
	}
	t.Run("pool exhausted", func(t *testing.T) {
		inMemory(t, func(_ *testing.T, l *lab) {
			const size = 4 << 20
			client := l.start(entity.Client(1), nodeSpec{pool: mempool.Config{Limit: size}})
			c := client.connect(l.start(entity.OSD(0), nodeSpec{}))
			all, err := client.Pool().TryGet(size)
			l.must(err)
			sendAndWait(l, c, numbered(1, 1<<20), all.Release)
		})
	})
	t.Run("failing fast", func(t *testing.T) {
		inMemory(t, func(_ *testing.T, l *lab) {
			server, client := l.start(entity.OSD(0), nodeSpec{}), l.start(entity.Client(1), nodeSpec{endpoint: xio.Config{FailFastAfter: time.Second, SendQueueBytes: 1}})
			c := client.connect(server)
			l.faults(client, server, xiotest.Faults{Refuse: true})
			l.cut(client, server)
			time.Sleep(2 * time.Second)
			client.send(server, 1, 1)
			sendAndWait(l, c, numbered(2, 0), func() { l.faults(client, server, xiotest.Faults{}) })
			server.wantReceived(1, 2)
		})
	})
}

func TestConnectDoesNotWaitForRoom(t *testing.T) {
	inMemory(t, func(_ *testing.T, l *lab) {
		var k keeper
		defer k.release()
		server, client := l.start(entity.OSD(0), k.spec(messenger.StatefulServer().WithThrottle(1, 0))), l.start(entity.Client(1), nodeSpec{})
		for c := client.connect(server); c.Snapshot().Queued == 0; synctest.Wait() {
			l.must(c.Send(l.ctx, numbered(1, 1024)))
		}
		client.connect(server)
	})
}

func TestErrorOfEncodeIsNotTakenForAFullWire(t *testing.T) {
	inMemory(t, func(_ *testing.T, l *lab) {
		c, tries := l.start(entity.Client(1), nodeSpec{}).connect(l.start(entity.OSD(0), nodeSpec{})), 0
		l.wantError(c.Send(l.ctx, messenger.Message{Encode: func(entity.Features, *messenger.Message) error {
			if tries++; tries > 1 {
				return nil
			}
			return messenger.ErrFull
		}}), messenger.ErrNotSent)
	})
}

func TestSnapshotGivesTheAgeOfEachQueue(t *testing.T) {
	inMemory(t, func(t *testing.T, l *lab) {
		want := func(what string, got, age time.Duration) {
			t.Helper()
			if got > age || got < age-time.Second/4 {
				t.Errorf("the oldest %s message shows %v, and is %v old", what, got, age)
			}
		}
		proceed := make(chan struct{})
		defer close(proceed)
		server := l.start(entity.OSD(0), dispatching(messenger.Dispatcher{Message: func(*messenger.Received) { <-proceed }}))
		client := l.start(entity.Client(1), nodeSpec{})
		l.faults(client, server, xiotest.Faults{Refuse: true})
		c, urgent := client.conn(server), numbered(2, 0)
		client.send(server, 1, 1)
		time.Sleep(2 * time.Second)
		urgent.Priority = messenger.PriorityHigh // first in the queue, but not the oldest
		l.must(c.Send(l.ctx, urgent))
		time.Sleep(3 * time.Second)
		want("queued", c.Snapshot().OldestQueued, 5*time.Second)

		l.faults(client, server, xiotest.Faults{})
		client.connect(server)
		time.Sleep(4 * time.Second)
		client.send(server, 3, 3)
		time.Sleep(2 * time.Second)
		want("queued", c.Snapshot().OldestQueued, 0)
		for _, age := range []time.Duration{6 * time.Second, 2 * time.Second, 0} {
			synctest.Wait()
			want("undispatched", server.Snapshot().Conns[0].OldestUndispatched, age)
			proceed <- struct{}{}
		}
	})
}
