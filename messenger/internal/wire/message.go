package wire

import (
	"fmt"

	"github.com/goxio/goxio/internal/engine"
	frames "github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// To the engine a message is a header and segments: front, middle, and those of the data. So
// the carrier's checksums are the footer's.

// Pack appends the segments of a message to room, and says which lead them.
func Pack(room []mempool.Segment, front, middle []byte, data []mempool.Segment) (segments []mempool.Segment, has Parts) {
	if len(front) > 0 {
		has, room = HasFront, append(room, mempool.Segment{Bytes: front})
	}
	if len(middle) > 0 {
		has, room = has|HasMiddle, append(room, mempool.Segment{Bytes: middle})
	}
	if has == 0 {
		return data, 0
	}
	return append(room, data...), has
}

// Unpack is the reverse of Pack.
func Unpack(header []byte, segments []mempool.Segment) (front, middle mempool.Segment, data []mempool.Segment) {
	has := partsOf(header)
	if has&HasFront != 0 {
		front, segments = segments[0], segments[1:]
	}
	if has&HasMiddle != 0 {
		middle, segments = segments[0], segments[1:]
	}
	return front, middle, segments
}

// An Envelope is the part of engine.Envelope that reads and writes headers.
type Envelope struct{}

// Open implements engine.Envelope.
func (Envelope) Open(in *engine.Incoming) error {
	if err := Check(in.Header, len(in.Data)); err != nil {
		return err
	}
	switch kind := KindOf(in.Header); {
	case kind == KindMessage:
		in.Tid, in.Priority = le.Uint64(in.Header[16:]), le.Uint16(in.Header[6:])
	case in.Type == frames.TypeReply:
		in.Role = engine.Deferral
	case in.Type == frames.TypeCall && kind != KindEmpty:
		in.Role = engine.Signal
	default:
		return OutOfTurn(kind)
	}
	return nil
}

// OutOfTurn is the error for a kind of message that cannot come now.
func OutOfTurn(kind Kind) error {
	return fmt.Errorf("%w: messenger message of kind %d out of turn", ErrProtocol, kind)
}

var emptyHeader = Bare(KindEmpty)

// Deferral implements engine.Envelope.
func (Envelope) Deferral() []byte { return emptyHeader }

// Ceph's footer flags.
const (
	FlagComplete = 1
	FlagNoCRC    = 2
)

// Footer holds the checksums that the link verified, as standard CRC-32C: the complement
// of msgr2's segment CRCs. With FlagNoCRC they are zero.
type Footer struct {
	FrontCRC, MiddleCRC, DataCRC uint32
	Flags                        uint8
}

// FooterOf returns that of a message, without reading its bytes again.
func FooterOf(in *engine.Incoming) Footer {
	if !in.Checked {
		return Footer{Flags: FlagComplete | FlagNoCRC}
	}
	f, has := Footer{Flags: FlagComplete}, partsOf(in.Header)
	for i, sum := range in.Sums {
		switch {
		case i >= has.count():
			f.DataCRC = JoinCRC(f.DataCRC, sum, len(in.Data[i].Bytes))
		case i == 0 && has&HasFront != 0:
			f.FrontCRC = sum
		default:
			f.MiddleCRC = sum
		}
	}
	return f
}
