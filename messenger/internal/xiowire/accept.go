package xiowire

import (
	"context"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/goxio/goxio/messenger/internal/wire"
	"github.com/goxio/goxio/xio"
)

// The accepting end of a link.

// maxOffers bounds the links that one peer can have waiting for its confirmation.
const maxOffers = 4

var errCrossed = errors.New("the two ends share another session")

func (w *Wire) accept(_ context.Context, offer *xio.Offer) error {
	l := &link{xs: offer.Session}
	err := w.admit(l, offer)
	if err == nil {
		l.session.postAndWait(func() { err = l.session.offered(l, offer) })
	}
	if err != nil {
		w.cfg.Log.Debug("peer rejected", zap.Stringer("peer", l.hello.name), zap.Error(err))
		return rejection(err)
	}
	return nil
}

// admit checks the dialler's hello, and finds or makes the session that l is for.
func (w *Wire) admit(l *link, offer *xio.Offer) (err error) {
	setup := offer.Session.Peer()
	if l.hello, err = decodeHello(setup.Data); err != nil {
		return err
	}
	if name := w.host.Name(); l.hello.targetType != name.Type {
		return fmt.Errorf("this is %v, not a peer of type %v", name, l.hello.targetType)
	}
	policy := w.host.Policy(l.hello.name.Type)
	if l.peer, err = l.hello.peer(policy, setup.Identity); err != nil {
		return err
	}
	if policy.Secure && !setup.Encrypted {
		return errNotEncrypted
	}
	if w.cfg.Verify != nil {
		if err = w.cfg.Verify(l.peer); err != nil {
			return err
		}
	}
	if !l.peer.Lossy && !w.knownBy(&l.hello) {
		l.peer.Addrs = nil
	}
	l.hello.confirm = !l.peer.Lossy && len(l.peer.Addrs) > 0
	found, _, err := w.host.Admit(l.peer, func(c wire.Conn) wire.Session { return w.newSession(l.peer, policy, c) })
	if err != nil {
		return err
	}
	l.session = found.(*session) // the table has no other wire's under an xio address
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
func (s *session) offered(l *link, offer *xio.Offer) error {
	current := s.current.Load()
	switch {
	case s.finished || s.closing:
		return wire.ErrClosed
	case current != nil && current.hello.cookie == l.hello.cookie:
		return errCrossed
	case s.wire.instance < l.hello.instance:
		s.drop(s.dialling, errCrossed)
	}
	if len(s.offers) == maxOffers {
		s.drop(s.offers[0], errCrossed)
	}
	l.session, l.cookie = s, s.cookie
	l.confirming.Store(l.hello.confirm)
	s.offers = append(s.offers, l)
	stop(&s.expiry)

	answer := s.wire.hello(s.policy, l.cookie)
	answer.lossy, answer.confirm = l.peer.Lossy, l.hello.confirm
	offer.Data, offer.Lossy, offer.Handler = answer.encode(), l.peer.Lossy, l.handler()
	if !l.hello.confirm { // a confirmation must not wait for the throttle
		offer.Handler.Throttle = s.wire.cfg.Throttle(l.peer.Name.Type)
	}
	return nil
}

// confirmed runs as a task.
func (s *session) confirmed(l *link, confirmation *xio.Request) {
	if l.dropped {
		return
	}
	l.xs.SetThrottle(s.wire.cfg.Throttle(l.peer.Name.Type))
	s.adopt(l)
	if confirmation.Reply(emptyMessage) == nil {
		s.openLink(l)
	}
}
