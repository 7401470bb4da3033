package rdma

import (
	"sync"
	"time"
)

// health records how a link ends. A cause may be known before calls return it: after the
// peer's close, Read first returns the bytes that came before.
type health struct {
	cause   error // the first
	err     error // what calls return: nil, or cause
	stopped bool  // no request will succeed any more
	ended   chan struct{}
	grace   *time.Timer
}

func newHealth() health { return health{ended: make(chan struct{})} }

func (s *health) sound() bool { return s.cause == nil && !s.stopped }

// record keeps cause if it is the first.
func (s *health) record(cause error) {
	if s.cause == nil {
		s.cause = cause
		close(s.ended)
		if s.grace != nil {
			s.grace.Stop()
		}
	}
}

// show has calls return the first cause, and reports whether they did not before.
func (s *health) show(cause error) bool {
	s.record(cause)
	hidden := s.err == nil
	s.err = s.cause
	return hidden
}

// suspect follows what is only the effect of a rejection, a disconnection or a fault. If
// no cause is recorded within grace, giveUp runs, with mu.
func (s *health) suspect(grace time.Duration, mu sync.Locker, giveUp func()) {
	if s.stopped = true; s.cause != nil || s.grace != nil {
		return
	}
	s.grace = time.AfterFunc(grace, func() {
		mu.Lock()
		defer mu.Unlock()
		if s.cause == nil {
			giveUp()
		}
	})
}
