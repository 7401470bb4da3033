package messenger_test

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

func TestLosslessConnectionsResume(t *testing.T) {
	for name, policies := range map[string][2]messenger.Policy{
		"client and server": {messenger.LosslessClient(), messenger.StatefulServer()},
		"peers":             {messenger.LosslessPeer(), messenger.LosslessPeer()},
	} {
		t.Run(name, func(t *testing.T) {
			whereCutsWork(t, func(t *testing.T, l *lab) {
				a, b := l.start(entity.OSD(1), withPolicy(policies[0])), l.start(entity.MDS(0), withPolicy(policies[1]))
				c := a.connect(b)
				for round := range uint64(5) {
					a.send(b, 100*round+1, 100*round+100)
					b.send(a, 100*round+1, 100*round+100)
					l.cut(a, b)
					l.eventually("the session has resumed", func() bool { return a.count("connect") == int(round)+2 })
				}
				l.must(errors.Join(c.Flush(l.ctx), b.conn(a).Flush(l.ctx)))
				a.wantReceived(numbers(1, 500)...)
				b.wantReceived(numbers(1, 500)...)
				if s := c.Snapshot(); s.Reconnects != 5 || s.RemoteResets != 0 || !s.Up || s.Transport != "tcp" {
					t.Errorf("after five cuts the connection is %+v", s)
				}
			})
		})
	}
}

func TestLossyConnectionsEndAtTheirFirstFault(t *testing.T) {
	for name, policies := range map[string][2]messenger.Policy{
		"both":           {messenger.LossyClient(), messenger.StatelessServer()},
		"only by server": {messenger.LosslessClient(), messenger.StatelessServer()},
		"only by client": {messenger.LossyClient(), messenger.StatefulServer()},
	} {
		t.Run(name, func(t *testing.T) {
			whereCutsWork(t, func(t *testing.T, l *lab) {
				var k keeper
				server, client := l.start(entity.OSD(0), k.spec(policies[1])), l.start(entity.Client(1), withPolicy(policies[0]))
				c := client.connect(server)
				outcome := l.receipt(c, numbered(1, 0))
				l.eventually("the message has arrived", func() bool { return k.seen() == 1 })
				l.cut(client, server)
				l.wantError(<-outcome, messenger.ErrOutcomeUnknown)
				if client.await("reset") == nil || server.await("reset") == nil {
					t.Error("a reset came with no cause")
				}
				k.release()
				client.wantEvents("connect", "reset")
				server.wantEvents("accept", "reset")
				l.wantError(c.Send(l.ctx, numbered(2, 0)), messenger.ErrNotSent)
				l.must(<-l.receipt(client.conn(server), numbered(3, 0)))
			})
		})
	}
}

// refusal is the cause of a dial to where nothing listens.
func (l *lab) refusal() error {
	if l.transport == "shm" {
		return syscall.ENOENT
	}
	return syscall.ECONNREFUSED
}

func TestLossyClientIsRefusedOnce(t *testing.T) {
	eachWire(t, func(_ *testing.T, l *lab) {
		server, client := l.start(entity.OSD(0), nodeSpec{}), l.start(entity.Client(1), withPolicy(messenger.LossyClient()))
		server.kill()
		_, err := client.Connect(l.ctx, server.peer)
		l.wantError(err, messenger.ErrNotSent, l.refusal())
		l.wantError(client.await("reset"), l.refusal())
		client.wantEvents("refused", "reset")
		l.must(client.conn(server.restart()).Ping(l.ctx))
	})
}

func TestServerNeverDialsAndRegistersClientsOnRequest(t *testing.T) {
	inMemory(t, func(t *testing.T, l *lab) {
		server, client := l.start(entity.OSD(0), withPolicy(messenger.StatelessServer())), l.start(entity.MDS(1), withPolicy(messenger.LossyClient()))
		l.must(client.conn(server).Ping(l.ctx))
		l.wantError(server.SendTo(l.ctx, client.peer, numbered(1, 0)), messenger.ErrNotSent, messenger.ErrNotConnected)
		server.MarkDownAll()
		_ = client.await("reset")

		server.SetDefaultPolicy(messenger.StatelessRegisteredServer())
		l.must(client.conn(server).Ping(l.ctx))
		old := server.conn(client)
		twin := l.start(entity.MDS(2), nodeSpec{Config: messenger.Config{Advertise: client.peer.Addrs}, policy: client.spec.policy})
		l.must(twin.conn(server).Ping(l.ctx))
		<-old.Done()
		l.wantText(server.await("reset"), "replaced")
		l.must(<-l.receipt(server.conn(client), numbered(2, 0)))
		twin.wantReceived(2)
		if got := client.received(); len(got) > 0 {
			t.Errorf("the replaced client received %v", got)
		}
	})
}

