package session

import (
	"time"

	"github.com/goxio/goxio/internal/core"
)

// No message carries a time. Instead each tick of a busy session, and each snapshot, notes
// what a queue holds; while any of that is left, its oldest entry is at least as old as the note.

type ages struct {
	unsent, unacknowledged, unstarted [2]note
	unfinished, unanswered            note
}

// A note says that the entries through last existed at a time.
type note struct {
	last uint64
	at   core.Time
}

// age takes the numbers of a queue's oldest and newest entries. first > last if it is empty.
func (n *note) age(first, last uint64, now core.Time) time.Duration {
	if first > n.last || first > last {
		*n = note{last, now}
	}
	return now - n.at
}

// A heldNote is the note for messages that the application holds, which it releases in any order.
type heldNote struct {
	note
	cost int64 // of those through last that are still held
}

func (n *heldNote) release(in *incoming) {
	if in.Seq <= n.last {
		n.cost -= in.cost
	}
}

func (l *receiver) heldAge(now core.Time) time.Duration {
	cost := l.held
	for seq := l.queue.First(); seq <= l.queue.Last(); seq++ {
		cost -= (*l.queue.At(seq)).cost
	}
	if n := &l.heldNote; n.cost <= 0 || cost <= 0 {
		*n = heldNote{note{l.queue.First() - 1, now}, cost}
	}
	return now - l.heldNote.at
}

func (s *machine) laneAges(lane int, now core.Time) Ages {
	out, in := &s.out[lane], &s.in[lane]
	return Ages{
		Unsent:         s.ages.unsent[lane].age(out.highest+1, out.ring.Last(), now),
		Unacknowledged: s.ages.unacknowledged[lane].age(out.ring.First(), out.highest, now),
		Unstarted:      s.ages.unstarted[lane].age(in.queue.First(), in.queue.Last(), now),
		Unreleased:     in.heldAge(now),
	}
}

func (s *machine) unfinishedAge(now core.Time) time.Duration {
	return s.ages.unfinished.age(s.handled()+1, s.in[requests].queue.First()-1, now)
}

func (s *machine) callAge(now core.Time) time.Duration {
	last := s.out[requests].ring.Last()
	first := last + 1
	for i := range s.slots {
		if seq := s.slots[i].seq; seq != 0 {
			first = min(first, seq)
		}
	}
	return s.ages.unanswered.age(first, last, now)
}

// takeStock runs once a second while the session is busy, and once after.
func (s *machine) takeStock(now core.Time) {
	s.laneAges(requests, now)
	s.laneAges(replies, now)
	s.unfinishedAge(now)
	s.callAge(now)
}
