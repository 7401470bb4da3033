package session

import (
	"math"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// Output writes control frames first. Then each kind of data gets at least one frame,
// however full the batch, so that none starves.
func (c *connection) Output(b *core.Batch) (more bool) {
	s := c.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if c != s.conn {
		return false
	}
	if s.controlDue {
		c.writeControl(b)
	}
	for lane := replies; lane >= requests; lane-- {
		l := &s.out[lane]
		if l.next <= l.ring.Last() && c.writeHeads(b, lane) {
			more = true
		}
		if l.granted.Len() > 0 && c.writeChunks(b, lane) {
			more = true
		}
	}
	if s.remoteMemory != nil && c.writeRemote(b) {
		more = true
	}
	s.checkRoom()
	c.queued = more
	return more
}

func (c *connection) writeWords(b *core.Batch, t wire.Type, flags wire.Flags, words ...uint64) {
	b.Frames = wire.Prefix{Type: t, Flags: flags, Channel: c.ch.ID()}.AppendWords(b.Frames, 0, c.link.Checksums, words...)
}

// sendControl has the next turn write whatever control frames are due.
func (s *machine) sendControl(direct bool) {
	s.controlDue = true
	s.wake(direct)
}

func (c *connection) writeControl(b *core.Batch) {
	s := c.s
	s.controlDue = false
	if s.ackDue {
		c.writeAck(b)
	}
	for lane := range s.in {
		c.writeGrants(b, lane)
		if l := &s.out[lane]; l.yielding > 0 {
			c.writeWords(b, wire.TypeYield, laneFlag(lane), uint64(l.yielding))
			l.yielding = 0
		}
	}
	for _, cancel := range s.cancels {
		c.log.Trace("cancel sent", zap.Uint64("seq", cancel.seq))
		c.writeWords(b, wire.TypeCancel, cancel.flags, cancel.seq)
	}
	s.cancels = s.cancels[:0]
	c.writeProbe(b)
}

// writeHeads may overdraw the window by one message, so that any window admits any message.
func (c *connection) writeHeads(b *core.Batch, lane int) (more bool) {
	s, l := c.s, &c.s.out[lane]
	channel, link, tracing := c.ch.ID(), c.link, s.log.On()
	var now core.Time
	for first := true; l.next <= l.ring.Last(); first = false {
		if l.spent >= l.limit {
			if !l.wanting {
				l.wanting = true
				c.writeWords(b, wire.TypeWant, laneFlag(lane))
			}
			return false
		}
		if !first && b.Full() {
			return true
		}
		m := *l.ring.At(l.next)
		if m.Flags &^= wire.FlagAnnounced | wire.FlagLent; m.size > link.MaxBody {
			c.offer(b, m)
		}
		if m.deadline != 0 {
			if now == 0 {
				now = s.cfg.Host.Now()
			}
			m.Detail = millisecondsLeft(m.deadline - now)
		}
		start := len(b.Frames)
		b.Frames = wire.AppendMessage(b.Frames, &m.Message, channel, link.Checksums)
		l.spent += wire.Cost(len(b.Frames)-start, len(m.Data))
		if !m.announced {
			m.exposed, l.risked = true, true
		}
		if tracing {
			c.log.Trace("message sent", append(messageFields(m.Type, m.Seq, len(m.Header), len(m.Data), m.size),
				zap.Bool("announced", m.announced), zap.Bool("replay", m.Seq <= l.highest))...)
		}
		l.highest = max(l.highest, l.next)
		l.next++
	}
	// Only an ack makes room in the queue now, and the peer may be saving it for later.
	if l.bytes >= s.cfg.SendQueueBytes {
		c.writeWords(b, wire.TypeProbe, 0, 0)
	}
	return false
}

// millisecondsLeft rounds up, so that the handler's deadline never precedes the caller's.
func millisecondsLeft(d time.Duration) uint32 {
	if ms := d/time.Millisecond + 1; ms <= math.MaxUint32 {
		return uint32(max(ms, 1))
	}
	return 0
}

// offer decides how a large message travels: lent if it can be, and otherwise announced.
func (c *connection) offer(b *core.Batch, m *outgoing) {
	last := m.Data[len(m.Data)-1]
	if lender := c.link.Lender; lender != nil && last.Buffer != nil && m.size-len(last.Bytes) <= c.link.MaxBody {
		var ok bool
		if m.Loan, ok = lender.Lend(last.Buffer, last.Bytes); ok {
			m.Flags |= wire.FlagLent
			b.Charge(len(last.Bytes))
			return
		}
	}
	m.Flags |= wire.FlagAnnounced
	m.announced = true
}

func (c *connection) writeChunks(b *core.Batch, lane int) (more bool) {
	l := &c.s.out[lane]
	for first := true; l.granted.Len() > 0; {
		seq := *l.granted.At(l.granted.First())
		if !l.ring.Has(seq) || !(*l.ring.At(seq)).granted { // cancelled
			l.granted.Pop()
			continue
		}
		if !first && b.Full() {
			return true
		}
		m := *l.ring.At(seq)
		first, l.risked = false, true
		if c.writeChunk(b, lane, m); m.sent == m.size {
			m.exposed = true
			l.granted.Pop()
		}
	}
	return false
}

func (c *connection) writeChunk(b *core.Batch, lane int, m *outgoing) {
	for m.offset == len(m.Data[m.segment].Bytes) {
		m.segment, m.offset, m.sum = m.segment+1, 0, 0
	}
	whole := m.Data[m.segment]
	piece := mempool.Segment{Bytes: whole.Bytes[m.offset:], Buffer: whole.Buffer}
	piece.Bytes = piece.Bytes[:min(len(piece.Bytes), c.s.cfg.ChunkSize)]
	chunk := wire.Chunk{Seq: m.Seq, Offset: uint64(m.sent), Size: uint64(len(piece.Bytes)), Before: m.sum}
	if c.link.Checksums {
		m.sum = wire.Checksum(m.sum, piece.Bytes)
	}
	chunk.After = m.sum
	flags := laneFlag(lane)
	placed := m.placed && piece.Buffer != nil && c.link.Placer.CanPlace(piece.Buffer)
	if placed {
		// The head follows placed data, and so says that it has arrived.
		b.Refer(piece, true, transport.Target{Addr: m.target.Addr + chunk.Offset, Key: m.target.Key})
		flags |= wire.FlagPlaced
	}
	b.Frames = chunk.Append(b.Frames, flags, c.ch.ID(), c.link.Checksums)
	switch {
	case placed:
	case piece.Buffer != nil:
		b.Refer(piece, false, transport.Target{})
	default:
		b.Frames = append(b.Frames, piece.Bytes...)
	}
	m.sent += len(piece.Bytes)
	m.offset += len(piece.Bytes)
}
