package engine

import (
	"errors"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/mempool"
)

// A Draft is a message whose encoding depends on the peer's features. The outbox keeps it
// until the message is taken, in case that is for another peer than it was encoded for.
type Draft interface {
	// Encode runs without the lock, and the others with it.
	Encode(features uint64) (header []byte, data []mempool.Segment, err error)
	Size() int64
	Retain()
	Release()
}

// Unencoded is the Op.Features of a draft that was encoded for nobody yet. No peer has them all.
const Unencoded = ^uint64(0)

// ErrStaleDraft says that the outbox is open for other features than an Op's.
var ErrStaleDraft = errors.New("the message was encoded for another peer")

func (m *Outgoing) setDraft(op *Op) {
	op.Draft.Retain()
	m.draft, m.features, m.charge = op.Draft, op.Features, m.charge+op.Draft.Size()
}

func (o *Outbox) stale(features uint64) *Outgoing {
	for m := range o.queue.all() {
		if m.draft != nil && m.features != features {
			return m
		}
	}
	return nil
}

// Revise encodes every queued draft for these features. It takes the lock, and runs the application's code.
func (o *Outbox) Revise(features uint64) {
	x := o.x
	x.mu.Lock()
	o.open = o.open && o.features == features
	for m := o.stale(features); m != nil; m = o.stale(features) {
		draft, arrival := m.draft, m.arrival
		draft.Retain()
		x.UnlockAndFlush()
		header, data, err := draft.Encode(features)
		b := body{header: header, data: data}
		if err == nil && !b.measure() {
			err = b.fault()
		}
		var g *gathered
		if err == nil && b.plain > x.shared.Small {
			g = gather(data, x.shared.memory.ForRequest(b.plain))
			data = g.data
		}
		x.mu.Lock()
		if m.node.Listed() && m.arrival == arrival { // it was not cancelled meanwhile
			o.rewrite(m, header, data, b.size, err)
			m.features = features
		}
		if draft.Release(); g != nil {
			g.release()
		}
	}
	x.Progress()
	x.UnlockAndFlush()
}

func (o *Outbox) rewrite(m *Outgoing, header []byte, data []mempool.Segment, size int, err error) {
	if limit := o.x.shared.MaxMessage; err == nil && int64(size) > limit {
		err = core.TooLarge(size, limit)
	}
	if err != nil {
		o.refuse(m, err)
		return
	}
	o.x.discharge(m)
	m.Size, m.charge = size, int64(recordSize+len(header)+size)+m.draft.Size()
	m.hold(header, data)
	o.room.used[m.class].bytes += m.charge
}
