package engine

import (
	"iter"
	"slices"

	"github.com/goxio/goxio/internal/chain"
	"github.com/goxio/goxio/internal/wire"
)

// A queue holds the requests that no carrier has taken: by priority, and among equals in order.
type queue struct {
	levels   []level // highest first; only the last one left may be empty
	length   int
	arrivals uint64
}

type level struct {
	priority uint16
	messages chain.List[Outgoing]
}

func (q *queue) find(priority uint16) (i int, found bool) {
	for i < len(q.levels) && q.levels[i].priority > priority {
		i++
	}
	return i, i < len(q.levels) && q.levels[i].priority == priority
}

func (q *queue) push(m *Outgoing, priority uint16) {
	i, found := q.find(priority)
	if !found && q.length == 0 {
		q.levels, i = append(q.levels[:0], level{priority: priority}), 0
	} else if !found {
		q.levels = slices.Insert(q.levels, i, level{priority: priority})
	}
	q.length++
	q.arrivals++
	m.priority, m.arrival = priority, q.arrivals
	q.levels[i].messages.Push(&m.node, m)
}

func (q *queue) remove(m *Outgoing) {
	i, _ := q.find(m.priority)
	q.levels[i].messages.Remove(&m.node)
	if q.length--; q.length > 0 && q.levels[i].messages.Len() == 0 {
		q.levels = slices.Delete(q.levels, i, i+1)
	}
}

// first returns the message that goes next, or nil. A call that must wait for a slot holds
// up only its own priority.
func (q *queue) first(slotFree bool) *Outgoing {
	for i := range q.levels {
		if m := q.levels[i].messages.First(); m != nil && (slotFree || m.Type == wire.TypeSend) {
			return m
		}
	}
	return nil
}

// all yields the messages in the order in which they would go. The queue must not change meanwhile.
func (q *queue) all() iter.Seq[*Outgoing] {
	return func(yield func(*Outgoing) bool) {
		for i := range q.levels {
			for m := range q.levels[i].messages.All() {
				if !yield(m) {
					return
				}
			}
		}
	}
}

func (q *queue) oldest() (oldest Stamp) {
	for i := range q.levels {
		if m := q.levels[i].messages.First(); m != nil {
			oldest = oldest.Older(m.Since)
		}
	}
	return oldest
}
