package lane

import (
	"fmt"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
)

// Windows is the memory of all of an endpoint's windows: half for the standing ones, which a
// session can always count on, and half for growth.
type Windows struct {
	least, max, total int64
	standing, grown   *budget.Budget
}

// NewWindows returns so much memory, for windows from least to max.
func NewWindows(least, max, total int64) *Windows {
	return &Windows{least: least, max: max, total: total, standing: budget.New(0, total/2), grown: budget.New(0, total/2)}
}

// Bytes returns what all windows take.
func (w *Windows) Bytes() int64 { return w.standing.Usage().Bytes + w.grown.Usage().Bytes }

// Scarce reports whether little is left for new sessions.
func (w *Windows) Scarce() bool { return w.standing.Usage().Bytes > w.total/2/4*3 }

// A lane's window bounds the memory of its small messages, from their arrival to their
// last release. Credit is a running total: the sender may start a message while the cost
// of all that it has sent on this connection is below the limit.
type credit struct {
	window    int64
	taken     int64 // by messages not yet released
	used      int64 // by all messages on this connection
	toldLimit int64
	starved   bool // the peer has asked for more, and cannot send yet
	grown     bool // since it asked
}

func (c *credit) limit() int64 { return c.used + c.window - c.taken }

func (c *credit) restart() {
	c.used, c.starved = 0, false
	c.toldLimit = max(c.limit(), 0)
}

// tell returns the limit for an ack. A request for credit stands until the peer can send again.
func (c *credit) tell() uint64 {
	if limit := c.limit(); limit > c.toldLimit {
		c.toldLimit, c.starved = limit, c.starved && limit <= c.used
	}
	return uint64(c.toldLimit)
}

// ChargeWindows sets aside the standing windows.
func (p *Pair) ChargeWindows() error {
	w := p.cfg.Windows
	if !w.standing.TryAcquire(2 * w.least) {
		return fmt.Errorf("%w: %d bytes of window memory allow no more sessions", core.ErrLimit, w.total)
	}
	p.in[Requests].window, p.in[Replies].window = w.least, w.least
	return nil
}

func (p *Pair) releaseWindows() {
	if w, total := p.cfg.Windows, p.in[Requests].window+p.in[Replies].window; total > 0 {
		w.standing.Release(2 * w.least)
		w.grown.Resize(2*w.least - total)
	}
}

// hungry reports whether the application takes all that arrives in a lane.
func (p *Pair) hungry(lane int) bool {
	if lane == Replies {
		return p.in[Replies].pending.Len() == 0
	}
	return !p.in[Requests].holding && p.x.In.Hungry()
}

// growWindow doubles a hungry lane's window once for each time that the peer asks, and again
// until the peer can send.
func (p *Pair) growWindow(c *credit) {
	for w := p.cfg.Windows; !c.grown || c.limit() <= c.used; {
		more := min(c.window, w.max-c.window)
		if more <= 0 || !w.grown.Resize(more) {
			return
		}
		c.window, c.grown = c.window+more, true
		p.log.Trace("window grown", zap.Int64("bytes", c.window))
	}
}

// SetPeerWindow is for the standing window that the peer has stated.
func (p *Pair) SetPeerWindow(window int64) {
	p.out[Requests].standing, p.out[Replies].standing = window, window
}

// yieldCredit gives back what an idle sender has beyond the standing window. Credit
// cannot be taken back, since messages may be on their way.
func (p *Pair) yieldCredit() {
	for lane := range p.out {
		l := &p.out[lane]
		if spare := l.limit - l.spent - l.standing; spare > 0 && p.conn != nil {
			l.spent, l.yielding = l.spent+spare, l.yielding+spare
			p.sendControl(true)
		}
	}
}

func (p *Pair) receiveYield(f wire.Frame) error {
	l, n := &p.in[laneOf(f)], int64(f.Word(0))
	if n < 0 || n > l.toldLimit-l.used {
		return wire.Violation("the peer yields %d bytes of credit that it does not have", n)
	}
	less := min(n, l.window-p.cfg.Windows.least)
	l.used, l.window = l.used+n, l.window-less
	p.cfg.Windows.grown.Resize(-less)
	return nil
}
