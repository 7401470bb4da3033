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
	// returned, on another goroutine, and again if the message has to wait.
	Encode func(entity.Features, *Message) error
}

// DataLen returns the size of the data.
func (m Message) DataLen() int { return xio.Message{Data: m.Data}.Len() }

// DataBytes returns the data as one slice. It copies only if there are several segments.
func (m Message) DataBytes() []byte { return xio.Message{Data: m.Data}.Bytes() }

// lower gives m the wire's shape. It goes field by field, since copies of whole structs stall.
func (m *Message) lower(out *wire.Message) {
	out.Tid, out.Type, out.Priority = m.Tid, m.Type, m.priority()
	out.Version, out.CompatVersion, out.DataOffset = m.Version, m.CompatVersion, m.DataOffset
	out.Front, out.Middle, out.Data = m.Front, m.Middle, m.Data
}

func (m *Message) priority() uint16 { return cmp.Or(m.Priority, PriorityDefault) }

func (m *Message) payload() wire.Payload {
	return wire.Payload{Front: m.Front, Middle: m.Middle, Data: m.Data}
}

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
