package driver

import (
	"math/rand/v2"
	"time"

	"github.com/goxio/goxio/internal/backoff"
	"github.com/goxio/goxio/internal/core"
)

// This file is what a spin does about other threads that want its core.
const (
	// A spin offers its core to them from yieldAfter on, since the kernel may have
	// put the peer there. An offer that lasts for yieldTaken was taken.
	yieldAfter = 20 * time.Microsecond
	yieldTaken = 3 * time.Microsecond
	// A loop that inline code keeps busy offers it too, now and then. Otherwise the collector's
	// thread waits for a time slice at each step, and all that while every store of a pointer is slow.
	offerEvery    = 200 * time.Microsecond
	turnsPerClock = 32
	// Linux leaves two threads that take quick turns on one core for some 15 ms, even beside an idle
	// one. So a spin whose offers are all taken moves, ever more rarely if that does not help.
	firstMove, rarestMove = 400 * time.Microsecond, time.Second
	// Losing a whole time slice costs as much as hundreds of parks. If that happens again before
	// spins have had rivalShare times as long, four times as many waits go without one. So a
	// process that wants the core counts as a rival, and a collector that comes and goes does not.
	timeSlice                    = 700 * time.Microsecond
	rivalShare                   = 4
	minRivalSkips, maxRivalSkips = 8, 2048
)

type neighbours struct {
	sharing bool // another thread wants this core
	moveAt  core.Time
	moves   backoff.Backoff

	resumedAt  core.Time // when the last skips ran out
	rivalSkips int

	inlineTurns int
	offeredAt   core.Time
}

func (p *port) offerDue() bool {
	if p.turn.Woken > 0 || p.turn.Work != nil {
		return false
	}
	if p.inlineTurns++; p.inlineTurns%turnsPerClock != 0 {
		return false
	}
	now := p.host.Now()
	if now-p.offeredAt < p.stretched(offerEvery) {
		return false
	}
	p.offeredAt = now
	return true
}

// yield reports whether the spin may go on. A thread that keeps the core for long is no
// peer but a rival, which a parked reader would have preempted.
func (p *port) yield(now core.Time) bool {
	yieldCore()
	away := p.host.Now() - now
	if p.sharing = away > p.stretched(yieldTaken); away > p.stretched(timeSlice) {
		if now-p.resumedAt > rivalShare*away {
			p.rivalSkips = 0
		}
		p.rivalSkips = min(max(4*p.rivalSkips, minRivalSkips), maxRivalSkips)
		p.sharing, p.skips.Left = false, p.rivalSkips
	}
	if p.moveDue(now) {
		changeCore()
	}
	return p.skips.Left == 0
}

// moveDue follows each offer. The delays are random, so that two ends on one core do not both leave it.
func (p *port) moveDue(now core.Time) bool {
	switch {
	case !p.sharing:
		p.moveAt = 0
		p.moves.Reset()
	case p.moveAt == 0:
		p.moves.Min, p.moves.Max = p.stretched(firstMove), rarestMove
		p.moveAt = now + p.moves.Next(rand.Uint64())
	case now >= p.moveAt:
		p.moveAt = 0
		return true
	}
	return false
}
