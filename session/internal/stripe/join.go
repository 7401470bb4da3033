package stripe

import (
	"fmt"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/backoff"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
)

// This file adds stripes to a set.

const (
	// maxListed leaves room for as many stripes that are being cut off as can be up.
	maxListed = 2 * wire.MaxTracks
	// A way that has never worked probably never will: it is tried this many times less often.
	strangerPatience = 30
)

type dialler struct {
	join   wire.Join
	lastID uint64
}

// retry is the dialling end's part of a track.
type retry struct {
	key      core.LinkKey
	retryAt  core.Time
	backoff  backoff.Backoff
	failures uint64 // in a row
}

// Dial keeps a stripe on each of addrs. Their links have key but for its address. They carry
// nothing but stripes, so cutting one off costs any session that shares it no more than a resend.
func (s *Set) Dial(addrs []transport.Address, key core.LinkKey, join wire.Join) {
	s.dialler = &dialler{join: join}
	s.signal(wire.SignalBegin, 0)
	uses := map[transport.Address]uint8{}
	for i, addr := range addrs[:min(len(addrs), wire.MaxTracks-1)] {
		uses[addr]++
		track := s.track(i + 1)
		track.key, track.remote = key, addr.String()
		track.key.Addr, track.key.Stripe = addr, uses[addr]
		track.backoff = backoff.Backoff{Min: s.cfg.MinBackoff, Max: strangerPatience * s.cfg.MaxBackoff}
		s.dial(track)
	}
}

// signal goes on the connection in use.
func (s *Set) signal(signal wire.Signal, stripe uint64) {
	s.main.Channel.Send(wire.TypeStripe, signal.Payload(stripe))
}

func (s *Set) add(track *track, id uint64) *Stripe {
	st := &Stripe{Outlet: core.Outlet{Log: s.log}, set: s, track: track, id: id, since: s.cfg.Host.Now()}
	track.current, s.all = st, append(s.all, st)
	return st
}

func (s *Set) dial(track *track) {
	if track.retryAt = 0; len(s.all) >= maxListed {
		track.retryAt = s.cfg.Host.Now() + s.cfg.MaxBackoff
		return
	}
	s.dialler.lastID++
	st := s.add(track, s.dialler.lastID)
	st.Channel = s.cfg.Links.Open(track.key, s.session.Connect(st))
}

// Ready is for a stripe whose link is up.
func (st *Stripe) Ready() {
	if st.state != dialling {
		return
	}
	s := st.set
	st.linkUp()
	if err := s.session.MayJoin(st.Link); err != nil {
		st.lose(err, true) // the next link may reach the peer
		return
	}
	join := s.dialler.join
	join.Stripe, join.Track = st.id, uint64(st.track.number)
	st.Channel.Send(wire.TypeJoin, wire.Marshal(join))
	st.state, st.checkAt = joining, s.cfg.Host.Now()+s.cfg.HandshakeTimeout
	s.session.Schedule()
}

// Accept serves a join that has the session's token and epoch. Unless it fails, it binds ch.
func (s *Set) Accept(ch core.Channel, join *wire.Join) error {
	if err := s.session.MayJoin(ch.Link()); err != nil {
		return err
	}
	switch {
	case join.Track == 0 || join.Track >= wire.MaxTracks || s.find(join.Stripe) != nil:
		return fmt.Errorf("stripe %d cannot take track %d", join.Stripe, join.Track)
	case len(s.all) >= maxListed:
		return fmt.Errorf("the session has %d stripes", len(s.all))
	}
	track := s.track(int(join.Track))
	if old := track.current; old != nil {
		if old.id > join.Stripe {
			return fmt.Errorf("stripe %d has been replaced", join.Stripe)
		}
		old.lose(errGivenUp, true)
	}
	st := s.add(track, join.Stripe)
	st.Channel = ch
	ch.Bind(s.session.Connect(st))
	st.linkUp()
	ch.Send(wire.TypeStripe, wire.SignalJoined.Payload(st.id))
	st.comeUp()
	return nil
}

func (st *Stripe) linkUp() {
	st.Link = st.Channel.Link()
	st.Log = st.Log.With(zap.Uint64("handle", st.Link.Handle), trace.ID("nexus", st.Link.ID), zap.Uint32("connection", st.Channel.ID()))
}

func (st *Stripe) comeUp() {
	s, track := st.set, st.track
	st.state, st.checkAt, s.up = up, 0, append(s.up, st)
	track.failures, track.backoff.Max = 0, s.cfg.MaxBackoff
	st.describe()
	st.Log.Debug("stripe joined", zap.Stringer("local", st.Link.Local), zap.Stringer("remote", st.Link.Remote))
	s.deal()
}

// redial plans the next stripe of a track.
func (s *Set) redial(track *track, worked bool, since core.Time) {
	now := s.cfg.Host.Now()
	track.retryAt = now + track.backoff.AfterLink(worked, now-since, s.cfg.Host.Random())
	s.session.Schedule()
}
