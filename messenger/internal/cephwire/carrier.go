package cephwire

import (
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/mempool"
)

// This file is a session as its exchange's engine.Carrier. All of it runs under the lock.

func (s *session) attach() {
	s.x.Attach(s, engine.Terms{MaxMessage: s.wire.maxMessage, Traffic: new(core.Traffic), Log: s.log})
}

// detach gives up on every retained message.
func (s *session) detach(cause error) {
	s.dropLink()
	s.x.Detach(s, cause, func(error) {
		for in := range s.held.All() {
			in.Orphan(cause)
		}
	})
	for s.retainedBytes = 0; s.retained.Len() > 0; {
		s.x.Out.Forget(s.retained.Pop())
	}
}

// take numbers a message. The exchange knows it by a number that no new beginning changes.
func (s *session) take(m *engine.Outgoing) {
	s.retained.Push(m)
	s.retainedBytes += int64(m.Size) + headerSize
	s.taken++
	s.x.Out.Take(m, s.taken)
}

// acknowledge is done with every message through seq.
func (s *session) acknowledge(seq uint64) {
	if s.retained.First() > seq {
		return
	}
	full := s.retainedBytes >= s.wire.maxRetained
	for s.retained.Len() > 0 && s.retained.First() <= seq {
		m := s.retained.Pop()
		s.retainedBytes -= int64(m.Size) + headerSize
		s.x.Out.Handled(m.Seq)
		s.x.Out.Acknowledge(m)
	}
	if full {
		s.Wake(false)
	}
}

// mark changes whenever a message gets through, in either direction.
func (s *session) mark() uint64 { return s.retained.First() + s.received }

func (s *session) Wanted() { s.wake.raise() }

func (s *session) Wake(direct bool) {
	if port := s.Lend(); port != nil {
		s.x.Write(port, direct)
	}
}

func (s *session) Lend() core.Port {
	l := s.link
	if l == nil {
		s.Wanted()
	}
	if l == nil || l.queued {
		return nil
	}
	l.queued = true
	return l.port
}

func (s *session) Settle(direct bool) {
	l := s.link
	if l == nil {
		if s.x.Out.Wanted() {
			s.Wanted()
		}
		return
	}
	if l.pingDue = s.x.Out.TakePing() || l.pingDue; l.pingDue || l.ackDue {
		s.Wake(direct)
	}
	if p := &l.in; p.paused && (p.memory.Load() != nil || p.large == nil && !s.x.In.Congested(s.wire.window)) {
		p.paused = false
		l.port.Resume()
	}
}

func (s *session) Land(in *engine.Incoming, buffer *mempool.Buffer, _ bool) {
	in.Room = 0
	in.SetBuffer(buffer)
	if p := &s.link.in; !p.gone {
		buffer.Retain()
		p.memory.Store(buffer)
	}
}

func (s *session) Released(first, last *engine.Incoming, _ int64) {
	s.held.Cut(&first.Held, &last.Held)
}

// Exposed is always true, since a message is taken only to be written.
func (*session) Exposed(uint64) bool { return true }

// msgr2 has no FIN, no cancellation, no replies of its own, and no signals among its messages.

func (*session) Offer(*engine.Outgoing) (uint64, core.Port) { return 0, nil } // it numbers only what it writes
func (*session) Sealed() bool                               { return false }
func (*session) Withdraw(uint64, bool)                      {}
func (*session) Unwanted(*engine.Incoming)                  {}
func (*session) Reply(*engine.Outgoing, bool)               {}
func (*session) Signal(engine.Ref)                          {}
