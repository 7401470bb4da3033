package lane

import (
	"fmt"
	"unsafe"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/session/internal/stripe"
)

// This file receives the data of large messages.

// An arrival is the progress of an announced message. Its chunks come in order, and none spans two segments.
type arrival struct {
	in      *engine.Incoming // nil once it is dropped
	sizes   []int
	revoked func() // made once
	progress
}

type progress struct {
	whole   bool
	awaited bool   // it has its memory, and its data is to come
	eager   bool   // that comes unasked
	decline bool   // it did, too early, and the peer has yet to be told
	settles uint32 // at its arrival
	prompt  bool

	placed, revoking bool // the peer was given target
	target           transport.Target
	pull             *stripe.Pull // nil unless it is asked for in pieces

	filled          int // of the message
	segment, offset int
}

func (l *receiver) newArrival() *arrival {
	last := len(l.spare) - 1
	if last < 0 {
		return new(arrival)
	}
	a := l.spare[last]
	l.spare, a.sizes, a.progress = l.spare[:last], a.sizes[:0], progress{}
	return a
}

// arrivalOf returns nil unless message seq, or one before it, is not whole.
func (l *receiver) arrivalOf(seq uint64) *arrival {
	if !l.pending.Has(seq) {
		return nil
	}
	return *l.pending.At(seq)
}

// finish marks a as whole, and as ready all that then is.
func (p *Pair) finish(l *receiver, a *arrival) {
	need := ackNow
	if a.in.Type == wire.TypeCall && a.in.Size <= maxLoneCall && l.held.Len() == 1 && a.in.Seq > p.acks.pressed {
		need = ackReminded
	}
	a.whole, p.acks.need = true, max(p.acks.need, need)
	for l.pending.Len() > 0 && l.arrivalOf(l.pending.First()).whole {
		a := l.pending.Pop()
		if a.in.Ready, a.in = true, nil; !a.revoking {
			l.spare = append(l.spare, a)
		}
	}
}

func (l *receiver) stopAwaiting(a *arrival) {
	if a.awaited {
		a.awaited = false
		l.awaited--
	}
}

// mayStay reports whether a lent segment can be used where it is.
func (p *Pair) mayStay(loan *mempool.Buffer) bool {
	aligned := uintptr(unsafe.Pointer(unsafe.SliceData(loan.Bytes())))%engine.PageSize == 0
	return p.conn.Link.Lender.Trusted() && (aligned || !p.x.Aligns())
}

// padding is what precedes a message's segments, so that the last starts on a page boundary.
func (p *Pair) padding(size, last int) int {
	if !p.x.Aligns() {
		return 0
	}
	return -(size - last) & (engine.PageSize - 1)
}

func (p *Pair) room(size, last int) int {
	if !p.x.Aligns() {
		return size
	}
	return max(p.padding(size, last)+size, engine.PageSize) // a smaller buffer is not aligned
}

// Land implements engine.Carrier. It puts the segments end to end in buffer, with whatever bytes they already have.
func (p *Pair) Land(in *engine.Incoming, buffer *mempool.Buffer, chosen bool) {
	if in.Room = 0; buffer == nil {
		return
	}
	l := &p.in[laneOfType(in.Type)]
	a := l.arrivalOf(in.Seq)
	announced := a != nil && !a.whole
	size := func(i int) int {
		if announced {
			return a.sizes[i]
		}
		return len(in.Data[i].Bytes)
	}
	memory := buffer.Bytes()
	if !chosen {
		memory = memory[p.padding(in.Size, size(len(in.Data)-1)):]
	}
	room := memory
	for i := range in.Data {
		n := size(i)
		copy(room, in.Data[i].Bytes)
		in.Data[i], room = mempool.Segment{Bytes: room[:n:n], Buffer: buffer}, room[n:]
	}
	if in.SetBuffer(buffer); !announced {
		in.Landed()
		return
	}
	clear(in.Sums)
	a.awaited, a.prompt = true, p.conn.Link.Eager && a.settles == p.acks.settles
	l.awaited++
	if p.watchGrants(); p.pull(l, a) {
		return
	}
	if placer := p.conn.Link.Placer; placer != nil {
		a.target, a.placed = placer.Grant(buffer, memory[:in.Size])
	}
	if !a.eager {
		l.grants = append(l.grants, in.Seq)
		p.sendControl(false)
	}
}

// Unwanted implements engine.Carrier. The peer sends no more of the message, or else its ack tells it to stop.
func (p *Pair) Unwanted(in *engine.Incoming) {
	l := &p.in[laneOfType(in.Type)]
	a := l.arrivalOf(in.Seq)
	if p.acks.need = ackNow; a == nil || a.whole {
		return
	}
	if a.placed && !a.revoking {
		p.conn.Link.Placer.Revoke(a.target, func() {})
	}
	a.placed = false
	a.stopPulling()
	l.stopAwaiting(a)
	p.finish(l, a)
}

func (p *Pair) writeGrants(b *core.Batch, lane int) {
	l, c := &p.in[lane], p.conn
	for _, seq := range l.grants {
		a, flags := l.arrivalOf(seq), laneFlag(lane)
		if a != nil && a.decline {
			a.decline = false
			c.WriteWords(b, wire.TypeGrant, flags|wire.FlagDeclined, seq, 0, 0)
			c.Log.Trace("decline sent", zap.Stringer("kind", a.in.Type), zap.Uint64("seq", seq))
			continue
		}
		if a == nil || !a.awaited { // cancelled
			continue
		}
		if a.placed {
			flags |= wire.FlagPlaced
		}
		if a.prompt {
			flags |= wire.FlagPrompt
		}
		c.WriteWords(b, wire.TypeGrant, flags, seq, a.target.Addr, uint64(a.target.Key))
		if c.Log.On() {
			c.Log.Trace("grant sent", zap.Stringer("kind", a.in.Type), zap.Uint64("seq", seq), zap.Bool("placed", a.placed))
		}
	}
	l.grants = l.grants[:0]
}

