package cephwire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/backoff"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
)

var errReplaced = errors.New("the peer dialled again")

// An outage is the time since a session last made progress.
type outage struct {
	since   time.Time // Zero if there is none.
	cause   error     // The first.
	backoff backoff.Backoff
	retryAt time.Time
}

// run is the session's goroutine. Each turn gets a socket, by dialling or from
// the peer, and serves it until it fails.
func (s *session) run() {
	down := outage{backoff: s.wire.backoff}
	for ctx := s.nextTurn(); ctx != nil; ctx = s.nextTurn() {
		sock, err := s.connect(ctx, &down)
		progressed, lasted := false, time.Duration(0)
		if start := time.Now(); err == nil {
			progressed, err = s.serve(ctx, sock)
			lasted = time.Since(start)
		}
		err = cmp.Or(context.Cause(ctx), err)
		down.delay(err, progressed, lasted)
		if down.since.IsZero() {
			down.since = time.Now()
		}
		if s.fault(err, sock != nil) {
			down.cause = cmp.Or(down.cause, err)
			s.conn.Down(err)
		}
	}
	s.Abort(s.cause)
	s.conn.Closed(s.cause)
	close(s.done)
}

// delay plans the next dial, after a try that failed or a link that has lasted so long.
func (o *outage) delay(err error, progressed bool, lasted time.Duration) {
	pause := o.backoff.AfterLink(progressed, lasted, random())
	switch {
	case pause == 0:
		*o = outage{backoff: o.backoff}
	case errors.Is(err, errToldToWait):
		o.retryAt = time.Now().Add(o.backoff.Max) // The peer's dial should end it long before.
	case !errors.Is(err, errReplaced):
		o.retryAt = time.Now().Add(pause)
	}
}

// nextTurn returns a context that interrupt ends, or nil if the session has ended.
func (s *session) nextTurn() context.Context {
	s.x.Lock()
	defer s.x.Unlock()
	s.interrupt(nil)
	if s.cause != nil {
		if s.offer != nil {
			s.offer.socket.Fail(s.cause)
		}
		return nil
	}
	var ctx context.Context
	ctx, s.interrupt = context.WithCancelCause(context.Background())
	return ctx
}

// fault ends the session if err is fatal to it. It returns whether err is a failure worth reporting.
func (s *session) fault(err error, wasUp bool) (report bool) {
	s.x.Lock()
	defer s.x.Unlock()
	s.dialling = false
	switch {
	case s.cause != nil:
		return false
	case s.closing, s.wire.ctx.Err() != nil:
		s.cause = wire.ErrClosed
		return false
	case errors.Is(err, errReplaced):
		return wasUp
	case errors.Is(err, wire.ErrResumeExpired):
		s.cause = err
		return false
	case s.peer.Lossy, errors.Is(err, wire.ErrTooLarge), errors.Is(err, errClosedForGood), !s.opened && hopeless(err):
		s.cause = err
	}
	return !errors.Is(err, errToldToWait) || s.cause != nil
}

// connect returns a socket on which the session has been opened or resumed.
func (s *session) connect(ctx context.Context, down *outage) (*socket, error) {
	for {
		// A peer that has restarted will neither answer a call that it acknowledged, nor dial to say so.
		wanted := s.conn.Wanted()
		s.x.Lock()
		o, reachable := s.offer, len(s.dialable()) > 0 && (!s.policy.Server || !s.opened)
		idle := s.opened && s.policy.Standby && s.retained.Len() == 0 && !wanted
		pause := time.Until(down.retryAt)
		dial := o == nil && reachable && !idle && pause <= 0
		s.dialling, s.seeking = dial, o == nil && reachable && !idle
		s.x.Unlock()

		if idle && reachable { // Standby can last for ever: a later message brings the session back.
			down.since, pause = time.Time{}, 0
		} else if down.since.IsZero() {
			down.since = time.Now()
		}
		left := s.wire.cfg.ResumeWindow - time.Since(down.since)
		switch {
		case o != nil:
			return s.takeOffer(ctx, o)
		case !reachable && !s.opened:
			return nil, fmt.Errorf("%w: %v has no Ceph address with a port", errWrongPeer, s.peer.Addrs)
		case down.since.IsZero():
		case left <= 0:
			return nil, joinErrors(wire.ErrResumeExpired, down.cause)
		case dial:
			return s.dial(ctx)
		case !reachable || left < pause:
			pause = left
		}
		if err := s.sleep(ctx, pause); err != nil {
			return nil, err
		}
	}
}

// sleep waits for a wake-up, and at most for limit unless that is zero.
func (s *session) sleep(ctx context.Context, limit time.Duration) error {
	var elapsed <-chan time.Time
	if limit > 0 {
		elapsed = time.After(limit)
	}
	select {
	case <-s.wake:
	case <-elapsed:
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

func (s *session) takeOffer(ctx context.Context, o *offer) (*socket, error) {
	if err := context.Cause(ctx); err != nil {
		return nil, err // The offer itself interrupted this turn. The next takes it.
	}
	if err := s.answer(ctx, o); err != nil {
		o.socket.Fail(err)
		return nil, err
	}
	return o.socket, nil
}

// begin starts both directions from seq 1, as every exchange of idents does. The caller holds the lock.
func (s *session) begin(peer wire.Peer, own entity.AddrVec) {
	s.peer, s.own, s.opened, s.dialling = peer, own, true, false
	s.received = 0
	s.renumber(0)
}

// renumber makes the retained messages follow last.
func (s *session) renumber(last uint64) {
	old := s.retained
	s.retained.Reset(last)
	for old.Len() > 0 {
		s.retained.Push(old.Pop())
	}
}

// resumeAfter notes the last seq that the peer has. The caller holds the lock.
func (s *session) resumeAfter(received uint64) {
	s.acknowledge(received)
	s.dialling = false
	s.reconnects++
}

// forget drops what was meant for a peer that no longer knows the session.
func (s *session) forget(cause error) {
	s.log.Debug("msgr2 session reset", zap.Error(cause))
	s.x.Lock()
	if s.detach(cause); s.cause == nil {
		s.attach()
	}
	s.x.UnlockAndFlush()
	s.conn.RemoteReset(cause)
}
