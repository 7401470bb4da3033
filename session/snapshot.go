package session

import (
	"cmp"
	"fmt"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/session/internal/lane"
)

// A Snapshot is a copy of a session's state.
type Snapshot struct {
	ID      uint64 // the same at both ends
	Nexus   uint64 // that of the link in use, if any
	Dialled bool   // this end dialled
	State   State
	InState time.Duration
	// Transport is the scheme of the link in use, or last used; Local and Remote are its ends.
	Transport, Local, Remote string
	// Paths are the ways to the peer, best first. Only the dialling end has any.
	Paths []Path
	// PathReason says why the link in use is the one.
	PathReason string
	// Stripes, if the session stripes, are the connection in use and then those beside it.
	Stripes    []Stripe
	Reconnects uint64
	// FirstError and LastError are the session's earliest and latest link faults.
	FirstError, LastError error
	Requests, Replies     Lane
	// Calls are this end's unanswered calls; Unanswered, the peer's; Handlers, those running on workers.
	Calls, Unanswered, Handlers int
	// OldestCall and OldestUnfinished are the ages of this end's oldest unanswered call, and of the
	// peer's oldest request that was started and not finished. See Ages for their precision.
	OldestCall, OldestUnfinished time.Duration
	// BytesOut and BytesIn count the data of the messages numbered, and of those handed on.
	BytesOut, BytesIn uint64
	// Throttle is zero if the session has none.
	Throttle ThrottleSnapshot
	// WaitingFor says what holds the session up, if anything does.
	WaitingFor string
}

// A Path is one way to the peer.
type Path struct {
	URI    string
	InUse  bool
	Portal bool // the peer offered it
	// Err says why it was passed over, or how it last failed.
	Err      error
	Failures uint64 // in a row
}

// A Stripe is one of the connections over which a session spreads its bulk data. It counts from
// when the connection in use was made.
type Stripe struct {
	Local, Remote string
	Up            bool
	// BytesOut and BytesIn are its share of the data that was spread. Remote memory counts at the
	// end that reads or writes it.
	BytesOut, BytesIn uint64
	// Losses says how often it was lost. Err is why it last was, or could not be made.
	Losses uint64
	Err    error
}

// A Lane has the counters of requests, or of replies, in both directions.
type Lane struct {
	// The highest numbers given out, written, and acknowledged by the peer.
	Numbered, Sent, Acknowledged uint64
	QueuedBytes                  int64 // kept until acknowledged
	Credit                       int64 // left in the peer's window

	// The highest numbers whose heads arrived, that arrived whole, and that were handed on.
	Arrived, Received, Started uint64

	Window, Held int64 // this end's window, and what unreleased messages take of it
	LargeHeld    int64 // unreleased large payloads that no throttle counts

	Oldest Ages
}

// Ages are those of the oldest message in each queue of a lane. They are short by up to a quarter of a second.
type Ages struct {
	Unsent         time.Duration // the send queue
	Unacknowledged time.Duration // the replay queue
	Unstarted      time.Duration // the receive queue
	Unreleased     time.Duration // handed on, and still held by the application
}

// A ThrottleSnapshot is the use of a session's throttle, by all that share it. A limit of zero is none.
type ThrottleSnapshot struct {
	Messages, MaxMessages int64
	Bytes, MaxBytes       int64
}

// Inspect serves package xio.
func Inspect(session sessionapi.Session) Snapshot {
	s := session.(*machine)
	x := s.lock()
	defer x.Unlock()
	s.report()
	var status engine.Status
	if x.Carries(&s.lanes) || !x.Lasting() {
		status = x.Status()
	}
	now, requests, faults := s.cfg.Host.Now(), s.lanes.Status(lane.Requests), s.outage.History()
	requests.Numbered, requests.Unsent = requests.Numbered+uint64(status.Queued), requests.Unsent.Older(status.OldestQueued)
	snapshot := Snapshot{
		ID: s.identity.id, State: s.state, InState: now - s.since, Dialled: s.route != nil,
		Transport: s.conns.remote.Scheme, Local: s.conns.local.String(), Remote: s.conns.remote.String(),
		Reconnects: s.outage.Reconnects(), FirstError: faults.First, LastError: faults.Last,
		Requests: describeLane(requests, status.RequestBytes, status.HeldRequests, now),
		Replies:  describeLane(s.lanes.Status(lane.Replies), status.ReplyBytes, status.HeldReplies, now),
		Calls:    status.Slots, Unanswered: status.Unanswered, Handlers: status.Handlers,
		OldestCall: status.OldestCall.Age(now), OldestUnfinished: requests.Unfinished.Age(now),
		BytesOut: s.lanes.Traffic.BytesOut, BytesIn: s.lanes.Traffic.BytesIn,
		Throttle: ThrottleSnapshot{status.Throttle.Count, status.Throttle.MaxCount, status.Throttle.Bytes, status.Throttle.MaxBytes},
	}
	snapshot.WaitingFor = s.waitingFor(&snapshot, &status)
	if c := s.conns.inUse; c != nil {
		snapshot.Nexus, snapshot.PathReason = c.Link().ID, "the peer's choice"
	}
	if s.stripes != nil {
		for _, st := range s.stripes.Status() {
			snapshot.Stripes = append(snapshot.Stripes, Stripe(st))
		}
	}
	if s.route != nil {
		paths, reason := s.route.Status()
		for _, p := range paths {
			snapshot.Paths = append(snapshot.Paths, Path(p))
		}
		snapshot.PathReason = reason
	}
	return snapshot
}

func describeLane(l lane.Status, queued, large int64, now core.Time) Lane {
	return Lane{
		Numbered: l.Numbered, Sent: l.Sent, Acknowledged: l.Acknowledged, QueuedBytes: queued, Credit: l.Credit,
		Arrived: l.Arrived, Received: l.Received, Started: l.Started, Window: l.Window, Held: l.Held, LargeHeld: large,
		Oldest: Ages{l.Unsent.Age(now), l.Unacknowledged.Age(now), l.Unstarted.Age(now), l.Unreleased.Age(now)},
	}
}

func (s *machine) waitingFor(seen *Snapshot, status *engine.Status) string {
	c, joining := s.conns.inUse, s.conns.joining
	switch {
	case s.ended() != nil:
		return ""
	case s.state == Setup && s.route == nil && joining != nil && joining.setupDone:
		return "the application to accept it"
	case s.state == Setup:
		return "authentication or setup"
	case c == nil && s.outage.Fault.Last != nil:
		return "a link: " + s.outage.Fault.Last.Error()
	case c == nil:
		return "a link"
	}
	for i, name := range [...]string{"requests", "replies"} {
		var admission string
		if wait := s.exchange.Load().In.Waiting(i == lane.Replies); wait != nil {
			admission = wait.Text
		}
		if reason := cmp.Or(admission, s.lanes.ReceiverWait(i), s.lanes.SenderWait(i)); reason != "" {
			return fmt.Sprintf("%s (%s)", reason, name)
		}
	}
	switch {
	case c.finPending:
		return "handlers to finish before closing"
	case seen.OldestUnfinished >= idleAfter && (status.Handlers > 0 || status.Dispatching):
		return "a handler to return"
	case seen.OldestUnfinished >= idleAfter:
		return "the application to finish a request that it kept"
	case max(seen.Requests.Oldest.Unacknowledged, seen.Replies.Oldest.Unacknowledged) >= idleAfter:
		return "the peer's acknowledgement"
	case status.Slots > 0 || status.Unhandled:
		return "the peer's handlers"
	}
	return ""
}
