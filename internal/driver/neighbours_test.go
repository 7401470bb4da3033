package driver

import (
	"testing"
	"time"

	"github.com/goxio/goxio/internal/core"
)

func TestARivalThatReturnsStopsTheSpinForLonger(t *testing.T) {
	p, _, _ := heldPort(t, nil)
	const slice = time.Minute
	loseTheCore := func(spunFor time.Duration, want int) {
		t.Helper()
		at := p.host.Now() - slice
		if p.resumedAt = at - spunFor; p.yield(at) {
			t.Fatal("the spin goes on after a time slice was lost")
		}
		if got := skipped(p); got != want {
			t.Fatalf("%d waits go without a spin, want %d", got, want)
		}
	}
	for _, want := range []int{8, 32, 128, 512, maxRivalSkips, maxRivalSkips} {
		loseTheCore(rivalShare*slice, want)
	}
	loseTheCore((rivalShare+1)*slice, 8)
}

func TestALongerPollAllowsForASlowerMachine(t *testing.T) {
	p, _, _ := heldPort(t, nil)
	p.spinLimit = time.Minute
	if !p.yield(p.host.Now() - 10*timeSlice) {
		t.Error("a pause that is short beside the limit ended the spin")
	}
}

func TestASpinThatSharesItsCoreMovesEverMoreRarely(t *testing.T) {
	const offerTakes = 10 * time.Microsecond
	p, now := new(port), core.Time(0)
	untilMove := func() time.Duration {
		start := now
		for now += offerTakes; !p.moveDue(now); now += offerTakes {
		}
		return now - start
	}
	for range 2 {
		p.sharing = true
		for ceiling := firstMove; ceiling < 4*rarestMove; ceiling *= 2 {
			if got, most := untilMove(), min(ceiling, rarestMove); got < most/2 || got > most+2*offerTakes {
				t.Fatalf("it moved after %v, want %v to %v", got, most/2, most)
			}
		}
		p.moveDue(now)
		if p.sharing, now = false, now+time.Hour; p.moveDue(now) {
			t.Fatal("it leaves a core that it has to itself")
		}
	}
}

func TestOnlyALoopThatRunsInlineCodeOffersItsCore(t *testing.T) {
	p, _, _ := heldPort(t, nil)
	offers := func(lastOffer time.Duration) (n int) {
		for range 3 * turnsPerClock {
			if p.offeredAt = p.host.Now() - lastOffer; p.offerDue() {
				n++
			}
		}
		return n
	}
	if got := offers(offerEvery); got != 3 {
		t.Errorf("%d offers at three looks at the clock", got)
	}
	if got := offers(-time.Hour); got != 0 {
		t.Errorf("%d offers before one is due", got)
	}
	if p.turn.Woken = 1; offers(offerEvery) != 0 {
		t.Error("it makes offers although it has just yielded to a caller")
	}
}
