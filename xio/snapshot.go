package xio

import (
	"cmp"
	"slices"
	"time"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/nexus"
	"github.com/goxio/goxio/session"
)

// A Snapshot is a copy of an endpoint's state.
type Snapshot struct {
	ID        uint64
	Name      string
	Listeners []ListenerSnapshot // one for each address
	Nexuses   []nexus.Snapshot
	Sessions  []session.Snapshot
	Pool      mempool.Stats
	Totals    Totals
}

// A ListenerSnapshot is the state of one listening address.
type ListenerSnapshot struct {
	URI      string
	Accepted uint64
	Failures Failures // to accept
	// Failing says that the latest accept failed, with no sign of recovery since. InState is
	// how long that has been so, or not so.
	Failing bool
	InState time.Duration
}

// Totals count from the endpoint's start, and never fall.
type Totals struct {
	// Requests and replies, and the bytes of their data, as they are queued and as they are handed on.
	MessagesOut, MessagesIn, BytesOut, BytesIn uint64
	Reconnects                                 uint64
	// SessionsClosed were closed by either end; SessionsFailed ended otherwise.
	SessionsClosed uint64
	SessionsFailed Failures
	// LinksRefused and SessionsRefused were dialled by peers, and ended before they were set up.
	LinksRefused, SessionsRefused Failures
}

// Failures counts failures of one kind, and has the latest.
type Failures struct {
	Count uint64
	Last  error
}

// Snapshot returns the state of every listener, link and session. It waits for no handler and no peer.
func (e *Endpoint) Snapshot() Snapshot {
	snapshot := Snapshot{ID: e.id, Name: e.parts.Config.Name, Nexuses: nexus.Inspect(e.parts.Links), Pool: e.parts.Config.Pool.Stats()}
	sessions, listeners := e.members(false)
	for _, l := range listeners {
		for _, bound := range l.bound {
			snapshot.Listeners = append(snapshot.Listeners, bound.snapshot())
		}
	}
	for _, s := range sessions {
		snapshot.Sessions = append(snapshot.Sessions, s.Snapshot())
	}
	t := e.table.Totals() // after the sessions, whose snapshots bring it up to date
	snapshot.Totals = Totals{
		MessagesOut: t.MessagesOut, MessagesIn: t.MessagesIn, BytesOut: t.BytesOut, BytesIn: t.BytesIn, Reconnects: t.Reconnects,
		SessionsClosed: t.Closed, SessionsFailed: Failures(t.Failed),
		LinksRefused: Failures(e.parts.Door.Refused()), SessionsRefused: Failures(t.Refused),
	}
	slices.SortFunc(snapshot.Listeners, func(a, b ListenerSnapshot) int { return cmp.Compare(a.URI, b.URI) })
	slices.SortFunc(snapshot.Sessions, func(a, b session.Snapshot) int { return cmp.Compare(a.ID, b.ID) })
	return snapshot
}
