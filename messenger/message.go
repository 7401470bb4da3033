package messenger

import (
	"cmp"
	"fmt"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
	"github.com/goxio/goxio/xio"
)

// Ceph's priorities. Any other number will do as well.
const (
	PriorityLow     = 64
	PriorityDefault = 127
	PriorityHigh    = 196
	PriorityHighest = 255
)

// MaxDataSegments is the most segments that a message's data can have.
const MaxDataSegments = xio.MaxSegments - 2

// A Message is Ceph's: a header and three parts, any of which may be empty.
//
// Plain slices, Front and Middle among them, are the caller's again when the method that
// took the message returns. A pool buffer is not copied: the messenger takes a reference
// of its own, and the bytes must not change while it holds that.
type Message struct {
	// Tid pairs an answer with its call. A call with tid 0 gets an unused one.
	Tid uint64
	// Type says what the message is. The numbers are the application's.
	Type uint16
	// Priority lets a message overtake those that still wait in the send queue.
	// Zero is PriorityDefault.
	Priority uint16
	// Version is that of the payload's encoding, and CompatVersion the oldest that can read it.
	Version, CompatVersion uint16
	// DataOffset is a hint: the offset within a page at which the data belongs.
	DataOffset uint16

	// Front is the encoded message, and Middle is seldom used.
	Front, Middle []byte
	// Data is the bulk payload. On xio wires the receiver sees the same segments.
	Data []mempool.Segment

	// Encode, unless nil, completes a copy of the message once the features shared with the
	// peer are known: it can set the versions and the three parts. It may run after Send has
	// returned, on another goroutine, and again if the peer restarts meanwhile.
	Encode func(entity.Features, *Message) error
}

// DataLen returns the size of the data.
func (m Message) DataLen() int { return xio.Message{Data: m.Data}.Len() }

// DataBytes returns the data as one slice. It copies only if there are several segments.
func (m Message) DataBytes() []byte { return xio.Message{Data: m.Data}.Bytes() }

// A packed is the room, on its sender's stack, in which a message takes the engine's shape.
type packed struct {
	header   [wire.HeaderSize]byte
	segments [4]mempool.Segment
}

func (p *packed) pack(m *Message) (header []byte, data []mempool.Segment) {
	data, has := wire.Pack(p.segments[:0], m.Front, m.Middle, m.Data)
	layout := wire.Layout{Version: m.Version, CompatVersion: m.CompatVersion, DataOffset: m.DataOffset}
	wire.Header{Tid: m.Tid, Type: m.Type, Priority: m.priority(), Layout: layout}.Put(&p.header, wire.KindMessage, has)
	return p.header[:], data
}

// setHeader and setParts are the reverse of pack.
func (m *Message) setHeader(header []byte) {
	h := wire.HeaderOf(header)
	m.Tid, m.Type, m.Priority = h.Tid, h.Type, h.Priority
	m.Version, m.CompatVersion, m.DataOffset = h.Version, h.CompatVersion, h.DataOffset
}

func (m *Message) setParts(header []byte, segments []mempool.Segment) {
	front, middle, data := wire.Unpack(header, segments)
	m.Front, m.Middle, m.Data = front.Bytes, middle.Bytes, data
}

func (m *Message) priority() uint16 { return cmp.Or(m.Priority, PriorityDefault) }

func (m *Message) check() error {
	if len(m.Data) > MaxDataSegments {
		return fmt.Errorf("%w: %d data segments, and the most is %d", xio.ErrTooLarge, len(m.Data), MaxDataSegments)
	}
	return nil
}

// encoded runs Encode on a copy, so that messages without one stay off the heap.
func (m Message) encoded(features entity.Features) (Message, error) {
	tid := m.Tid
	if err := m.Encode(features, &m); err != nil {
		return m, fmt.Errorf("encode message of type %d: %w", m.Type, err)
	}
	m.Tid = tid
	return m, m.check()
}
