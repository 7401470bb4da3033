package stream

import (
	"io"

	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// inbound is the direction that this end reads. taken <= received <= limit <= taken+window.
type inbound struct {
	queue                  queue
	taken, received, limit uint64
	window                 uint64
	promised               uint64 // the end of the last parcel
	signal                 chan struct{}

	ended     bool
	waiting   bool // a reader does
	wanted    bool // a writer has waited since the window last grew
	creditDue bool
}

// Take implements sessionapi.Stream.
func (s *Stream) Take() (piece mempool.Segment, err error) {
	defer s.lock().UnlockAndFlush()
	switch in := &s.in; {
	case s.broken != nil:
		return piece, s.broken
	case s.left:
		return piece, errClosed
	case in.queue.Len() > 0:
		piece = in.queue.Pop()
		in.taken += uint64(len(piece.Bytes))
		s.offerCredit(true)
		return piece, nil
	case in.ended:
		return piece, io.EOF
	default:
		in.waiting = true
		return piece, s.stopped
	}
}

// offerCredit grows a window that holds up the writer while the reader keeps up.
func (s *Stream) offerCredit(direct bool) {
	in, t := &s.in, s.set
	if in.ended || s.stopped != nil {
		return
	}
	if memory := t.cfg.Memory; in.wanted && in.queue.Len() == 0 {
		in.wanted = false
		if more := int64(min(4*in.window, memory.window) - in.window); t.grown+more <= memory.growth.share() && memory.growth.take(more) {
			t.grown += more
			in.window += uint64(more)
		}
	}
	if limit := in.taken + in.window; limit-in.limit >= in.window/4 {
		in.limit, in.creditDue = limit, true
		s.schedule(direct)
	}
}

// shrink gives back the growth of a window that will take in no more.
func (s *Stream) shrink() {
	grown := int64(s.in.window - wire.StreamWindow)
	s.in.window = wire.StreamWindow
	s.set.grown -= grown
	s.set.cfg.Memory.growth.add(-grown)
}

func (s *Stream) checkData(offset, size uint64) error {
	if in := &s.in; in.ended || offset != in.received || size == 0 || size > in.limit-in.received {
		return wire.Violation("%d bytes at offset %d of stream %d, which is at %d of %d", size, offset, s.id, in.received, in.limit)
	}
	return nil
}

// wakeReader reports whether one was waiting.
func (s *Stream) wakeReader() (woken bool) {
	if woken, s.in.waiting = s.in.waiting, false; woken {
		signal(s.in.signal)
	}
	return woken
}
