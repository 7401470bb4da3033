package session

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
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

// Ages are those of the oldest message in each queue of a lane. They are lower bounds: a
// queue that is stuck shows its age to within a second or two, and one that flows may show 0.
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
func Inspect(session core.Session) Snapshot {
	s := session.(*machine)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.report()
	now := s.cfg.Host.Now()
	snapshot := Snapshot{
		ID: s.id, State: s.state, InState: now - s.since, Dialled: s.dial != nil, PathReason: s.pathReason(),
		Transport: s.remote.Scheme, Local: s.local.String(), Remote: s.remote.String(),
		Reconnects: s.reconnects, FirstError: cmp.Or(s.firstError, s.firstCause), LastError: cmp.Or(s.lastCause, s.lastError),
		Requests: s.lane(requests, now), Replies: s.lane(replies, now),
		Calls: s.open, Unanswered: s.unanswered, Handlers: s.running,
		OldestCall: s.callAge(now), OldestUnfinished: s.unfinishedAge(now), BytesOut: s.bytesOut, BytesIn: s.bytesIn,
	}
	snapshot.WaitingFor = s.waitingFor(&snapshot)
	if s.conn != nil {
		snapshot.Nexus = s.conn.link.ID
	}
	if t := s.opts.Throttle; t != nil {
		u := t.Budget.Usage()
		snapshot.Throttle = ThrottleSnapshot{u.Count, u.MaxCount, u.Bytes, u.MaxBytes}
	}
	for _, p := range s.paths {
		snapshot.Paths = append(snapshot.Paths, Path{
			URI: p.addr.String(), InUse: s.conn != nil && s.conn.path == p, Portal: p.portal, Err: p.err, Failures: p.failures,
		})
	}
	return snapshot
}

func (s *machine) lane(lane int, now core.Time) Lane {
	out, in := &s.out[lane], &s.in[lane]
	return Lane{
		Numbered: out.ring.Last(), Sent: out.highest, Acknowledged: min(out.ring.First()-1, out.highest),
		QueuedBytes: out.bytes, Credit: max(out.limit-out.spent, 0),
		Arrived: in.queue.Last(), Received: in.complete, Started: in.queue.First() - 1, Window: in.window, Held: in.held, LargeHeld: in.large.Bytes,
		Oldest: s.laneAges(lane, now),
	}
}

func (s *machine) pathReason() string {
	switch c := s.conn; {
	case c == nil:
		return ""
	case c.path == nil:
		return "the peer's choice"
	case c.path.rank > 0 && s.paths[0].err != nil:
		return "a better path failed"
	case c.path.rank > 0:
		return "a better path has not answered yet"
	case c.path.portal:
		return "the best that the peer offered"
	case s.dial.NoUpgrade:
		return "dialled, with upgrades off"
	}
	return "dialled, and the peer offered nothing better"
}

// closeOutage files the causes of an outage that is over.
func (s *machine) closeOutage() {
	s.firstError, s.lastError = cmp.Or(s.firstError, s.firstCause), cmp.Or(s.lastCause, s.lastError)
	s.firstCause, s.lastCause = nil, nil
}

func (s *machine) lastFault() error {
	return cmp.Or(s.lastCause, s.lastError, errors.New("none seen at this end"))
}

func (s *machine) waitingFor(seen *Snapshot) string {
	switch {
	case s.ended != nil:
		return ""
	case s.state == Setup && s.dial == nil && s.joining != nil && s.joining.setupDone:
		return "the application to accept it"
	case s.state == Setup:
		return "authentication or setup"
	case s.conn == nil && s.lastCause != nil:
		return "a link: " + s.lastCause.Error()
	case s.conn == nil:
		return "a link"
	}
	for lane, name := range [...]string{"requests", "replies"} {
		if reason := cmp.Or(s.receiverWait(lane), s.senderWait(lane)); reason != "" {
			return fmt.Sprintf("%s (%s)", reason, name)
		}
	}
	switch {
	case s.conn.finPending:
		return "handlers to finish before closing"
	case seen.OldestUnfinished >= idleAfter && (s.running > 0 || s.dispatching):
		return "a handler to return"
	case seen.OldestUnfinished >= idleAfter:
		return "the application to finish a request that it kept"
	case max(seen.Requests.Oldest.Unacknowledged, seen.Replies.Oldest.Unacknowledged) >= idleAfter:
		return "the peer's acknowledgement"
	case s.open > 0 || s.peerHandled < s.lastOneWay:
		return "the peer's handlers"
	}
	return ""
}

func (s *machine) receiverWait(lane int) string {
	l := &s.in[lane]
	next := l.startable()
	switch {
	case l.waits != nil && l.waits.throttle != nil:
		return "room in the throttle"
	case l.waits != nil && l.waits.promises != nil:
		return "other huge messages to arrive"
	case l.waits != nil && l.waits.alloc != nil:
		return "memory in the pool"
	case next != nil && (s.oneWay || s.dispatching || s.running >= s.cfg.MaxHandlers):
		return "a handler to return"
	case next != nil && next.Type != wire.TypeSend && s.unanswered >= s.cfg.MaxCalls:
		return "the application to answer calls"
	case next != nil && s.out[replies].ring.Len() > 0:
		return "the peer to take its replies"
	case l.awaited > 0:
		return "granted data from the peer"
	case l.admitted < l.queue.Last() && s.opts.Hold && lane == requests:
		return "the event callback to return"
	case l.admitted < l.queue.Last(), l.starved && l.limit() <= l.toldLimit:
		return "the application to release messages"
	}
	return ""
}

func (s *machine) senderWait(lane int) string {
	l := &s.out[lane]
	switch unsent := l.next <= l.ring.Last(); {
	case unsent && l.spent >= l.limit:
		return "credit in the peer's window"
	case unsent || l.granted.Len() > 0:
		return "the link to take more"
	case l.ring.Len() > 0 && (*l.ring.At(l.ring.First())).announced && !(*l.ring.At(l.ring.First())).granted:
		return "the peer's grant"
	}
	return ""
}
