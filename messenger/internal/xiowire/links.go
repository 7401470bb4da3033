package xiowire

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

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
//   - A dialler confirms the link that it adopts. No message goes either way before that,
//     so a link that loses takes none with it.

// A link is one xio session with the peer.
type link struct {
	session *session
	xs      *xio.Session       // set before the link is adopted
	cancel  context.CancelFunc // ends a dial that has no xs yet
	dialled bool
	cookie  uint64 // the one that we gave
	hello   hello  // the peer's
	peer    wire.Peer
	opened  time.Time // when it began to take messages
	down    bool
	dropped bool

	adopted      atomic.Bool
	confirming   atomic.Bool // the dialler's confirmation is still to come
	lossRecorded bool        // guarded by session.mu
}

// sendQueue is kept short because priorities act only on what the messenger still holds.
const sendQueue = 256

func (l *link) handler() xio.Handler {
	first := true
	return xio.Handler{
		Message: l.receive, Inline: true, AlignData: l.session.wire.cfg.AlignData, SendQueue: sendQueue,
		Event: func(e xio.Event) {
			task := func() { l.session.handle(l, e) }
			if first && e.Kind == xio.EventUp {
				first = false
				l.session.postAndWait(task) // xio admits no message meanwhile
			} else {
				l.session.post(task)
			}
		},
	}
}

func (s *session) handle(l *link, e xio.Event) {
	if l.xs == nil {
		l.xs = e.Session
	}
	if l.dropped {
		return
	}
	switch e.Kind {
	case xio.EventUp:
		s.linkUp(l)
	case xio.EventDown:
		l.down = true
		if l.adopted.Load() || l == s.dialling && s.current.Load() == nil {
			s.conn.Down(e.Err)
		}
	case xio.EventClosed, xio.EventRestarted:
		s.linkEnded(l, e.Err)
	}
	s.reconsider()
}

func (s *session) linkUp(l *link) {
	l.down = false
	switch {
	case l.adopted.Load():
		s.drop(s.dialling, errCrossed)
		s.conn.Up(l.peer)
	case l.dialled:
		s.welcomed(l)
	case !l.hello.confirm:
		s.adopt(l)
		s.openLink(l)
	}
}

// adopt makes l the session's link, in place of every other.
func (s *session) adopt(l *link) {
	s.unlist(l)
	s.dropAllButCurrent(errCrossed)
	if old := s.current.Load(); old != nil {
		cause := wire.ErrReset
		if old.hello.instance != l.hello.instance {
			cause = wire.ErrPeerRestarted
		}
		s.retire(old, cause)
		s.reportLoss(old, cause)
	}
	s.cookie, s.lossy = l.cookie, l.peer.Lossy
	l.adopted.Store(true)
	s.current.Store(l)
	if s.ended() { // Abort came too early to find l, whose messages nobody would handle
		l.xs.Abort(wire.ErrClosed)
	}
	s.trace("session adopted", l, zap.Bool("dialled", l.dialled))
	s.conn.Up(l.peer)
}

func (s *session) openLink(l *link) {
	if !l.dropped {
		l.opened = time.Now()
		s.open.Store(l)
		s.announce()
	}
}

func (s *session) linkEnded(l *link, cause error) {
	if cause == nil {
		cause = wire.ErrClosed
	}
	if l.adopted.Load() {
		s.retire(l, cause)
		expired := errors.Is(cause, wire.ErrResumeExpired)
		if len(s.offers) == 0 && (expired || !s.canDial()) || s.lossy || s.closing || s.ended() {
			s.finish(cause)
			return
		}
		s.reportLoss(l, cause)
		if len(s.offers) == 0 {
			s.cookie = rand.Uint64()
		}
		s.pause()
		return
	}
	s.drop(l, cause)
	switch cause = dialFailure(cause); {
	case s.current.Load() != nil || len(s.offers) > 0:
	case !s.canDial():
		if l.dialled && !l.down { // a single try ends with no EventDown
			s.conn.Down(cause)
		}
		s.finish(cause)
	case !l.dialled || errors.Is(cause, errCrossed):
	case errors.Is(cause, wire.ErrClosed) && isRejection(cause):
		s.conn.Down(cause)
	default:
		s.finish(cause)
	}
	s.pause()
}

// isRejection tells a peer that is shutting down, and may return, from our own endpoint's end.
func isRejection(cause error) bool {
	_, rejected := errors.AsType[*xio.RejectError](cause)
	return rejected
}

// retire ends the adopted link, and counts what it lost.
func (s *session) retire(l *link, cause error) {
	s.open.Store(nil)
	s.drop(l, cause)
	if err := l.xs.Flush(context.Background()); err != nil {
		s.recordLoss(l, err)
	}
	s.reconnects.Add(l.xs.Snapshot().Reconnects)
	s.current.Store(nil)
}

// reportLoss tells the messenger that the session goes on without l.
func (s *session) reportLoss(l *link, cause error) {
	if l.opened.IsZero() { // it never carried a message
		s.conn.Down(cause)
		return
	}
	if time.Since(l.opened) > maxRedial {
		s.backoff.Reset()
	}
	s.reconnects.Add(1)
	s.conn.RemoteReset(cause)
}

func (s *session) drop(l *link, cause error) {
	if l == nil || l.dropped {
		return
	}
	l.dropped = true
	s.unlist(l)
	s.trace("session dropped", l, zap.Error(cause))
	if l.xs != nil {
		l.xs.Abort(cause)
	}
	if l.cancel != nil {
		l.cancel()
	}
}

func (s *session) unlist(l *link) {
	if s.dialling == l {
		s.dialling = nil
	}
	s.offers = slices.DeleteFunc(s.offers, func(offer *link) bool { return offer == l })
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
	if l := s.current.Load(); l != nil {
		s.retire(l, cause)
	}
	s.conn.Closed(cause)
}

func (s *session) trace(event string, l *link, field zap.Field) {
	if l.xs != nil {
		s.wire.cfg.Log.Trace(event, trace.ID("session", l.xs.ID()), field)
	}
}
