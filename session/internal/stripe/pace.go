package stripe

import (
	"cmp"
	"time"

	"github.com/goxio/goxio/internal/chain"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
)

const (
	// A piece takes about pieceTime, if its size allows. A window covers as much delay in dealing.
	pieceTime = time.Millisecond
	// A rate reflects at least this much time of being busy.
	minMemory = 50 * time.Millisecond
	// minWindow is how many pieces a stripe can always have under way.
	minWindow = 4
	// On a busy host a process waits about this long for a core. Up to reservePieces keep a stripe going meanwhile.
	reserveTime   = 40 * time.Millisecond
	reservePieces = 8
	// A stripe that looks slow gets a new trial after firstRetrial pieces, and then ever more
	// rarely, until its trials take one part in trialShare of the time.
	firstRetrial = 16
	trialShare   = 32
)

// A pace is what one stripe has under way in one flow, and how fast that has gone.
type pace struct {
	pieces chain.List[Piece]
	bytes  int

	// The rate counts only time in which the stripe had something to do.
	moved        float64
	busy         time.Duration
	lastDelivery core.Time

	least, latency time.Duration // of a piece: the shortest, and a running mean
	trial
}

// One pause of the process makes a stripe look slow, and it might never get enough work again to
// show otherwise. So now and then it is measured anew, and meanwhile counts as fast.
type trial struct {
	delivered int     // pieces, up to minWindow, when it is over; from below zero if some were under way
	before    float64 // the rate until then
	slowFor   int     // pieces that have been dealt since it has looked slow
	retrialAt int
}

func (t *trial) measured() bool { return t.delivered == minWindow }

// rate is in bytes a nanosecond, or 0 if it is not known.
func (p *pace) rate() float64 {
	rate := p.moved / float64(max(p.busy, 1))
	if !p.measured() {
		return max(rate, p.before)
	}
	return rate
}

func (p *pace) slow(fastest float64) bool { return p.measured() && p.rate() < fastest/2 }

// rateBeside returns the rate to plan with. Where round trips or cores are the limit, a stripe
// looks slower merely because it gets less, and would get ever less. So one that is not clearly
// slow counts as the equal of the fastest: whichever has less under way gets the next piece.
func (p *pace) rateBeside(fastest float64) float64 {
	if p.slow(fastest) {
		return p.rate()
	}
	return cmp.Or(fastest, 1)
}

// review follows each piece that is dealt, to any stripe.
func (p *pace) review(fastest float64) {
	switch {
	case !p.measured():
	case !p.slow(fastest):
		p.slowFor, p.retrialAt = 0, 0
	case p.slowFor < max(p.retrialAt, firstRetrial):
		p.slowFor++
	default:
		next := min(2*float64(p.slowFor), trialShare*minWindow*fastest/p.rate())
		p.trial = trial{delivered: -p.pieces.Len(), before: p.rate(), retrialAt: int(next)}
		p.moved, p.busy = 0, 0
	}
}

func (p *pace) start(piece *Piece) {
	p.pieces.Push(&piece.node, piece)
	p.bytes += len(piece.Local.Bytes)
}

func (p *pace) end(piece *Piece) {
	p.pieces.Remove(&piece.node)
	p.bytes -= len(piece.Local.Bytes)
}

func (p *pace) deliver(size int, startedAt, now core.Time) {
	took := max(now-startedAt, 1)
	if p.least == 0 {
		p.least, p.latency = took, took
	}
	p.least, p.latency = min(p.least, took), p.latency+(took-p.latency)/8
	if p.busy > max(minMemory, 2*p.least) {
		p.moved, p.busy = p.moved/2, p.busy/2
	}
	p.moved, p.busy = p.moved+float64(size), p.busy+now-max(startedAt, p.lastDelivery)
	p.lastDelivery, p.delivered = now, min(p.delivered+1, minWindow)
}

// pieceSize is largest, a half or a quarter of it.
func (p *pace) pieceSize(largest int) int {
	size := largest
	for size > max(largest/4, 1) && float64(size) > p.rate()*float64(pieceTime) {
		size /= 2
	}
	return size
}

// perRoundTrip is how much the stripe moves in one. A piece takes that, and its own time on the wire.
func (p *pace) perRoundTrip(largest int) float64 {
	return p.rate()*float64(p.least) - float64(p.pieceSize(largest))
}

// hasRoom allows twice what the stripe moves in a round trip, so that a window which holds it
// back doubles with each. More would only queue, where no faster stripe can take it over.
func (p *pace) hasRoom(largest int) bool {
	reserve := min(p.rate()*float64(reserveTime), float64(reservePieces*largest))
	window := max(float64(minWindow*p.pieceSize(largest)), reserve, 2*p.rate()*float64(p.least+pieceTime))
	return p.pieces.Len() < wire.MaxAsks && float64(p.bytes) < window
}
