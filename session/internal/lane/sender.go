package lane

import (
	"errors"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/prefetch"
	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/wire"
)

// maxStuck is how many connections in a row may fail to get one message through.
const maxStuck = 100

// ErrStuck ends a session that resumes again and again without getting one message through.
var ErrStuck = errors.New("the link keeps failing at the same message")

// A sender is the sending half of a lane. Heads go out in order of their numbers; the
// data of large messages follows as it is granted, or at once if it is eager.
type sender struct {
	ring    ring.Ring[*engine.Outgoing] // numbered, and not yet acknowledged
	next    uint64                      // the next head for this connection
	highest uint64                      // the highest head sent on any

	// The peer's window, on this connection.
	spent, limit, standing int64
	wanting                bool // the peer knows that we wait for credit
	yielding               int64
	ahead                  int64 // the cost of what was offered, and is not yet written
	transfers

	risked bool // data went out on this connection
	stuck  int
}

func (l *sender) message(seq uint64) *engine.Outgoing { return *l.ring.At(seq) }

func (l *sender) rewind(credit int64, eager, warm bool) {
	l.next, l.risked = l.ring.First(), false
	l.spent, l.limit, l.yielding, l.ahead = 0, credit, 0, maxAhead
	l.endTransfers()
	l.restart(eager, warm)
}

func (l *sender) shrink() {
	if l.transfers.shrink(); l.ring.Len() == 0 {
		l.ring.Reset(l.ring.Last())
	}
}

func messageFields(t wire.Type, seq uint64, header, segments, size int) []zap.Field {
	return []zap.Field{
		zap.Stringer("kind", t), zap.Uint64("seq", seq),
		zap.Int("header_bytes", header), zap.Int("segments", segments), zap.Int("data_bytes", size),
	}
}

func (p *Pair) number(l *sender, m *engine.Outgoing) uint64 {
	l.ring.Reserve()
	m.Seq = l.ring.Put(m)
	p.Traffic.MessagesOut++
	if p.Traffic.BytesOut += uint64(m.Size); p.log.On() {
		p.traceQueued(m)
	}
	return m.Seq
}

func (p *Pair) traceQueued(m *engine.Outgoing) {
	p.log.Trace("message queued", messageFields(m.Type, m.Seq, len(m.Header), len(m.Data), m.Size)...)
}

func (p *Pair) nextQueued() *engine.Outgoing {
	if p.sealed || !p.attached {
		return nil
	}
	return p.x.Out.Next()
}

func (p *Pair) take(m *engine.Outgoing) { p.x.Out.Take(m, p.number(&p.out[Requests], m)) }

// maxAhead bounds what is numbered before it is written. An urgent message cannot pass that.
const maxAhead = 256 << 10

// Offer implements engine.Carrier.
func (p *Pair) Offer(m *engine.Outgoing) (seq uint64, port core.Port) {
	l := &p.out[Requests]
	if l.ahead == 0 {
		prefetch.All(p)
	}
	if p.sealed || p.conn == nil || m.Size > p.conn.Link.MaxBody || l.ahead >= min(maxAhead, l.limit-l.spent) {
		return 0, nil
	}
	l.ahead += m.Cost()
	if seq = p.number(l, m); p.queued {
		return seq, nil
	}
	return seq, p.Lend()
}

// Reply implements engine.Carrier.
func (p *Pair) Reply(m *engine.Outgoing, direct bool) {
	if p.number(&p.out[Replies], m); !p.queued {
		p.Wake(direct)
	}
	if (p.acks.probed != 0 || p.closing) && !p.settling { // somebody waits to hear that it is handled
		p.settling = true
		p.cfg.Host.Go(p.settleLater)
	}
}

func (p *Pair) settleLater() { p.session.Locked(func() { p.settling = false }) }

// Wake implements engine.Carrier.
func (p *Pair) Wake(direct bool) {
	if port := p.Lend(); port != nil {
		p.x.Write(port, direct)
	}
}

// Lend implements engine.Carrier.
func (p *Pair) Lend() core.Port {
	if p.conn == nil {
		p.traceWaits()
		return nil
	}
	if p.queued {
		return nil
	}
	p.queued = true
	p.conn.Channel.Wake()
	return p.conn.Link.Port
}

// acknowledge forgets every message through seq.
func (p *Pair) acknowledge(l *sender, seq uint64) {
	if l.ring.First() > seq {
		return
	}
	l.delivered(seq)
	for l.ring.First() <= seq {
		messages := l.ring.Run(l.ring.First(), seq)
		if p.log.On() {
			for _, m := range messages {
				p.log.Trace("message acknowledged", zap.Stringer("kind", m.Type), zap.Uint64("seq", m.Seq))
			}
		}
		l.ring.Drop(len(messages))
		p.x.Out.Acknowledge(messages...)
	}
	l.stuck, l.risked = 0, false
}

// Exposed implements engine.Carrier. Only the ring can hold a message that never went out whole.
func (p *Pair) Exposed(seq uint64) bool {
	l := &p.out[Requests]
	return !l.ring.Has(seq) || l.message(seq).Exposed
}

// Withdraw implements engine.Carrier.
func (p *Pair) Withdraw(seq uint64, expired bool) {
	if l := &p.out[Requests]; l.ring.Has(seq) {
		l.endTransfer(seq)
		p.x.Out.Void(l.message(seq))
	}
	p.cancel(seq, expired)
}

type cancellation struct {
	seq   uint64
	flags wire.Flags
}

// cancel tells the peer to drop a request, if it has heard of it.
func (p *Pair) cancel(seq uint64, expired bool) {
	if p.conn == nil || seq >= p.out[Requests].next {
		return
	}
	var flags wire.Flags
	if expired {
		flags = wire.FlagFailed
	}
	p.acks.cancels = append(p.acks.cancels, cancellation{seq, flags})
	p.sendControl(true)
}
