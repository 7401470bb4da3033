package admin

import (
	"fmt"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/inspect"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/session"
	"github.com/goxio/goxio/xio"
)

func (s *Server) status(r *inspect.Response, peers filter) {
	for _, e := range s.cfg.Endpoints {
		r.Endpoints = append(r.Endpoints, endpointStatus(e, peers))
	}
	for _, m := range s.cfg.Messengers {
		r.Messengers = append(r.Messengers, messengerStatus(m, peers))
	}
	r.Problems = diagnose(r)
}

func id(n uint64) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprintf("%016x", n)
}

func text(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func failures(f xio.Failures) inspect.Failures {
	return inspect.Failures{Count: f.Count, Last: text(f.Last)}
}

func endpointStatus(e *xio.Endpoint, peers filter) inspect.Endpoint {
	snapshot := e.Snapshot()
	t, p := snapshot.Totals, snapshot.Pool
	status := inspect.Endpoint{
		ID: id(snapshot.ID), Name: snapshot.Name,
		Listeners: []inspect.Listener{}, Links: []inspect.Link{}, Sessions: []inspect.Session{},
		Pool: inspect.Pool{
			Limit: p.Limit, Mapped: p.Mapped, HugeMapped: p.HugeMapped, InUse: p.InUse,
			Buffers: p.Buffers, Waiting: p.Waiting, Misses: p.Misses, OldestHeld: p.OldestHeld,
		},
		Traffic: inspect.Traffic{
			MessagesOut: t.MessagesOut, MessagesIn: t.MessagesIn, BytesOut: t.BytesOut, BytesIn: t.BytesIn, Reconnects: t.Reconnects,
		},
		SessionsClosed: t.SessionsClosed, SessionsFailed: failures(t.SessionsFailed),
		SessionsRefused: failures(t.SessionsRefused), LinksRefused: failures(t.LinksRefused),
	}
	if level, peers, ok := core.Unseal(e).Log.Overridden(); ok {
		status.LogLevel, status.LogPeers = trace.LevelName(level), peers
	}
	for _, l := range snapshot.Listeners {
		status.Listeners = append(status.Listeners, inspect.Listener{
			URI: l.URI, Failing: l.Failing, InState: l.InState, Accepted: l.Accepted, Failures: failures(l.Failures),
		})
	}
	used := map[uint64]bool{}
	for i := range snapshot.Sessions {
		s := &snapshot.Sessions[i]
		names := []string{id(s.ID), id(s.Nexus), s.Remote}
		for _, path := range s.Paths {
			names = append(names, path.URI)
		}
		if peers.passes(names...) {
			status.Sessions, used[s.Nexus] = append(status.Sessions, sessionStatus(s)), s.Nexus != 0
		}
	}
	for _, n := range snapshot.Nexuses {
		if used[n.ID] || peers.passes(id(n.ID), n.Remote) {
			status.Links = append(status.Links, inspect.Link{
				ID: id(n.ID), State: n.State.String(), InState: n.InState, Dialled: n.Dialled, Local: n.Local, Remote: n.Remote,
				Sessions: n.Sessions, Checksums: n.Checksums, RoundTrip: n.RoundTrip, Silent: n.Silent,
			})
		}
	}
	return status
}

func sessionStatus(s *session.Snapshot) inspect.Session {
	t := s.Throttle
	status := inspect.Session{
		ID: id(s.ID), Link: id(s.Nexus), State: s.State.String(), InState: s.InState, Dialled: s.Dialled,
		Local: s.Local, Remote: s.Remote, PathReason: s.PathReason,
		Traffic: inspect.Traffic{
			MessagesOut: s.Requests.Numbered + s.Replies.Numbered, MessagesIn: s.Requests.Started + s.Replies.Started,
			BytesOut: s.BytesOut, BytesIn: s.BytesIn, Reconnects: s.Reconnects,
		},
		Requests: laneStatus(&s.Requests), Replies: laneStatus(&s.Replies),
		Calls: s.Calls, OldestCall: s.OldestCall, Unanswered: s.Unanswered, Handlers: s.Handlers, OldestUnfinished: s.OldestUnfinished,
		Throttle:   inspect.Throttle{Messages: t.Messages, MaxMessages: t.MaxMessages, Bytes: t.Bytes, MaxBytes: t.MaxBytes},
		FirstError: text(s.FirstError), LastError: text(s.LastError), WaitingFor: s.WaitingFor,
	}
	for _, p := range s.Paths {
		status.Paths = append(status.Paths, inspect.Path{
			URI: p.URI, InUse: p.InUse, Portal: p.Portal, Failures: inspect.Failures{Count: p.Failures, Last: text(p.Err)},
		})
	}
	for _, st := range s.Stripes {
		status.Stripes = append(status.Stripes, inspect.Stripe{
			Local: st.Local, Remote: st.Remote, Up: st.Up, BytesOut: st.BytesOut, BytesIn: st.BytesIn,
			Losses: inspect.Failures{Count: st.Losses, Last: text(st.Err)},
		})
	}
	return status
}

func laneStatus(l *session.Lane) inspect.Lane {
	return inspect.Lane{
		Next: l.Numbered + 1, Acknowledged: l.Acknowledged, Received: l.Received,
		Send:        inspect.Queue{Length: l.Numbered - l.Sent, Oldest: l.Oldest.Unsent},
		Replay:      inspect.Queue{Length: l.Sent - l.Acknowledged, Oldest: l.Oldest.Unacknowledged},
		Receive:     inspect.Queue{Length: l.Arrived - l.Started, Oldest: l.Oldest.Unstarted},
		QueuedBytes: l.QueuedBytes, Credit: l.Credit, Window: l.Window,
		Held: l.Held, LargeHeld: l.LargeHeld, OldestHeld: l.Oldest.Unreleased,
	}
}

func messengerStatus(m *messenger.Messenger, peers filter) inspect.Messenger {
	snapshot := m.Snapshot()
	status := inspect.Messenger{
		Name: snapshot.Name.String(), Endpoint: id(m.Endpoint().ID()), Bound: append([]string{}, snapshot.Bound.Strings()...),
		Throttles: []inspect.Throttle{}, Conns: []inspect.Conn{},
	}
	for _, t := range snapshot.Throttles {
		status.Throttles = append(status.Throttles, inspect.Throttle{
			PeerType: t.Type.String(), Messages: t.Messages, MaxMessages: t.MaxMessages, Bytes: t.Bytes, MaxBytes: t.MaxBytes, Waiting: t.Waiting,
		})
	}
	for _, c := range snapshot.Conns {
		if peers.passes(id(c.ID), id(c.Session), c.Peer.Name.String(), c.Remote) {
			status.Conns = append(status.Conns, inspect.Conn{
				ID: id(c.ID), Session: id(c.Session), Peer: c.Peer.Name.String(), Up: c.Up, InState: c.InState,
				Accepted: c.Accepted, Lossy: c.Lossy, Transport: c.Transport, Local: c.Local, Remote: c.Remote,
				Sent: c.Sent, Acknowledged: c.Acknowledged, Received: c.Received,
				Queued: c.Queued, Calls: c.Calls, Undispatched: c.Undispatched, Reconnects: c.Reconnects, RemoteResets: c.RemoteResets,
				OldestQueued: c.OldestQueued, OldestUndispatched: c.OldestUndispatched,
				FirstError: c.FirstFault, LastError: c.LastFault, WaitingFor: c.WaitingFor,
			})
		}
	}
	return status
}