func TestClientCannotClaimADaemonsAddress(t *testing.T) {
	inMemory(t, func(_ *testing.T, l *lab) {
		a, b := l.start(entity.OSD(0), nodeSpec{}), l.start(entity.OSD(1), nodeSpec{})
		client := l.start(entity.Client(1), nodeSpec{Config: messenger.Config{Advertise: b.peer.Addrs}})
		l.must(client.conn(a).Ping(l.ctx))
		l.must(<-l.receipt(a.conn(b), numbered(1, 0)))
		b.wantReceived(1)
		client.wantReceived()
	})
}

// One refused connect must not poison an address, nor a killed peer leave work queued for ever.
func TestClientStartsFirstAndServerRestarts(t *testing.T) {
	eachTransport(t, func(t *testing.T, l *lab) {
		var k keeper
		server, client := l.start(entity.OSD(0), k.spec(messenger.StatefulServer())), l.start(entity.Client(1), withPolicy(messenger.LosslessClient()))
		server.kill()
		c := client.conn(server)
		first := l.receipt(c, numbered(1, 0))
		client.send(server, 2, 2)
		l.wantError(client.await("refused"), l.refusal())
		server = server.restart()
		l.eventually("both messages have arrived", func() bool { return k.seen() == 2 })

		server = server.restart()
		k.release()
		l.wantError(<-first, messenger.ErrOutcomeUnknown)
		if client.await("remote reset") == nil {
			t.Error("the remote reset came with no cause")
		}
		l.wantError(c.Flush(l.ctx), messenger.ErrOutcomeUnknown)
		l.must(<-l.receipt(c, numbered(3, 0)))
		l.must(c.Flush(l.ctx))
		if k.seen() != 3 || client.count("reset") != 0 || client.conn(server) != c {
			t.Errorf("%d messages arrived, want 3 on a connection that lives on", k.seen())
		}
	})
}

// crash makes n vanish with no word to its peer, and starts its successor.
func (l *lab) crash(n, peer *node) *node {
	l.faults(n, peer, xiotest.Faults{Stall: true})
	n = n.restart()
	l.cut(n, peer)
	l.faults(n, peer, xiotest.Faults{})
	return n
}

func TestRestartIsFoundFromEitherEndAndResetCheckEmptiesTheQueue(t *testing.T) {
	for _, dialler := range []string{"survivor", "victim"} {
		for name, policy := range map[string]messenger.Policy{"kept": messenger.LosslessPeer(), "emptied": messenger.LosslessPeerReuse()} {
			t.Run(dialler+" dialled, queue "+name, func(t *testing.T) {
				inMemory(t, func(t *testing.T, l *lab) {
					survivor, victim := l.start(entity.OSD(0), withPolicy(policy)), l.start(entity.OSD(1), withPolicy(policy))
					if dialler == "victim" {
						victim.connect(survivor)
					}
					c := survivor.connect(victim)
					l.faults(survivor, victim, xiotest.Faults{Stall: true})
					var outcomes []<-chan error
					for c.Snapshot().Queued < 3 {
						outcomes = append(outcomes, l.receipt(c, numbered(uint64(len(outcomes)), 0)))
						synctest.Wait()
					}
					victim = l.crash(victim, survivor)
					l.faults(survivor, victim, xiotest.Faults{})
					start, queued := time.Now(), len(outcomes)-3
					l.wantError(survivor.await("remote reset"), xio.ErrPeerRestarted)
					if took := time.Since(start); took > 5*time.Second {
						t.Errorf("the restart was found after %v", took)
					}
					l.wantError(<-outcomes[0], messenger.ErrOutcomeUnknown, xio.ErrPeerRestarted)
					for _, outcome := range outcomes[queued:] {
						if policy.ResetCheck {
							l.wantError(<-outcome, messenger.ErrNotSent, xio.ErrPeerRestarted)
						} else {
							l.wantError(<-outcome, nil)
						}
					}
					if policy.ResetCheck {
						victim.wantReceived()
					} else {
						victim.wantReceived(numbers(uint64(queued), uint64(queued+2))...)
					}
				})
			})
		}
	}
}

func TestOnlyStandbyWaitsForSomethingToSend(t *testing.T) {
	inMemory(t, func(t *testing.T, l *lab) {
		server := l.start(entity.OSD(0), nodeSpec{})
		eager, idle := l.start(entity.Client(1), withPolicy(messenger.LosslessClient())), l.start(entity.OSD(1), nodeSpec{})
		conns := []*messenger.Conn{eager.connect(server), idle.connect(server)}
		server = server.restart()
		time.Sleep(30 * time.Second)
		if !conns[0].Snapshot().Up || conns[1].Snapshot().Up {
			t.Errorf("want the first up and the second in standby: %+v, %+v", conns[0].Snapshot(), conns[1].Snapshot())
		}
		l.must(<-l.receipt(conns[1], numbered(1, 0)))
		server.wantReceived(1)
	})
}

