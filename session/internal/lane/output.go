package lane

import (
	"math"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/wire"
)

// Output writes control frames first. Then each kind of data gets at least one frame,
// however full the batch, so that none starves. beside writes what shares the connection.
func (p *Pair) Output(b *core.Batch, beside func(*core.Batch) bool) (more bool) {
	p.Touch()
	if p.acks.controlDue {
		p.writeControl(b)
	}
	for lane := Replies; lane >= Requests; lane-- {
		l := &p.out[lane]
		if (l.next <= l.ring.Last() || lane == Requests && (l.ahead > 0 || p.x.Out.Holds())) && p.writeHeads(b, lane) {
			more = true
		}
		if l.due.Len() > 0 && p.writeChunks(b, lane) {
			more = true
		}
	}
	if beside != nil && beside(b) {
		more = true
	}
	if p.probeDue() {
		p.acks.probeSent = p.x.Out.FlushMark()
		p.conn.WriteWords(b, wire.TypeProbe, 0, p.acks.probeSent)
	}
	p.x.Out.Serve()
	p.traceWaits()
	p.queued = more
	return more
}

// sendControl has the next turn write whatever control frames are due.
func (p *Pair) sendControl(direct bool) {
	p.acks.controlDue = true
	p.Wake(direct)
}

func (p *Pair) writeControl(b *core.Batch) {
	c := p.conn
	if p.acks.controlDue = false; p.acks.want == ackNow || p.acks.rides {
		p.writeAck(b)
	}
	for lane := range p.in {
		p.writeGrants(b, lane)
		if l := &p.out[lane]; l.yielding > 0 {
			c.WriteWords(b, wire.TypeYield, laneFlag(lane), uint64(l.yielding))
			l.yielding = 0
		}
	}
	for _, cancel := range p.acks.cancels {
		c.Log.Trace("cancel sent", zap.Uint64("seq", cancel.seq))
		c.WriteWords(b, wire.TypeCancel, cancel.flags, cancel.seq)
	}
	p.acks.cancels = p.acks.cancels[:0]
}

// writeHeads may overdraw the window by one message, so that any window admits any message.
// A request gets its number only here, when it can go.
func (p *Pair) writeHeads(b *core.Batch, lane int) (more bool) {
	l, c := &p.out[lane], p.conn
	channel, link, tracing := c.Channel.ID(), c.Link, p.log.On()
	var now core.Time
	first := true
	for ; ; first = false {
		if !tracing && l.next <= l.ring.Last() && l.writeSimple(b, c, p.cfg.Host, &now) {
			first = false
		}
		var queued *engine.Outgoing
		if l.next > l.ring.Last() {
			if l.ahead = 0; lane == Requests && p.x.Out.Holds() {
				queued = p.nextQueued()
			}
			if queued == nil {
				break
			}
		}
		if l.spent >= l.limit {
			if !l.wanting {
				l.wanting = true
				c.WriteWords(b, wire.TypeWant, laneFlag(lane))
			}
			break
		}
		if !first && b.Full() {
			return true
		}
		if queued != nil {
			p.take(queued)
		}
		m := l.message(l.next)
		if m.Flags &^= wire.FlagAnnounced | wire.FlagLent | wire.FlagEager; m.Size > link.MaxBody {
			p.offer(b, l, m)
		}
		if m.Flags&wire.FlagMetadata != 0 && !link.Metadata {
			m.DropMetadata()
		}
		if m.Deadline != 0 {
			m.Detail = millisecondsLeft(m.Deadline, p.cfg.Host, &now)
		}
		start := len(b.Frames)
		b.Frames = wire.AppendMessage(b.Frames, &m.Message, channel, link.Checksums)
		l.spent += wire.Cost(len(b.Frames)-start, len(m.Data))
		if m.Flags&wire.FlagAnnounced == 0 {
			m.Exposed, l.risked = true, true
		}
		if tracing {
			c.Log.Trace("message sent", append(messageFields(m.Type, m.Seq, len(m.Header), len(m.Data), m.Size),
				zap.Bool("announced", m.Flags&wire.FlagAnnounced != 0), zap.Bool("eager", m.Flags&wire.FlagEager != 0), zap.Bool("replay", m.Seq <= l.highest))...)
		}
		l.highest = max(l.highest, l.next)
		l.next++
	}
	// Only an ack makes room now, and the peer may be saving it for later.
	if !first && p.x.Out.NeedsAck(lane == Replies) {
		c.WriteWords(b, wire.TypeProbe, 0, 0)
	}
	return false
}

// writeSimple is the common case of writeHeads: simple messages that have their numbers. There must be one to write.
func (l *sender) writeSimple(b *core.Batch, c *core.Outlet, host core.Host, now *core.Time) (wrote bool) {
	if b.Full() {
		return false
	}
	frames, channel, maxBody := b.Frames, c.Channel.ID(), c.Link.MaxBody
	for _, m := range l.ring.Run(l.next, l.ring.Last()) {
		if l.spent >= l.limit || len(frames) >= core.BatchBytes || m.Size > maxBody || !m.IsSimple() {
			break
		}
		if m.Deadline != 0 {
			m.Detail = millisecondsLeft(m.Deadline, host, now)
		}
		l.next++
		l.spent, m.Exposed = l.spent+m.Cost(), true
		frames = wire.AppendSimple(frames, &m.Message, channel)
	}
	if len(frames) == len(b.Frames) {
		return false
	}
	if c.Link.Checksums {
		wire.SumSimple(frames[len(b.Frames):])
	}
	b.Frames, l.risked, l.highest = frames, true, max(l.highest, l.next-1)
	return true
}

// millisecondsLeft rounds up, so that the handler's deadline never precedes the caller's.
// It reads the clock unless now is set.
func millisecondsLeft(deadline core.Time, host core.Host, now *core.Time) uint32 {
	if *now == 0 {
		*now = host.Now()
	}
	if ms := (deadline-*now)/time.Millisecond + 1; ms <= math.MaxUint32 {
		return uint32(max(ms, 1))
	}
	return 0
}
