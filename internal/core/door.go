package core

import (
	"fmt"
	"sync"

	"github.com/goxio/goxio/internal/chain"
	"github.com/goxio/goxio/internal/transport"
)

// A Door bounds the links that an endpoint has accepted, whatever they speak.
type Door struct {
	maxLinks, maxHandshakes int

	mu         sync.Mutex // a leaf
	links      int
	handshakes chain.List[Pass] // oldest first
	refused    Failures
}

// A Pass is one accepted link's place.
type Pass struct {
	door                 *Door
	link                 Link
	handshake            chain.Node[Pass]
	counted, established bool
}

// NewDoor returns a door for so many links, of which so many may be in their handshake.
func NewDoor(maxLinks, maxHandshakes int) *Door {
	return &Door{maxLinks: maxLinks, maxHandshakes: maxHandshakes}
}

// Enter fills in link's pass. At either limit the oldest handshake gives way, so that stalled
// ones cannot lock out a live peer. If there is no other, that is link's own.
func (d *Door) Enter(p *Pass, link Link) {
	d.mu.Lock()
	*p = Pass{door: d, link: link, counted: true}
	d.links++
	d.handshakes.Push(&p.handshake, p)
	var cause error
	if d.handshakes.Len() > d.maxHandshakes {
		cause = fmt.Errorf("%w: %d handshakes in progress", ErrLimit, d.maxHandshakes)
	} else if d.links > d.maxLinks {
		cause = fmt.Errorf("%w: %d connections", ErrLimit, d.maxLinks)
	}
	oldest := d.handshakes.First()
	if cause != nil {
		oldest.giveUp()
	}
	if d.mu.Unlock(); cause != nil {
		oldest.link.Fail(cause)
	}
}

// Refused counts the links that never completed their handshake.
func (d *Door) Refused() Failures {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.refused
}

// Establish ends the handshake. Like Leave, it does nothing for a link that was dialled.
func (p *Pass) Establish() {
	if d := p.door; d != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		if p.established = p.handshake.Listed(); p.established {
			d.handshakes.Remove(&p.handshake)
		}
	}
}

// Leave is for a link that has ended.
func (p *Pass) Leave(cause error, peer transport.Address) {
	if d := p.door; d != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		if p.giveUp(); !p.established {
			d.refused.Add(cause, peer)
		}
	}
}

func (p *Pass) giveUp() {
	if p.handshake.Listed() {
		p.door.handshakes.Remove(&p.handshake)
	}
	if p.counted {
		p.counted = false
		p.door.links--
	}
}
