package stream

import (
	"fmt"

	"github.com/goxio/goxio/internal/chain"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
)

// A Stream is a sessionapi.Stream.
type Stream struct {
	set    *Set
	side   *side
	id     uint64
	header []byte
	charge int64 // to Memory's standing
	turn   chain.Node[Stream]

	in  inbound
	out outbound

	stopped error // why nothing more can be written or will arrive
	broken  error // why what has arrived cannot be read either
	done    chan struct{}

	ending wire.Ending
	reason string

	active     bool
	openDue    bool
	left       bool // this end has closed it
	over       bool // this end adds no more records
	closeAcked bool
	peerLeft   bool
	refused    bool // by this end
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (s *Stream) lock() Session {
	s.set.cfg.Session.Lock()
	return s.set.cfg.Session
}

// Header implements sessionapi.Stream.
func (s *Stream) Header() []byte { return s.header }

// Signals implements sessionapi.Stream.
func (s *Stream) Signals() (readable, writable chan struct{}) { return s.in.signal, s.out.signal }

// Done implements sessionapi.Stream.
func (s *Stream) Done() <-chan struct{} {
	defer s.lock().UnlockAndFlush()
	if s.done == nil {
		if s.done = make(chan struct{}); s.stopped != nil {
			close(s.done)
		}
	}
	return s.done
}

// Err implements sessionapi.Stream.
func (s *Stream) Err() error {
	defer s.lock().UnlockAndFlush()
	return s.stopped
}

// Close implements sessionapi.Stream.
func (s *Stream) Close(cause error) {
	defer s.lock().UnlockAndFlush()
	if cause == nil && s.out.midWrite {
		cause = errCutWrite
	}
	switch {
	case s.left:
	case cause != nil:
		s.abort(cause)
	default:
		s.endOutput()
		s.leave(wire.Finished, errClosed)
	}
}

func (s *Stream) abort(cause error) {
	s.reason = wire.Text(cause.Error())
	s.leave(wire.Aborted, notEOF{fmt.Errorf("xio: %w: %w", core.ErrAborted, cause)})
}

// leave ends this end's part. Only a finished stream still sends what was written.
func (s *Stream) leave(ending wire.Ending, cause error) {
	if s.left, s.ending = true, ending; ending == wire.Finished {
		s.report(cause)
		s.in.queue.drop()
		s.shrink()
	} else {
		s.breakOff(cause)
	}
	s.schedule(ending <= wire.Aborted) // a refusal comes from the reader
}

// breakOff drops the data of both directions.
func (s *Stream) breakOff(cause error) {
	if s.stop(cause); s.broken == nil {
		s.broken = cause
	}
	s.in.queue.drop()
	s.shrink()
}

// stop drops what is not sent yet.
func (s *Stream) stop(cause error) {
	s.out.endDue, s.out.wantDue, s.in.creditDue = false, false, false
	s.hold(-s.out.queue.drop())
	s.report(cause)
}

func (s *Stream) report(cause error) {
	if s.stopped == nil {
		if s.stopped = cause; s.done != nil {
			close(s.done)
		}
	}
	s.checkActive()
	s.set.cfg.Session.TraceWait(&s.out.writer, nil)
	signal(s.in.signal)
	signal(s.out.signal)
}

func (s *Stream) checkActive() {
	if s.active && (s.stopped != nil || s.in.ended && s.out.ended) {
		s.active = false
		s.set.active--
	}
}

// schedule gives the stream a turn to add records.
func (s *Stream) schedule(direct bool) {
	if s.over {
		return
	}
	if !s.turn.Listed() {
		s.set.ready.Push(&s.turn, s)
	}
	s.set.cfg.Session.Wake(direct)
}

func (s *Stream) receiveClose(ending wire.Ending, text []byte) error {
	switch {
	case ending != wire.Finished:
		s.breakOff(endingError(ending, text))
		if s.side == &s.set.own && !s.left && (ending == wire.Unhandled || ending == wire.Crowded) {
			s.left, s.ending = true, wire.Aborted // the peer need not wait for the application
			s.schedule(false)
		}
	case !s.in.ended && !s.left:
		return wire.Violation("stream %d is finished before its end", s.id)
	default:
		s.stop(errPeerClosed)
	}
	if s.peerLeft = true; s.over {
		s.set.forget(s)
	}
	return nil
}
