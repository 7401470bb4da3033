package xio

import (
	"fmt"
	"slices"

	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/session"
)

// An EventKind is the condition that a session is in after an Event.
type EventKind uint8

// The kinds. The last two are final.
const (
	// EventConnecting is a session that has not yet reached its peer. Only Watch reports it.
	EventConnecting EventKind = iota
	// EventUp follows setup, and each resume or move to another path.
	EventUp
	// EventDown follows a link fault, and each new reason why a dial fails.
	EventDown
	// EventClosed is the end of the session, orderly or not.
	EventClosed
	// EventRestarted is the end of a session whose peer restarted.
	EventRestarted
)

func (k EventKind) String() string {
	if names := [...]string{"connecting", "up", "down", "closed", "restarted"}; int(k) < len(names) {
		return names[k]
	}
	return fmt.Sprintf("EventKind(%d)", uint8(k))
}

// An Event is a change in a session's condition.
type Event struct {
	Kind    EventKind
	Session *Session
	// Path is the URI in use, or last used.
	Path string
	// Paths are all the ways to the peer, as they stand when the event is delivered.
	Paths []session.Path
	// Err is why the session is down, or has ended.
	Err error
	// Generation orders all events of an endpoint.
	Generation uint64
}

func (e *Event) final() bool { return e.Kind >= EventClosed }

// maxQueuedEvents bounds the events that wait for a slow callback. The first and the newest are kept.
const maxQueuedEvents = 64

type eventQueue struct {
	queued   []Event
	attached bool // the session has its handler
	running  bool
}

func (o *owner) Changed(change sessionapi.Change) {
	s := (*Session)(o)
	s.mu.Lock()
	defer s.mu.Unlock()
	event := Event{Session: s, Path: change.Path, Err: change.Err}
	s.note(change)
	switch change.Kind {
	case sessionapi.ChangeDraining:
		close(s.draining)
		return
	case sessionapi.ChangeSettled:
		close(s.settled)
		return
	case sessionapi.ChangePaths:
		s.endpoint.watch.touch(s.status)
		return
	case sessionapi.ChangeDown:
		event.Kind = EventDown
	case sessionapi.ChangeUp:
		if event.Kind = EventUp; !s.wasUp {
			s.wasUp = true
			close(s.up)
		}
	case sessionapi.ChangeEnded:
		if event.Kind = EventClosed; change.Restarted {
			event.Kind = EventRestarted
		}
		s.loss, s.orderly = change.Loss, change.Orderly
		defer s.end(change.Err)
		s.endpoint.forget(s)
	}
	// A stranger whose setup fails was never a peer.
	if s.status != nil || event.Kind == EventUp {
		s.status = s.endpoint.watch.publish(s.status, &event)
	}
	if q := &s.events; !q.attached || s.handler.Event != nil {
		if len(q.queued) == maxQueuedEvents {
			q.queued = slices.Delete(q.queued, 1, 3)
		}
		q.queued = append(q.queued, event)
		s.startEvents()
	}
}

// note keeps the changes that say whether requests can go. A session that drains is never up again.
func (s *Session) note(change sessionapi.Change) {
	switch {
	case change.Kind == sessionapi.ChangeSettled, change.Kind == sessionapi.ChangePaths:
	case s.latest.Kind == sessionapi.ChangeDraining:
	default:
		if s.latest = change; s.observer != nil {
			s.observer(change)
		}
	}
}

// observe tells f of the latest such change, and of all to come. f must only signal.
func (s *Session) observe(f func(sessionapi.Change)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.observer = f; s.wasUp || s.latest.Err != nil {
		f(s.latest)
	}
}

// attach gives the session its handler, which hears of all that has happened so far.
func (s *Session) attach(h Handler) {
	s.x.Configure(h.options(&s.endpoint.parts.Config))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handler, s.events.attached = h, true
	s.startEvents()
}

func (s *Session) startEvents() {
	if q := &s.events; q.attached && !q.running && len(q.queued) > 0 && s.handler.Event != nil {
		q.running = true
		s.endpoint.parts.Host.Go(s.deliverEvents)
	}
}

func (s *Session) deliverEvents() {
	for {
		s.mu.Lock()
		q := &s.events
		if q.running = len(q.queued) > 0; !q.running {
			s.mu.Unlock()
			return
		}
		event := q.queued[0]
		q.queued = slices.Delete(q.queued, 0, 1)
		s.mu.Unlock()

		s.deliver(event)
	}
}

// deliver has another goroutine go on if the callback ends this one.
func (s *Session) deliver(event Event) {
	returned := false
	defer func() {
		if event.Kind == EventUp {
			s.core.Admit()
		}
		if !returned {
			s.endpoint.parts.Host.Go(s.deliverEvents)
		}
	}()
	event.Paths = s.Snapshot().Paths
	s.handler.Event(event)
	returned = true
}
