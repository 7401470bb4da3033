package stripe

import (
	"math"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// This file answers the peer's asks. It keeps no data: that stays with the lane or the stream
// until the peer acknowledges it on the connection in use, and can be asked for again.

// asked is the peer's asks on one stripe that await their turn.
type asked struct{ ring.Ring[wire.Ask] }

func (st *Stripe) receiveAsk(ask wire.Ask) error {
	switch {
	case st.asked.Len() >= wire.MaxAsks:
		return wire.Violation("more than %d asks unanswered", wire.MaxAsks)
	case ask.Source >= wire.Sources || ask.Size == 0 || ask.Size > wire.MaxPiece || ask.Flags&wire.FlagPlaced != 0 && st.Link.Placer == nil:
		return wire.Violation("a bad ask for %d bytes of number %d", ask.Size, ask.Seq)
	}
	st.set.ahead = int64(min(ask.Ahead, math.MaxInt64))
	st.asked.Push(ask)
	st.Wake()
	return nil
}

// writePieces adds at least one, however full the batch.
func (st *Stripe) writePieces(b *core.Batch) (more bool) {
	for first := true; st.asked.Len() > 0; first = false {
		if !first && b.Full() {
			return true
		}
		ask := st.asked.At(st.asked.First())
		switch data, err := st.set.session.Serve(ask); {
		case err != nil:
			st.Channel.Fail(err)
			return false
		case len(data.Bytes) == 0:
			b.Frames = wire.Prefix{Type: wire.TypeStripe, Channel: st.Channel.ID()}.Append(b.Frames, wire.SignalVoid.Payload(0), st.Link.Checksums)
		default:
			st.writePiece(b, ask, data)
		}
		st.asked.Pop()
	}
	return false
}

func (st *Stripe) writePiece(b *core.Batch, ask *wire.Ask, data mempool.Segment) {
	link, flags := st.Link, wire.FlagPiece
	chunk := wire.Chunk{Seq: ask.Seq, Offset: ask.Offset, Size: ask.Size}
	if link.Checksums {
		chunk.After = wire.Checksum(0, data.Bytes)
	}
	placed := ask.Flags&wire.FlagPlaced != 0 && data.Buffer != nil && link.Placer.CanPlace(data.Buffer)
	if placed {
		// The head follows placed data, and so says that it has arrived.
		b.Refer(data, true, transport.Target{Addr: ask.Addr, Key: ask.Key})
		flags |= wire.FlagPlaced
	}
	b.Frames = chunk.Append(b.Frames, flags, st.Channel.ID(), link.Checksums)
	switch {
	case placed:
	case data.Buffer != nil:
		b.Refer(data, false, transport.Target{})
	default:
		b.Frames = append(b.Frames, data.Bytes...)
	}
	st.Count(true, len(data.Bytes))
}
