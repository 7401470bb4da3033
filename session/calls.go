package session

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// calls tracks the requests that this end has sent. A call or a receipt holds a slot,
// which its reply names, until that reply comes: even a cancelled one is answered.
type calls struct {
	slots     []call
	freeSlots []uint32
	open      int
	scope     *scope // of the last context seen
	cancels   []cancellation
	rooms     [2]chan struct{} // for senders, and for callers

	heard bool // a message has arrived since the last direct write
	crowd bool // the last batch of replies woke several callers

	spareOut  *outgoing
	spareOuts int
}

type call struct {
	seq       uint64 // 0 in a free slot
	callback  any    // nil once the caller has its outcome
	scope     *scope
	kind      wire.Type
	blocking  bool
	abandoned bool
	expired   bool
}

type cancellation struct {
	seq   uint64
	flags wire.Flags
}

// A scope is one watch on a context, shared by the asynchronous calls made under it in a row.
type scope struct {
	done     <-chan struct{}
	deadline core.Time
	calls    int
	stop     func() bool
}

func (s *machine) Check(t wire.Type, size int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.check(t, size)
}

func (s *machine) check(t wire.Type, size int) error {
	switch {
	case s.refusal != nil:
		return core.NotSent(s.refusal)
	case int64(size) > s.maxMessage():
		return core.NotSent(s.tooLarge(size))
	case s.failingFast && t != wire.TypeSend:
		return core.NotSent(s.explain(core.ErrUnreachable))
	case t != wire.TypeSend && s.open >= s.cfg.MaxCalls:
		return core.ErrNoCall
	case !s.hasRoom(t, s.opts.SendQueue):
		return core.ErrNoRoom
	}
	return nil
}

func (s *machine) maxMessage() int64 {
	if s.established {
		return min(s.cfg.MaxMessage, int64(s.peer.Terms.MaxMessage))
	}
	return s.cfg.MaxMessage
}

func (s *machine) tooLarge(size int) error {
	return fmt.Errorf("%w: %d bytes, and the session's maximum is %d", core.ErrTooLarge, size, s.maxMessage())
}

// hasRoom does not look at the message's size, so that small ones cannot starve a large one.
func (s *machine) hasRoom(t wire.Type, unsentLimit int) bool {
	l := &s.out[requests]
	return int(l.ring.Last()+1-l.next) < unsentLimit && l.bytes < s.cfg.SendQueueBytes &&
		(t == wire.TypeSend || s.open < s.cfg.MaxCalls)
}

func (s *machine) Submit(ctx context.Context, header []byte, data []mempool.Segment, op core.Op) error {
	size := sizeOf(data)
	s.mu.Lock()
	if err := s.check(op.Type, size); err != nil {
		s.mu.Unlock()
		return err
	}
	s.touch()
	// Write at once unless more messages are likely to follow that could share the write.
	direct := s.heard && !s.crowd || s.out[requests].ring.Len() == 0 && s.open == 0 && !s.crowd
	s.heard = false
	m := s.enqueue(requests, op.Type, header, data, size)
	if op.Type == wire.TypeSend {
		s.lastOneWay = m.Seq
	} else {
		s.track(ctx, m, op)
	}
	if c := s.conn; op.Blocking && direct && s.open == 1 && c != nil && !c.queued {
		c.queued = true
		c.ch.Wake()
		op.Callback.(*core.Waiter).Port = c.link.Port
	} else {
		s.wake(direct)
	}
	s.unlock()
	return nil
}

func (s *machine) track(ctx context.Context, m *outgoing, op core.Op) {
	if n := len(s.freeSlots); n > 0 {
		m.Slot, s.freeSlots = s.freeSlots[n-1], s.freeSlots[:n-1]
	} else {
		m.Slot, s.slots = uint32(len(s.slots)), append(s.slots, call{})
	}
	s.open++
	c := &s.slots[m.Slot]
	c.seq, c.callback, c.kind, c.blocking = m.Seq, op.Callback, op.Type, op.Blocking
	done := ctx.Done()
	if op.Blocking {
		w := op.Callback.(*core.Waiter)
		w.Seq, w.Slot = m.Seq, m.Slot
		if done != nil {
			m.deadline = s.deadlineOf(ctx)
		}
	} else if done != nil {
		if s.scope == nil || s.scope.done != done {
			s.watch(ctx)
		}
		c.scope, m.deadline = s.scope, s.scope.deadline
		c.scope.calls++
	}
}

func (s *machine) deadlineOf(ctx context.Context) core.Time {
	if deadline, ok := ctx.Deadline(); ok {
		return max(deadline.Sub(s.cfg.Host.Epoch()), 1)
	}
	return 0
}

func (s *machine) watch(ctx context.Context) {
	s.forgetScope()
	sc := &scope{done: ctx.Done(), deadline: s.deadlineOf(ctx)}
	s.scope = sc
	sc.stop = s.cfg.Host.AfterDone(ctx, func() {
		s.mu.Lock()
		defer s.unlock()
		if s.scope == sc {
			s.scope = nil
		}
		for slot := 0; sc.calls > 0; slot++ {
			if s.slots[slot].scope == sc {
				s.abandon(uint32(slot), core.ContextError(ctx))
			}
		}
		s.progress()
	})
}

func (s *machine) forgetScope() {
	if s.scope != nil && s.scope.calls == 0 {
		s.scope.stop()
	}
	s.scope = nil
}

