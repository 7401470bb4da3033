package session

import (
	"fmt"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
)

// A lane's window bounds the memory of its small messages, from their arrival to their
// last release. Credit is a running total: the sender may start a message while the cost
// of all that it has sent on this connection is below the limit.
type credit struct {
	window    int64
	held      int64 // by messages not yet released
	used      int64 // by all messages on this connection
	toldLimit int64
	starved   bool // the peer has asked for more
}

func (c *credit) limit() int64 { return c.used + c.window - c.held }

// chargeWindows sets aside the standing windows, which the session can then always count on.
func (s *machine) chargeWindows() error {
	if !s.table.standing.TryAcquire(2 * s.cfg.Window) {
		return fmt.Errorf("%w: %d bytes of window memory allow no more sessions", core.ErrLimit, s.cfg.WindowMemory)
	}
	s.in[requests].window, s.in[replies].window = s.cfg.Window, s.cfg.Window
	return nil
}

func (s *machine) releaseWindows() {
	if total := s.in[requests].window + s.in[replies].window; total > 0 {
		s.table.standing.Release(2 * s.cfg.Window)
		s.table.grown.Resize(2*s.cfg.Window - total)
	}
}

// growWindow is for a sender that waits although the application takes all that arrives.
// It grows once for each time that the peer asks.
func (s *machine) growWindow(l *receiver) {
	more := min(l.window, s.cfg.MaxWindow-l.window)
	if l.grewAt != l.toldLimit && more > 0 && s.table.grown.Resize(more) {
		l.window, l.grewAt = l.window+more, l.toldLimit
		s.log.Trace("window grown", zap.Int64("bytes", l.window))
	}
}

// yieldCredit gives back what an idle sender has beyond the standing window. Credit
// cannot be taken back, since messages may be on their way.
func (s *machine) yieldCredit() {
	for lane := range s.out {
		l := &s.out[lane]
		if spare := l.limit - l.spent - int64(s.peer.Terms.Window); spare > 0 && s.conn != nil {
			l.spent, l.yielding = l.spent+spare, l.yielding+spare
			s.sendControl(true)
		}
	}
}

func (s *machine) receiveYield(f wire.Frame) error {
	l, n := &s.in[laneOf(f)], int64(f.Word(0))
	if n < 0 || n > l.toldLimit-l.used {
		return wire.Violation("the peer yields %d bytes of credit that it does not have", n)
	}
	less := min(n, l.window-s.cfg.Window)
	l.used, l.window = l.used+n, l.window-less
	s.table.grown.Resize(-less)
	return nil
}
