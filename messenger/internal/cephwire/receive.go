package cephwire

import (
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	frames "github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger/internal/wire"
)

const (
	// maxControlFrame is far above any control frame that can follow the handshake.
	maxControlFrame = 1024
	// Frames up to maxInPlace are handed on from the read buffer. A larger one gets a buffer
	// of its own, placed so that its data starts on a page boundary.
	maxInPlace = 32 << 10
)

// A parser turns a link's bytes into messages. It pauses while the inbox is congested, or has
// no memory for a large message: that is msgr2's only flow control.
type parser struct {
	link    *link
	partial []byte // the start of a frame
	plain   []byte // a small compressed frame, expanded
	opened  bool   // the link's frame has its head
	failed  bool
	bulk    bool // the last frame was large, so the next probably is

	// The large message that is arriving.
	large  *engine.Incoming
	lead   int
	memory atomic.Pointer[mempool.Buffer] // from Land, with a reference, until it is picked up
	buffer *mempool.Buffer
	unread []byte // of buffer

	// The exchange's lock guards these.
	paused, gone bool
}

func (p *parser) next() (direct []byte, limit int) {
	if p.pickUp(); p.bulk {
		return p.unread, pageSize
	}
	return nil, math.MaxInt
}

func (p *parser) pickUp() {
	if p.large == nil || p.buffer != nil {
		return
	}
	if p.buffer = p.memory.Swap(nil); p.buffer != nil && !p.link.frame.compressed {
		raw := p.buffer.Bytes()[p.lead:]
		p.unread, p.partial = raw[copy(raw, p.partial):], p.partial[:0]
	}
}

func (p *parser) stopped() {
	p.link.lock()
	p.gone = true
	p.link.session.x.Unlock()
	if p.pickUp(); p.buffer != nil {
		p.buffer.Release()
	}
}

func (p *parser) input(direct int, data []byte, turn *core.Turn) (used int) {
	l, x := p.link, p.link.session.x
	defer x.UnlockAndFlush()
	if !l.lock() || p.failed {
		return len(data)
	}
	p.unread = p.unread[direct:]
	rest, err := p.consume(data, turn, x.In.Begin(turn))
	if err != nil {
		p.failed, rest = true, nil
		l.Fail(err)
	}
	if turn.Paused {
		p.paused = true
	}
	turn.Park = p.bulk // Ceph sends large messages with such gaps that a spin doubles their cost
	return len(data) - len(rest)
}

func (p *parser) consume(data []byte, turn *core.Turn, inPlace bool) (rest []byte, err error) {
	for l := p.link; err == nil && !turn.Yield && !turn.Paused && l.session.link == l; {
		if p.large != nil {
			if p.pickUp(); p.buffer == nil {
				turn.Paused = true
				break
			}
			n := copy(p.unread, data)
			if p.unread, data = p.unread[n:], data[n:]; len(p.unread) > 0 {
				break
			}
			err = p.finishLarge(turn)
			continue
		}
		need, raw := p.need(data), data
		if len(p.partial) > 0 || len(data) < need {
			n := min(max(need-len(p.partial), 0), len(data))
			if p.partial, data = append(p.partial, data[:n]...), data[n:]; len(p.partial) < need {
				break
			}
			raw = p.partial
		}
		var used bool
		if used, err = p.step(raw[:need], turn, inPlace && len(p.partial) == 0); used && len(p.partial) == 0 {
			data = data[need:]
		} else if used {
			p.partial = p.partial[:0]
		}
		if used && p.large != nil && !l.frame.compressed {
			p.partial = append(p.partial, raw[:need]...)
		} else if used && cap(p.partial) > 4*maxInPlace { // only a compressed frame makes it so large
			p.partial = nil
		}
	}
	return data, err
}

// need returns how much of the frame the next step looks at.
func (p *parser) need(data []byte) int {
	switch l := p.link; {
	case !p.opened && len(p.partial) > 0:
		return l.rx.headSize(p.partial)
	case !p.opened:
		return l.rx.headSize(data)
	case l.frame.size > maxInPlace && !l.frame.compressed:
		return max(l.rx.headSize(nil), preambleSize+headerSize)
	default:
		return l.frame.size
	}
}