// conclude gives a call its outcome. A blocked caller takes over the reference to reply.
func (s *machine) conclude(c *call, reply *incoming, err error) {
	if sc := c.scope; sc != nil {
		if sc.calls--; sc.calls == 0 && sc != s.scope {
			sc.stop()
		}
		c.scope = nil
	}
	if c.blocking {
		w := c.callback.(*core.Waiter)
		if w.Err = err; reply != nil {
			reply.moveOut()
			w.Reply = &reply.Incoming
		}
		s.woken++
		w.Done <- struct{}{}
	} else {
		s.tasks = append(s.tasks, task{reply, c.callback, err})
	}
	c.callback = nil
}

// callFor returns the call that a reply answers, if there is one.
func (s *machine) callFor(reply *incoming) *call {
	if int(reply.slot) < len(s.slots) {
		if c := &s.slots[reply.slot]; c.seq != 0 && uint32(c.seq) == reply.detail {
			return c
		}
	}
	return nil
}

// answer ends the call that reply is for, and frees its slot.
func (s *machine) answer(reply *incoming) {
	s.bytesIn += uint64(reply.size)
	c := s.callFor(reply)
	if c == nil {
		reply.release()
		return
	}
	slot := reply.slot
	switch {
	case c.abandoned:
		reply.release()
	case reply.failed:
		s.conclude(c, nil, s.owner.RemoteError(string(reply.Header)))
		reply.release()
	case c.kind == wire.TypeReceipt:
		s.conclude(c, nil, nil)
		reply.release()
	default:
		s.conclude(c, reply, nil)
	}
	c.seq, c.abandoned, c.expired = 0, false, false
	s.freeSlots = append(s.freeSlots, slot)
	s.open--
}

func (s *machine) Cancel(w *core.Waiter, cause error) {
	s.mu.Lock()
	defer s.unlock()
	if i := slices.Index(s.flushes, w); i >= 0 {
		s.flushes = slices.Delete(s.flushes, i, i+1)
		w.Err = core.Unknown(s.explain(cause))
		if w.Done <- struct{}{}; i == 0 && len(s.flushes) > 0 {
			s.sendControl(true) // the probe for the next
		}
	} else if int(w.Slot) < len(s.slots) && s.slots[w.Slot].callback == any(w) {
		s.abandon(w.Slot, cause)
		s.progress() // its reply may be waiting for memory, ahead of others
	}
}

// abandon fails a call now, and tells the peer if it has heard of it.
func (s *machine) abandon(slot uint32, cause error) {
	c, l := &s.slots[slot], &s.out[requests]
	if c.seq == 0 || c.abandoned {
		return
	}
	exposed := true
	if l.ring.Has(c.seq) {
		m := *l.ring.At(c.seq)
		exposed = m.exposed
		l.void(m)
	}
	s.conclude(c, nil, core.Failure(exposed, s.explain(cause)))
	// A cancellation's cause may be that some other deadline passed.
	c.abandoned, c.expired = true, errors.Is(cause, context.DeadlineExceeded) && !errors.Is(cause, context.Canceled)
	if s.conn != nil && c.seq < l.next {
		s.cancel(c)
	}
	s.checkRoom()
}

func (s *machine) cancel(c *call) {
	var flags wire.Flags
	if c.expired {
		flags = wire.FlagFailed
	}
	s.cancels = append(s.cancels, cancellation{c.seq, flags})
	s.sendControl(true)
}

// repeatCancels covers those that the last connection may have lost. Calls that the peer
// lacks are replayed as tombstones.
func (s *machine) repeatCancels() {
	s.cancels = s.cancels[:0]
	for i := range s.slots {
		if c := &s.slots[i]; c.abandoned && c.seq < s.out[requests].next {
			s.cancel(c)
		}
	}
}

// failCalls ends the calls in the order in which they were made.
func (s *machine) failCalls(cause error) {
	var slots []uint32
	for slot, c := range s.slots {
		if c.seq != 0 {
			slots = append(slots, uint32(slot))
		}
	}
	slices.SortFunc(slots, func(a, b uint32) int { return int(s.slots[a].seq - s.slots[b].seq) })
	for _, slot := range slots {
		s.abandon(slot, cause)
	}
	s.forgetScope()
}

// refuseOversized deals with what was queued before the peer's maximum was known.
func (s *machine) refuseOversized() {
	l := &s.out[requests]
	for seq := l.ring.First(); seq <= l.ring.Last() && s.ended == nil; seq++ {
		switch m := *l.ring.At(seq); {
		case int64(m.size) <= s.maxMessage():
		case m.Type == wire.TypeSend: // it has no other way to report its loss
			s.fail(s.tooLarge(m.size))
		default:
			s.abandon(m.Slot, s.tooLarge(m.size))
		}
	}
}

func roomIndex(t wire.Type) int {
	if t == wire.TypeSend {
		return 0
	}
	return 1
}

func (s *machine) Room(t wire.Type) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !errors.Is(s.check(t, 0), core.ErrFull) {
		return nil
	}
	room := &s.rooms[roomIndex(t)]
	if *room == nil {
		*room = make(chan struct{})
	}
	return *room
}

func (s *machine) Explain(cause error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.explain(cause)
}

// checkRoom wakes waiting senders once half the queue is free, so that they do not wake for each message.
func (s *machine) checkRoom() {
	if s.rooms[0] == nil && s.rooms[1] == nil {
		return
	}
	for i, t := range [...]wire.Type{wire.TypeSend, wire.TypeCall} {
		if s.rooms[i] != nil && s.hasRoom(t, s.opts.SendQueue/2+1) {
			close(s.rooms[i])
			s.rooms[i] = nil
		}
	}
}

func (s *machine) openRooms() {
	for i, room := range s.rooms {
		if room != nil {
			close(room)
			s.rooms[i] = nil
		}
	}
}
