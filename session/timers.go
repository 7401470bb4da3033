package session

import (
	"fmt"
	"time"

	"github.com/goxio/goxio/internal/core"
)

// idleAfter is how long a session is quiet before it gives back what it grew.
const idleAfter = time.Second

// One timer serves every deadline of a session. None is set per message.
type timers struct {
	timer   core.Timer
	armedAt core.Time

	busy   bool // since the last idle check
	idleAt core.Time

	landings     uint32 // of the link, at the last grant check
	excused      bool   // the peer has not had all the time since then
	grantCheckAt core.Time
}

// touch notes activity.
func (s *machine) touch() {
	if !s.busy {
		s.becomeBusy()
	}
}

func (s *machine) becomeBusy() {
	if s.busy = true; s.idleAt == 0 {
		s.idleAt = s.cfg.Host.Now() + idleAfter
		s.schedule()
	}
}

// schedule arms the timer for the earliest deadline.
func (s *machine) schedule() {
	if s.ended != nil {
		return
	}
	var next core.Time
	consider := func(deadline core.Time) {
		if deadline != 0 && (next == 0 || deadline < next) {
			next = deadline
		}
	}
	consider(s.idleAt)
	consider(s.grantCheckAt)
	consider(s.outageDeadline())
	for _, c := range s.conns {
		consider(c.deadline)
	}
	consider(s.verdictAt)
	for _, p := range s.paths {
		consider(p.lookupDue())
		if s.dials(p) {
			consider(p.retryAt)
		}
	}
	if next != 0 && (s.armedAt == 0 || next < s.armedAt) {
		s.armedAt = next
		s.timer.Reset(next - s.cfg.Host.Now())
	}
}

func (s *machine) tick() {
	s.mu.Lock()
	defer s.unlock()
	now := s.cfg.Host.Now()
	s.armedAt = 0
	due := func(deadline core.Time) bool { return s.ended == nil && deadline != 0 && now >= deadline }
	var room [4]*connection // a time-out changes s.conns
	for _, c := range append(room[:0], s.conns...) {
		if due(c.deadline) {
			c.timeOut()
		}
	}
	if due(s.outageDeadline()) {
		s.checkOutage(now)
	}
	if due(s.grantCheckAt) {
		s.checkGrants(now)
	}
	if due(s.idleAt) {
		s.takeStock(now)
		if s.ackOnTick {
			s.ackDue = true
			s.sendControl(false)
		}
		if s.idleAt = now + idleAfter; !s.busy {
			s.idleAt = 0
			s.shrink()
		}
		s.busy = false
	}
	s.steer()
}

// checkGrants takes back memory from a peer that was granted it and sends nothing. Any
// chunk on the link excuses it, since sessions take turns, and so does our own reader being busy.
func (s *machine) checkGrants(now core.Time) {
	if s.grantCheckAt = 0; s.in[requests].awaited+s.in[replies].awaited == 0 {
		return
	}
	landings, reading := s.conn.ch.Landings(), s.conn.ch.Busy()
	if landings == s.landings && !reading && !s.excused {
		s.lose(s.conn, fmt.Errorf("%w: no granted data for %v", core.ErrPeerTimeout, s.cfg.GrantTimeout))
		return
	}
	s.landings, s.excused, s.grantCheckAt = landings, reading, now+s.cfg.GrantTimeout
}

func (s *machine) watchGrants() {
	// A new grant starts the count anew only if nothing else was awaited.
	if s.in[requests].awaited+s.in[replies].awaited > 1 {
		return
	}
	if s.excused = s.grantCheckAt != 0; !s.excused {
		s.landings = s.conn.ch.Landings()
		s.grantCheckAt = s.cfg.Host.Now() + s.cfg.GrantTimeout
		s.schedule()
	}
}

// shrink makes an idle session small again.
func (s *machine) shrink() {
	s.spareOut, s.spareIn = nil, nil
	if !s.dispatching && len(s.tasks) == 0 {
		s.tasks, s.spareTasks = nil, nil
	}
	if s.open == 0 {
		s.slots, s.freeSlots = nil, nil
	}
	for lane := range s.out {
		if ring := &s.out[lane].ring; ring.Len() == 0 {
			ring.Reset(ring.Last())
		}
		if queue := &s.in[lane].queue; queue.Len() == 0 {
			queue.Reset(queue.Last())
		}
	}
	s.yieldCredit()
}
