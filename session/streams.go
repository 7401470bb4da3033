package session

import (
	"fmt"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/session/internal/lane"
	"github.com/goxio/goxio/session/internal/stream"
)

// This file joins streams to the session.

var errNoStreams = fmt.Errorf("%w: the peer's version of goxio has no streams", core.ErrMissingFeatures)

// streamHost is an established session as its streams see it.
type streamHost struct {
	*engine.Exchange
	lanes *lane.Pair
}

func (h streamHost) Wake(direct bool) { h.lanes.Wake(direct) }

func (s *machine) useStreams() *stream.Set {
	if s.streams == nil {
		owner, _ := s.owner.(sessionapi.StreamOwner)
		s.streams = stream.New(stream.Config{
			Session: streamHost{s.exchange.Load(), &s.lanes}, Owner: owner, Memory: s.table.streams, Dialler: s.route != nil,
			Limit: s.cfg.MaxStreams, PeerLimit: int(s.identity.peer.Terms.Streams), Hold: s.identity.holding,
		})
		if c := s.conns.inUse; c != nil {
			s.streams.Bind(&c.outlet, 0)
		}
		if s.stripes != nil {
			s.streams.Stripe(s.stripes)
		}
	}
	return s.streams
}

func (s *machine) OpenStream(header []byte) (sessionapi.Stream, <-chan struct{}, error) {
	defer s.lock().UnlockAndFlush()
	switch {
	case s.ended() != nil:
		return nil, nil, s.ended()
	case s.closing.refusal != nil:
		return nil, nil, s.closing.refusal
	case !s.identity.streams:
		return nil, nil, errNoStreams
	case s.clock.failingFast:
		return nil, nil, s.outage.Fault.Explain(core.ErrUnreachable)
	case len(header) > wire.MaxData:
		return nil, nil, fmt.Errorf("%w: a stream's header of %d bytes, limit %d", core.ErrTooLarge, len(header), wire.MaxData)
	}
	opened, vacancy := s.useStreams().Open(header)
	if opened == nil {
		return nil, vacancy, nil
	}
	return opened, nil, nil
}

func (s *machine) Ends() (local, remote transport.Address) {
	defer s.lock().Unlock()
	return s.conns.local, s.conns.remote
}

func (c *connection) receiveStream(f wire.Frame, turn *core.Turn) error {
	if !c.s.identity.streams {
		return wire.Violation("a stream, which was not agreed")
	}
	err := c.s.useStreams().Receive(f, turn)
	if err == nil {
		c.checkDrained()
	}
	return err
}

// streaming reports whether an orderly close has any stream to wait for.
func (s *machine) streaming() bool { return s.streams != nil && s.streams.Busy() }

func (s *machine) mayLoseStreamData() bool { return s.streams != nil && s.streams.MayLose() }

// cutsStreams reports whether ending now would cut any stream short.
func (s *machine) cutsStreams() bool {
	return s.streams != nil && (s.streams.Flowing() || s.streams.MayLose())
}

// wakeOpeners follows a change that makes OpenStream fail.
func (s *machine) wakeOpeners() {
	if s.streams != nil {
		s.streams.WakeOpeners()
	}
}