// step reports whether it has used raw, which otherwise is looked at again.
func (p *parser) step(raw []byte, turn *core.Turn, inPlace bool) (used bool, err error) {
	l, f := p.link, &p.link.frame
	switch {
	case !p.opened:
		if p.opened, err = true, l.openHead(raw); err == nil {
			err = p.check(f)
		}
		return false, err
	case f.tag == tagMessage && l.session.x.In.Congested(l.session.wire.window):
		turn.Paused = true
		return false, nil
	case f.compressed:
		return true, p.receiveCompressed(raw, turn)
	case f.size > maxInPlace:
		p.startLarge(p.peekTid(raw))
		turn.Yield = true // it must have its memory before more is read
		return true, nil
	}
	if err = l.rx.openBody(f, raw); err == nil {
		p.finishSmall(turn, inPlace)
	}
	return true, err
}

func (p *parser) finishSmall(turn *core.Turn, inPlace bool) {
	p.opened, p.bulk = false, false
	switch f := &p.link.frame; {
	case f.aborted:
	case f.tag != tagMessage:
		p.link.receiveControl(f.tag, le.Uint64(f.segment[0]))
	default:
		p.receiveSmall(turn, inPlace)
	}
}

// receiveCompressed takes a whole frame, and unlocks while it measures that. Its plain size then
// decides, as for any other, whether it is refused or must wait for memory.
func (p *parser) receiveCompressed(raw []byte, turn *core.Turn) error {
	l, f := p.link, &p.link.frame
	l.session.x.UnlockAndFlush()
	err := l.rx.openBody(f, raw)
	if err == nil && !f.aborted {
		err = f.measure(l.method, headerSize+int(l.session.wire.maxMessage))
	}
	if !l.lock() || err != nil {
		return err
	}
	if f.aborted {
		p.opened = false
		return nil
	}
	if err := p.checkPlain(f); err != nil {
		return err
	}
	if f.size > maxInPlace {
		var header [headerSize]byte
		if err := l.method.Expand(header[:], f.segment[segHeader]); err != nil {
			return protocolError("a compressed header: %w", err)
		}
		p.startLarge(le.Uint64(header[8:]))
		p.bulk = false
		return nil
	}
	p.plain = slices.Grow(p.plain[:0], f.size)[:f.size]
	if err = f.expand(l.method, p.plain); err == nil {
		p.finishSmall(turn, false)
	}
	return err
}

func (p *parser) check(f *frame) error {
	if !f.compressed {
		return p.checkPlain(f)
	}
	// Ceph keeps a result that has grown, which snappy's does by at most a sixth.
	if limit := p.link.session.wire.maxMessage; int64(f.size) > limit+limit/6+maxControlFrame {
		return fmt.Errorf("%w: the peer sends %d compressed bytes, and the most is %d", wire.ErrTooLarge, f.size, limit)
	}
	return nil
}

func (p *parser) checkPlain(f *frame) error {
	switch limit := p.link.session.wire.maxMessage; {
	case f.tag != tagMessage:
		if f.size > maxControlFrame || f.length[0] < 8 || f.tag != tagAck && f.tag != tagKeepalive && f.tag != tagKeepaliveAck {
			return protocolError("unexpected %v of %d bytes", f.tag, f.size)
		}
	case f.length[segHeader] != headerSize:
		return protocolError("a message header of %d bytes", f.length[segHeader])
	case int64(f.payload()) > limit:
		return fmt.Errorf("%w: the peer sends %d bytes, and the most is %d", wire.ErrTooLarge, f.payload(), limit)
	}
	return nil
}

func (l *link) receiveControl(t tag, value uint64) {
	switch s := l.session; {
	case t == tagAck:
		l.noteAck(value)
	case t == tagKeepalive:
		l.echoDue, l.echo = true, value
		s.Wake(false)
	case l.ping != 0 && value == l.ping:
		l.ping = 0
		s.x.Out.Pong()
	}
}

