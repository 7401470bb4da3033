package rdma

import (
	"errors"
	"math"
)

const (
	baseWindow      = 2 // packets that a peer may always have under way
	maxWindow       = 32
	controlReceives = 1
	readyReceives   = 1 // once there is a payload connection
)

// linkCredits is the account of a link's credits. One is the right to send one data packet,
// and stands for a posted receive. They ride on data packets. With no data to send they go
// in a control packet, which has one receive set aside and so needs none itself.
//
// A control packet may be sent only after the peer has flagged the last one as seen, which
// it does on whatever it sends next. That cannot stall: the last one left it with a link
// credit, which it cannot use without sending the flag.
//
// At all times window = outstanding + packets in the inbox + owed.
type linkCredits struct {
	window      int  // grows while the peer starves, and shrinks when it does not
	outstanding int  // given to the peer, whose packets have not arrived
	owed        int  // ready to be given
	controlSeen bool // and not flagged yet

	held        int // ours to spend
	starved     bool
	controlSent bool // and not flagged yet
}

// receive accounts for a packet of the peer's.
func (c *linkCredits) receive(head header, control bool) error {
	switch {
	case control && c.controlSeen:
		return errors.New("it sent a control packet out of turn")
	case control:
		c.controlSeen = true
	case c.outstanding == 0:
		return errors.New("it sent a packet without a credit")
	default:
		c.outstanding--
	}
	if c.held += int(head.credits); c.held > math.MaxUint8 {
		return errors.New("it gave more credits than there are")
	}
	if head.flags&flagControlSeen != 0 {
		c.controlSent = false
	}
	return nil
}

// maySend reports whether a data packet may follow. If not, the next one will say so.
func (c *linkCredits) maySend() bool {
	c.starved = c.starved || c.held == 0
	return c.held > 0
}

func (c *linkCredits) needsControl() bool {
	return c.owed > 0 && c.outstanding < c.window/2 && !c.controlSent
}

// send accounts for a packet of ours. It gives link credits in batches, since each batch
// costs a call to post receives.
func (c *linkCredits) send(control bool) (head header) {
	if control {
		c.controlSent = true
	} else if c.held--; c.starved {
		head.flags, c.starved = flagStarved, false
	}
	if !control && !c.controlSeen && c.owed < c.window/2 {
		return head
	}
	if c.controlSeen {
		head.flags, c.controlSeen = head.flags|flagControlSeen, false
	}
	head.credits = byte(c.owed)
	c.outstanding, c.owed = c.outstanding+c.owed, 0
	return head
}
