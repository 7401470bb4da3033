package session

import (
	"context"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/session/internal/remote"
)

// This file joins remote memory to the session.

func (s *machine) useMemory() *remote.Memory {
	if s.memory == nil {
		s.memory = remote.New(s.cfg.Host, (*parts)(s))
		if c := s.conns.inUse; c != nil {
			s.memory.Bind(&c.outlet)
		}
	}
	return s.memory
}

// accessing reports whether any access has yet to end.
func (s *machine) accessing() bool { return s.memory != nil && s.memory.Accesses() > 0 }

func (s *machine) Expose(memory mempool.Segment, rights wire.Rights) (uint64, error) {
	defer s.lock().Unlock()
	if err := s.ended(); err != nil {
		return 0, err
	}
	if s.log.On() {
		s.log.Trace("memory exposed", zap.Int("bytes", len(memory.Bytes)), zap.Uint64("rights", uint64(rights)))
	}
	return s.useMemory().Expose(memory, rights), nil
}

func (s *machine) Revoke(id uint64) []core.Share {
	defer s.lock().Unlock()
	s.log.Trace("memory revoked")
	return s.useMemory().Revoke(id)
}

func (s *machine) Access(ctx context.Context, write bool, transfers []core.Transfer, done func(error)) error {
	defer s.lock().UnlockAndFlush()
	switch memory := s.useMemory(); {
	case s.ended() != nil:
		return core.NotSent(s.ended())
	case s.closing.refusal != nil:
		return core.NotSent(s.closing.refusal)
	case s.clock.failingFast:
		return core.NotSent(s.outage.Fault.Explain(core.ErrUnreachable))
	case memory.Accesses() >= s.cfg.MaxAccesses:
		return core.ErrNoRoom
	}
	if s.log.On() {
		s.log.Trace("access queued", zap.Bool("write", write), zap.Int("transfers", len(transfers)))
	}
	s.memory.Access(ctx, write, transfers, done)
	s.progress()
	return nil
}

func (p *parts) Wake()                     { p.lanes.Wake(false) }
func (p *parts) Explain(cause error) error { return p.outage.Fault.Explain(cause) }

func (p *parts) Complete(done func(error), err error) { p.exchange.Load().Dispatch.Complete(done, err) }
