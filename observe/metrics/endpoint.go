package metrics

import (
	"strings"
	"time"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/nexus"
	"github.com/goxio/goxio/session"
	"github.com/goxio/goxio/xio"
)

var transports = []string{transport.TCP, transport.TLS, transport.SHM, transport.RDMA}

func collectEndpoint(e emitter, s xio.Snapshot) {
	t := s.Totals
	const messages, bytes = "Requests and replies, as queued or handed on.", "Data bytes of requests and replies."
	e.counter("messages", messages, t.MessagesOut, "direction", "out")
	e.counter("messages", messages, t.MessagesIn, "direction", "in")
	e.counter("data_bytes", bytes, t.BytesOut, "direction", "out")
	e.counter("data_bytes", bytes, t.BytesIn, "direction", "in")
	e.counter("reconnects", "Resumes after a link fault.", t.Reconnects)
	const ended = "Sessions that have ended."
	e.counter("sessions_ended", ended, t.SessionsClosed, "outcome", "closed")
	e.counter("sessions_ended", ended, t.SessionsFailed.Count, "outcome", "failed")
	e.counter("sessions_ended", ended, t.SessionsRefused.Count, "outcome", "refused")
	e.counter("links_refused", "Links from peers that ended before they were set up.", t.LinksRefused.Count)
	failing := 0.0
	for _, l := range s.Listeners {
		if l.Failing {
			failing++
		}
	}
	e.gauge("listeners", "Listening addresses.", float64(len(s.Listeners)))
	e.gauge("listeners_failing", "Listening addresses whose accepts are failing.", failing)
	collectLinks(e, s.Nexuses)
	collectSessions(e, s.Sessions)
	collectQueues(e, s.Sessions)
	collectPool(e, s.Pool)
}

func collectLinks(e emitter, links []nexus.Snapshot) {
	states, slowest := map[nexus.State]float64{}, map[string]time.Duration{}
	for _, l := range links {
		scheme, _, _ := strings.Cut(l.Remote, ":")
		states[l.State]++
		slowest[scheme] = max(slowest[scheme], l.RoundTrip)
	}
	for state := range nexus.Closed {
		e.gauge("links", "Links, by state.", states[state], "state", strings.ToLower(state.String()))
	}
	for _, t := range transports {
		e.gauge("link_round_trip_max_seconds", "The latest round trip of the slowest link.", slowest[t].Seconds(), "transport", t)
	}
}

func collectSessions(e emitter, sessions []session.Snapshot) {
	states, online := map[session.State]float64{}, map[string]float64{}
	detoured := 0.0
	for i := range sessions {
		s := &sessions[i]
		if states[s.State]++; s.State != session.Online {
			continue
		}
		if online[s.Transport]++; len(s.Paths) > 0 && s.Paths[0].Failures > 0 {
			detoured++
		}
	}
	for state := range session.Closed {
		e.gauge("sessions", "Sessions, by state.", states[state], "state", strings.ToLower(state.String()))
	}
	for _, t := range transports {
		e.gauge("sessions_online", "Online sessions, by the transport that carries them.", online[t], "transport", t)
	}
	e.gauge("sessions_detoured", "Online sessions whose best path fails.", detoured)
}

type queue struct {
	length uint64
	oldest time.Duration
}

func (q *queue) add(length uint64, oldest time.Duration) {
	q.length, q.oldest = q.length+length, max(q.oldest, oldest)
}

func collectQueues(e emitter, sessions []session.Snapshot) {
	var send, replay, receive, calls, handlers queue
	var held int64
	var oldestHeld time.Duration
	for i := range sessions {
		s := &sessions[i]
		calls.add(uint64(s.Calls), s.OldestCall)
		handlers.add(uint64(max(s.Handlers, s.Unanswered)), s.OldestUnfinished)
		for _, l := range []*session.Lane{&s.Requests, &s.Replies} {
			send.add(l.Numbered-l.Sent, l.Oldest.Unsent)
			replay.add(l.Sent-l.Acknowledged, l.Oldest.Unacknowledged)
			receive.add(l.Arrived-l.Started, l.Oldest.Unstarted)
			held, oldestHeld = held+l.Held+l.LargeHeld, max(oldestHeld, l.Oldest.Unreleased)
		}
	}
	for name, q := range map[string]queue{"send": send, "replay": replay, "receive": receive, "calls": calls, "handlers": handlers} {
		e.gauge("queue_messages", "Messages in one kind of queue, over all sessions.", float64(q.length), "queue", name)
		e.gauge("queue_oldest_seconds", "At least the age of the oldest of them.", q.oldest.Seconds(), "queue", name)
	}
	e.gauge("unreleased_bytes", "Bytes of received messages that are not yet released.", float64(held))
	e.gauge("unreleased_oldest_seconds", "At least how long the application has held the oldest of them.", oldestHeld.Seconds())
}

func collectPool(e emitter, p mempool.Stats) {
	e.gauge("pool_limit_bytes", "The most that the pool maps.", float64(p.Limit))
	e.gauge("pool_mapped_bytes", "What the pool has mapped.", float64(p.Mapped))
	e.gauge("pool_used_bytes", "What unreleased buffers take.", float64(p.InUse))
	e.gauge("pool_waiters", "Callers that wait for memory.", float64(p.Waiting))
	e.gauge("pool_oldest_buffer_seconds", "At least the age of the oldest unreleased buffer.", p.OldestHeld.Seconds())
	e.counter("pool_misses", "Requests that the pool could not serve at once.", p.Misses)
}
