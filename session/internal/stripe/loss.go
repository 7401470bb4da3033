package stripe

import (
	"errors"
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/wire"
)

// A piece lands in its final memory. If a lost stripe could still write there once the piece has
// come another way, it would spoil what the application already has. So pieces are dealt again
// only when their stripe is cut off: at this end, and for writes to the peer's memory at that end too.

var errGivenUp = errors.New("the peer gave it up")

// parting is how far a lost stripe has got.
type parting struct {
	cutOff     bool
	peerCutOff bool
	peerWaits  bool // to hear that it is cut off
}

// A watch finds a stripe that loses everything, long before its link's keepalive would.
type watch struct {
	checkAt   core.Time
	delivered uint32 // pieces
	seen      uint32 // progress at the last check
	excused   bool   // it has not been busy all the time since then
}

// Lost is the last word of a stripe's channel.
func (st *Stripe) Lost(cause error, detached bool) {
	if st.state != down {
		// After a detach nothing more arrives, and the link may be serving others well.
		st.lose(cause, !detached || st.busy())
	}
}

func (st *Stripe) busy() bool {
	return slices.ContainsFunc(st.paces[:], func(p pace) bool { return p.pieces.Len() > 0 })
}

// leave stops using st. The caller closes or severs its channel.
func (st *Stripe) leave(cause error) {
	st.state, st.checkAt = down, 0
	st.abandonGrants()
	if !st.IsMain() {
		st.set.session.Left(st, cause)
	}
}

func (st *Stripe) lose(cause error, sever bool) {
	s, track, was := st.set, st.track, st.state
	s.up = slices.DeleteFunc(s.up, func(other *Stripe) bool { return other == st })
	s.progress++
	track.current, track.err = nil, cause
	if st.leave(cause); was == up {
		track.losses++
	}
	write := st.Log.Debug // a detach comes with every close
	if sever {
		write = st.Log.Info
	}
	if track.failures++; trace.Worth(track.failures) {
		write("stripe lost", zap.String("remote", track.remote), zap.Uint64("failures", track.failures), zap.Error(cause))
	}
	if s.dialler != nil {
		s.redial(track, sever && st.delivered > 0, st.since)
	}
	if st.peerCutOff = was == dialling; !st.peerCutOff {
		s.signal(wire.SignalLose, st.id)
	}
	if !sever {
		st.isCutOff()
		return
	}
	st.Channel.Sever(cause, func() { s.session.Locked(st.isCutOff) })
	s.deal() // what was kept for st
}

func (st *Stripe) isCutOff() {
	st.cutOff = true
	st.part()
}

func (s *Set) find(id uint64) *Stripe {
	if i := slices.IndexFunc(s.all, func(st *Stripe) bool { return st.id == id }); i >= 0 {
		return s.all[i]
	}
	return nil
}

func (s *Set) receiveLose(id uint64) {
	st := s.find(id)
	if st == nil {
		s.signal(wire.SignalLost, id)
		return
	}
	if st.peerWaits = true; st.state != down {
		st.lose(errGivenUp, true)
	} else {
		st.part()
	}
}

func (s *Set) receiveLost(id uint64) {
	if st := s.find(id); st != nil && st.state == down {
		st.peerCutOff = true
		st.part()
	}
}

// part takes the steps that have become possible.
func (st *Stripe) part() {
	s := st.set
	if s.closed || !st.cutOff {
		return
	}
	if st.peerWaits {
		st.peerWaits = false
		s.signal(wire.SignalLost, st.id)
	}
	st.takeBack(Pulls)
	if st.takeBack(Reads); st.peerCutOff {
		st.takeBack(Writes)
		s.all = slices.DeleteFunc(s.all, func(other *Stripe) bool { return other == st })
	}
	s.deal()
}

func (st *Stripe) progress() uint32 { return st.delivered + st.Channel.Landings() }

// reading reports whether this end is busy with what the link brought, and so is not listening.
func (st *Stripe) reading() bool { return st.Link.Port.Activity()%2 == 1 }

// watchOver is for a stripe that is about to get a piece.
func (st *Stripe) watchOver(now core.Time) {
	switch {
	case st.IsMain():
	case st.checkAt == 0:
		st.checkAt, st.seen, st.excused = now+st.patience(), st.progress(), false
		st.set.session.Schedule()
	case !st.busy():
		st.excused = true
	}
}

func (st *Stripe) patience() core.Time {
	patience := st.track.patience
	for i := range st.paces {
		patience = max(patience, 4*st.paces[i].latency)
	}
	return min(patience, st.set.cfg.GrantTimeout/4)
}

func (st *Stripe) check(now core.Time) {
	cfg, track := st.set.cfg, st.track
	switch st.checkAt = 0; {
	case st.state == joining:
		st.lose(fmt.Errorf("%w a join within %v", core.ErrPeerTimeout, cfg.HandshakeTimeout), true)
	case !st.busy():
	case st.progress() != st.seen || st.excused || st.reading():
		st.watchOver(now)
		st.excused = st.reading()
	default:
		waited := st.patience()
		// One that stalls soon after it joined may just be slow.
		if track.patience = 2 * waited; now-st.since > cfg.GrantTimeout {
			track.patience = cfg.StallTimeout
		}
		st.lose(fmt.Errorf("%w: a stripe moved nothing for %v", core.ErrPeerTimeout, waited), true)
	}
}

// Progress changes whenever any stripe gets on, or is given up. It also does while this end
// keeps one waiting.
func (s *Set) Progress() (sum uint32) {
	for _, st := range s.up[1:] {
		if sum += st.Channel.Landings(); st.reading() {
			s.progress++
		}
	}
	return sum + s.progress
}
