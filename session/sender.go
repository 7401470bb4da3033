package session

import (
	"fmt"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

const (
	// Copying this much is cheaper than counting a reference.
	copyBelow = 512
	// outgoingOverhead is what the send queue is charged for a message's record.
	outgoingOverhead = 384
	// maxStuck is how many connections in a row may fail to get one message through.
	maxStuck = 100
	// maxSpare is how many records a session keeps for reuse.
	maxSpare = 4096
)

// A sender is the sending half of a lane. Heads go out in order of their numbers; the
// data of large messages follows as it is granted.
type sender struct {
	ring    ring.Ring[*outgoing] // numbered, and not yet acknowledged
	bytes   int64                // charged for ring
	next    uint64               // the next head for this connection
	highest uint64               // the highest head sent on any

	spent, limit int64 // of the peer's window, on this connection
	wanting      bool  // the peer knows that we wait for credit
	yielding     int64
	granted      ring.Ring[uint64]

	risked bool // data went out on this connection
	stuck  int
}

// An outgoing is a message from when it is numbered until it is acknowledged.
type outgoing struct {
	wire.Message
	size     int
	charge   int64
	deadline core.Time
	exposed  bool // it went out whole at least once
	counted  bool // Data holds references

	transfer
	next     *outgoing // in the spare list
	segments [3]mempool.Segment
	storage
}

// A transfer is the progress of an announced message on this connection.
type transfer struct {
	announced, granted, placed bool
	target                     transport.Target
	sent                       int // of the message
	segment, offset            int
	sum                        uint32
}

func sizeOf(data []mempool.Segment) (n int) {
	for i := range data {
		n += len(data[i].Bytes)
	}
	return n
}

// enqueue numbers a message, which holds copies of or references to all that it was given.
func (s *machine) enqueue(lane int, t wire.Type, header []byte, data []mempool.Segment, size int) *outgoing {
	m := s.spareOut
	if m != nil {
		s.spareOut, s.spareOuts = m.next, s.spareOuts-1
	} else {
		m, s.spareOuts = new(outgoing), 0
	}
	m.Type, m.Flags, m.Slot, m.Detail = t, 0, 0, 0
	m.size, m.deadline, m.exposed, m.counted = size, 0, false, false
	if len(data) == 1 && len(header)+size <= len(m.small) {
		m.holdTiny(header, data[0].Bytes)
	} else {
		m.hold(header, data)
	}
	l := &s.out[lane]
	m.charge = int64(outgoingOverhead + len(header) + size)
	l.bytes += m.charge
	s.bytesOut += uint64(size)
	m.Seq = l.ring.Push(m)
	if s.log.On() {
		s.log.Trace("message queued", messageFields(t, m.Seq, len(header), len(data), size)...)
	}
	return m
}

// hold keeps copies of, or references to, the parts of a message.
func (m *outgoing) hold(header []byte, data []mempool.Segment) {
	copied := m.size
	if m.size >= copyBelow {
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

// holdTiny is hold for one segment that fits into the record, together with the header.
func (m *outgoing) holdTiny(header, data []byte) {
	split, end := len(header), len(header)+len(data)
	m.Header, m.segments[0], m.Data = m.small[:split], mempool.Segment{Bytes: m.small[split:end]}, m.segments[:1]
	if split > 0 {
		copy(m.Header, header)
	}
	copy(m.small[split:end], data)
}

func messageFields(t wire.Type, seq uint64, header, segments, size int) []zap.Field {
	return []zap.Field{
		zap.Stringer("kind", t), zap.Uint64("seq", seq),
		zap.Int("header_bytes", header), zap.Int("segments", segments), zap.Int("data_bytes", size),
	}
}

func (m *outgoing) dropData() {
	if m.counted {
		for i := range m.Data {
			if b := m.Data[i].Buffer; b != nil {
				b.Release()
			}
		}
		m.counted, m.segments = false, [3]mempool.Segment{}
	}
	m.free()
}

// void leaves a tombstone, which keeps the message's number and is answered like it.
func (l *sender) void(m *outgoing) {
	m.dropData()
	l.bytes -= m.charge - outgoingOverhead
	m.Header, m.Data, m.size, m.charge = nil, nil, 0, outgoingOverhead
	m.Flags, m.transfer = wire.FlagVoid, transfer{}
}

// acknowledge forgets every message through seq.
func (s *machine) acknowledge(l *sender, seq uint64) {
	if l.ring.First() > seq {
		return
	}
	tracing := s.log.On()
	for l.ring.First() <= seq {
		m := l.ring.Pop()
		if tracing && s.ended == nil {
			s.log.Trace("message acknowledged", zap.Stringer("kind", m.Type), zap.Uint64("seq", m.Seq))
		}
		l.bytes -= m.charge
		if m.counted || m.borrowed != nil {
			m.dropData()
		}
		if m.announced {
			m.transfer = transfer{}
		}
		if s.spareOuts < maxSpare {
			m.next, s.spareOut, s.spareOuts = s.spareOut, m, s.spareOuts+1
		}
	}
	l.stuck, l.risked = 0, false
}

// rewind starts both lanes again from the peer's position.
func (s *machine) rewind(peer *wire.Position) error {
	for lane := range s.out {
		l := &s.out[lane]
		if s.acknowledge(l, peer.Received[lane]); l.risked {
			l.stuck++
		}
		if l.stuck >= maxStuck {
			return fmt.Errorf("%w, number %d; last: %w", errStuck, l.ring.First(), s.lastFault())
		}
		l.next, l.risked = l.ring.First(), false
		l.spent, l.limit, l.wanting, l.yielding = 0, int64(peer.Credit[lane]), false, 0
		l.granted.Reset(0)
		for seq := l.next; seq <= l.ring.Last(); seq++ {
			(*l.ring.At(seq)).transfer = transfer{}
		}
	}
	s.repeatCancels()
	s.probeSent = 0
	s.checkRoom()
	return nil
}

func (s *machine) voidOutgoing() {
	for lane := range s.out {
		l := &s.out[lane]
		for seq := l.ring.First(); seq <= l.ring.Last(); seq++ {
			l.void(*l.ring.At(seq))
		}
	}
}

func (s *machine) dropOutgoing() {
	for lane := range s.out {
		s.acknowledge(&s.out[lane], s.out[lane].ring.Last())
	}
	s.spareOut = nil
}

func (s *machine) receiveGrant(f wire.Frame) error {
	l, seq := &s.out[laneOf(f)], f.Word(0)
	if seq >= l.next {
		return wire.Violation("a grant for message %d, which was not announced", seq)
	}
	// It may have been cancelled while the grant was on its way.
	if !l.ring.Has(seq) || !(*l.ring.At(seq)).announced {
		return nil
	}
	m := *l.ring.At(seq)
	if m.granted || f.Has(wire.FlagPlaced) && s.conn.link.Placer == nil {
		return wire.Violation("a bad grant for message %d", seq)
	}
	m.granted, m.placed = true, f.Has(wire.FlagPlaced)
	m.target = transport.Target{Addr: f.Word(1), Key: uint32(f.Word(2))}
	l.granted.Push(seq)
	if s.log.On() {
		s.conn.log.Trace("grant received", zap.Stringer("kind", m.Type), zap.Uint64("seq", seq), zap.Bool("placed", m.placed))
	}
	s.wake(false)
	return nil
}

func laneOf(f wire.Frame) int {
	if f.Has(wire.FlagReplies) {
		return replies
	}
	return requests
}

func laneFlag(lane int) wire.Flags { return wire.Flags(lane) * wire.FlagReplies }
