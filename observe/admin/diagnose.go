package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/goxio/goxio/internal/inspect"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/session"
)

// stuckAfter tells a wait that is a problem from the waits of a busy session.
const stuckAfter = time.Second

// diagnose puts into words what the figures of r say is wrong, the widest causes first.
func diagnose(r *inspect.Response) (problems []string) {
	add := func(format string, args ...any) { problems = append(problems, fmt.Sprintf(format, args...)) }
	for _, e := range r.Endpoints {
		for _, l := range e.Listeners {
			if l.Failing {
				add("listener %s has failed to accept for %s: %s", l.URI, inspect.Span(l.InState), l.Failures.Last)
			}
		}
		if p := e.Pool; p.Waiting > 0 {
			add("the pool is exhausted and %d wait for it: %d unreleased buffers take %s of %s, the oldest for %s",
				p.Waiting, p.Buffers, inspect.Size(p.InUse), inspect.Size(p.Limit), inspect.Span(p.OldestHeld))
		}
	}
	for _, m := range r.Messengers {
		for _, t := range m.Throttles {
			if t.Waiting > 0 {
				add("%s: the throttle for %s peers is full (%v) and holds back %d of them", m.Name, t.PeerType, t, t.Waiting)
			}
		}
		for _, c := range m.Conns {
			if !c.Up && c.LastError != "" {
				add("%s: the connection with %s has been down for %s: %s", m.Name, c.Peer, inspect.Span(c.InState), c.LastError)
			} else if waited := max(c.OldestQueued, c.OldestUndispatched); waited >= stuckAfter && c.WaitingFor != "" {
				add("%s: messages on the connection with %s have waited %s for %s", m.Name, c.Peer, inspect.Span(waited), c.WaitingFor)
			}
		}
	}
	var detours []string
	for _, e := range r.Endpoints {
		silence := map[string]time.Duration{}
		for _, l := range e.Links {
			silence[l.ID] = l.Silent
		}
		var strangers []*inspect.Session
		for i := range e.Sessions {
			s := &e.Sessions[i]
			if !s.Dialled && s.State == session.Setup.String() {
				if s.InState >= stuckAfter {
					strangers = append(strangers, s)
				}
				continue
			}
			if wait := describeWait(s, silence[s.Link]); wait != "" {
				add("session %s with %s %s", trace.Short(s.ID), peerOf(s), wait)
			}
			detours = append(detours, describeDetours(s)...)
		}
		if len(strangers) > 0 { // there may be thousands
			s := slices.MaxFunc(strangers, func(a, b *inspect.Session) int { return cmp.Compare(a.InState, b.InState) })
			add("sessions slow to set up: %d; the oldest, from %s, has waited %s for %s", len(strangers), s.Remote, inspect.Span(s.InState), s.WaitingFor)
		}
	}
	return append(problems, detours...)
}

func peerOf(s *inspect.Session) string {
	if s.Remote == "" && len(s.Paths) > 0 {
		return s.Paths[0].URI
	}
	return s.Remote
}

func describeWait(s *inspect.Session, silence time.Duration) string {
	if s.WaitingFor == "" {
		return ""
	}
	if s.Link == "" {
		if s.InState < stuckAfter && s.LastError == "" {
			return ""
		}
		return fmt.Sprintf("has been %s for %s, and waits for %s", s.State, inspect.Span(s.InState), s.WaitingFor)
	}
	lanes := []*inspect.Lane{&s.Requests, &s.Replies}
	waited := max(s.OldestCall, s.OldestUnfinished)
	var unacknowledged, held time.Duration
	for _, l := range lanes {
		waited = max(waited, l.Send.Oldest, l.Replay.Oldest, l.Receive.Oldest)
		unacknowledged, held = max(unacknowledged, l.Replay.Oldest), max(held, l.OldestHeld)
	}
	// A window that is full of unreleased messages leaves every queue at this end empty.
	if strings.HasPrefix(s.WaitingFor, "the application") {
		waited = max(waited, held)
	}
	if s.State != session.Online.String() {
		waited = max(waited, s.InState)
	}
	if waited < stuckAfter {
		return ""
	}
	parts := []string{fmt.Sprintf("has waited %s for %s", inspect.Span(waited), s.WaitingFor)}
	if s.Throttle != (inspect.Throttle{}) {
		parts = append(parts, fmt.Sprintf("its throttle holds %v", s.Throttle))
	}
	if held >= stuckAfter && s.OldestUnfinished < stuckAfter {
		bytes := s.Requests.Held + s.Requests.LargeHeld + s.Replies.Held + s.Replies.LargeHeld
		parts = append(parts, fmt.Sprintf("%s are unreleased, the oldest for %s", inspect.Size(bytes), inspect.Span(held)))
	}
	if silence > 0 && unacknowledged >= stuckAfter {
		parts = append(parts, fmt.Sprintf("nothing has arrived on its link for %s", inspect.Span(silence)))
	}
	return strings.Join(parts, "; ")
}

// describeDetours names each path that is better than the one in use, and why it is not taken.
func describeDetours(s *inspect.Session) (detours []string) {
	for _, p := range s.Paths {
		if p.InUse {
			return detours
		}
		// One that was never tried was passed over on purpose, like shared memory on another machine.
		if p.Failures.Count > 0 {
			detours = append(detours, fmt.Sprintf("session %s stays on %s, as it cannot use %s", trace.Short(s.ID), s.Remote, p.Failures.Last))
		}
	}
	return nil
}
