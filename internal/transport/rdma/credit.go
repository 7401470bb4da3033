package rdma

import (
	"errors"
	"math"
	"time"
)

const (
	baseWindow   = 2 // packets that a peer may always have under way
	maxWindow    = 32
	controlSlots = 1
	shrinkAfter  = time.Second // without starving
)

// A link is the state of link credits. A credit is the right to send one data packet, and
// stands for a posted receive. Credits ride on data packets. With no data to send they go
// in a control packet, which has one receive set aside and so needs no credit itself.
//
// A control packet may be sent only after the peer has flagged the last one as seen, which
// it does on whatever it sends next. That cannot stall: the last one left it with a credit,
// which it cannot use without sending the flag.
//
// At all times window = outstanding + packets in the inbox + owed.
type link struct {
	window      int // grows while the peer starves, and shrinks when it does not
	outstanding int // credits given to the peer, whose packets have not arrived
	owed        int // credits ready to be given
	starvedAt   time.Time
	controlSeen bool // and not flagged yet

	credits     int
	starved     bool
	controlSent bool // and not flagged yet
}

func (h *handle) onPacket(s slot, length int) {
	h.open = h.open || h.accepted
	if h.err != nil {
		h.receives.recycle(s)
		return
	}
	head, err := decodeHeader(s.Bytes[:length])
	if err == nil {
		err = h.account(head, length == headerSize)
	}
	if err != nil {
		h.violated(err)
	}
	if err != nil || length == headerSize {
		h.receives.recycle(s)
		return
	}
	h.inbox.Push(packet{s, s.Bytes[headerSize:length]})
	if head.flags&flagStarved != 0 {
		h.grow()
	}
}

func (l *link) account(head header, control bool) error {
	switch {
	case control && l.controlSeen:
		return errors.New("it sent a control packet out of turn")
	case control:
		l.controlSeen = true
	case l.outstanding == 0:
		return errors.New("it sent a packet without a credit")
	default:
		l.outstanding--
	}
	if l.credits += int(head.credits); l.credits > math.MaxUint8 {
		return errors.New("it gave more credits than there are")
	}
	if head.flags&flagControlSeen != 0 {
		l.controlSent = false
	}
	return nil
}

// grow doubles the window if the transport has memory to spare.
func (h *handle) grow() {
	h.starvedAt = time.Now()
	extra := h.device.transport.pins.extra
	for n := min(h.window, h.device.maxWindow-h.window); n > 0 && extra.TryAcquire(slotSize); n-- {
		if h.receives.reserve(1, false) != nil {
			extra.Release(slotSize)
			return
		}
		h.window++
		h.owed++
	}
}

// consume follows the reading of a packet. Keepalives bring an idle handle's window down.
func (h *handle) consume(s slot) {
	if h.window > baseWindow && h.inbox.Len() == 0 && time.Since(h.starvedAt) > shrinkAfter {
		h.shrink()
	} else {
		h.owed++
	}
	h.receives.recycle(s)
}

func (h *handle) shrink() {
	h.window--
	h.receives.reserved--
	h.device.transport.pins.extra.Release(slotSize)
}

func (l *link) needsControl() bool { return l.owed > 0 && l.outstanding < l.window/2 && !l.controlSent }

// nextHeader gives credits in batches, since each batch costs a call to post receives.
func (h *handle) nextHeader(control bool) (head header) {
	if h.starved && !control {
		head.flags, h.starved = flagStarved, false
	}
	if !control && !h.controlSeen && h.owed < h.window/2 {
		return head
	}
	if err := h.receives.post(); err != nil {
		h.failCall(err)
		return head
	}
	if h.controlSeen {
		head.flags, h.controlSeen = head.flags|flagControlSeen, false
	}
	head.credits = byte(h.owed)
	h.outstanding, h.owed = h.outstanding+h.owed, 0
	return head
}