// awaiting returns the message that a chunk continues.
func (l *receiver) awaiting(f wire.Frame) (*arrival, wire.Chunk, error) {
	chunk := f.Chunk()
	a := l.arrivalOf(chunk.Seq)
	if a == nil || !a.awaited || a.pull != nil {
		return nil, chunk, wire.Violation("a chunk of message %d, which was not granted", chunk.Seq)
	}
	for a.offset == a.sizes[a.segment] {
		a.segment, a.offset = a.segment+1, 0
	}
	if chunk.Offset != uint64(a.filled) || chunk.Size == 0 || chunk.Size > uint64(a.sizes[a.segment]-a.offset) ||
		chunk.Before != a.in.Sums[a.segment] || f.Has(wire.FlagPlaced) && !a.placed {
		return nil, chunk, wire.Violation("a chunk of %d bytes at %d does not continue message %d", chunk.Size, chunk.Offset, chunk.Seq)
	}
	return a, chunk, nil
}

// Landing says where a chunk's body goes, as core.Stream's Land does.
func (p *Pair) Landing(f wire.Frame) (to mempool.Segment, verify bool, err error) {
	l := &p.in[laneOf(f)]
	if p.conn.Link.Eager && f.Has(wire.FlagUnasked) && !p.takesUnasked(l, f.Chunk().Seq) {
		return to, false, nil
	}
	a, chunk, err := l.awaiting(f)
	if err != nil {
		return to, false, err
	}
	to = a.in.Data[a.segment]
	to.Bytes = to.Bytes[a.offset:][:chunk.Size]
	to.Buffer.Retain()
	// Memory that the peer can still write is checked once it no longer can.
	return to, a.in.Checked && !a.placed, nil
}

// takesUnasked declines an eager message that has no memory when its data comes.
func (p *Pair) takesUnasked(l *receiver, seq uint64) bool {
	a := l.arrivalOf(seq)
	if a != nil && a.eager && !a.awaited && !a.whole {
		a.eager, a.decline, a.settles = false, true, a.settles-1
		l.grants = append(l.grants, seq)
		p.sendControl(false)
	}
	return a != nil && a.eager && a.awaited
}

func (p *Pair) receiveChunk(f wire.Frame) error {
	l := &p.in[laneOf(f)]
	a, chunk, err := l.awaiting(f)
	if err != nil {
		return err
	}
	a.in.Sums[a.segment] = chunk.After
	a.offset += int(chunk.Size)
	if a.filled += int(chunk.Size); a.filled < a.in.Size {
		return nil
	}
	if l.stopAwaiting(a); a.placed {
		if a.revoked == nil {
			a.revoked = p.afterRevoke(l, a)
		}
		if a.revoking = p.conn.Link.Placer.Revoke(a.target, a.revoked); a.revoking {
			return nil
		}
	}
	return p.arrived(l, a)
}

func (p *Pair) afterRevoke(l *receiver, a *arrival) func() {
	check := func() {
		if a.in == nil || a.whole { // dropped, or cancelled
			return
		}
		if err := p.arrived(l, a); err != nil {
			p.conn.Channel.Fail(err)
		}
	}
	return func() { p.session.Locked(check) }
}

func (p *Pair) arrived(l *receiver, a *arrival) error {
	in := a.in
	for i := 0; a.placed && in.Checked && i < len(in.Data); i++ {
		if wire.Checksum(0, in.Data[i].Bytes) != in.Sums[i] {
			a.revoking = true // nothing is left to abandon
			return fmt.Errorf("%w in segment %d of message %d", wire.ErrChecksum, i, in.Seq)
		}
	}
	a.placed, a.revoking = false, false
	in.Landed()
	p.finish(l, a)
	return nil
}

// A grantWatch takes back memory from a peer that was granted it and sends nothing.
type grantWatch struct {
	checkAt  core.Time
	landings uint32 // of the link, at the last check
	excused  bool   // the peer has not had all the time since then
}

func (p *Pair) watchGrants() {
	// A new grant starts the count anew only if nothing else was awaited.
	if p.in[Requests].awaited+p.in[Replies].awaited > 1 {
		return
	}
	if w := &p.grants; w.checkAt != 0 {
		w.excused = w.excused || !p.pulling()
	} else {
		*w = grantWatch{checkAt: p.cfg.Host.Now() + p.cfg.GrantTimeout, landings: p.landings()}
		p.session.Schedule()
	}
}

// GrantDeadline returns when to call CheckGrants, or 0.
func (p *Pair) GrantDeadline() core.Time { return p.grants.checkAt }

// CheckGrants fails if the connection must end. Any chunk on the link excuses the peer, since
// sessions take turns, and so does our own reader being busy.
func (p *Pair) CheckGrants(now core.Time) error {
	w := &p.grants
	if w.checkAt = 0; p.in[Requests].awaited+p.in[Replies].awaited == 0 && !p.pulling() {
		return nil
	}
	landings, reading := p.landings(), p.conn.Link.Port.Activity()%2 == 1
	if landings == w.landings && !reading && !w.excused {
		return fmt.Errorf("%w: no granted data for %v", core.ErrPeerTimeout, p.cfg.GrantTimeout)
	}
	*w = grantWatch{checkAt: now + p.cfg.GrantTimeout, landings: landings, excused: reading}
	return nil
}
