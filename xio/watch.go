package xio

import (
	"container/list"
	"context"
	"iter"
	"slices"
	"sync"
)

// maxRemembered is how many ended sessions a late watcher still learns of.
const maxRemembered = 1024

// An Update brings a watcher up to date.
type Update struct {
	// Snapshot says that Events is everything: forget any session that it lacks.
	Snapshot bool
	// Events has the latest event of each session that changed, oldest first.
	Events []Event
	// Generation is that of the endpoint's newest event.
	Generation uint64
}

// Watch yields a snapshot of every session, those that ended lately included, and then
// an update whenever one changes, until ctx ends or the endpoint is closed. It keeps no
// queue: a slow watcher skips events, and always arrives at the true state.
func (e *Endpoint) Watch(ctx context.Context) iter.Seq[Update] {
	return func(yield func(Update) bool) {
		var seen uint64
		for first := true; ; first = false {
			update, changed := e.watch.since(seen, first)
			for i := range update.Events {
				update.Events[i].Paths = update.Events[i].Session.Snapshot().Paths
			}
			if seen = update.Generation; (update.Snapshot || len(update.Events) > 0) && !yield(update) || changed == nil {
				return
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return
			}
		}
	}
}

// A watchTable has each session's latest event, in order of generation. mu is a leaf.
type watchTable struct {
	mu         sync.Mutex
	statuses   list.List
	ended      []*status
	generation uint64
	forgotten  uint64        // the newest generation that was dropped
	changed    chan struct{} // nil unless somebody waits
	closed     bool
}

type status struct {
	Event
	place *list.Element
}

// publish numbers event, and makes it the session's status.
func (t *watchTable) publish(st *status, event *Event) *status {
	t.mu.Lock()
	defer t.mu.Unlock()
	if st == nil {
		st = new(status)
		st.place = t.statuses.PushBack(st)
	}
	if event.Path == "" {
		event.Path = st.Path
	}
	st.Event = *event
	t.advance(st)
	if event.Generation = st.Generation; event.final() {
		if t.ended = append(t.ended, st); len(t.ended) > maxRemembered {
			t.forgotten = t.ended[0].Generation
			t.statuses.Remove(t.ended[0].place)
			t.ended = slices.Delete(t.ended, 0, 1)
		}
	}
	return st
}

// touch announces a change in the session's paths.
func (t *watchTable) touch(st *status) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.advance(st)
}

func (t *watchTable) advance(st *status) {
	t.generation++
	st.Generation = t.generation
	t.statuses.MoveToBack(st.place)
	t.wake()
}

func (t *watchTable) wake() {
	if t.changed != nil {
		close(t.changed)
		t.changed = nil
	}
}

func (t *watchTable) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	t.wake()
}

// since returns what followed generation seen, and a channel for the next change; nil if there will be none.
func (t *watchTable) since(seen uint64, snapshot bool) (Update, <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	update := Update{Snapshot: snapshot || seen < t.forgotten, Generation: t.generation}
	for e := t.statuses.Back(); e != nil && (update.Snapshot || e.Value.(*status).Generation > seen); e = e.Prev() {
		update.Events = append(update.Events, e.Value.(*status).Event)
	}
	slices.Reverse(update.Events)
	if t.changed == nil && !t.closed {
		t.changed = make(chan struct{})
	}
	return update, t.changed
}
