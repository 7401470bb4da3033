// Package lane numbers a session's messages, keeps them until they are acknowledged, replays
// them on a new connection, and bounds them by credit.
//
// Each direction has two lanes, one for requests and one for replies, so that replies pass
// requests that nobody will admit yet. All of it runs under the exchange's lock.
package lane

import (
	"fmt"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/session/internal/stripe"
)

// The lanes.
const (
	Requests = iota
	Replies
)

func laneOf(f wire.Frame) int {
	if f.Has(wire.FlagReplies) {
		return Replies
	}
	return Requests
}

func laneOfType(t wire.Type) int {
	if t == wire.TypeReply {
		return Replies
	}
	return Requests
}

func laneFlag(lane int) wire.Flags { return wire.Flags(lane) * wire.FlagReplies }

// Config is the same for all sessions of an endpoint.
type Config struct {
	Host         core.Host
	Windows      *Windows
	MaxMessage   int64
	ChunkSize    int
	GrantTimeout time.Duration
}

// A Session is what a Pair belongs to.
type Session interface {
	// Busy asks for a call of Tick in about a second, and Schedule for one of CheckGrants at GrantDeadline.
	Busy()
	Schedule()
	// Settled follows every change, from Pair.Closing on.
	Settled()
	Fail(cause error)
	// Stripes returns nil unless the session stripes.
	Stripes() *stripe.Set
	// Locked runs f under the lock.
	Locked(f func())
}

// A Pair is the lanes of one end of a session. It is the session's engine.Carrier.
type Pair struct {
	Traffic core.Traffic

	cfg     *Config
	session Session
	x       *engine.Exchange
	log     *trace.Log

	conn   *core.Outlet // the one in use, if any
	queued bool         // conn waits for its turn to write
	out    [2]sender
	in     [2]receiver
	acks   acks
	grants grantWatch

	attached bool
	busy     bool // since the last tick
	closing  bool
	sealed   bool // it takes no more requests from the outbox
	ended    bool
	settling bool // settleLater is on its way
}

// Init makes the pair ready. It is no carrier until it is attached.
func (p *Pair) Init(cfg *Config, session Session, x *engine.Exchange, log *trace.Log) {
	p.cfg, p.session, p.x, p.log = cfg, session, x, log
	p.out[Requests].next, p.out[Replies].next = 1, 1
}

// Move puts the pair under another exchange and log, before anything has arrived.
func (p *Pair) Move(x *engine.Exchange, log *trace.Log) { p.x, p.log = x, log }

// SetAttached says whether the pair is its exchange's carrier.
func (p *Pair) SetAttached(attached bool) { p.attached = attached }

// Attached returns what SetAttached set.
func (p *Pair) Attached() bool { return p.attached }

// Position starts this end's windows afresh, and says where it stands.
func (p *Pair) Position() (at wire.Position) {
	for lane := range p.in {
		l := &p.in[lane]
		l.restart()
		l.toldComplete = l.complete()
		at.Received[lane], at.Credit[lane] = l.toldComplete, uint64(l.toldLimit)
	}
	at.Handled = p.Handled()
	p.acks = acks{toldHandled: at.Handled}
	return at
}

// Check returns an error for a position that the peer cannot be at.
func (p *Pair) Check(peer *wire.Position) error {
	for lane := range p.out {
		if l, got := &p.out[lane], peer.Received[lane]; got+1 < l.ring.First() || got > l.highest {
			return wire.Violation("the peer claims message %d, of %d sent and %d acknowledged", got, l.highest, l.ring.First()-1)
		}
	}
	if peer.Handled > peer.Received[Requests] {
		return wire.Violation("the peer handled message %d without receiving it", peer.Handled)
	}
	return nil
}

// Bind starts both lanes on conn, from the peer's position, which has passed Check. It fails
// with ErrStuck if there is no use in going on.
func (p *Pair) Bind(conn *core.Outlet, peer *wire.Position) error {
	p.conn, p.queued = conn, false
	for lane := range p.out {
		l := &p.out[lane]
		if p.acknowledge(l, peer.Received[lane]); l.risked {
			l.stuck++
		}
		if l.stuck >= maxStuck {
			return fmt.Errorf("%w, number %d", ErrStuck, l.ring.First())
		}
		l.rewind(int64(peer.Credit[lane]), conn.Link.Eager, lane == Replies)
		l.wanting = false
	}
	if p.attached {
		p.x.Out.Handled(peer.Handled)
		p.x.Out.RepeatPings()
		// The last connection may have lost cancels. Calls that the peer lacks are replayed as tombstones.
		for seq, expired := range p.x.Out.Abandoned() {
			p.cancel(seq, expired)
		}
	}
	p.Wake(false)
	return nil
}

