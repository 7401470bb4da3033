// Package stripe spreads a session's bulk data over further connections.
//
// Order, acknowledgements and replay stay with the connection in use, and a Set lasts only as
// long as that does. The end that has the memory for some data cuts it into pieces, and deals
// each to the connection that will finish it soonest, the one in use among them. So one end
// knows all that is under way on a stripe, and can deal it again if the stripe is lost.
//
// All of it runs under the session's lock.
package stripe

import (
	"slices"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// A Session is what a Set belongs to.
type Session interface {
	// Connect returns what takes the frames of a stripe's channel.
	Connect(*Stripe) core.Stream
	// MayJoin returns an error for a link that must not carry the session's data.
	MayJoin(*core.LinkInfo) error
	// Left says that a stripe carries nothing more.
	Left(st *Stripe, cause error)
	// Serve returns the data that the peer asks for; none, if it is no longer there.
	Serve(*wire.Ask) (mempool.Segment, error)
	// Wake asks for a call of Output of the connection in use.
	Wake()
	// Schedule asks for a call of Tick at Deadline.
	Schedule()
	// Locked runs f under the lock.
	Locked(f func())
}

// A Set is the stripes of one end of a session.
type Set struct {
	cfg     *sessionapi.Config
	session Session
	log     *trace.Log

	main    *Stripe   // the connection in use
	up      []*Stripe // main first
	all     []*Stripe // but main; with those that join, and those that are not yet cut off
	tracks  []*track
	dialler *dialler // nil on the accepting end
	closed  bool

	dealers  [flows]dealer
	ahead    int64 // by the peer's last ask
	progress uint32
}

// A track is one way to the peer, which one stripe after another takes.
type track struct {
	number   int
	current  *Stripe
	local    string
	remote   string
	in, out  uint64 // bytes
	losses   uint64
	err      error
	patience time.Duration
	retry
}

type state uint8

const (
	dialling state = iota
	joining
	up
	down
)

// A Stripe is a connection that carries pieces.
type Stripe struct {
	core.Outlet
	set    *Set
	track  *track
	id     uint64
	state  state
	since  core.Time
	queued bool // it waits for its turn to write

	paces  [flows]pace
	asking asking
	asked  asked
	watch
	parting
}

// New returns a set that has only the connection in use.
func New(cfg *sessionapi.Config, session Session, inUse core.Outlet, log *trace.Log) *Set {
	s := &Set{cfg: cfg, session: session, log: log, ahead: int64(cfg.ChunkSize)}
	for i := range s.dealers {
		s.dealers[i].set, s.dealers[i].flow = s, Flow(i)
	}
	s.main = &Stripe{Outlet: inUse, set: s, track: s.track(0), state: up}
	s.main.track.current, s.up = s.main, []*Stripe{s.main}
	s.main.describe()
	return s
}

func (s *Set) track(number int) *track {
	for len(s.tracks) <= number {
		s.tracks = append(s.tracks, &track{number: len(s.tracks), patience: s.cfg.StallTimeout})
	}
	return s.tracks[number]
}

func (st *Stripe) describe() {
	st.track.local, st.track.remote = st.Link.Local.String(), st.Link.Remote.String()
}

// Main returns the connection in use.
func (s *Set) Main() *Stripe { return s.main }

// IsMain reports whether st is the connection in use.
func (st *Stripe) IsMain() bool { return st == st.set.main }

// Up reports whether st carries data.
func (st *Stripe) Up() bool { return st.state == up }

// Takes reports whether data of that size should be cut into pieces. What is very large is, even
// before any stripe is up, since one may come up before it is through.
func (s *Set) Takes(size int) bool { return len(s.up) > 1 || size > 16*s.cfg.ChunkSize }

// PieceSize returns the most that a piece has.
func (s *Set) PieceSize() int { return s.cfg.ChunkSize }

// Pays reports whether it is faster to let the peer ask for data, which costs a round trip, than
// to send it at once. Then the connection in use would have so many bytes under way.
func (s *Set) Pays(underWay int64) bool { return len(s.up) > 1 && underWay > s.ahead }

// Wake asks for a call of Output.
func (st *Stripe) Wake() {
	switch {
	case st.IsMain():
		st.set.session.Wake()
	case !st.queued:
		st.queued = true
		st.Channel.Wake()
		st.Link.Port.Notify()
	}
}

// Output adds asks, and then the pieces that the peer asked for. beside, unless nil, writes what
// shares the connection.
func (st *Stripe) Output(b *core.Batch, beside func(*core.Batch) bool) (more bool) {
	st.writeAsks(b)
	more = st.writePieces(b)
	st.queued = beside != nil && beside(b) || more
	return st.queued
}

// Receive takes a stripe frame, or a piece whose body has landed.
func (st *Stripe) Receive(f wire.Frame) error {
	if st.state == down {
		return nil
	}
	if f.IsPiece() && st.Up() {
		return st.receivePiece(f)
	}
	if f.Type() != wire.TypeStripe {
		return wire.Violation("%s frame on a stripe", f.Type())
	}
	switch signal := wire.Signal(f.Word(0)); {
	case signal == wire.SignalJoined && st.state == joining:
		st.comeUp()
	case signal == wire.SignalAsk && st.Up():
		return st.receiveAsk(f.Ask())
	case signal == wire.SignalVoid && st.Up():
		return st.receiveVoid()
	case signal == wire.SignalLose && st.IsMain():
		st.set.receiveLose(f.Word(1))
	case signal == wire.SignalLost && st.IsMain():
		st.set.receiveLost(f.Word(1))
	case signal != wire.SignalBegin || !st.IsMain():
		return wire.Violation("stripe signal %d out of turn", signal)
	}
	return nil
}

// Deadline returns when Tick next has something to do, or 0.
func (s *Set) Deadline() (next core.Time) {
	for _, track := range s.tracks {
		if next = core.Earlier(next, track.retryAt); track.current != nil {
			next = core.Earlier(next, track.current.checkAt)
		}
	}
	return next
}

// Tick gives up stripes that have stalled, and dials those that are due.
func (s *Set) Tick(now core.Time) {
	for _, track := range s.tracks {
		if st := track.current; st != nil && st.checkAt != 0 && now >= st.checkAt {
			st.check(now)
		}
		if track.retryAt != 0 && now >= track.retryAt {
			s.dial(track)
		}
	}
}

// Close is for a connection that the session leaves. What was under way is forgotten.
func (s *Set) Close(cause error) {
	s.closed = true
	for _, st := range slices.Concat(s.all, s.up[:1]) {
		if st.state != down {
			if st.leave(cause); !st.IsMain() {
				st.Channel.Close(wire.Farewell{})
			}
		}
		for flow := range st.paces {
			st.takeBack(Flow(flow))
		}
	}
	for i := range s.dealers {
		s.dealers[i].clear()
	}
}

// Status describes one track.
type Status struct {
	Local, Remote     string
	Up                bool
	BytesOut, BytesIn uint64
	Losses            uint64
	Err               error
}

// Status returns the connection in use, and then the stripes.
func (s *Set) Status() (all []Status) {
	for _, track := range s.tracks {
		if track.current != nil || track.err != nil { // a peer may skip tracks
			all = append(all, Status{track.local, track.remote, track.current != nil && track.current.Up(), track.out, track.in, track.losses, track.err})
		}
	}
	return all
}
