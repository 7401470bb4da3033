package messenger_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/xio"
)

// A roadblock is a network on which one address at a time cannot be dialled.
type roadblock struct {
	xio.Network
	closed atomic.Pointer[entity.Addr]
}

func (r *roadblock) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if closed := r.closed.Load(); closed != nil && strings.HasSuffix(closed.String(), address) {
		return nil, syscall.EHOSTUNREACH
	}
	return r.Network.DialContext(ctx, network, address)
}

func TestConnectionFailsOverBetweenAddressesUnderTraffic(t *testing.T) {
	whereCutsWork(t, func(t *testing.T, l *lab) {
		const rounds, batch = 4, 20
		addrs := []string{"tcp://osd.1:1", "tcp://osd.1:2"}
		if l.transport == "tcp" {
			addrs = []string{l.address(entity.OSD(1), "tcp"), l.address(entity.OSD(1), "tcp")}
		}
		// Each handler stops in the middle of a batch, so that every cut finds messages in flight.
		proceed := make(chan struct{})
		var a, b *node
		halting := func(n **node) nodeSpec {
			return dispatching(messenger.Dispatcher{Message: func(in *messenger.Received) {
				if numberOf(in)%batch == batch/2 {
					<-proceed
				}
				(*n).take(in)
			}})
		}
		var road roadblock
		dialler, listener := halting(&a), halting(&b)
		dialler.network = func(n xio.Network) xio.Network { road.Network = n; return &road }
		listener.bind = addrs
		dialler.Workers, listener.Workers = 1, 1 // calls too keep their order
		a, b = l.start(entity.OSD(0), dialler), l.start(entity.OSD(1), listener)
		defer close(proceed)
		road.closed.Store(&b.peer.Addrs[1])
		c := a.connect(b)
		l.must(c.Ping(l.ctx))

		var calls sync.WaitGroup
		for round := range uint64(rounds) {
			for _, n := range numbers(round*batch+1, (round+1)*batch) {
				msg, op := numbered(n, int(n%3)*100_000), messenger.Op{}
				if n%2 == 1 {
					calls.Add(2)
					op.OnReply = func(reply *messenger.Received, err error) {
						defer calls.Done()
						if err != nil || numberOf(reply) != n || reply.DataLen() != msg.DataLen() {
							t.Errorf("call %d got a wrong answer, or %v", n, err)
						}
					}
				}
				l.must(errors.Join(c.Start(l.ctx, msg, op), b.conn(a).Start(l.ctx, msg, op)))
			}
			road.closed.Store(&b.peer.Addrs[round%2])
			l.cut(a, b)
			other := b.peer.Addrs[1-round%2].String()
			l.eventually("the connection runs over "+other, func() bool {
				s := c.Snapshot()
				return s.Up && s.Reconnects > round && strings.HasSuffix(other, s.Remote)
			})
			proceed <- struct{}{}
			proceed <- struct{}{}
		}
		l.must(errors.Join(c.Flush(l.ctx), b.conn(a).Flush(l.ctx)))
		calls.Wait()
		for _, n := range []*node{a, b} {
			n.wantReceived(numbers(1, rounds*batch)...)
			if conns := n.Snapshot().Conns; len(conns) != 1 || n.count("remote reset")+n.count("reset") > 0 {
				t.Errorf("%v did not keep its one session: %+v", n.Name(), conns)
			}
		}
	})
}

// msgr2 has acknowledged the call, so nothing is left to send; yet only a dial can tell that no answer will come.
func TestCallEndsWhenAPeerInStandbyRestarts(t *testing.T) {
	eachWire(t, func(_ *testing.T, l *lab) {
		a, b := l.start(entity.OSD(0), nodeSpec{}), l.start(entity.OSD(1), dispatching(messenger.Dispatcher{Message: func(*messenger.Received) {}}))
		ctx, cancel := context.WithTimeout(l.ctx, patience)
		defer cancel()
		c, outcome := a.conn(b), make(chan error, 1)
		l.must(c.Start(ctx, numbered(1, 0), messenger.Op{OnReply: func(_ *messenger.Received, err error) { outcome <- err }}))
		l.must(c.Flush(ctx))
		b.restart()
		l.wantError(<-outcome, messenger.ErrOutcomeUnknown)
		l.must(ctx.Err())
	})
}

// A handler forwards under its message's context, whose cause is that of another connection.
func TestCauseOfAContextIsNotTakenForTheLinks(t *testing.T) {
	inMemory(t, func(_ *testing.T, l *lab) {
		server := l.start(entity.OSD(0), nodeSpec{})
		c := l.start(entity.Client(1), nodeSpec{}).connect(server)
		ctx, cancel := context.WithCancelCause(l.ctx)
		_, err := c.Call(ctx, messenger.Message{Encode: func(entity.Features, *messenger.Message) error {
			cancel(messenger.ErrClosed)
			return nil
		}})
		l.wantError(err, context.Canceled)
		ctx, stop := context.WithTimeout(l.ctx, time.Second)
		defer stop()
		l.must(errors.Join(c.Send(ctx, numbered(1, 0)), c.Flush(ctx)))
		server.wantReceived(1)
	})
}

// Under an errgroup, a context's cause is the error of another operation.
func TestCauseOfAContextIsNotTakenForTheOutcome(t *testing.T) {
	eachWire(t, func(t *testing.T, l *lab) {
		server := l.start(entity.OSD(0), dispatching(messenger.Dispatcher{Message: func(*messenger.Received) {}}))
		c := l.start(entity.Client(1), nodeSpec{}).connect(server)
		for _, fate := range []error{messenger.ErrNotSent, messenger.ErrFull, &xio.RemoteError{}} {
			ctx, cancel := context.WithCancelCause(l.ctx)
			outcome := make(chan error, 1)
			l.must(c.Start(ctx, numbered(1, 0), messenger.Op{OnReply: func(_ *messenger.Received, err error) { outcome <- err }}))
			l.must(c.Flush(l.ctx))
			cancel(errors.Join(messenger.ErrOutcomeUnknown, fate))
			err := <-outcome
			l.wantError(err, messenger.ErrOutcomeUnknown, context.Canceled)
			if errors.Is(err, messenger.ErrNotSent) || errors.Is(err, messenger.ErrFull) || errors.As(err, new(*xio.RemoteError)) {
				t.Errorf("%q passes for %q", err, fate)
			}
		}
	})
}
