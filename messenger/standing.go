package messenger

import (
	"cmp"
	"sync"
	"time"

	"github.com/goxio/goxio/messenger/internal/wire"
)

// A standing is what a connection knows of its peer, and of the way there. mu is a leaf.
type standing struct {
	mu  sync.Mutex
	now condition
}

type condition struct {
	peer    wire.Peer
	session uint64 // its id in trace lines
	up      bool   // a session has come up, and its features are known
	everUp  bool
	since   time.Time // when isUp last changed
	resets  uint64

	fault                 error // why the link is down
	firstFault, lastFault error

	closing bool
	local   bool  // this end chose to end the connection
	err     error // why it has ended
}

func (c *condition) isUp() bool { return c.up && c.fault == nil && c.err == nil }

func (s *standing) get() condition {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.now
}

// change applies edit, and returns the condition from before.
func (s *standing) change(edit func(*condition)) (before condition) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before = s.now
	if edit(&s.now); s.now.isUp() != before.isUp() {
		s.now.since = time.Now()
	}
	return before
}

// comeUp reports whether that is news, which a move to a better path is not.
func (s *standing) comeUp(peer wire.Peer, session uint64, dialled bool) bool {
	before := s.change(func(c *condition) {
		if dialled {
			peer.Addrs = c.peer.Addrs
		}
		c.peer, c.session, c.up, c.everUp, c.fault = peer, session, true, true, nil
	})
	return before.err == nil && !before.isUp()
}

// goDown reports whether the application still cares.
func (s *standing) goDown(cause error, reset bool) (live bool) {
	before := s.change(func(c *condition) {
		c.fault, c.firstFault, c.lastFault = cmp.Or(c.fault, cause), cmp.Or(c.firstFault, cause), cause
		if reset {
			c.up, c.fault, c.resets = false, cause, c.resets+1
		}
	})
	return before.err == nil && (!reset || !before.closing)
}

func (s *standing) beginClose() {
	s.change(func(c *condition) { c.closing, c.local = true, c.local || c.err == nil })
}

// end reports whether cause is the first.
func (s *standing) end(cause error, local bool) bool {
	return s.change(func(c *condition) {
		if c.err == nil {
			c.err, c.local = cause, c.local || local
		}
	}).err == nil
}