// noteAck believes no ack for a message that was not sent.
func (l *link) noteAck(seq uint64) { l.session.acknowledge(min(seq, l.sent)) }

func (p *parser) newIncoming(cost int) *engine.Incoming {
	s := p.link.session
	in := s.x.In.New(s)
	in.Type, in.Size, in.Cost = frames.TypeSend, p.link.frame.payload(), frames.Cost(cost, 0)
	in.Header = nil
	s.held.Push(&in.Held, in)
	return in
}

func (p *parser) receiveSmall(turn *core.Turn, inPlace bool) {
	in := p.newIncoming(p.link.frame.size)
	if !p.fill(in, nil, turn) {
		in.Discard()
		return
	}
	if !inPlace {
		in.MoveOut()
	}
	p.link.session.x.In.Arrive(in)
}

// peekTid looks ahead at the header, to let an answer pass the throttle that its caller may be filling.
func (p *parser) peekTid(start []byte) uint64 {
	switch l := p.link; {
	case l.v1:
		return le.Uint64(start[1+8:])
	case l.secure && !l.rev1: // it is still encrypted
		return 0
	}
	return le.Uint64(start[preambleSize+8:])
}

func (p *parser) startLarge(tid uint64) {
	l, f := p.link, &p.link.frame
	in := p.newIncoming(0)
	in.MoveOut()
	in.Seq, in.Tid = l.session.received+1, tid
	if p.lead = 0; f.length[segData] > 0 {
		p.lead = -f.offset[segData] & (pageSize - 1)
	}
	in.Large, in.Room, p.large, p.bulk = true, p.lead+f.size, in, true
	l.session.x.In.Arrive(in)
}

// finishLarge unlocks while it checks the message.
func (p *parser) finishLarge(turn *core.Turn) error {
	l, in, buffer := p.link, p.large, p.buffer
	defer buffer.Release()
	p.large, p.buffer, p.unread, p.opened = nil, nil, nil, false
	l.session.x.UnlockAndFlush()
	var err error
	if raw := buffer.Bytes()[p.lead:]; l.frame.compressed {
		err = l.frame.expand(l.method, raw)
	} else {
		err = l.rx.openBody(&l.frame, raw)
	}
	if !l.lock() || err != nil {
		return err
	}
	if in.Landed(); l.frame.aborted || !p.fill(in, buffer, turn) {
		in.Ready = true
		in.Cancel(nil)
	}
	return nil
}

// fill gives in what the frame has, and reports whether it is new. A gap in the numbers is no
// error: Ceph leaves one for an aborted frame, and after a partial reset.
func (p *parser) fill(in *engine.Incoming, buffer *mempool.Buffer, turn *core.Turn) (fresh bool) {
	l, s, f := p.link, p.link.session, &p.link.frame
	h, seq, ack := parseHeader((*[headerSize]byte)(f.segment[segHeader]))
	if l.log.On() {
		l.traceMessage("message received", h, seq, in.Size, ack)
	}
	if l.noteAck(ack); seq <= s.received {
		return false
	}
	var has wire.Parts
	for i, part := range [...]wire.Parts{wire.HasFront, wire.HasMiddle, 0} {
		if segment := f.segment[segFront+i]; len(segment) > 0 {
			has |= part
			in.Data, in.Sums = append(in.Data, mempool.Segment{Bytes: segment, Buffer: buffer}), append(in.Sums, f.crc[segFront+i])
		}
	}
	h.Put((*[wire.HeaderSize]byte)(in.OwnHeader(wire.HeaderSize)), wire.KindMessage, has)
	in.Checked = f.checked
	in.Seq, in.Tid, in.Priority, in.Ready, s.received = seq, h.Tid, h.Priority, true, seq
	l.noteReceived(buffer == nil && h.Tid != 0 && s.x.Out.Awaits(h.Tid))
	turn.Messages++
	return true
}
