package lane

import (
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/session/internal/stripe"
)

// In a session that stripes, the receiver of an announced message may ask for it piece by piece,
// in place of granting it. The sender only has to refrain from sending it eagerly.

// spreads reports whether the next large message is better left for the peer to ask for.
func (p *Pair) spreads(l *sender, size int) bool {
	set := p.session.Stripes()
	return set != nil && set.Pays(l.pending+l.spread+int64(size))
}

// pull asks for an announced message that has its memory, and reports whether it did.
func (p *Pair) pull(l *receiver, a *arrival) bool {
	in, set := a.in, p.session.Stripes()
	if set == nil || a.eager || !set.Takes(in.Size) {
		return false
	}
	a.pull = &stripe.Pull{Source: wire.Source(laneOfType(in.Type)), Seq: in.Seq, Prompt: a.prompt, Arrived: func() {
		l.stopAwaiting(a)
		in.Landed()
		p.finish(l, a)
	}}
	if in.Checked {
		a.pull.Sums = in.Sums
	}
	set.Pull(a.pull, in.Data)
	return true
}

func (a *arrival) stopPulling() {
	if a.pull != nil {
		a.pull.Drop()
	}
}

// Serve returns the piece of a message that the peer asks for; none, if it was cancelled or acknowledged.
func (p *Pair) Serve(ask *wire.Ask) (mempool.Segment, error) {
	l := &p.out[ask.Source]
	if ask.Seq >= l.next {
		return mempool.Segment{}, wire.Violation("an ask for message %d, which was not announced", ask.Seq)
	}
	t, offset := l.transferOf(ask.Seq), ask.Offset
	if t == nil {
		return mempool.Segment{}, nil
	}
	if !t.pulled && !t.spread && ask.Flags&wire.FlagPrompt != 0 {
		l.promptly(int64(t.m.Size))
	}
	// Which piece is the last, only the peer knows.
	t.pulled, t.m.Exposed, l.risked = true, true, true
	for _, segment := range t.m.Data {
		size := uint64(len(segment.Bytes))
		if offset < size && ask.Size <= size-offset {
			segment.Bytes = segment.Bytes[offset:][:ask.Size]
			return segment, nil
		} else if offset < size {
			break
		}
		offset -= size
	}
	return mempool.Segment{}, wire.Violation("an ask for %d bytes at %d, which lie in no segment of message %d", ask.Size, ask.Offset, ask.Seq)
}

func (l *sender) oldestIsPulled() bool {
	t := l.transferOf(l.ring.First())
	return t != nil && t.pulled
}

// pulling reports whether the connection in use owes pieces. They hold memory even after their
// message is cancelled, and unlike a stripe's they have no watch of their own.
func (p *Pair) pulling() bool {
	set := p.session.Stripes()
	return set != nil && set.PullsInUse()
}

// landings changes whenever granted data gets on, on any connection.
func (p *Pair) landings() uint32 {
	if set := p.session.Stripes(); set != nil {
		return p.conn.Channel.Landings() + set.Progress()
	}
	return p.conn.Channel.Landings()
}
