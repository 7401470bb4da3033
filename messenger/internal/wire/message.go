package wire

import (
	"context"

	"github.com/goxio/goxio/mempool"
)

// Header holds the fields of Ceph's message header that are not lengths.
type Header struct {
	Seq           uint64 // set by the wire
	Tid           uint64
	Type          uint16
	Priority      uint16
	Version       uint16
	CompatVersion uint16
	DataOffset    uint16
}

// Payload is the three parts of a message.
type Payload struct {
	Front, Middle []byte
	Data          []mempool.Segment
}

// DataLen returns the size of the data part.
func (p *Payload) DataLen() (n int) {
	for i := range p.Data {
		n += len(p.Data[i].Bytes)
	}
	return n
}

// Len returns the size of all three parts.
func (p *Payload) Len() int { return len(p.Front) + len(p.Middle) + p.DataLen() }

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

// A Message is on its way out.
type Message struct {
	Header
	Payload
	// Outcome, unless nil, gets exactly one call, never from inside TrySend.
	Outcome Outcome
	// Call says that the sender awaits an answer. A wire without calls ignores it: the
	// messenger matches answers by tid.
	Call bool
}

// An Outcome learns how a message ended.
type Outcome interface {
	// Finish with nil says that the wire is done with the message: the peer has handled it
	// (xio), acknowledged it (lossless msgr2), or it was written (lossy msgr2). An error
	// comes from NotSent or Unknown, or is the failure that the peer's handler reported.
	Finish(err error)
	// Answer is for wires with calls. The reply is valid as in Conn.Deliver.
	Answer(h Header, reply Inbound)
}

// An Inbound is a received message. The wire holds one reference while it delivers it.
// The last release frees its memory and its place in the throttle.
type Inbound interface {
	// Parts may return other slices after Retain, so a wire can deliver straight from
	// its read buffer and move only what is kept.
	Parts() (front, middle []byte, data []mempool.Segment)
	Footer() Footer
	// Retain is called at most once, during delivery; then Release once, from anywhere.
	Retain()
	Release()
}

// A Call is the way back to a caller, past its throttle. The messenger uses exactly one of
// Reply, Fail and Defer with success, while it holds the message. None of them blocks.
type Call interface {
	Reply(h Header, p Payload) error
	Fail(cause error) error
	// Defer tells the caller that an answer, if any, will be an ordinary message.
	Defer()
	// Context ends when the caller gives up.
	Context() context.Context
}
