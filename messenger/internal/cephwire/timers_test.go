package cephwire

import (
	"errors"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/goxio/goxio/messenger/internal/wire"
	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

const clientIP, serverIP = "192.0.2.1", "192.0.2.2"

// onVirtualTime connects two nodes with the default timeouts, over a network in memory.
func onVirtualTime(t *testing.T, policy wire.Policy, test func(t *testing.T, network *xiotest.Network, client, server *node, s *conn)) {
	synctest.Test(t, func(t *testing.T) {
		network := xiotest.NewNetwork(1)
		on := func(ip string) *node {
			return newNodeOn(t, policy, Config{}, xio.Config{Network: network.Host(ip)}).bind("v2:" + ip + ":6800")
		}
		client, server := on(clientIP), on(serverIP)
		s := client.dial(server.Addrs())
		if err := s.Ping(t.Context()); err != nil {
			t.Fatal(err)
		}
		test(t, network, client, server, s)
	})
}

func TestSilentPeerIsDroppedAndAThrottledOneIsNot(t *testing.T) {
	onVirtualTime(t, lossy, func(t *testing.T, network *xiotest.Network, client, server *node, s *conn) {
		resume := stall(t, server, s)
		if err := send(t.Context(), s, numbered(1)); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Hour)
		if got := server.dial(nil).Status().WaitingFor; got != "room in the throttle" {
			t.Errorf("the server waits for %q", got)
		}
		resume()
		if err := s.Ping(t.Context()); err != nil {
			t.Fatalf("after an hour behind a throttle: %v", err)
		}
		network.SetFaults(clientIP, serverIP, xiotest.Faults{Stall: true})
		start := time.Now()
		if err := s.Ping(t.Context()); !errors.Is(err, wire.ErrPeerTimeout) || time.Since(start).Round(time.Minute) != 15*time.Minute {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
}

func TestResumeWindowStartsAtTheFault(t *testing.T) {
	onVirtualTime(t, peers, func(t *testing.T, network *xiotest.Network, client, server *node, s *conn) {
		// outage cuts a link that was long idle, with a message on its way.
		outage := func(tid uint64) {
			time.Sleep(time.Hour)
			network.SetFaults(clientIP, serverIP, xiotest.Faults{Stall: true})
			if err := send(t.Context(), s, numbered(tid)); err != nil {
				t.Fatal(err)
			}
			synctest.Wait()
			network.Cut(clientIP, serverIP)
			network.SetFaults(clientIP, serverIP, xiotest.Faults{Refuse: true})
		}
		outage(1)
		time.Sleep(14 * time.Minute)
		network.SetFaults(clientIP, serverIP, xiotest.Faults{})
		if err := s.Flush(t.Context()); err != nil {
			t.Fatal(err)
		}
		outage(2)
		start := time.Now()
		err := s.Flush(t.Context())
		if !errors.Is(err, xio.ErrOutcomeUnknown) || !errors.Is(err, wire.ErrResumeExpired) || !errors.Is(err, syscall.ECONNRESET) || time.Since(start) != 15*time.Minute {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
		server.locked(func() {
			if !slices.Equal(server.tids, []uint64{1}) {
				t.Errorf("the server got %v", server.tids)
			}
		})
	})
}

func TestStandbyDialsOnlyOnDemand(t *testing.T) {
	onVirtualTime(t, peers, func(t *testing.T, network *xiotest.Network, client, server *node, s *conn) {
		network.Cut(clientIP, serverIP)
		time.Sleep(24 * time.Hour)
		if n := s.Status().Reconnects; n != 0 {
			t.Errorf("%d reconnects with nothing to send", n)
		}
		back := server.dial(client.Addrs())
		if err := errors.Join(send(t.Context(), back, numbered(1)), back.Flush(t.Context())); err != nil || s.Status().Reconnects != 1 {
			t.Errorf("got %v after %d reconnects", err, s.Status().Reconnects)
		}
	})
}
