package sim

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/internal/wire"
)

var (
	errRejected = errors.New("rejected")
	errRemote   = errors.New("remote error")
)

// An end is the application at one end of a session. It owns both the session and its exchange.
type end struct {
	w     *world
	ep    *endpoint
	s     sessionapi.Session
	x     *engine.Exchange
	id    int
	dials bool
	opts  engine.Options
	hold  bool
	// role, in a trial, takes the place of what the end would do by chance.
	role *role

	sent       []*message // by id
	backlog    int        // messages still to submit
	submitting int        // senders that wait
	flushes    int        // unanswered
	sawLoss    bool       // a flush has failed

	reached     map[uint16]int // by priority: the id that follows the last one seen
	running     int            // handlers on workers
	inline      bool           // inline code runs
	oneWay      bool           // a worker handles one
	unanswered  int
	rethrottled bool

	up, wasUp bool
	closed    bool // by this end
	aborted   bool
	ending    *sessionapi.Change
	endedAt   int // the step
	peerEnd   *end
}

func (ep *endpoint) newEnd() *end {
	w := ep.w
	e := &end{w: w, ep: ep, id: len(w.ends), hold: w.OneIn(4), reached: map[uint16]int{}}
	e.opts = engine.Options{
		Inline: w.OneIn(2), Align: w.OneIn(6), Place: w.OneIn(4), Handlers: ep.maxHandlers,
		SendQueue: pick(w, 1, 4, 64), SendQueueBytes: ep.limits.ReplyBytes,
	}
	if w.OneIn(3) {
		e.opts.Throttle = &ep.throttle
	}
	w.ends = append(w.ends, e)
	return e
}

// takeExchange gives e one of its own: the messenger's kind, or package xio's.
func (e *end) takeExchange(messenger bool) {
	if messenger {
		e.opts.Envelope, e.opts.Workers, e.opts.Throttle, e.opts.Place, e.hold = envelope{}, e.ep.workers, &e.ep.throttle, false, true
	}
	if e.role != nil && e.role.options != nil {
		e.role.options(&e.opts)
	}
	if messenger || e.x == nil {
		e.x = e.ep.engine.New(e, e.opts)
	} else {
		e.x.Configure(e.opts)
	}
}

func (e *end) isMessenger() bool { return e.opts.Envelope != nil }

func (e *end) Admit(s sessionapi.Session) error {
	if e.s = s; e.ep.dead {
		e.w.ends = e.w.ends[:e.id]
		return core.ErrClosed
	}
	return nil
}

func (e *end) String() string { return fmt.Sprintf("end %d on %s", e.id, e.ep.name) }

// terms tell the peer which end this is.
func (e *end) terms() wire.Terms {
	return wire.Terms{Lossy: e.role == nil && e.w.OneIn(30), Data: binary.AppendUvarint(nil, uint64(e.id))}
}

// peer returns the other end, or nil. It takes the session's lock.
func (e *end) peer() *end {
	if e.peerEnd == nil {
		if id, n := binary.Uvarint(e.s.Peer().Terms.Data); n > 0 {
			e.peerEnd = e.w.ends[id]
		}
	}
	return e.peerEnd
}

func (w *world) openSession() {
	living := w.living()
	from := pick(w, 0, 0, w.Rand.IntN(len(living)))
	client, server := living[from], living[(from+1)%len(living)]
	e := client.newEnd()
	paths, stripe := server.someAddresses(pick(w, 1, 1, 2, 3)), w.OneIn(2)
	for stripe && len(paths) < 5 && !w.OneIn(3) {
		paths = append(paths, pick(w, paths...))
	}
	e.dial(w.OneIn(2), sessionapi.Dial{
		Paths: paths, Stripe: stripe, NoStripe: !stripe && w.OneIn(3),
		Authenticate: w.OneIn(4), Persist: !w.OneIn(4), NoUpgrade: w.OneIn(4), OwnLink: w.OneIn(8),
	})
	if w.OneIn(2) {
		e.send(1 + w.Rand.IntN(4))
	}
}

func (e *end) dial(messenger bool, dial sessionapi.Dial) {
	e.takeExchange(messenger)
	e.dials, dial.Terms, dial.Hold = true, e.terms(), e.hold
	e.s = e.ep.table.New(e, e.x, dial)
	e.w.log.Trace("sim: open", zap.Stringer("end", e), zap.String("session", fmt.Sprintf("%016x", e.s.ID())),
		zap.Bool("inline", e.opts.Inline), zap.Bool("messenger", messenger))
	e.s.Connect()
}

// someEnd returns one that has not ended, if there is any.
func (w *world) someEnd() *end {
	var open []*end
	for _, e := range w.ends {
		if e.ending == nil && !e.closed && (e.dials || e.wasUp) {
			open = append(open, e)
		}
	}
	if len(open) == 0 {
		return nil
	}
	return pick(w, open...)
}

