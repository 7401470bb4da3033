package stream

import (
	"errors"
	"io"

	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

var errBadCount = errors.New("xio: a reader returned an impossible count")

// outbound is the direction that this end writes. sent <= written <= limit.
type outbound struct {
	queue                queue // what is written and not sent
	sent, written, limit uint64
	held                 int64 // written and not acknowledged
	signal               chan struct{}
	writer               engine.TracedWait

	ended, endDue bool
	midWrite      bool
	waiting       bool // a writer does
	wantDue       bool
}

// room returns how much may be written as one piece. If that is nothing, it asks the peer for more.
func (s *Stream) room() (int, error) {
	out, t := &s.out, s.set
	switch {
	case s.stopped != nil:
		return 0, s.stopped
	case out.ended:
		return 0, errWriteClosed
	}
	// A peer may give credit and never acknowledge, so the copies have a bound of their own.
	memory := t.cfg.Memory
	spare := min(int64(memory.window)-out.held, memory.sending.left(), memory.sending.share()-t.held)
	n := min(out.limit-out.written, uint64(max(spare, wire.StreamWindow-out.held, 0)), wire.MaxStreamChunk)
	if n == 0 && !out.waiting {
		out.waiting, out.wantDue = true, true
		t.cfg.Session.TraceWait(&out.writer, waitWindow)
		s.schedule(true)
	}
	return int(n), nil
}

func (s *Stream) hold(n int) {
	s.out.held += int64(n)
	s.set.held += int64(n)
	s.set.cfg.Memory.sending.add(int64(n))
}

func (s *Stream) wakeWriter() {
	if s.out.waiting {
		s.out.waiting = false
		s.set.cfg.Session.TraceWait(&s.out.writer, nil)
		signal(s.out.signal)
	}
}

func (s *Stream) wrote(n int, direct bool) {
	s.out.written += uint64(n)
	s.hold(n)
	s.schedule(direct)
}

// commit takes over a piece that was filled without the lock, in room that was there before.
func (s *Stream) commit(piece mempool.Segment, direct bool) error {
	n := len(piece.Bytes)
	switch {
	case s.stopped != nil || s.out.ended:
		piece.Buffer.Release()
		_, err := s.room()
		return err
	case n > cap(piece.Bytes)/2:
		s.out.queue.Push(piece)
	default: // a few bytes must not hold a large block
		s.out.queue.add(piece.Bytes)
		piece.Buffer.Release()
	}
	s.wrote(n, direct)
	return nil
}

// Put implements sessionapi.Stream.
func (s *Stream) Put(p []byte) (done int, err error) {
	session := s.lock()
	defer session.UnlockAndFlush()
	for {
		n, err := s.room()
		if n = min(n, len(p)-done); n == 0 {
			s.out.midWrite = err == nil && done < len(p) && (done > 0 || s.out.midWrite)
			return done, err
		}
		if rest := p[done:]; n <= wire.MaxStreamInline {
			s.out.queue.add(rest[:n])
			s.wrote(n, true)
		} else {
			s.out.midWrite = s.out.midWrite || done > 0
			session.UnlockAndFlush()
			piece := newPiece(n)
			copy(piece.Bytes, rest)
			session.Lock()
			if err := s.commit(piece, true); err != nil {
				return done, err
			}
		}
		if done += n; done == len(p) {
			s.out.midWrite = false
			return done, nil
		}
	}
}

// GiveUp implements sessionapi.Stream.
func (s *Stream) GiveUp() {
	defer s.lock().UnlockAndFlush()
	s.out.midWrite = false
}

// Fill implements sessionapi.Stream.
func (s *Stream) Fill(r io.Reader, limit int) (n int, full bool, err error) {
	session := s.lock()
	room, err := s.room()
	if session.UnlockAndFlush(); room == 0 {
		return 0, err == nil, err
	}
	piece := newPiece(min(room, limit))
	if n, err = r.Read(piece.Bytes); n <= 0 || n > len(piece.Bytes) {
		if piece.Buffer.Release(); n != 0 {
			err = errBadCount
		}
		return 0, false, err
	}
	piece.Bytes = piece.Bytes[:n]
	defer s.lock().UnlockAndFlush()
	if err := s.commit(piece, true); err != nil {
		return 0, false, err
	}
	return n, false, err
}

// CloseWrite implements sessionapi.Stream.
func (s *Stream) CloseWrite() error {
	defer s.lock().UnlockAndFlush()
	if s.out.midWrite && s.stopped == nil {
		s.abort(errCutWrite)
	}
	if s.stopped != nil {
		return s.stopped
	}
	s.endOutput()
	s.checkActive()
	s.schedule(true)
	signal(s.out.signal)
	return nil
}

func (s *Stream) endOutput() {
	if out := &s.out; !out.ended {
		out.ended, out.endDue = true, s.stopped == nil
	}
}
