package stripe

import (
	"fmt"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// This file asks the peer for the pieces of a message, or of a stream's parcel.

// A Pull is data to ask for.
type Pull struct {
	Job
	Source wire.Source
	Seq    uint64
	// Prompt says that a message got its memory as it arrived.
	Prompt bool
	// Sums, unless nil, start at zero and end as the checksums of the parts.
	Sums []uint32
	// Arrived runs once all has arrived and is checked.
	Arrived func()
}

// puller is a Pull as its dealer sees it.
type puller Pull

// A grant is what a pulled piece needs beside its memory.
type grant struct {
	pull   *Pull
	placed bool // the peer gets target
	target transport.Target
}

// asking is the asks of one stripe that await their answers.
type asking struct {
	ring.Ring[*Piece]
	written uint64
}

// Pull fills parts, as Start does.
func (s *Set) Pull(p *Pull, parts []mempool.Segment) {
	s.dealers[Pulls].start(&p.Job, p.Source, parts, (*puller)(p))
}

// PullsInUse reports whether any ask on the connection in use awaits its answer.
func (s *Set) PullsInUse() bool { return s.main.paces[Pulls].pieces.Len() > 0 }

func (p *puller) Move(piece *Piece) {
	st := piece.Stripe
	// A stream's blocks lie on the heap, where no adapter reaches.
	if piece.grant = (grant{pull: (*Pull)(p)}); st.Link.Placer != nil && p.Source != wire.FromStreams {
		piece.target, piece.placed = st.Link.Placer.Grant(piece.Local.Buffer, piece.Local.Bytes)
	}
	st.asking.Push(piece)
	st.Wake()
}

func (p *puller) Moved() { p.Arrived() }

func (st *Stripe) writeAsks(b *core.Batch) {
	// Sending at once saves a round trip, and spreading saves less on what takes only a few.
	largest := st.set.cfg.ChunkSize
	ahead := uint64(max(4*st.set.main.paces[Pulls].perRoundTrip(largest), float64(largest)))
	for a := &st.asking; a.written < a.Last(); {
		a.written++
		piece := *a.At(a.written)
		ask := wire.Ask{
			Source: piece.pull.Source, Seq: piece.pull.Seq, Offset: uint64(piece.at), Size: uint64(len(piece.Local.Bytes)),
			Addr: piece.target.Addr, Key: piece.target.Key, Ahead: ahead,
		}
		if piece.placed {
			ask.Flags |= wire.FlagPlaced
		}
		if piece.pull.Prompt {
			ask.Flags |= wire.FlagPrompt
		}
		if b.Frames = ask.Append(b.Frames, st.Channel.ID(), st.Link.Checksums); st.Log.On() {
			st.Log.Trace("ask sent", zap.Uint64("source", uint64(ask.Source)), zap.Uint64("seq", ask.Seq),
				zap.Uint64("offset", ask.Offset), zap.Uint64("bytes", ask.Size), zap.Bool("placed", piece.placed))
		}
	}
}

func (a *asking) oldest() (*Piece, error) {
	if a.written < a.First() {
		return nil, wire.Violation("an answer on a stripe that fits no ask")
	}
	return *a.At(a.First()), nil
}

// answered returns the piece that a chunk brings.
func (a *asking) answered(f wire.Frame) (*Piece, error) {
	piece, err := a.oldest()
	if err != nil {
		return nil, err
	}
	if c := f.Chunk(); c.Seq != piece.pull.Seq || c.Offset != uint64(piece.at) || c.Size != uint64(len(piece.Local.Bytes)) ||
		c.Before != 0 || f.Has(wire.FlagPlaced) && !piece.placed {
		return nil, wire.Violation("a piece of %d bytes at %d of number %d is not what was asked for", c.Size, c.Offset, c.Seq)
	}
	return piece, nil
}

// Landing says where a piece's body goes, as core.Stream's Land does.
func (st *Stripe) Landing(f wire.Frame) (to mempool.Segment, verify bool, err error) {
	if st.state == down {
		return to, false, nil
	}
	if !f.IsPiece() {
		return to, false, wire.Violation("a chunk on a stripe that is no piece")
	}
	piece, err := st.asking.answered(f)
	if err != nil {
		return to, false, err
	}
	piece.Local.Buffer.Retain()
	// Memory that the peer can still write is checked once it no longer can.
	return piece.Local, st.Link.Checksums && !piece.placed, nil
}

func (st *Stripe) receivePiece(f wire.Frame) error {
	piece, err := st.asking.answered(f)
	if err != nil {
		return err
	}
	sum := f.Chunk().After
	if !piece.placed {
		st.asking.Pop()
		st.arrived(piece, sum)
		return nil
	}
	// The pin keeps the stripe from counting as cut off while the key is being revoked.
	if !st.Channel.Pin() {
		return nil
	}
	st.asking.Pop()
	check := func() {
		st.Channel.Unpin()
		switch {
		case !st.Up():
		case st.Link.Checksums && wire.Checksum(0, piece.Local.Bytes) != sum:
			st.Channel.Fail(fmt.Errorf("%w at offset %d of message %d", wire.ErrChecksum, piece.at, piece.pull.Seq))
		default:
			st.arrived(piece, sum)
		}
	}
	if !st.Link.Placer.Revoke(piece.target, func() { st.set.session.Locked(check) }) {
		check()
	}
	return nil
}

func (st *Stripe) arrived(piece *Piece, sum uint32) {
	if p := piece.pull; p.mover != nil && p.Sums != nil {
		p.Sums[piece.Part] ^= wire.ShareOfChecksum(sum, len(p.parts[piece.Part].Bytes)-piece.Offset-len(piece.Local.Bytes))
	}
	piece.Done(st, true)
}

// receiveVoid is for a message that was cancelled, as the connection in use will tell.
func (st *Stripe) receiveVoid() error {
	piece, err := st.asking.oldest()
	if err != nil {
		return err
	}
	if piece.pull.Source == wire.FromStreams {
		return wire.Violation("the peer withholds a stream's parcel")
	}
	if st.asking.Pop(); piece.placed {
		st.Link.Placer.Revoke(piece.target, func() {})
	}
	piece.pull.Drop()
	piece.Done(st, false)
	return nil
}

func (st *Stripe) abandonGrants() {
	for st.asking.Len() > 0 {
		if piece := st.asking.Pop(); piece.placed {
			st.Channel.Abandon(piece.target, nil)
		}
	}
}
