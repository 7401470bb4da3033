// Package nexus multiplexes sessions onto transport handles.
//
// A nexus is one link to one peer. Sessions that dial the same address with the same
// credentials share it, each on a channel of its own, and take fair turns to write. It
// agrees on version and features, notices a silent peer, and lingers for a while after
// its last session, in case another follows.
//
// Programs use package xio, and meet this one only in snapshots.
package nexus

import (
	"cmp"
	"fmt"
	"time"

	"github.com/goxio/goxio/internal/core"
)

// A State is a step in the life of a nexus.
type State uint8

// The states, in order. A nexus goes from Idle back to Up when a session reuses it.
const (
	Connecting State = iota // the transport is dialling
	Setup                   // versions and features are being agreed
	Up
	Idle // no session uses it; it will close soon
	Closed
)

func (s State) String() string {
	if names := [...]string{"CONNECTING", "SETUP", "UP", "IDLE", "CLOSED"}; int(s) < len(names) {
		return names[s]
	}
	return fmt.Sprintf("State(%d)", uint8(s))
}

// A Snapshot is a copy of a nexus's state.
type Snapshot struct {
	ID            uint64 // the same at both ends
	State         State
	InState       time.Duration
	Dialled       bool // this end dialled
	Local, Remote string
	Sessions      int
	Checksums     bool
	RoundTrip     time.Duration // the latest, taken once in each peer timeout; 0 until then on the accepting end
	Silent        time.Duration // at least this long, nothing has arrived
}

// Inspect serves package xio. It returns every nexus of a cache, oldest first.
func Inspect(links core.Links) []Snapshot {
	all := links.(*cache).list()
	snapshots := make([]Snapshot, len(all))
	for i, n := range all {
		n.mu.Lock()
		snapshots[i] = Snapshot{
			ID: n.info.ID, State: n.state, InState: n.cfg.Host.Now() - n.since, Dialled: n.serve == nil,
			Local: n.info.Local.String(), Remote: cmp.Or(n.info.Remote.String(), n.key.Addr.String()),
			Sessions: len(n.channels), Checksums: n.info.Checksums, RoundTrip: n.roundTrip,
		}
		if n.silentBeats > 0 && n.info.Port.Activity() == n.seenInputs {
			snapshots[i].Silent = time.Duration(n.silentBeats) * n.interval
		}
		n.mu.Unlock()
	}
	return snapshots
}
