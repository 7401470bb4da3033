package rdma

import (
	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/verbs"
)

// reservedSends are the places of the stream's send queue that are kept for a control or
// ready packet, and for Close.
const reservedSends = 2

// An outbox packs the stream into packets, and stages them under link credits.
type outbox struct {
	queue      *sendQueue
	credits    *linkCredits
	pool       *slotPool
	extra      *budget.Budget // pays for slots beyond own
	packetSize int
	inline     int

	own       slot // never lent, so that other links cannot stall this one
	ownBusy   bool
	control   controlBuffer
	draft     slot            // the packet that is being filled, up to its length
	announces bool            // draft does
	sent      ring.Ring[slot] // until their completion
	inlined   []slot          // until their post
	wanted    byte            // the side connections to ask for
	gave      bool            // a staged packet gives link credits, or says that a receive is free again
}

// controlBuffer is the end of the own slot, which no data packet reaches.
type controlBuffer struct{ busy bool }

func (c *controlBuffer) retire() { c.busy = false }

// write adds a prefix of p to the stream. The last packet stays a draft until seal.
func (o *outbox) write(p []byte) (n int) {
	for n < len(p) && (len(o.draft.Bytes) > 0 || o.begin()) {
		used := len(o.draft.Bytes)
		copied := copy(o.draft.Bytes[used:o.packetSize], p[n:])
		o.draft.Bytes, n = o.draft.Bytes[:used+copied], n+copied
		if used+copied == o.packetSize {
			o.seal()
		}
	}
	return n
}

// announce starts a packet with a.
func (o *outbox) announce(a announcement) bool {
	o.seal()
	if o.announces = o.begin(); o.announces {
		o.draft.Bytes = a.append(o.draft.Bytes)
	}
	return o.announces
}

func (o *outbox) begin() bool {
	if o.queue.room() <= reservedSends || !o.credits.maySend() {
		return false
	}
	s := o.own
	if o.ownBusy {
		if !o.extra.TryAcquire(slotSize) {
			return false
		}
		var err error
		if s, err = o.pool.take(false); err != nil {
			o.extra.Release(slotSize)
			return false
		}
	}
	o.ownBusy, o.draft = true, slot{Bytes: s.Bytes[:headerSize], Key: s.Key}
	return true
}

// seal asks for no completion of an inline packet, which would only wake a parked reader.
func (o *outbox) seal() {
	if len(o.draft.Bytes) == 0 {
		return
	}
	head := o.credits.send(false)
	if head.wanted = o.wanted; o.announces {
		head.flags |= flagAnnouncement
	}
	if len(o.draft.Bytes) <= o.inline {
		o.inlined = append(o.inlined, o.draft)
		o.stage(head, o.draft, nil)
	} else {
		o.sent.Push(o.draft)
		o.stage(head, o.draft, o)
	}
	o.draft, o.announces, o.wanted = slot{}, false, 0
}

// stageControl stages a ready packet or else a control packet, if one is due and the last
// has left the send queue.
func (o *outbox) stageControl(ls *landings) {
	if o.control.busy {
		return
	}
	if released := ls.release(); released > 0 {
		o.stageBare(header{released: byte(released)})
	} else if o.credits.needsControl() {
		o.stageBare(o.credits.send(true))
	}
}

func (o *outbox) stageBare(head header) {
	o.control.busy = true
	o.stage(head, slot{Bytes: o.own.Bytes[packetSize:], Key: o.own.Key}, &o.control)
}

func (o *outbox) stage(head header, packet slot, by requester) {
	head.encode(packet.Bytes)
	o.gave = o.gave || head.credits > 0 || head.flags&flagControlSeen != 0
	o.queue.stage(verbs.SendRequest{Op: verbs.OpSend, Inline: len(packet.Bytes) <= o.inline}, packet, by)
}

// post posts the queue's batch, and before it the receives that its packets promise.
func (o *outbox) post(receives *receiveQueue) error {
	if o.gave {
		o.gave = false
		if err := receives.post(); err != nil {
			return err
		}
	}
	err := o.queue.post()
	if o.queue.open {
		o.freeInlined()
	}
	return err
}

func (o *outbox) freeInlined() {
	for _, s := range o.inlined {
		o.free(s)
	}
	o.inlined = o.inlined[:0]
}

func (o *outbox) retire() { o.free(o.sent.Pop()) }

func (o *outbox) free(s slot) {
	if &s.Bytes[0] == &o.own.Bytes[0] {
		o.ownBusy = false
		return
	}
	o.pool.put(slot{Bytes: s.Bytes[:slotSize], Key: s.Key})
	o.extra.Release(slotSize)
}

// close gives back the slots, which the device must have let go of.
func (o *outbox) close() {
	o.freeInlined()
	for o.sent.Len() > 0 {
		o.retire()
	}
	if o.own.Bytes != nil {
		o.pool.put(o.own)
	}
}
