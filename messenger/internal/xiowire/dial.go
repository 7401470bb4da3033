package xiowire

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/goxio/goxio/internal/engine"
	frames "github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/messenger/internal/wire"
	"github.com/goxio/goxio/xio"
)

// The dialling end of a candidate. All of it runs as the session's tasks.

var (
	errNotEncrypted  = errors.New("the policy demands an encrypted link, which only a tls:// address gives")
	errNeverReturned = fmt.Errorf("%w: the peer left, and there was nothing to send to it", wire.ErrResumeExpired)
)

func (s *session) canDial() bool { return !s.lossy && !s.policy.Server && len(s.peer.Addrs) > 0 }

// reconsider dials if there is reason to.
//
// Only its dialler can resume an xio session. So when an accepted candidate is down we dial too:
// a peer that still has the session declines, and one that has restarted takes the new one.
func (s *session) reconsider() {
	cand, wanted := s.current.Load(), !s.policy.Standby || s.conn.Wanted()
	if cand == nil && !wanted && !s.dialled && s.dialling == nil && len(s.offers) == 0 {
		s.after(&s.expiry, forgetAfter, func() { s.finish(errNeverReturned) })
	} else {
		stop(&s.expiry)
	}
	offered := slices.ContainsFunc(s.offers, func(cand *candidate) bool { return !cand.down })
	if s.finished || s.closing || !s.canDial() || s.dialling != nil || s.redial != nil || offered {
		return
	}
	if cand == nil && wanted || cand != nil && cand.down && !cand.dialled {
		s.dial()
	}
}

// pause holds off the dial that follows cand.
func (s *session) pause(cand *candidate) {
	var lasted time.Duration
	if !cand.opened.IsZero() {
		lasted = time.Since(cand.opened)
	}
	s.after(&s.redial, s.backoff.AfterLink(false, lasted, rand.Uint64()), s.reconsider)
}

func (s *session) dial() {
	w := s.wire
	uris := paths(s.peer.Addrs, s.policy.Secure)
	if len(uris) == 0 {
		s.finish(errNotEncrypted)
		return
	}
	cand := &candidate{session: s, dialled: true, cookie: s.cookie}
	h := w.hello(s.policy, cand.cookie)
	h.targetType, h.targetAddrs = s.peer.Name.Type, s.peer.Addrs
	cfg := xio.DialConfig{
		Handler: cand.handler(), Data: h.encode(), Authenticate: w.authenticator(s.peer.Name.Type),
		Lossy: s.lossy, NoUpgrade: w.cfg.NoUpgrade, OwnLink: w.cfg.OwnLinks, Stripe: w.cfg.Stripe, NoStripe: w.cfg.NoStripe,
	}
	s.dialling = cand
	if s.lossy {
		s.dialOnce(cand, cfg, uris)
		return
	}
	xs, err := w.cfg.Endpoint.Open(cfg, uris...)
	if cand.xs = xs; err != nil {
		s.candidateEnded(cand, err)
	}
}

// dialOnce tries each path once, as befits a session that ends at its first fault.
func (s *session) dialOnce(cand *candidate, cfg xio.DialConfig, uris []string) {
	var ctx context.Context
	ctx, cand.cancel = context.WithCancel(context.Background())
	go func() {
		xs, err := s.wire.cfg.Endpoint.DialWith(ctx, cfg, uris...)
		s.tasks.Post(func() {
			switch {
			case err == nil && cand.dropped:
				xs.Abort(wire.ErrClosed)
			case err != nil && !cand.dropped:
				s.candidateEnded(cand, err)
			}
		})
	}()
}

// welcomed takes up a dial that the peer has accepted.
func (s *session) welcomed(cand *candidate) {
	setup := cand.xs.Peer()
	var err error
	if cand.hello, err = decodeHello(setup.Data); err == nil {
		cand.peer, err = cand.hello.peer(s.policy, setup.Identity)
	}
	if err == nil && cand.peer.Name.Type != s.peer.Name.Type {
		err = fmt.Errorf("%w: dialled a peer of type %v, and %v answered", wire.ErrProtocol, s.peer.Name.Type, cand.peer.Name)
	}
	if err != nil {
		s.finish(err)
		return
	}
	s.adopt(cand)
	if !cand.hello.confirm {
		s.open(cand)
		return
	}
	done := func(err error) {
		if err != nil {
			cand.xs.Abort(err)
		} else {
			s.tasks.Post(func() { s.open(cand) })
		}
	}
	confirm := engine.Op{Type: frames.TypeCall, Class: engine.Control, Callback: done}
	if err := s.conn.Exchange().Out.Send(context.Background(), wire.Bare(wire.KindConfirm), nil, &confirm, false); err != nil {
		done(err)
	}
}
