package sim

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
)

var (
	errRejected = errors.New("rejected")
	errRemote   = errors.New("remote error")
)

// An end is the application at one end of a session, and its core.Owner.
type end struct {
	w     *world
	ep    *endpoint
	s     core.Session
	id    int
	dials bool
	opts  core.Options

	sent    []*message // by number
	backlog int        // messages still to submit
	blocked bool       // waiting for room
	flushes int        // unanswered

	lastStarted uint64
	running     int // handlers
	oneWay      bool
	unanswered  int
	rethrottled bool

	up, wasUp bool
	closed    bool // by this end
	aborted   bool
	ending    *core.Change
	endedAt   int // the step
	peerEnd   *end
}

func (ep *endpoint) newEnd() *end {
	w := ep.w
	e := &end{w: w, ep: ep, id: len(w.ends)}
	e.opts = core.Options{Inline: w.OneIn(2), Align: w.OneIn(6), Place: w.OneIn(4), Hold: w.OneIn(4), SendQueue: pick(w, 1, 4, 64)}
	if w.OneIn(3) {
		e.opts.Throttle = &ep.throttle
	}
	w.ends = append(w.ends, e)
	return e
}

func (e *end) String() string { return fmt.Sprintf("end %d on %s", e.id, e.ep.name) }

// terms tell the peer which end this is.
func (e *end) terms() wire.Terms {
	return wire.Terms{Lossy: e.w.OneIn(30), Data: binary.AppendUvarint(nil, uint64(e.id))}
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
	e.dials = true
	e.s = client.table.New(e, core.Dial{
		Paths: server.someAddresses(pick(w, 1, 1, 2, 3)), Terms: e.terms(), Options: e.opts,
		Authenticate: w.OneIn(4), Persist: !w.OneIn(4), NoUpgrade: w.OneIn(4), OwnLink: w.OneIn(8),
	})
	w.log.Trace("sim: open", zap.Stringer("end", e), zap.String("session", fmt.Sprintf("%016x", e.s.ID())), zap.Any("inline", e.opts.Inline))
	e.s.Connect()
	if w.OneIn(2) {
		e.send(1 + w.Rand.IntN(4))
	}
}

// someEnd returns one that has not ended, if there is any.
func (w *world) someEnd() *end {
	var open []*end
	for _, e := range w.ends {
		if e.ending == nil && !e.closed {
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
	e.s.Close("done")
}

func (e *end) abort(cause error) {
	e.aborted = e.aborted || e.ending == nil
	e.s.Abort(cause)
}

// Greet runs one round of authentication on the dialling end, and serves any number on the other.
func (e *end) Greet(g *core.Greeting) {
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

func (e *end) awaitGreeting(g *core.Greeting, then func(more bool)) {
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

func (e *end) serveGreeting(g *core.Greeting, more bool) {
	switch w := e.w; {
	case more:
		_ = g.Send([]byte("response")) // it fails only if the session has ended
		e.Greet(g)
	case w.healedAt == 0 && w.OneIn(30):
		e.aborted = true
		e.s.Refuse(wire.Farewell{Code: wire.CodeReject}, errRejected)
	case w.OneIn(15):
		w.Counts["redirects"]++
		e.aborted = true
		e.s.Refuse(wire.Farewell{Code: wire.CodeRedirect, Addresses: e.ep.someURIs(2)}, errRejected)
	default:
		answer := core.Answer{Terms: e.terms(), Options: e.opts, Portals: e.ep.someURIs(w.Rand.IntN(4)), Move: w.OneIn(3)}
		w.After(w.UpTo(w.latency), func() { _ = e.s.Accept(answer) }) // Changed reports a failure
	}
}

func (e *end) Changed(c core.Change) {
	w := e.w
	w.require(e.ending == nil, "%v changes after its end", e)
	w.require(!errors.Is(c.Err, wire.ErrProtocol), "%v blames an honest peer: %v", e, c.Err)
	w.record([]byte{byte(e.id), byte(c.Kind)})
	switch c.Kind {
	case core.ChangeUp:
		if e.up {
			w.Counts["moves"]++
		} else if e.wasUp {
			w.Counts["resumes"]++
		} else if e.opts.Hold {
			w.After(w.UpTo(4*w.latency), e.s.Admit)
		}
		e.up, e.wasUp = true, true
		w.Go(func() { e.peer() })
	case core.ChangeDown:
		e.up = false
		w.require(w.healedAt == 0 || w.Now() < w.healedAt+aftermath || e.mayLoseLink(c.Err), "%v loses a healthy link: %v", e, c.Err)
	case core.ChangeEnded:
		w.log.Trace("sim: ended", zap.Stringer("end", e), zap.Error(c.Err), zap.NamedError("loss", c.Loss), zap.Bool("orderly", c.Orderly))
		e.ending, e.endedAt = &c, w.Steps
		w.Go(e.checkEnding)
		if e.dials && w.healedAt == 0 {
			w.After(w.UpTo(10*time.Millisecond), w.openSession)
		}
	}
}

// mayLoseLink excuses what no fault is needed for: a tight limit on links, and a peer that is gone.
func (e *end) mayLoseLink(cause error) bool {
	return errors.Is(cause, core.ErrLimit) || e.peerEnd == nil || e.peerEnd.ending != nil
}

func (*end) RemoteError(string) error         { return errRemote }
func (*end) RejectError(*wire.Farewell) error { return errRejected }