func TestPeersThatComeAndGoDoNotFillTheTable(t *testing.T) {
	inMemory(t, func(t *testing.T, l *lab) {
		server, steady := l.start(entity.OSD(0), nodeSpec{}), l.start(entity.OSD(9), nodeSpec{})
		steady.connect(server)
		for i := range int64(3) {
			visitor := l.start(entity.OSD(i+1), nodeSpec{})
			visitor.connect(server)
			l.must(visitor.Shutdown(l.ctx))
		}
		time.Sleep(2 * time.Minute)
		if conns := server.Snapshot().Conns; len(conns) != 1 || !conns[0].Up || server.count("reset") != 3 {
			t.Errorf("after %d resets the table has %+v, want only the peer that stayed", server.count("reset"), conns)
		}
	})
}

func TestSilentPeerEndsTheConnectionAfterTheResumeWindow(t *testing.T) {
	inMemory(t, func(t *testing.T, l *lab) {
		a, b := l.start(entity.OSD(0), nodeSpec{}), l.start(entity.OSD(1), nodeSpec{})
		c := a.connect(b)
		l.network.SetFaults("osd.0", "osd.1", xiotest.Faults{Stall: true})
		start := time.Now()
		l.wantError(<-l.receipt(c, numbered(1, 0)), messenger.ErrOutcomeUnknown, xio.ErrResumeExpired, xio.ErrPeerTimeout)
		if took := time.Since(start); took < time.Minute || took > 75*time.Second {
			t.Errorf("the message failed after %v, want the peer timeout plus the resume window", took)
		}
		l.wantError(a.await("reset"), xio.ErrResumeExpired)
		l.wantError(b.await("reset"), xio.ErrResumeExpired)
		l.network.SetFaults("osd.0", "osd.1", xiotest.Faults{})
		l.must(<-l.receipt(a.conn(b), numbered(2, 0)))
	})
}

func TestCallsFailFastWhileReconnectingGoesOn(t *testing.T) {
	inMemory(t, func(_ *testing.T, l *lab) {
		server, client := l.start(entity.OSD(0), nodeSpec{}), l.start(entity.Client(1), nodeSpec{endpoint: xio.Config{FailFastAfter: time.Second}})
		c := client.connect(server)
		l.faults(client, server, xiotest.Faults{Refuse: true})
		l.cut(client, server)
		time.Sleep(2 * time.Second)
		_, err := c.Call(l.ctx, numbered(1, 0))
		l.wantError(err, messenger.ErrNotSent, xio.ErrUnreachable)
		client.send(server, 2, 2)
		l.faults(client, server, xiotest.Faults{})
		l.must(c.Flush(l.ctx))
		server.wantReceived(2)
	})
}

func TestSnapshotSaysWhatAConnectionWaitsFor(t *testing.T) {
	inMemory(t, func(t *testing.T, l *lab) {
		proceed := make(chan struct{})
		server := l.start(entity.OSD(0), dispatching(messenger.Dispatcher{Message: func(*messenger.Received) { <-proceed }}))
		client := l.start(entity.Client(1), nodeSpec{})
		l.faults(client, server, xiotest.Faults{Refuse: true})
		client.send(server, 1, 3)
		time.Sleep(3 * time.Second)
		if s := client.conn(server).Snapshot(); s.Up || s.InState != 3*time.Second || s.Queued != 3 || s.WaitingFor != "a link: "+s.Fault {
			t.Errorf("while refused: %+v", s)
		}
		l.faults(client, server, xiotest.Faults{})
		c := client.connect(server)
		time.Sleep(time.Second)
		if s := server.Snapshot().Conns[0]; s.Received != 3 || s.Undispatched != 2 || s.WaitingFor != "a dispatcher to return" {
			t.Errorf("while a handler blocks: %+v", s)
		}
		close(proceed)
		l.must(c.Flush(l.ctx))
		if s := c.Snapshot(); !s.Up || s.InState != time.Second || s.Acknowledged != 3 || s.WaitingFor+s.Fault != "" || s.FirstFault == "" {
			t.Errorf("when idle: %+v", s)
		}
	})
}

