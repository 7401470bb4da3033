package nexus

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
)

const (
	beatsPerTimeout = 4
	minBeatInterval = 2 * time.Millisecond // whatever the peer asks for
)

// Each end writes something at least every other interval, and gives up on a peer that
// was silent for all but one interval of its timeout. Counting intervals, not time,
// means that a pause of our own process blames nobody.
type liveness struct {
	interval    time.Duration
	nextBeat    core.Time
	seenInputs  uint32
	silentBeats int
	beaten      bool // the last interval ended with a beat
	echoes      echoes
	wrote       atomic.Bool // set without the lock
	greeted     bool        // the magic has been queued
}

func (n *nexus) startBeats(now core.Time, peerTimeout time.Duration) {
	n.interval = max(min(n.cfg.PeerTimeout, peerTimeout)/beatsPerTimeout, minBeatInterval)
	n.scheduleBeat(now)
}

// scheduleBeat aligns the beats of all links, so that an idle process wakes once for them.
func (n *nexus) scheduleBeat(now core.Time) {
	n.nextBeat = (now + n.interval/2).Truncate(n.interval) + n.interval
}

func (n *nexus) arm(now core.Time) {
	next := n.nextBeat
	if next == 0 || n.deadline != 0 && n.deadline < next {
		next = n.deadline
	}
	n.timer.Reset(next - now)
}

func (n *nexus) tick() {
	n.mu.Lock()
	now := n.cfg.Host.Now()
	expired, beat := n.deadline != 0 && now >= n.deadline, false
	switch {
	case n.state == Closed:
	case expired && n.state == Idle:
		n.fail(errIdle)
	case expired:
		n.fail(fmt.Errorf("%w within %v, in link state %v", core.ErrPeerTimeout, n.cfg.HandshakeTimeout, n.state))
	case n.nextBeat != 0 && now >= n.nextBeat:
		beat = n.beat(now)
	}
	if n.state != Closed {
		n.arm(now)
	}
	n.mu.Unlock()
	if beat {
		n.info.Port.Flush()
	}
}

func (n *nexus) beat(now core.Time) (queued bool) {
	n.scheduleBeat(now)
	// An odd count means that we are handling a read, and so are not listening.
	if inputs := n.info.Port.Activity(); inputs != n.seenInputs || inputs%2 == 1 {
		n.seenInputs, n.silentBeats = inputs, 0
	} else if n.silentBeats++; n.silentBeats >= max(int(n.cfg.PeerTimeout/n.interval), beatsPerTimeout)-1 {
		n.fail(fmt.Errorf("%w: nothing heard for %v", core.ErrPeerTimeout, time.Duration(n.silentBeats)*n.interval))
		return false
	}
	if n.closing > 0 {
		for _, ch := range n.channels {
			if ch.closedAt != 0 && now-ch.closedAt > n.cfg.PeerTimeout+n.cfg.HandshakeTimeout {
				n.fail(fmt.Errorf("%w the end of a connection", core.ErrPeerTimeout))
				return false
			}
		}
	}
	// Only a link in use is timed: an idle one should cost as few packets as can be.
	var ask wire.Flags
	wrote := n.wrote.Swap(false)
	if wrote {
		ask = n.askEcho(now)
	}
	if n.beaten = ask != 0 || !wrote && !n.beaten && len(n.control) == 0; n.beaten {
		n.control = wire.Prefix{Type: wire.TypeBeat, Flags: ask}.Append(n.control, nil, n.info.Checksums)
	}
	return n.beaten
}
