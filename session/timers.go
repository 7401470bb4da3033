package session

import (
	"fmt"
	"time"

	"github.com/goxio/goxio/internal/core"
)

// idleAfter is how long a session is quiet before it gives back what it grew.
const idleAfter = time.Second

// One timer serves every deadline of a session. None is set per message.
type clock struct {
	timer   core.Timer
	armedAt core.Time
	idleAt  core.Time

	// What the present outage has outlasted.
	failingFast bool
	graceOver   bool // a close that is in a hurry has waited long enough for the peer
}

func (p *parts) Busy() {
	if p.clock.idleAt == 0 {
		p.clock.idleAt = p.cfg.Host.Now() + idleAfter
		p.Schedule()
	}
}

func (p *parts) Schedule() { (*machine)(p).schedule() }

// schedule arms the timer for the earliest deadline.
func (s *machine) schedule() {
	if s.ended() != nil {
		return
	}
	next := core.Earlier(s.clock.idleAt, core.Earlier(s.lanes.GrantDeadline(), s.outageDeadline()))
	for _, c := range s.conns.all {
		next = core.Earlier(next, c.deadline)
	}
	if s.route != nil {
		next = core.Earlier(next, s.route.Deadline())
	}
	if s.stripes != nil {
		next = core.Earlier(next, s.stripes.Deadline())
	}
	if next != 0 && (s.clock.armedAt == 0 || next < s.clock.armedAt) {
		s.clock.armedAt = next
		s.clock.timer.Reset(next - s.cfg.Host.Now())
	}
}

func (s *machine) tick() {
	defer s.lock().UnlockAndFlush()
	now := s.cfg.Host.Now()
	s.clock.armedAt = 0
	due := func(deadline core.Time) bool { return s.ended() == nil && deadline != 0 && now >= deadline }
	var room [4]*connection // a time-out changes the list
	for _, c := range append(room[:0], s.conns.all...) {
		if due(c.deadline) {
			c.timeOut()
		}
	}
	if due(s.outageDeadline()) {
		s.checkOutage(now)
	}
	if s.stripes != nil {
		s.stripes.Tick(now)
	}
	if due(s.lanes.GrantDeadline()) {
		if err := s.lanes.CheckGrants(now); err != nil {
			s.conns.inUse.lose(err)
		}
	}
	if due(s.clock.idleAt) {
		if s.clock.idleAt = 0; s.lanes.Tick(now) {
			s.clock.idleAt = now + idleAfter
		}
	}
	s.steer()
}

func (s *machine) outageDeadline() core.Time {
	since, limit := s.outage.Since(), s.cfg.ResumeWindow
	if since == 0 || !s.identity.established && !s.identity.dial.Persist { // every path's one try has its own deadline
		return 0
	}
	if s.cfg.FailFastAfter > 0 && !s.clock.failingFast {
		limit = min(limit, s.cfg.FailFastAfter)
	}
	if s.closing.hurry && !s.clock.graceOver {
		limit = min(limit, core.Grace)
	}
	return since + limit
}

func (s *machine) checkOutage(now core.Time) {
	down, explain := now-s.outage.Since(), s.outage.Fault.Explain
	s.clock.graceOver = s.closing.hurry && down >= core.Grace
	switch {
	case s.mayGiveUpOnPeer():
		s.endWithoutPeer()
	case down >= s.cfg.ResumeWindow && s.identity.established:
		s.fail(explain(fmt.Errorf("%w (%v)", core.ErrResumeExpired, s.cfg.ResumeWindow)))
	case down >= s.cfg.ResumeWindow:
		s.fail(explain(fmt.Errorf("%w (%d tries in %v)", core.ErrUnreachable, s.outage.Tries(), s.cfg.ResumeWindow)))
	case s.cfg.FailFastAfter > 0 && down >= s.cfg.FailFastAfter && !s.clock.failingFast:
		s.clock.failingFast = true
		s.wakeOpeners()
		if s.shareLink(); s.memory != nil {
			s.memory.FailAll(core.ErrUnreachable)
		}
		s.progress()
	}
}
