package xiotest

import (
	"bytes"
	"math/rand/v2"
	"time"
)

// A pipe is one direction of a connection. The network's lock guards it.
type pipe struct {
	link    *Link
	reverse *pipe
	random  *rand.Rand
	changed signal

	packets   []packet
	unread    int
	untilFlip int // bytes still to be written before the next damaged one
	untilCut  int // bytes still to be read, if the link cuts
	broken    bool
	abandoned bool // the reading end is closed
}

// A packet is the bytes of one write or, if it has none, the writer's close.
type packet struct {
	bytes   []byte
	arrival time.Time
}

func (p *pipe) rearm() {
	p.untilCut = p.link.faults.CutAfter
	p.untilFlip = p.gap()
	p.changed.fire()
}

func (p *pipe) gap() int {
	const longest = 1 << 30
	mean := min(max(p.link.faults.CorruptEvery, 1), longest)
	return p.random.IntN(2*mean - 1)
}

func (p *pipe) room() int { return max(p.link.buffer()-p.unread, 0) }

func (p *pipe) send(data []byte) {
	data = bytes.Clone(data)
	if p.link.faults.CorruptEvery > 0 {
		for ; p.untilFlip < len(data); p.untilFlip += 1 + p.gap() {
			data[p.untilFlip] ^= 1 << p.random.IntN(8)
		}
		p.untilFlip -= len(data)
	}
	p.packets = append(p.packets, packet{data, time.Now().Add(p.link.faults.Delay)})
	p.unread += len(data)
	p.changed.fire()
}

// arrived reports whether packet i can be read. If only time is lacking, it says until when.
func (p *pipe) arrived(i int) (ok bool, at time.Time) {
	if i < 0 || i >= len(p.packets) || p.link.faults.Stall {
		return false, time.Time{}
	}
	return !p.packets[i].arrival.After(time.Now()), p.packets[i].arrival
}

// receive needs a packet to have arrived, and room in buf. It returns 0 at the writer's close.
func (p *pipe) receive(buf []byte) (n int) {
	cuts := p.link.faults.CutAfter > 0
	if cuts {
		buf = buf[:min(len(buf), p.untilCut)]
	}
	for ok, _ := p.arrived(0); ok && n < len(buf); ok, _ = p.arrived(0) {
		first := &p.packets[0]
		if len(first.bytes) == 0 {
			break
		}
		copied := copy(buf[n:], first.bytes)
		n += copied
		if first.bytes = first.bytes[copied:]; len(first.bytes) == 0 {
			*first, p.packets = packet{}, p.packets[1:]
		}
	}
	if n > 0 {
		p.unread -= n
		p.changed.fire()
	}
	if p.untilCut -= n; cuts && p.untilCut == 0 {
		p.reset()
	}
	return n
}

// reset ends the whole connection.
func (p *pipe) reset() {
	for _, half := range []*pipe{p, p.reverse} {
		half.broken, half.packets = true, nil
		delete(half.link.pipes, half)
		half.changed.fire()
	}
}