// Unbind stops using the connection, and forgets what arrived on it but is not whole.
func (p *Pair) Unbind() {
	for lane := range p.in {
		p.truncate(&p.in[lane])
	}
	p.x.In.Truncate(p)
	p.conn, p.grants = nil, grantWatch{}
	p.traceWaits()
}

// Mark changes whenever a message gets through, in either direction.
func (p *Pair) Mark() (sum uint64) {
	for lane := range p.out {
		sum += p.out[lane].ring.First() + p.in[lane].complete()
	}
	return sum
}

// Closing has acknowledgements go out at once from now on, and the session told of every change.
func (p *Pair) Closing(byPeer bool) {
	p.closing = true
	p.sealed = p.sealed || byPeer && p.x.Lasting() // what is queued waits for the next carrier
}

// Seal numbers what is still queued, and returns the last number that a request will have.
func (p *Pair) Seal() uint64 {
	for m := p.nextQueued(); m != nil; m = p.nextQueued() {
		p.take(m)
	}
	p.sealed = true
	p.Wake(false)
	return p.out[Requests].ring.Last()
}

// Sealed implements engine.Carrier.
func (p *Pair) Sealed() bool { return p.sealed }

// AllHandled says that the peer has handled every request.
func (p *Pair) AllHandled() {
	if p.attached {
		p.x.Out.Handled(p.out[Requests].ring.Last())
	}
}

// Arrived returns the highest number of a request whose head has come.
func (p *Pair) Arrived() uint64 { return p.in[Requests].pending.Last() }

// Handled returns the number through which every request is finished.
func (p *Pair) Handled() uint64 { return p.in[Requests].handled() }

// OwesReplies reports whether the peer has yet to acknowledge any.
func (p *Pair) OwesReplies() bool { return p.out[Replies].ring.Len() > 0 }

// MayLose reports whether ending now could lose a request of this end's.
func (p *Pair) MayLose() bool { return p.attached && p.x.Out.Loss() != nil }

// End frees all that the application does not hold, calls report with what may have been
// lost, and then gives every operation its outcome. The pair is not bound.
func (p *Pair) End(cause error, report func(loss error)) {
	p.ended = true
	for lane := range p.out {
		l := &p.out[lane]
		l.endTransfers()
		for seq := l.ring.First(); seq <= l.ring.Last(); seq++ {
			p.x.Out.Void(l.message(seq))
		}
	}
	p.in[Requests].discardWithheld(0)
	p.in[Replies].discardWithheld(0)
	p.releaseWindows()
	p.x.Detach(p, cause, func(loss error) {
		report(loss)
		for in := range p.in[Requests].held.All() {
			in.Orphan(cause)
		}
	})
	p.attached = false
	for lane := range p.out {
		for l := &p.out[lane]; l.ring.Len() > 0; {
			p.x.Out.Forget(l.ring.Pop())
		}
	}
}

// Fail implements engine.Carrier.
func (p *Pair) Fail(cause error) { p.session.Fail(cause) }

// Touch notes activity.
func (p *Pair) Touch() {
	if !p.busy {
		p.busy = true
		p.session.Busy()
	}
}

// Tick sends what was not urgent, and makes an idle session small again. It reports whether
// it should be called again.
func (p *Pair) Tick(now core.Time) (again bool) {
	if p.acks.want == ackOnTick {
		p.sendAck(false)
	}
	again, p.busy = p.busy, false
	if !again {
		p.shrink()
	}
	if p.attached {
		again = p.x.Watch(now) || again
	}
	// A window that could not grow for want of memory tries again.
	for lane := range p.in {
		again = again || p.conn != nil && p.in[lane].starved && p.in[lane].window < p.cfg.Windows.max && p.hungry(lane)
	}
	p.Settle(false)
	return again
}

func (p *Pair) shrink() {
	if p.attached {
		p.x.Trim()
	}
	for lane := range p.out {
		p.out[lane].shrink()
		p.in[lane].shrink()
	}
	p.yieldCredit()
}