func (e *end) close() {
	e.w.log.Trace("sim: close", zap.Stringer("end", e))
	e.closed = true
	hurry := e.w.OneIn(2)
	if !e.isMessenger() {
		e.s.Close("done", hurry)
		return
	}
	e.x.Lock()
	e.x.Out.Refuse(core.ErrClosed)
	e.x.Unlock()
	e.w.After(e.w.UpTo(20*e.w.latency), func() { e.s.Close("done", hurry) })
}

func (e *end) abort(cause error) {
	e.aborted = e.aborted || e.ending == nil
	e.s.Abort(cause)
}

// Greet runs one round of authentication on the dialling end, and serves any number on the other.
func (e *end) Greet(g *sessionapi.Greeting) {
	if !e.dials {
		e.awaitGreeting(g, func(more bool) { e.serveGreeting(g, more) })
		return
	}
	e.w.Go(func() {
		if g.Send([]byte("challenge")) == nil {
			e.awaitGreeting(g, func(bool) { g.Finish(nil) })
		}
	})
}

func (e *end) awaitGreeting(g *sessionapi.Greeting, then func(more bool)) {
	var arrived, more bool
	e.w.When(func() bool {
		select {
		case _, more = <-g.Inbox:
			arrived = true
		default:
		}
		return arrived || g.Context.Err() != nil
	}, func() {
		if arrived {
			then(more)
		}
	})
}

func (e *end) serveGreeting(g *sessionapi.Greeting, more bool) {
	switch w := e.w; {
	case more:
		_ = g.Send([]byte("response")) // it fails only if the session has ended
		e.Greet(g)
	case w.healedAt == 0 && w.OneIn(30):
		e.aborted = true
		e.s.Refuse(wire.Farewell{Code: wire.CodeReject}, errRejected)
	case e.peer().role == nil && w.OneIn(15):
		w.Counts["redirects"]++
		e.aborted = true
		e.s.Refuse(wire.Farewell{Code: wire.CodeRedirect, Addresses: e.ep.someURIs(2)}, errRejected)
	default:
		w.After(w.UpTo(w.latency), e.accept)
	}
}

func (e *end) accept() {
	w, peer := e.w, e.peer()
	if e.ending != nil {
		return
	}
	if peer.role != nil {
		e.role = peer.role.server
	}
	e.takeExchange(peer.isMessenger())
	answer := sessionapi.Answer{Terms: e.terms(), Portals: e.ep.someURIs(w.Rand.IntN(4)), Move: w.OneIn(3), Hold: e.hold}
	if e.isMessenger() {
		answer.Exchange = e.x
	}
	_ = e.s.Accept(answer) // Changed reports a failure
}

// admit follows the first time that the session is up.
func (e *end) admit() {
	if e.isMessenger() {
		e.s.Attach()
		e.x.Lock()
		if e.x.Carries(e.s.Carrier()) {
			e.x.Out.Open(0)
		}
		e.x.Progress()
		e.x.UnlockAndFlush()
	}
	e.s.Admit()
}

func (e *end) Changed(c sessionapi.Change) {
	w := e.w
	w.require(e.ending == nil, "%v changes after its end", e)
	w.require(!errors.Is(c.Err, wire.ErrProtocol), "%v blames an honest peer: %v", e, c.Err)
	w.record([]byte{byte(e.id), byte(c.Kind)})
	switch c.Kind {
	case sessionapi.ChangeUp:
		if e.up {
			w.Counts["moves"]++
		} else if e.wasUp {
			w.Counts["resumes"]++
		} else if e.hold {
			w.After(w.UpTo(4*w.latency), e.admit)
		}
		e.up, e.wasUp = true, true
		w.Go(func() { e.peer() })
	case sessionapi.ChangeDown:
		e.up = false
		w.require(w.healedAt == 0 || w.Now() < w.healedAt+aftermath || e.mayLoseLink(c.Err), "%v loses a healthy link: %v", e, c.Err)
	case sessionapi.ChangeEnded:
		w.log.Trace("sim: ended", zap.Stringer("end", e), zap.Error(c.Err), zap.NamedError("loss", c.Loss), zap.Bool("orderly", c.Orderly))
		e.ending, e.endedAt = &c, w.Steps
		w.Go(e.checkEnding)
		if e.isMessenger() {
			w.Go(func() { e.x.Out.End(c.Err) })
		}
		if e.dials && w.healedAt == 0 {
			w.After(w.UpTo(10*time.Millisecond), w.openSession)
		}
	}
}

// mayLoseLink excuses what no fault is needed for: a tight limit on links, and a peer that is gone.
func (e *end) mayLoseLink(cause error) bool {
	return errors.Is(cause, core.ErrLimit) || e.peerEnd == nil || e.peerEnd.ending != nil
}

func (*end) RemoteError(core.Verdict) error   { return errRemote }
func (*end) RejectError(*wire.Farewell) error { return errRejected }
