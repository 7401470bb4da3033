package xiowire

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/messenger/internal/wire"
	"github.com/goxio/goxio/xio"
)

// This file chooses which xio session serves a peer. All of it runs as the session's tasks.
//
// Two lossless peers that know each other's addresses may dial at the same time. Then:
//   - The end with the lower instance number decides. Whichever it sees first, the peer's
//     dial or the acceptance of its own, wins, and it drops the other. So a session forms
//     even where only one direction can dial.
//   - The other end accepts a dial provisionally, and presses on with its own.
//   - A dialler confirms the candidate that it adopts. No message goes either way before that,
//     so a candidate that loses takes none with it.

// A candidate is one xio session with the peer. The one that is adopted carries the exchange.
type candidate struct {
	session *session
	xs      *xio.Session       // set before the candidate is adopted
	cancel  context.CancelFunc // ends a dial that has no xs yet
	dialled bool
	cookie  uint64 // the one that we gave
	hello   hello  // the peer's
	peer    wire.Peer
	opened  time.Time // when it began to take messages
	down    bool
	dropped bool

	adopted    bool
	confirming bool // the dialler's confirmation is still to come
}

func (cand *candidate) core() sessionapi.Session { return *core.Unseal(cand.xs) }

func (cand *candidate) handler() xio.Handler {
	first := true
	h := xio.Handler{
		Stream: cand.streamHandler(),
		Event: func(e xio.Event) {
			task := func() { cand.session.handle(cand, e) }
			if first && e.Kind == xio.EventUp {
				first = false
				cand.session.tasks.Do(task) // xio admits no message meanwhile
			} else {
				cand.session.tasks.Post(task)
			}
		},
	}
	*core.Unseal(&h) = cand.session.conn.Exchange()
	return h
}

func (s *session) handle(cand *candidate, e xio.Event) {
	if cand.xs == nil {
		cand.xs = e.Session
	}
	if cand.dropped {
		return
	}
	switch e.Kind {
	case xio.EventUp:
		s.candidateUp(cand)
	case xio.EventDown:
		cand.down = true
		if cand.adopted || cand == s.dialling && s.current.Load() == nil {
			s.conn.Down(e.Err)
		}
	case xio.EventClosed, xio.EventRestarted:
		s.candidateEnded(cand, e.Err)
	}
	s.reconsider()
}

func (s *session) candidateUp(cand *candidate) {
	cand.down = false
	switch {
	case cand.adopted:
		s.drop(s.dialling, errCrossed)
		s.conn.Up(cand.peer)
	case cand.dialled:
		s.welcomed(cand)
	case !cand.hello.confirm:
		s.adopt(cand)
		s.open(cand)
	}
}

// adopt makes cand the session's candidate, in place of every other.
func (s *session) adopt(cand *candidate) {
	s.unlist(cand)
	s.dropAllButCurrent(errCrossed)
	if old := s.current.Load(); old != nil {
		cause := wire.ErrReset
		if old.hello.instance != cand.hello.instance {
			cause = wire.ErrPeerRestarted
		}
		s.retire(old, cause)
		s.reportLoss(old, cause)
	}
	s.cookie, s.lossy = cand.cookie, cand.peer.Lossy
	cand.adopted = true
	cand.core().Attach()
	s.current.Store(cand)
	if s.ended() { // Abort came too early to find cand, whose messages nobody would handle
		cand.xs.Abort(wire.ErrClosed)
	}
	s.trace("session adopted", cand, zap.Bool("dialled", cand.dialled))
	s.conn.Up(cand.peer)
}

func (s *session) open(cand *candidate) {
	if !cand.dropped {
		cand.opened = time.Now()
		s.conn.Open(cand.core().Carrier())
	}
}

func (s *session) candidateEnded(cand *candidate, cause error) {
	if cause == nil {
		cause = wire.ErrClosed
	}
	if cand.adopted {
		s.retire(cand, cause)
		expired := errors.Is(cause, wire.ErrResumeExpired)
		if len(s.offers) == 0 && (expired || !s.canDial()) || s.lossy || s.closing || s.ended() {
			s.finish(cause)
			return
		}
		s.reportLoss(cand, cause)
		if len(s.offers) == 0 {
			s.cookie = rand.Uint64()
		}
		s.pause(cand)
		return
	}
	s.drop(cand, cause)
	switch cause = dialFailure(cause); {
	case s.current.Load() != nil || len(s.offers) > 0:
	case !s.canDial():
		if cand.dialled && !cand.down { // a single try ends with no EventDown
			s.conn.Down(cause)
		}
		s.finish(cause)
	case !cand.dialled || errors.Is(cause, errCrossed):
	case errors.Is(cause, wire.ErrClosed) && isRejection(cause):
		s.conn.Down(cause)
	default:
		s.finish(cause)
	}
	s.pause(cand)
}

// isRejection tells a peer that is shutting down, and may return, from our own endpoint's end.
func isRejection(cause error) bool {
	_, rejected := errors.AsType[*xio.RejectError](cause)
	return rejected
}

// retire ends the adopted candidate. The exchange learns from that what it lost.
func (s *session) retire(cand *candidate, cause error) {
	s.drop(cand, cause)
	s.reconnects.Add(cand.xs.Snapshot().Reconnects)
	s.current.Store(nil)
}

// reportLoss tells the messenger that the session goes on without cand.
func (s *session) reportLoss(cand *candidate, cause error) {
	if cand.opened.IsZero() { // it never carried a message
		s.conn.Down(cause)
		return
	}
	s.reconnects.Add(1)
	s.conn.RemoteReset(cause)
}

func (s *session) drop(cand *candidate, cause error) {
	if cand == nil || cand.dropped {
		return
	}
	cand.dropped = true
	s.unlist(cand)
	s.trace("session dropped", cand, zap.Error(cause))
	if cand.xs != nil {
		cand.xs.Abort(cause)
	}
	if cand.cancel != nil {
		cand.cancel()
	}
}

func (s *session) unlist(cand *candidate) {
	if s.dialling == cand {
		s.dialling = nil
	}
	s.offers = slices.DeleteFunc(s.offers, func(offer *candidate) bool { return offer == cand })
}

func (s *session) dropAllButCurrent(cause error) {
	s.drop(s.dialling, cause)
	for len(s.offers) > 0 {
		s.drop(s.offers[0], cause)
	}
}

func (s *session) ended() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err != nil
}

func (s *session) finish(cause error) {
	if s.finished {
		return
	}
	s.finished = true
	cause = s.end(cause)
	stop(&s.redial)
	stop(&s.expiry)
	s.dropAllButCurrent(cause)
	if cand := s.current.Load(); cand != nil {
		s.retire(cand, cause)
	}
	s.conn.Closed(cause)
}

func (s *session) trace(event string, cand *candidate, field zap.Field) {
	if cand.xs != nil {
		s.wire.cfg.Log.Trace(event, trace.ID("session", cand.xs.ID()), field)
	}
}
