// Package xiotest is an in-memory network with faults, for testing programs that use xio.
//
// Give each endpoint a [Host] as its network, then break the [Link] between two hosts.
// Connections behave like TCP's. Nothing touches a socket or starts a goroutine, so the
// network works under [testing/synctest], where timeouts cost no real time. Make it inside
// the bubble that uses it.
package xiotest

import (
	"context"
	"strings"
	"sync"
	"time"
)

// A Network is a set of named hosts, each linked to all. It is safe for use from any goroutine.
type Network struct {
	seed uint64

	mu    sync.Mutex // guards every host, link, listener and connection; never held while waiting
	hosts map[string]*Host
	links map[[2]*Host]*Link
}

// NewNetwork returns a healthy network. The seed decides which bits [Faults.CorruptEvery] flips.
func NewNetwork(seed uint64) *Network {
	return &Network{seed: seed, hosts: map[string]*Host{}, links: map[[2]*Host]*Link{}}
}

// Host returns the host of that name, which it makes on first use. The name is what other
// hosts dial: a host name or an IP address, in any case of letters.
func (n *Network) Host(name string) *Host {
	n.mu.Lock()
	defer n.mu.Unlock()
	name = strings.ToLower(name)
	if n.hosts[name] == nil {
		n.hosts[name] = &Host{network: n, name: name, listeners: map[uint16]*listener{}}
	}
	return n.hosts[name]
}

// Link returns the direction from one host to another.
func (n *Network) Link(from, to string) *Link {
	source, target := n.Host(from), n.Host(to)
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.link(source, target)
}

// SetFaults replaces the faults of both directions between two hosts. The zero Faults heals them.
func (n *Network) SetFaults(a, b string, faults Faults) {
	n.Link(a, b).SetFaults(faults)
	n.Link(b, a).SetFaults(faults)
}

// Cut resets every connection between two hosts and returns their number. Unread bytes are
// lost, and both ends get ECONNRESET at once. New connections are not affected.
func (n *Network) Cut(a, b string) int {
	link := n.Link(a, b)
	n.mu.Lock()
	defer n.mu.Unlock()
	count := 0
	for p := range link.pipes {
		p.reset()
		count++
	}
	return count
}

// wait releases the lock until changed fires, until is reached (unless zero), or ctx ends.
func (n *Network) wait(ctx context.Context, changed *signal, until time.Time) {
	if changed.fired == nil {
		changed.fired = make(chan struct{})
	}
	fired := changed.fired
	n.mu.Unlock()
	defer n.mu.Lock()
	var timeout <-chan time.Time
	if !until.IsZero() {
		timer := time.NewTimer(time.Until(until))
		defer timer.Stop()
		timeout = timer.C
	}
	select {
	case <-fired:
	case <-timeout:
	case <-ctx.Done():
	}
}

// A signal is a condition variable whose waits can time out.
type signal struct{ fired chan struct{} }

func (s *signal) fire() {
	if s.fired != nil {
		close(s.fired)
		s.fired = nil
	}
}
