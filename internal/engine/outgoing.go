package engine

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/goxio/goxio/internal/chain"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

const (
	// CopyBelow is the size below which copying is cheaper than counting a reference.
	CopyBelow = 512
	// recordSize is what a queue is charged for a message's record.
	recordSize = 384
)

// A Class says whose room a message takes.
type Class uint8

// The classes.
const (
	Ordinary Class = iota
	// Urgent messages have room of their own, so that a backlog of others keeps none out.
	Urgent
	// An Answer is a reply that travels among requests, known by its tid. It needs no room.
	Answer
	// A Control message of the Envelope's needs no room, and no open outbox.
	Control
	laneReply
)

// An Outgoing is a message from when it is submitted until the peer has it. All its bytes are
// its own copies, lie in buffers that it holds a reference to, or are borrowed. What every
// message touches lies together, in four cache lines.
type Outgoing struct {
	storage
	wire.Message
	Size     int
	Deadline core.Time
	Since    Stamp
	// Exposed is the carrier's: the message went out whole at least once.
	Exposed bool

	short     bool // it all lies in the record, so that it holds nothing but its charge
	counted   bool // Data holds references
	class     Class
	priority  uint16  // in the queue
	charge    int64   // to its class
	copied    int64   // into a buffer, by the outbox
	owner     *Waiter // of the plain segments, if they are borrowed
	call      *call   // unless the carrier's reply will name it
	nextSpare *Outgoing
	segments  [3]mempool.Segment
	queued
}

// Cost returns what m takes of a window, if its data travels in its frame.
func (m *Outgoing) Cost() int64 {
	return wire.Cost(wire.SmallestMessage+8*len(m.Data)+len(m.Header)+m.Size, len(m.Data))
}

// A body is a message as its sender has it. Quick paths fill one in field by field: a literal
// is built aside and copied, and reading whole what was just written in parts stalls the processor.
type body struct {
	header  []byte
	data    []mempool.Segment
	size    int  // of data
	plain   int  // of that, what lies in no buffer
	borrows bool // that is not to be copied
}

func (x *Exchange) newOutgoing(t wire.Type, class Class, b *body) *Outgoing {
	since, m := x.shared.stamp(), x.spareOutgoing()
	m.Type, m.Flags, m.Slot, m.Detail = t, 0, 0, 0
	m.Deadline, m.Since, m.Exposed, m.class = 0, since, false, class
	m.Size, m.charge = b.size, int64(recordSize+len(b.header)+b.size)
	switch {
	case b.borrows:
		m.borrow(b.header, b.data)
	case len(b.data) > 1 || len(b.header)+b.size > len(m.small):
		m.hold(b.header, b.data)
	default:
		var data []byte
		m.short = true
		if m.Data = m.segments[:len(b.data)]; len(b.data) > 0 {
			data = b.data[0].Bytes
		}
		if m.Header = nil; len(b.header) > 0 {
			m.Header = append(m.small[len(data):][:0], b.header...)
		}
		m.segments[0] = mempool.Segment{Bytes: m.small[:len(data)]}
		copy(m.small[:len(data)], data)
	}
	return m
}

// hold keeps copies of, or references to, the parts of a message.
func (m *Outgoing) hold(header []byte, data []mempool.Segment) {
	copied := m.Size
	if m.short = false; m.Size >= CopyBelow {
		for i := range data {
			if data[i].Buffer != nil {
				copied -= len(data[i].Bytes)
				m.counted = true
			}
		}
	}
	room := m.take(len(header) + copied)
	m.Header, room = keep(room, header)
	m.Data = m.segments[:0]
	for _, segment := range data {
		if m.counted && segment.Buffer != nil {
			segment.Buffer.Retain()
		} else {
			segment.Buffer = nil
			segment.Bytes, room = keep(room, segment.Bytes)
		}
		m.Data = append(m.Data, segment)
	}
}

func (m *Outgoing) dropData() {
	if m.counted {
		for i := range m.Data {
			if b := m.Data[i].Buffer; b != nil {
				b.Release()
			}
		}
		clear(m.Data)
		m.counted, m.segments = false, [3]mempool.Segment{}
		m.endLoan()
	}
	m.free()
}

// discharge gives back what m takes of its class, and all its memory.
func (x *Exchange) discharge(m *Outgoing) {
	switch m.class {
	case Ordinary, Urgent:
		x.Out.room.used[m.class].bytes -= m.charge
	case Answer, laneReply:
		x.replies.remove(m)
	}
	if m.charge = 0; m.copied > 0 {
		x.Out.copier.done(x, m.copied)
		m.copied = 0
	}
	if m.counted || m.borrowed != nil {
		m.dropData()
	}
}

// Void leaves a tombstone of a message that was taken. It keeps its number, and is answered like it.
func (o *Outbox) Void(m *Outgoing) {
	o.x.discharge(m)
	m.Header, m.Data, m.Size, m.Flags = nil, nil, 0, wire.FlagVoid
}

// measure sets the sizes, and reports whether the body is sound. If not, fault says why.
func (b *body) measure() bool {
	size, plain := 0, 0
	for i := range b.data {
		s := &b.data[i]
		if size += len(s.Bytes); s.Buffer == nil {
			plain += len(s.Bytes)
		} else if !InBuffer(*s) {
			return false
		}
	}
	b.size, b.plain = size, plain
	return len(b.header) <= wire.MaxHeader && len(b.data) <= wire.MaxSegments
}

func (b *body) fault() error {
	for i, s := range b.data {
		if s.Buffer != nil && !InBuffer(s) {
			return fmt.Errorf("the bytes of segment %d lie outside its buffer", i)
		}
	}
	return fmt.Errorf("%w: a header of %d bytes and %d segments; the limits are %d and %d",
		core.ErrTooLarge, len(b.header), len(b.data), wire.MaxHeader, wire.MaxSegments)
}

// InBuffer reports whether a segment's bytes lie within its buffer, which is not nil.
func InBuffer(s mempool.Segment) bool {
	whole := s.Buffer.Bytes()
	offset := uintptr(unsafe.Pointer(unsafe.SliceData(s.Bytes))) - uintptr(unsafe.Pointer(unsafe.SliceData(whole)))
	return len(s.Bytes) == 0 || len(s.Bytes) <= len(whole) && offset <= uintptr(len(whole)-len(s.Bytes))
}

// A gathered is a message's segments, with the plain ones copied into a buffer.
type gathered struct {
	data   []mempool.Segment
	buffer *mempool.Buffer
}

var spareGathered = sync.Pool{New: func() any { return new(gathered) }}

// gather takes over the reference to b. It runs without the lock.
func gather(data []mempool.Segment, b *mempool.Buffer) *gathered {
	g, room := spareGathered.Get().(*gathered), b.Bytes()
	for _, s := range data {
		if s.Buffer == nil {
			n := copy(room, s.Bytes)
			s, room = mempool.Segment{Bytes: room[:n], Buffer: b}, room[n:]
		}
		g.data = append(g.data, s)
	}
	g.buffer = b
	return g
}

func (g *gathered) release() {
	g.buffer.Release()
	clear(g.data)
	g.data, g.buffer = g.data[:0], nil
	spareGathered.Put(g)
}

// queued is what a message needs while it is in the queue.
type queued struct {
	node     chain.Node[Outgoing]
	arrival  uint64
	draft    Draft
	features uint64 // that draft was encoded for
}
