package session

import (
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/prefetch"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/session/internal/lane"
)

// This file takes each frame to the part that it is for.

func (c *connection) Receive(frames []byte, loan *mempool.Buffer, turn *core.Turn) (err error) {
	s := c.s
	if turn.Messages > 0 { // a link with one session would pay for this in vain
		prefetch.All(&s.lanes)
		prefetch.All(s.exchange.Load())
	}
	x := s.lock()
	s.lanes.Touch()
	input := lane.Input{Turn: turn, InPlace: x.In.Begin(turn)}
	for len(frames) > 0 && err == nil {
		if c.inUse() {
			if frames = s.lanes.ReceiveSimple(frames, &input); len(frames) == 0 {
				break
			}
		}
		f := wire.Frame(frames)
		frames = frames[min(f.Size(), len(frames)):] // a chunk comes without its body
		switch t := f.Type(); {
		case !c.inUse() || t >= wire.TypeAuth && t < wire.TypeStream:
			err = c.control(f)
		case t.IsMessage():
			turn.Messages++
			if s.closing.peerBegun && t != wire.TypeReply && f.Seq() > s.closing.peerLast {
				err = wire.Violation("%s number %d follows the FIN", t, f.Seq())
			} else if err = s.lanes.ReceiveMessage(f, loan, &input); err == nil {
				loan = nil
			}
		case t > wire.TypeChunk && t < wire.TypeRemote:
			err = s.lanes.ReceiveSignal(f)
		case f.IsStream():
			err = c.receiveStream(f, turn)
		case isRemote(f):
			err = s.useMemory().Receive(f)
		case t == wire.TypeStripe || f.IsPiece():
			err = c.receiveStripe(f, turn)
		default:
			err = s.lanes.ReceiveSignal(f)
		}
	}
	if loan != nil {
		loan.Release()
	}
	if !s.lanes.Attached() { // the exchange settles only its carrier
		s.lanes.Settle(false)
	}
	x.UnlockAndFlush()
	return err
}

func (c *connection) Land(f wire.Frame) (to mempool.Segment, verify bool, err error) {
	s := c.s
	defer s.lock().Unlock()
	switch {
	case !c.inUse():
		return to, false, c.control(f)
	case f.IsStream():
		to, err = s.useStreams().Landing(f)
	case f.Has(wire.FlagRemote):
		to, err = s.useMemory().Landing(f)
	case f.IsPiece() && s.stripes == nil:
		err = wire.Violation("a piece that nobody asked for")
	case f.IsPiece():
		return s.stripes.Main().Landing(f)
	default:
		return s.lanes.Landing(f)
	}
	if err != nil {
		return mempool.Segment{}, false, err
	}
	to.Buffer.Retain()
	return to, c.outlet.Link.Checksums, nil
}

func (c *connection) Output(b *core.Batch) (more bool) {
	s := c.s
	defer s.lock().Unlock()
	switch {
	case !c.inUse():
		return false
	case s.memory != nil || s.streams != nil: // stripes come with memory
		return s.lanes.Output(b, s.outputBeside)
	}
	return s.lanes.Output(b, nil)
}

// outputBeside writes what shares the connection with the lanes.
func (s *machine) outputBeside(b *core.Batch) (more bool) {
	more = s.memory != nil && s.memory.Output(b)
	more = s.streams != nil && s.streams.Output(b) || more
	return s.stripes != nil && s.stripes.Main().Output(b, nil) || more
}

func (c *connection) Remind() {
	defer c.s.lock().Unlock()
	if !c.inUse() {
		return
	}
	if c.s.lanes.Remind(); c.s.streams != nil {
		c.s.streams.Remind()
	}
}
