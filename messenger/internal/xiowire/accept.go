package xiowire

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/messenger/internal/wire"
	"github.com/goxio/goxio/xio"
)

// The accepting end of a candidate.

// maxOffers bounds the candidates that one peer can have waiting for its confirmation.
const maxOffers = 4

var errCrossed = errors.New("the two ends share another session")

func (w *Wire) accept(_ context.Context, offer *xio.Offer) error {
	cand := &candidate{xs: offer.Session}
	err := w.admit(cand, offer)
	if err == nil {
		cand.session.tasks.Do(func() { err = cand.session.offered(cand, offer) })
	}
	if err != nil {
		w.cfg.Log.Debug("peer rejected", zap.Stringer("peer", cand.hello.name), zap.Error(err))
		return rejection(err)
	}
	return nil
}

// admit checks the dialler's hello, and finds or makes the session that cand is for.
func (w *Wire) admit(cand *candidate, offer *xio.Offer) (err error) {
	setup := offer.Session.Peer()
	if cand.hello, err = decodeHello(setup.Data); err != nil {
		return err
	}
	if name := w.host.Name(); cand.hello.targetType != name.Type {
		return fmt.Errorf("this is %v, not a peer of type %v", name, cand.hello.targetType)
	}
	policy := w.host.Policy(cand.hello.name.Type)
	if cand.peer, err = cand.hello.peer(policy, setup.Identity); err != nil {
		return err
	}
	if policy.Secure && !setup.Encrypted {
		return errNotEncrypted
	}
	if w.cfg.Verify != nil {
		if err = w.cfg.Verify(cand.peer); err != nil {
			return err
		}
	}
	if !cand.peer.Lossy && !w.knownBy(&cand.hello) {
		cand.peer.Addrs = nil
	}
	cand.hello.confirm = !cand.peer.Lossy && len(cand.peer.Addrs) > 0
	found, _, err := w.host.Admit(cand.peer, func(c wire.Conn) wire.Session { return w.newSession(cand.peer, policy, c) })
	if err != nil {
		return err
	}
	cand.session = found.(*session) // the table has no other wire's under an xio address
	return nil
}

// knownBy reports whether the dialler's peer table has this session under our first
// address, where our own dials would find it. If it has dialled some other name for us, or
// itself, the two ends would not agree on which session is which, so this one stays apart.
func (w *Wire) knownBy(h *hello) bool {
	ours := Identifying(w.host.Addrs())
	return h.instance != w.instance && len(ours) > 0 && h.targetAddrs.Contains(ours[0])
}

// offered runs as a task.
func (s *session) offered(cand *candidate, offer *xio.Offer) error {
	current := s.current.Load()
	switch {
	case s.finished || s.closing:
		return wire.ErrClosed
	case current != nil && current.hello.cookie == cand.hello.cookie:
		return errCrossed
	case s.wire.instance < cand.hello.instance:
		s.drop(s.dialling, errCrossed)
	}
	if len(s.offers) == maxOffers {
		s.drop(s.offers[0], errCrossed)
	}
	cand.session, cand.cookie = s, s.cookie
	cand.confirming = cand.hello.confirm
	s.offers = append(s.offers, cand)
	stop(&s.expiry)

	answer := s.wire.hello(s.policy, cand.cookie)
	answer.lossy, answer.confirm = cand.peer.Lossy, cand.hello.confirm
	offer.Data, offer.Lossy, offer.Handler = answer.encode(), cand.peer.Lossy, cand.handler()
	return nil
}

// Signal answers the pings of peers that send them as calls, and takes confirmations.
func (s *session) Signal(signal engine.Ref) {
	if wire.KindOf(signal.Incoming().Header) == wire.KindPing {
		_ = signal.Reply(wire.Bare(wire.KindEmpty), nil, nil) // fails only with the session
		return
	}
	signal.Retain()
	s.tasks.Post(func() {
		defer signal.Release()
		s.confirmed(signal)
	})
}

// confirmed runs as a task.
func (s *session) confirmed(confirmation engine.Ref) {
	i := slices.IndexFunc(s.offers, func(cand *candidate) bool {
		return cand.confirming && cand.core().Carrier() == confirmation.Incoming().Carrier
	})
	if i < 0 {
		confirmation.Abort(wire.OutOfTurn(wire.KindConfirm))
		return
	}
	cand := s.offers[i]
	if s.adopt(cand); confirmation.Reply(wire.Bare(wire.KindEmpty), nil, nil) == nil {
		s.open(cand)
	}
}
