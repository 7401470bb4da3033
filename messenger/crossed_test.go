package messenger_test

import (
	"errors"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

// exchange has a and b each send 20 messages, b after a lag, and checks that they did so
// over one session with no loss and no duplicate.
func (l *lab) exchange(a, b *node, lag time.Duration) {
	l.t.Helper()
	var both sync.WaitGroup
	send := func(from, to *node, after time.Duration) {
		time.Sleep(after)
		for _, n := range numbers(1, 20) {
			l.wantError(from.SendTo(l.ctx, to.peer, numbered(n, 0)), nil)
		}
		l.wantError(from.conn(to).Flush(l.ctx), nil)
	}
	both.Go(func() { send(a, b, -lag) })
	both.Go(func() { send(b, a, lag) })
	both.Wait()
	if l.transport == "v2" { // where Flush does not wait for handlers
		l.eventually("all is handled", func() bool { return len(a.received())+len(b.received()) >= 40 })
	}
	a.wantReceived(numbers(1, 20)...)
	b.wantReceived(numbers(1, 20)...)
	ours, theirs := a.Snapshot().Conns, b.Snapshot().Conns
	if len(ours) != 1 || len(theirs) != 1 || ours[0].Session != theirs[0].Session || ours[0].Session == 0 {
		l.t.Errorf("want one session that both share, got %+v and %+v", ours, theirs)
	}
}

func TestCrossedDialsEndInOneSession(t *testing.T) {
	eachWire(t, func(_ *testing.T, l *lab) {
		for i := range int64(10) {
			a, b := l.start(entity.OSD(2*i), nodeSpec{}), l.start(entity.OSD(2*i+1), nodeSpec{})
			l.exchange(a, b, 0)
			if a.count("remote reset")+a.count("reset")+b.count("remote reset")+b.count("reset") > 0 {
				l.t.Error("a crossed dial was reported as a reset")
			}
			a.kill()
			b.kill()
		}
	})
}

func sessionsMade(n *node) uint64 {
	s := n.Endpoint().Snapshot()
	return uint64(len(s.Sessions)) + s.Totals.SessionsClosed + s.Totals.SessionsFailed.Count + s.Totals.SessionsRefused.Count
}

// With 2 ms one way and 3 ms the other, these lags put each step of one dial before and
// after each step of the other. Which end decides is random, so each order runs twice.
func TestEveryOrderOfCrossedDials(t *testing.T) {
	for _, history := range []string{"fresh", "restart", "mark down"} {
		t.Run(history, func(t *testing.T) {
			for i := range 2 * 41 {
				inMemory(t, func(_ *testing.T, l *lab) {
					policy := withPolicy(messenger.LosslessPeer())
					a, b := l.start(entity.OSD(0), policy), l.start(entity.OSD(1), policy)
					if history != "fresh" {
						a.connect(b)
						if history == "restart" {
							b = l.crash(b, a)
						} else {
							b.MarkDownAll()
						}
						_ = a.await("remote reset")
					}
					l.faults(a, b, xiotest.Faults{Delay: 2 * time.Millisecond})
					l.faults(b, a, xiotest.Faults{Delay: 3 * time.Millisecond})
					before := sessionsMade(a) + sessionsMade(b)
					l.exchange(a, b, time.Duration(i/2-20)*time.Millisecond)
					// Redialling would hide that both ends gave way, or neither.
					if made := sessionsMade(a) + sessionsMade(b) - before; made > 4 {
						t.Errorf("the two ends made %d xio sessions, more than one dial each way accounts for", made)
					}
				})
			}
		})
	}
}

// The successor's dial must replace the stale session, which the survivor still believes in.
func TestRestartedPeerDialsBeforeTheSurvivorNotices(t *testing.T) {
	for _, first := range []int64{0, 1} {
		inMemory(t, func(_ *testing.T, l *lab) {
			nodes := []*node{l.start(entity.OSD(0), nodeSpec{}), l.start(entity.OSD(1), nodeSpec{})}
			nodes[first].connect(nodes[1-first])
			survivor, victim := nodes[0], nodes[1]
			l.network.SetFaults("osd.0", "osd.1", xiotest.Faults{Stall: true})
			successor := l.start(entity.OSD(2), nodeSpec{Config: messenger.Config{Advertise: victim.peer.Addrs}})
			l.must(<-l.receipt(successor.conn(survivor), numbered(1, 0)))
			l.wantError(survivor.await("remote reset"), xio.ErrPeerRestarted)
			l.must(<-l.receipt(survivor.conn(victim), numbered(2, 0)))
			successor.wantReceived(2)
		})
	}
}

// oneCanDial has one peer advertise an address where nothing listens.
func oneCanDial(_ *testing.T, l *lab) {
	gone := l.start(entity.OSD(2), nodeSpec{})
	a, b := l.start(entity.OSD(0), nodeSpec{}), l.start(entity.OSD(1), nodeSpec{Config: messenger.Config{Advertise: gone.peer.Addrs}})
	gone.kill()
	l.exchange(a, b, 0)
}

func TestSessionFormsOverTheOnlyDirectionThatCanDial(t *testing.T) {
	for i := range 16 { // so that each end gets to be the one that decides
		inMemory(t, func(_ *testing.T, l *lab) {
			a, b := l.start(entity.OSD(0), nodeSpec{}), l.start(entity.OSD(1), nodeSpec{})
			l.faults(a, b, xiotest.Faults{Refuse: true})
			l.exchange(a, b, time.Duration(i%2)*time.Second)
		})
	}
	t.Run("tcp", func(t *testing.T) { onTransport(t, "tcp", oneCanDial) })
	t.Run("or fails visibly", func(t *testing.T) {
		inMemory(t, func(_ *testing.T, l *lab) {
			a, b := l.start(entity.OSD(0), nodeSpec{}), l.start(entity.OSD(1), nodeSpec{})
			l.faults(a, b, xiotest.Faults{Refuse: true})
			l.wantError(<-l.receipt(a.conn(b), numbered(1, 0)), messenger.ErrNotSent, syscall.ECONNREFUSED)
			l.wantError(a.await("reset"), syscall.ECONNREFUSED)
		})
	})
}

// A cut after each few bytes hits every step of the handshake, and then the messages.
func TestFaultAtEachHandshakeStepLosesNothing(t *testing.T) {
	for _, direction := range []string{"from the dialler", "to the dialler"} {
		t.Run(direction, func(t *testing.T) {
			for cutAfter := 1; cutAfter < 900 && !t.Failed(); cutAfter += 17 {
				inMemory(t, func(t *testing.T, l *lab) {
					policy := withPolicy(messenger.LosslessPeerReuse())
					a, b := l.start(entity.OSD(0), policy), l.start(entity.OSD(1), policy)
					from, to := a, b
					if direction == "to the dialler" {
						from, to = b, a
					}
					l.faults(from, to, xiotest.Faults{CutAfter: cutAfter, Delay: time.Millisecond})
					time.AfterFunc(500*time.Millisecond, func() { l.faults(from, to, xiotest.Faults{}) })
					l.exchange(a, b, time.Duration(cutAfter%3)*3*time.Millisecond)
					if t.Failed() {
						t.Logf("with a cut after %d bytes", cutAfter)
					}
				})
			}
		})
	}
}

func TestOtherNamesForAPeerDoNotDisplaceItsSession(t *testing.T) {
	inMemory(t, func(t *testing.T, l *lab) {
		a := l.start(entity.OSD(0), nodeSpec{})
		b := l.start(entity.OSD(1), nodeSpec{bind: []string{"tcp://osd.1:1", "tcp://osd.1:2"}})
		var errs []error
		for i, peer := range []messenger.Peer{{Name: b.Name(), Addrs: b.peer.Addrs[1:]}, {Name: b.Name(), Addrs: b.peer.Addrs[:1]}, b.peer, a.peer} {
			c, err := a.Conn(peer)
			l.must(err)
			errs = append(errs, <-l.receipt(c, numbered(uint64(i), 0)), <-l.receipt(b.conn(a), numbered(9, 0)))
		}
		l.must(errors.Join(errs...))
		b.wantReceived(0, 1, 2)
		a.wantReceived(9, 9, 9, 3, 9)
		if n := a.count("remote reset") + b.count("remote reset"); n > 0 {
			t.Errorf("%d sessions were displaced", n)
		}
	})
}

func TestMessengerCanCallItself(t *testing.T) {
	eachWire(t, func(_ *testing.T, l *lab) {
		n := l.start(entity.OSD(0), nodeSpec{})
		reply, err := n.conn(n).Call(l.ctx, numbered(1, 0))
		l.must(err)
		reply.Release()
		n.wantReceived(1)
	})
}
