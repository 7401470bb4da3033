package messenger

import (
	"cmp"
	"slices"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/messenger/entity"
)

// A Snapshot is a copy of a messenger's state.
type Snapshot struct {
	Name      entity.Name
	Bound     entity.AddrVec     // where it listens
	Throttles []ThrottleSnapshot // of the peer types met so far
	Conns     []ConnSnapshot
}

// A ThrottleSnapshot is what the peers of one type make a messenger hold. A limit of zero is none.
type ThrottleSnapshot struct {
	Type                  entity.Type
	Messages, MaxMessages int64
	Bytes, MaxBytes       int64
	Waiting               int // sessions whose next message is held back
}

// A ConnSnapshot is a copy of a connection's state.
type ConnSnapshot struct {
	ID, Session   uint64 // as in trace lines
	Peer          Peer
	Accepted      bool // the peer dialled first
	Lossy         bool
	Up            bool
	Features      entity.Features
	Transport     string // "tcp", "tls", "shm", "rdma", "v2" or "v1"
	Local, Remote string // the link's ends, as observed here
	Reconnects    uint64
	RemoteResets  uint64
	// The highest sequence numbers sent, acknowledged by the peer, and received, in the
	// present session. On xio wires, replies are numbered apart.
	Sent, Acknowledged, Received uint64

	Queued       int // messages that the wire has not taken yet
	Calls        int // calls that await their answers
	Undispatched int // received messages that wait for a worker
	// OldestQueued and OldestUndispatched are the ages of the oldest message in those two
	// queues. They are lower bounds, short by up to a quarter of a second.
	OldestQueued, OldestUndispatched time.Duration

	InState    time.Duration // since Up last changed
	WaitingFor string        // what holds the connection up, if anything does
	// Fault is why the link is down, or the connection has ended. FirstFault and LastFault
	// stay after a recovery.
	Fault, FirstFault, LastFault string
}

// Snapshot returns the messenger's state, with connections in order of their peers' names.
func (m *Messenger) Snapshot() Snapshot {
	s := Snapshot{Name: m.Name(), Bound: slices.Clone(*m.bound.Load()), Throttles: m.policies.snapshot()}
	for _, c := range m.allConns() {
		s.Conns = append(s.Conns, c.Snapshot())
	}
	slices.SortFunc(s.Conns, func(a, b ConnSnapshot) int {
		x, y := a.Peer.Name, b.Peer.Name
		return cmp.Or(cmp.Compare(x.Type, y.Type), cmp.Compare(x.Num, y.Num), cmp.Compare(a.ID, b.ID))
	})
	return s
}

func (ps *policies) snapshot() (s []ThrottleSnapshot) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for t, throttle := range ps.throttles {
		u := throttle.Usage()
		s = append(s, ThrottleSnapshot{t, u.Count, u.MaxCount, u.Bytes, u.MaxBytes, u.Waiting})
	}
	slices.SortFunc(s, func(a, b ThrottleSnapshot) int { return cmp.Compare(a.Type, b.Type) })
	return s
}

// Snapshot returns the connection's state.
func (c *Conn) Snapshot() ConnSnapshot {
	link, now, clock := c.wireSession().Status(), c.standing.get(), core.Unseal(c.messenger.endpoint).Host.Now()
	c.x.Lock()
	x := c.x.Status()
	c.x.Unlock()
	s := ConnSnapshot{
		ID: c.id, Session: link.Session, Peer: c.Peer(), Accepted: c.accepted, Lossy: now.peer.Lossy, Features: c.Features(),
		Transport: link.Transport, Local: link.Local, Remote: link.Remote, Reconnects: link.Reconnects, RemoteResets: now.resets,
		Sent: link.Sent, Acknowledged: link.Acknowledged, Received: link.Received,
		Queued: x.Queued, Calls: x.Calls, Undispatched: x.Undispatched,
		OldestQueued: x.OldestQueued.Age(clock), OldestUndispatched: x.OldestUndispatched.Age(clock),
		Up: now.isUp(), InState: time.Since(now.since),
		Fault: errorText(cmp.Or(now.err, now.fault)), FirstFault: errorText(now.firstFault), LastFault: errorText(now.lastFault),
	}
	switch {
	case now.err != nil:
	case !s.Up && s.Queued+s.Calls == 0 && s.Session == 0 && c.policy.Standby: // there is nothing to dial for
	case !s.Up && now.fault == nil:
		s.WaitingFor = "a link"
	case !s.Up:
		s.WaitingFor = "a link: " + s.LastFault
	case x.AwaitsHandler:
		s.WaitingFor = "a dispatcher to return"
	case link.WaitingFor != "":
		s.WaitingFor = link.WaitingFor
	case s.Queued > 0:
		s.WaitingFor = "the wire to take more"
	case s.Calls > 0:
		s.WaitingFor = "the peer's answers"
	}
	return s
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
