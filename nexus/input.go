package nexus

import (
	"fmt"
	"math"
	"math/bits"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

const (
	// While large messages flow, reads beyond a chunk are short, so that little of the
	// next chunk is copied. That lasts for bulkReads reads after the last sign of one.
	bulkReadSize = 4 << 10
	bulkReads    = 8

	maxSetupFrame = 1 << 10
)

// A reader turns the byte stream into frames. It belongs to the reading goroutine.
type reader struct {
	magic     int // bytes of it seen
	up        bool
	checksums bool
	failed    bool
	partial   []byte // the start of a frame
	needed    int    // the length that partial must reach before it is looked at again
	bulk      int

	// The chunk whose body is arriving.
	chunk   wire.Frame
	channel *channel
	left    int
	landing mempool.Segment // the part not yet filled; empty if the body is unwanted
	verify  bool
	sum     uint32

	// recent spares a frame the lock and the map. A channel's place is its id modulo the length, a power of two.
	recent []*channel
}

func (n *nexus) Next() (direct []byte, limit int) {
	if n.in.bulk == 0 || n.in.left > 0 && n.in.landing.Buffer == nil {
		return nil, math.MaxInt
	}
	return n.in.landing.Bytes, bulkReadSize
}

func (n *nexus) Input(direct int, data []byte, turn *core.Turn) (used int) {
	if n.in.failed {
		return len(data)
	}
	turn.Keepalive = direct == 0 && n.in.left == 0 && len(data) == wire.PrefixSize && wire.Frame(data).Type() == wire.TypeBeat
	rest, err := n.consume(direct, data, turn)
	if err != nil {
		n.in.failed, rest = true, nil
		n.Fail(err)
	}
	return len(data) - len(rest)
}

func (n *nexus) consume(direct int, data []byte, turn *core.Turn) (rest []byte, err error) {
	in := &n.in
	if in.bulk > 0 {
		in.bulk--
	}
	if direct > 0 {
		err = n.landed(direct, turn)
	}
	for len(data) > 0 && err == nil && !turn.Yield {
		var used int
		switch {
		case in.left > 0:
			used = min(in.left, len(data))
			copy(in.landing.Bytes, data[:used])
			err = n.landed(used, turn)
		case len(in.partial) > 0:
			used = min(in.needed-len(in.partial), len(data))
			if in.partial = append(in.partial, data[:used]...); len(in.partial) == in.needed {
				var whole int
				turn.Transient = true
				if whole, err = n.frames(in.partial, turn); whole > 0 {
					in.partial = in.partial[:0]
				}
				turn.Transient = false
			}
		case in.magic < len(wire.Magic):
			if data[0] != wire.Magic[in.magic] {
				return nil, wire.Violation("the peer does not speak xio: it began with %q", data[:min(len(data), 8)])
			}
			in.magic++
			used = 1
		default:
			if used, err = n.frames(data, turn); used == 0 {
				in.partial, used = append(in.partial, data...), len(data)
			}
		}
		data = data[used:]
	}
	return data, err
}

// frames delivers from the start of p either one special frame or a run of ordinary ones
// for one channel. It returns their size, or 0 if the first is incomplete.
func (n *nexus) frames(p []byte, turn *core.Turn) (int, error) {
	in := &n.in
	if size := in.measureRun(p); size > 0 {
		if ch := n.lookUp(wire.Frame(p).Channel()); ch != nil && ch.stream != nil {
			return size, ch.stream.Receive(p[:size], nil, turn)
		}
		return size, nil
	}
	size, err := wire.Measure(p, in.checksums || !in.up)
	switch {
	case err != nil:
		return 0, err
	case !in.up && size > maxSetupFrame+wire.MaxText:
		return 0, wire.Violation("a frame of %d bytes before link setup", size)
	case size > len(p):
		in.needed = size
		return 0, nil
	}
	return size, n.special(wire.Frame(p[:size]), turn)
}

// measureRun returns the size of the whole, ordinary frames of one channel with which p starts.
// A bad frame ends the run, and so is reported after the good ones before it are delivered.
func (in *reader) measureRun(p []byte) (size int) {
	if !in.up || len(p) < wire.PrefixSize {
		return 0
	}
	for channel := wire.Frame(p).Channel(); ; {
		size += wire.MeasureSimple(p[size:], channel, in.checksums)
		f := wire.Frame(p[size:])
		if len(f) < wire.PrefixSize || f.Channel() != channel || !ordinary(f) {
			return size
		}
		next, err := wire.Measure(f, in.checksums)
		if err != nil || next > len(f) {
			return size
		}
		if size += next; f.Has(wire.FlagAnnounced) {
			in.bulk = bulkReads
		}
	}
}

func ordinary(f wire.Frame) bool {
	t := f.Type()
	return (t < wire.TypeDetach && t != wire.TypeChunk || t == wire.TypeStream || t == wire.TypeStripe) && !f.Has(wire.FlagOpen|wire.FlagLent)
}

// lookUp may return a channel that went with its link a moment ago; streams expect that.
func (n *nexus) lookUp(id uint32) *channel {
	if ch := *n.in.place(id); ch != nil && ch.id == id {
		return ch
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	ch := n.channels[id]
	if ch == nil || !ch.known {
		return nil
	}
	if len(n.channels) > len(n.in.recent) {
		n.in.recent = make([]*channel, 1<<bits.Len(uint(len(n.channels))))
	}
	*n.in.place(id) = ch
	return ch
}

func (in *reader) place(id uint32) **channel { return &in.recent[int(id)&(len(in.recent)-1)] }

func (n *nexus) special(f wire.Frame, turn *core.Turn) error {
	switch t := f.Type(); {
	case t == wire.TypeLinkSetup:
		return n.receiveSetup(f)
	case t == wire.TypeLinkClose:
		var farewell wire.Farewell
		if err := f.Decode(&farewell); err != nil {
			return err
		}
		return core.FarewellError(&farewell)
	case !n.in.up:
		return wire.Violation("%s frame before link setup", t)
	case t == wire.TypeBeat:
		n.receiveBeat(f)
		return nil
	case f.Has(wire.FlagOpen):
		return n.admit(f)
	case t == wire.TypeChunk:
		return n.startChunk(f, turn)
	case t == wire.TypeDetach:
		ch := n.lookUp(f.Channel())
		if *n.in.place(f.Channel()) = nil; ch == nil {
			return nil
		}
		return ch.receiveDetach(f)
	case t.IsMessage() && n.info.Lender != nil:
		return n.borrow(f, turn)
	default:
		return wire.Violation("unexpected %s frame", t)
	}
}

func (n *nexus) borrow(f wire.Frame, turn *core.Turn) error {
	size, _ := f.Segment(f.Segments() - 1)
	loan, err := n.info.Lender.Borrow(f.Loan(), size)
	if err != nil {
		return fmt.Errorf("%w: %w", wire.ErrProtocol, err)
	}
	ch := n.lookUp(f.Channel())
	if ch == nil || ch.stream == nil {
		loan.Release()
		return nil
	}
	return ch.stream.Receive(f, loan, turn)
}

func (n *nexus) startChunk(f wire.Frame, turn *core.Turn) (err error) {
	in := &n.in
	chunk := f.Chunk()
	if f.Has(wire.FlagPlaced) && f.BodySize() != 0 || !f.Has(wire.FlagPlaced) && uint64(f.BodySize()) != chunk.Size {
		return wire.Violation("chunk of %d bytes with a body of %d", chunk.Size, f.BodySize())
	}
	in.chunk, in.left, in.sum = append(in.chunk[:0], f...), f.BodySize(), chunk.Before
	in.channel, in.bulk = n.lookUp(f.Channel()), bulkReads
	switch {
	case in.channel == nil || in.channel.stream == nil:
	case in.left == 0:
		n.landings.Add(1)
		err = in.channel.stream.Receive(f, nil, turn)
	default:
		in.landing, in.verify, err = in.channel.stream.Land(f)
	}
	return err
}

// landed accounts for the next size bytes of a chunk's body, which are in place.
func (n *nexus) landed(size int, turn *core.Turn) error {
	in := &n.in
	in.left, in.bulk = in.left-size, bulkReads
	if in.landing.Buffer == nil {
		return nil
	}
	if n.landings.Add(1); in.verify {
		in.sum = wire.Checksum(in.sum, in.landing.Bytes[:size])
	}
	if in.landing.Bytes = in.landing.Bytes[size:]; in.left > 0 {
		return nil
	}
	in.dropLanding()
	if chunk := in.chunk.Chunk(); in.verify && in.sum != chunk.After {
		return fmt.Errorf("%w at offset %d of message %d", wire.ErrChecksum, chunk.Offset, chunk.Seq)
	}
	return in.channel.stream.Receive(in.chunk, nil, turn)
}

func (in *reader) dropLanding() {
	if in.landing.Buffer != nil {
		in.landing.Buffer.Release()
	}
	in.landing = mempool.Segment{}
}