func TestMarkDownFreesBuffersWakesSendersAndGivesEachOutcome(t *testing.T) {
	eachTransport(t, func(t *testing.T, l *lab) {
		var k keeper
		defer k.release()
		server := l.start(entity.OSD(0), k.spec(messenger.StatefulServer().WithThrottle(1, 0)))
		client := l.start(entity.Client(1), nodeSpec{Config: messenger.Config{SendQueue: 4}})
		c := client.connect(server)
		freed := make(chan struct{})
		msg := numbered(1, 0)
		buffer := wrapped(32<<10, freed)
		msg.Data[0] = buffer.Segment()
		var outcomes []<-chan error
		for c.Snapshot().Queued < 4 || k.seen() == 0 || !strings.Contains(c.Snapshot().WaitingFor, "credit") {
			outcome := make(chan error, 1)
			if c.Start(l.ctx, msg, messenger.Op{NoWait: true, OnReceipt: func(err error) { outcome <- err }}) == nil {
				outcomes = append(outcomes, outcome)
			} else {
				time.Sleep(time.Millisecond)
			}
		}
		buffer.Release()
		blocked := make(chan error)
		for range 3 {
			go func() {
				for {
					if err := c.Send(l.ctx, numbered(2, 0)); err != nil {
						blocked <- err
						return
					}
				}
			}()
		}
		client.MarkDown(server.peer)
		for range 3 {
			l.wantError(<-blocked, messenger.ErrNotSent, messenger.ErrMarkedDown)
		}
		l.wantError(<-outcomes[0], messenger.ErrOutcomeUnknown, messenger.ErrMarkedDown)
		last := len(outcomes) - 1
		for _, outcome := range outcomes[1:last] {
			l.wantError(<-outcome, messenger.ErrMarkedDown)
		}
		l.wantError(<-outcomes[last], messenger.ErrNotSent, messenger.ErrMarkedDown)
		<-freed
		l.wantError(server.await("reset"), xio.ErrReset)
		l.eventually("the client has forgotten the connection", func() bool { return len(client.Snapshot().Conns) == 0 })
		client.wantEvents("connect")
		if k.seen() != 1 {
			t.Errorf("%d messages arrived, want 1", k.seen())
		}
	})
}

func TestMessagesDroppedByMarkDownAreNeverReportedHandled(t *testing.T) {
	eachTransport(t, func(_ *testing.T, l *lab) {
		var server *node
		proceed := make(chan struct{})
		server = l.start(entity.OSD(0), dispatching(messenger.Dispatcher{Message: func(in *messenger.Received) { <-proceed; server.take(in) }}))
		c := l.start(entity.Client(1), nodeSpec{}).connect(server)
		outcomes := []<-chan error{l.receipt(c, numbered(1, 0)), l.receipt(c, numbered(2, 0))}
		l.eventually("one message is running and one waits", func() bool {
			conns := server.Snapshot().Conns
			return server.throttle(entity.TypeClient).Messages == 2 && conns[0].Undispatched == 1
		})
		server.MarkDownAll()
		close(proceed)
		for _, outcome := range outcomes {
			l.wantError(<-outcome, messenger.ErrOutcomeUnknown)
		}
		server.kill()
		server.wantReceived(1)
	})
}

func TestShutdownDrainsCallsAndIsForcedByItsContext(t *testing.T) {
	eachWire(t, func(_ *testing.T, l *lab) {
		var k keeper
		server, client := l.start(entity.OSD(0), k.spec(messenger.StatelessServer())), l.start(entity.Client(1), nodeSpec{})
		answered, done := make(chan error, 1), make(chan error, 1)
		op := messenger.Op{OnReply: func(_ *messenger.Received, err error) { answered <- err }}
		c := client.conn(server)
		l.must(c.Start(l.ctx, numbered(1, 0), op))
		l.eventually("the call has arrived", func() bool { return k.seen() == 1 })
		in := k.held[0]
		go func() { done <- server.Shutdown(l.ctx) }()
		l.eventually("the server is closing", func() bool { return errors.Is(in.Conn().TrySend(messenger.Message{}), messenger.ErrClosed) })
		l.must(in.Reply(numbered(2, 0)))
		k.release()
		l.must(errors.Join(<-answered, <-done))
		if cause := client.await("reset"); l.transport != "v2" { // which just closes the socket
			l.wantError(cause, messenger.ErrClosed)
		}

		k.mu.Lock()
		k.open = false
		k.mu.Unlock()
		server = server.restart()
		l.must(client.conn(server).Start(l.ctx, numbered(3, 0), op))
		l.eventually("the second call has arrived", func() bool { return k.seen() == 2 })
		defer k.release()
		ctx, cancel := context.WithTimeout(l.ctx, 10*time.Millisecond)
		defer cancel()
		l.wantError(client.Shutdown(ctx), context.DeadlineExceeded)
		l.wantError(<-answered, messenger.ErrOutcomeUnknown)
		l.wantError(client.SendTo(l.ctx, server.peer, numbered(4, 0)), messenger.ErrNotSent, messenger.ErrClosed)
	})
}
