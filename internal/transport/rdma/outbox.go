package rdma

import (
	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/verbs"
)

// reservedSends are the places of the stream's send queue that only a control packet may take.
const reservedSends = 1

// An outbox packs the stream into packets, and stages them under link credits.
type outbox struct {
	queue      *sendQueue
	credits    *linkCredits
	pool       *slotPool
	extra      *budget.Budget // pays for slots beyond own
	packetSize int
	inline     int

	own     slot // never lent, so that other links cannot stall this one
	ownBusy bool
	control controlBuffer
	draft   slot // the packet that is being filled, up to its length
	sent    ring.Ring[slot]
	gave    bool // a staged packet gives link credits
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

func (o *outbox) seal() {
	if len(o.draft.Bytes) > 0 {
		o.sent.Push(o.draft)
		o.stage(o.credits.send(false), o.draft, o)
		o.draft = slot{}
	}
}

// stageControl stages a control packet, unless the last is still in the send queue.
func (o *outbox) stageControl() {
	if !o.control.busy {
		o.control.busy = true
		o.stage(o.credits.send(true), slot{Bytes: o.own.Bytes[packetSize:], Key: o.own.Key}, &o.control)
	}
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
	return o.queue.post()
}

func (o *outbox) retire() {
	s := o.sent.Pop()
	if &s.Bytes[0] == &o.own.Bytes[0] {
		o.ownBusy = false
		return
	}
	o.pool.put(slot{Bytes: s.Bytes[:slotSize], Key: s.Key})
	o.extra.Release(slotSize)
}

// close gives back the slots, which the device must have let go of.
func (o *outbox) close() {
	for o.sent.Len() > 0 {
		o.retire()
	}
	if o.own.Bytes != nil {
		o.pool.put(o.own)
	}
}
