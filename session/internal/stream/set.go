// Package stream carries byte streams beside a session's messages.
//
// A writer queues only what the reader has given credit for, so whatever is sent can be taken
// in, and a stalled stream holds up nothing. That lets all streams of a session share one
// journal: they take turns to add records, and one count in each direction acknowledges those
// and says where to resume.
//
// The methods of a Set run under the session's lock. Those of a Stream take it.
package stream

import (
	"fmt"
	"maps"
	"slices"

	"github.com/goxio/goxio/internal/chain"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// A Session is what a Set belongs to.
type Session interface {
	Lock()
	// UnlockAndFlush makes the direct write that was asked for meanwhile, if any.
	UnlockAndFlush()
	// Wake asks for a call of Output.
	Wake(direct bool)
	TraceWait(*engine.TracedWait, *engine.Wait)
}

var (
	waitWindow  = &engine.Wait{For: "stream's window", Setting: "the peer's reader, and Config.StreamMemory"}
	waitVacancy = &engine.Wait{For: "streams", Setting: "the peer's Config.MaxStreams, and look for a missing Close"}
)

// Config describes one end of a session.
type Config struct {
	Session Session
	Owner   sessionapi.StreamOwner // may be nil
	Memory  *Memory
	Dialler bool
	// Limit is how many streams the peer may have opened at once, and PeerLimit this end.
	Limit, PeerLimit int
	// Hold hands over no stream until Admit.
	Hold bool
}

// A Set is the streams of one end of a session.
type Set struct {
	cfg  Config
	conn *core.Outlet

	// A stream is listed until each end has sent its last record.
	streams     map[uint64]*Stream
	own, peers  side
	active      int // streams on which data can still flow
	refusals    int
	withheld    []*Stream
	vacancy     chan struct{} // nil unless somebody waits to open
	openers     engine.TracedWait
	grown, held int64 // its use of Memory's growth and sending

	ready   chain.List[Stream] // those with a record to add
	journal journal
	arrived arrivals
	landing mempool.Segment // of the chunk that is arriving
	parcels *parcels        // nil unless the session stripes
}

// A side is the streams that one end opens. The dialler's have odd ids.
type side struct {
	next   uint64
	listed int
}

// New returns a set that is bound to no connection.
func New(cfg Config) *Set {
	t := &Set{cfg: cfg, streams: map[uint64]*Stream{}, own: side{next: 2}, peers: side{next: 1}}
	if cfg.Dialler {
		t.own, t.peers = t.peers, t.own
	}
	return t
}

// Open returns a stream that can be written at once; or, at the peer's limit, a channel to wait on.
func (t *Set) Open(header []byte) (*Stream, <-chan struct{}) {
	if t.own.listed >= t.cfg.PeerLimit {
		if t.vacancy == nil {
			t.vacancy = make(chan struct{})
			t.cfg.Session.TraceWait(&t.openers, waitVacancy)
		}
		return nil, t.vacancy
	}
	s := t.add(&t.own, header)
	s.openDue = true
	s.schedule(false) // the first bytes may yet share its write
	return s, nil
}

// WakeOpeners has those who wait to open try again.
func (t *Set) WakeOpeners() {
	if t.vacancy != nil {
		close(t.vacancy)
		t.vacancy = nil
		t.cfg.Session.TraceWait(&t.openers, nil)
	}
}

func (t *Set) add(by *side, header []byte) *Stream {
	s := &Stream{
		set: t, id: by.next, side: by, header: slices.Clone(header), active: true,
		in:  inbound{window: wire.StreamWindow, limit: wire.StreamWindow, signal: make(chan struct{}, 1)},
		out: outbound{limit: wire.StreamWindow, signal: make(chan struct{}, 1)},
	}
	t.streams[s.id] = s
	by.next += 2
	by.listed++
	t.active++
	return s
}

func (t *Set) accept(id uint64, header []byte) error {
	switch {
	case id != t.peers.next:
		return wire.Violation("stream %d opens in place of %d", id, t.peers.next)
	case t.peers.listed >= t.cfg.Limit:
		return wire.Violation("more than %d streams", t.cfg.Limit)
	case len(header) > wire.MaxData:
		return wire.Violation("a stream's header of %d bytes", len(header))
	}
	charge := int64(wire.StreamWindow + len(header))
	switch {
	case t.cfg.Owner == nil || !t.cfg.Owner.TakesStreams():
		return t.refuse(wire.Unhandled, errNoHandler)
	case !t.cfg.Memory.standing.take(charge):
		return t.refuse(wire.Crowded, errCrowded)
	default:
		s := t.add(&t.peers, header)
		if s.charge = charge; t.cfg.Hold {
			t.withheld = append(t.withheld, s)
		} else {
			t.cfg.Owner.Stream(s)
		}
	}
	return nil
}

func (t *Set) refuse(ending wire.Ending, cause error) error {
	if t.refusals >= sessionRefusals && !t.cfg.Memory.refusals.take(1) {
		return fmt.Errorf("%w: the peer goes on opening streams that are refused", core.ErrLimit)
	}
	t.refusals++
	s := t.add(&t.peers, nil)
	s.refused = true
	s.leave(ending, cause)
	return nil
}

// discharge is for a stream that is neither listed nor in the journal.
func (t *Set) discharge(s *Stream) {
	if t.cfg.Memory.standing.add(-s.charge); s.refused {
		if t.refusals--; t.refusals >= sessionRefusals {
			t.cfg.Memory.refusals.add(-1)
		}
	}
	s.charge, s.refused = 0, false
}

// Admit ends Config.Hold.
func (t *Set) Admit() {
	for _, s := range t.withheld {
		t.cfg.Owner.Stream(s)
	}
	t.cfg.Hold, t.withheld = false, nil
}

func (t *Set) forget(s *Stream) {
	if delete(t.streams, s.id); s.closeAcked {
		t.discharge(s)
	}
	if s.side.listed--; s.side == &t.own {
		t.WakeOpeners()
	}
}

// Flowing reports whether data can still flow on any stream.
func (t *Set) Flowing() bool { return t.active > 0 }

// Busy reports whether an orderly close must wait.
func (t *Set) Busy() bool { return t.active > 0 || t.ready.Len() > 0 || t.journal.Len() > 0 }

// MayLose reports whether ending now could lose anything that was written and is still wanted.
func (t *Set) MayLose() bool {
	for s := range t.ready.All() {
		if s.broken == nil && !s.peerLeft && (s.out.queue.Len() > 0 || s.out.endDue) {
			return true
		}
	}
	for n := t.journal.First(); n <= t.journal.Last(); n++ {
		if e := t.journal.At(n); e.stream.broken == nil && !e.stream.peerLeft && (e.step == wire.StepData || e.step == wire.StepEnd) {
			return true
		}
	}
	return false
}

// Release gives back all memory of a set that is not bound, and wakes nobody. End follows.
func (t *Set) Release() {
	for t.journal.Len() > 0 {
		t.journal.Pop().release()
	}
	for _, s := range t.streams {
		s.hold(-s.out.queue.drop())
		s.shrink()
		t.discharge(s)
	}
}

// End cuts off every stream. What has arrived can still be read.
func (t *Set) End(cause error) {
	for _, id := range slices.Sorted(maps.Keys(t.streams)) { // in an order that a simulation can replay
		s := t.streams[id]
		s.stop(notEOF{core.Failure(!s.openDue, fmt.Errorf("the stream's session ended: %w", cause))})
		if s.over = true; s.turn.Listed() {
			t.ready.Remove(&s.turn)
		}
		t.forget(s)
	}
	t.WakeOpeners()
}
