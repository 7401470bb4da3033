package xiowire

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/goxio/goxio/messenger/internal/wire"
	"github.com/goxio/goxio/xio"
)

// The dialling end of a link. All of it runs as the session's tasks.

var (
	errNotEncrypted  = errors.New("the policy demands an encrypted link, which only a tls:// address gives")
	errNeverReturned = fmt.Errorf("%w: the peer left, and there was nothing to send to it", wire.ErrResumeExpired)
)

func (s *session) canDial() bool { return !s.lossy && !s.policy.Server && len(s.peer.Addrs) > 0 }

// reconsider dials if there is reason to.
//
// Only its dialler can resume an xio session. So when an accepted link is down we dial too:
// a peer that still has the session declines, and one that has restarted takes the new one.
func (s *session) reconsider() {
	l, wanted := s.current.Load(), !s.policy.Standby || s.waiting.Load() > 0
	if l == nil && !wanted && !s.dialled && s.dialling == nil && len(s.offers) == 0 {
		s.after(&s.expiry, forgetAfter, func() { s.finish(errNeverReturned) })
	} else {
		stop(&s.expiry)
	}
	offered := slices.ContainsFunc(s.offers, func(l *link) bool { return !l.down })
	if s.finished || s.closing || !s.canDial() || s.dialling != nil || s.redial != nil || offered {
		return
	}
	if l == nil && wanted || l != nil && l.down && !l.dialled {
		s.dial()
	}
}

// pause holds off the next dial.
func (s *session) pause() { s.after(&s.redial, s.backoff.Next(rand.Uint64()), s.reconsider) }

func (s *session) dial() {
	w := s.wire
	uris := paths(s.peer.Addrs, s.policy.Secure)
	if len(uris) == 0 {
		s.finish(errNotEncrypted)
		return
	}
	l := &link{session: s, dialled: true, cookie: s.cookie}
	h := w.hello(s.policy, l.cookie)
	h.targetType, h.targetAddrs = s.peer.Name.Type, s.peer.Addrs
	cfg := xio.DialConfig{
		Handler: l.handler(), Data: h.encode(), Authenticate: w.authenticator(s.peer.Name.Type),
		Lossy: s.lossy, NoUpgrade: w.cfg.NoUpgrade, OwnLink: w.cfg.OwnLinks,
	}
	cfg.Handler.Throttle = w.cfg.Throttle(s.peer.Name.Type)
	s.dialling = l
	if s.lossy {
		s.dialOnce(l, cfg, uris)
		return
	}
	xs, err := w.cfg.Endpoint.Open(cfg, uris...)
	if l.xs = xs; err != nil {
		s.linkEnded(l, err)
	}
}

// dialOnce tries each path once, as befits a session that ends at its first fault.
func (s *session) dialOnce(l *link, cfg xio.DialConfig, uris []string) {
	var ctx context.Context
	ctx, l.cancel = context.WithCancel(context.Background())
	go func() {
		xs, err := s.wire.cfg.Endpoint.DialWith(ctx, cfg, uris...)
		s.post(func() {
			switch {
			case err == nil && l.dropped:
				xs.Abort(wire.ErrClosed)
			case err != nil && !l.dropped:
				s.linkEnded(l, err)
			}
		})
	}()
}

// welcomed takes up a dial that the peer has accepted.
func (s *session) welcomed(l *link) {
	setup := l.xs.Peer()
	var err error
	if l.hello, err = decodeHello(setup.Data); err == nil {
		l.peer, err = l.hello.peer(s.policy, setup.Identity)
	}
	if err == nil && l.peer.Name.Type != s.peer.Name.Type {
		err = fmt.Errorf("%w: dialled a peer of type %v, and %v answered", wire.ErrProtocol, s.peer.Name.Type, l.peer.Name)
	}
	if err != nil {
		s.finish(err)
		return
	}
	s.adopt(l)
	if !l.hello.confirm {
		s.openLink(l)
		return
	}
	done := func(_ *xio.Reply, err error) {
		if err != nil {
			l.xs.Abort(err)
		} else {
			s.post(func() { s.openLink(l) })
		}
	}
	if err := l.xs.Start(context.Background(), confirmMessage, xio.Op{OnReply: done, NoWait: true}); err != nil {
		done(nil, err)
	}
}
