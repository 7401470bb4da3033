package xiotest

import (
	"hash/fnv"
	"math/rand/v2"
	"time"
)

const defaultBuffer = 256 << 10

// Faults describes one direction between two hosts. The zero value is a healthy link.
type Faults struct {
	// Refuse makes dials in this direction fail with ECONNREFUSED.
	Refuse bool
	// Stall makes this direction a black hole, with no error at either end. Bytes and closes
	// are held back until it heals, and writers block once the buffer is full. A dial needs
	// both directions, so it hangs.
	Stall bool
	// Delay is how long bytes and closes take to arrive. A dial takes a round trip.
	Delay time.Duration
	// CorruptEvery flips one bit in about one of so many bytes written. Zero flips none.
	CorruptEvery int
	// CutAfter resets each connection once so many further bytes were read from it in this
	// direction. Zero cuts none.
	CutAfter int
	// Buffer is how many bytes a connection holds unread. The default is 256 KiB.
	Buffer int
}

// A Link is one direction between two hosts. Its faults apply to present and future connections.
type Link struct {
	network *Network
	seed    uint64
	faults  Faults
	pipes   map[*pipe]struct{}
	opened  uint64 // pipes so far
	changed signal
}

func (n *Network) link(from, to *Host) *Link {
	key := [2]*Host{from, to}
	if n.links[key] == nil {
		hash := fnv.New64a()
		hash.Write([]byte(from.name + "\x00" + to.name))
		n.links[key] = &Link{network: n, seed: n.seed ^ hash.Sum64(), pipes: map[*pipe]struct{}{}}
	}
	return n.links[key]
}

// SetFaults replaces the faults of this direction alone. The zero Faults heals it.
func (l *Link) SetFaults(faults Faults) {
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	l.faults = faults
	for p := range l.pipes {
		p.rearm()
		p.reverse.changed.fire() // its writer may be waiting for a close to arrive
	}
	l.changed.fire()
}

// open gives each pipe random numbers of its own, so that the damage to one connection
// does not depend on how the others are scheduled.
func (l *Link) open() *pipe {
	l.opened++
	p := &pipe{link: l, random: rand.New(rand.NewPCG(l.seed, l.opened))}
	p.rearm()
	l.pipes[p] = struct{}{}
	return p
}

func (l *Link) buffer() int {
	if l.faults.Buffer > 0 {
		return l.faults.Buffer
	}
	return defaultBuffer
}
