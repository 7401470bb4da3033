package rdma

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/goxio/goxio/internal/verbs"
)

type awaitedCQ struct {
	verbs.CQ
	await func()
}

func (q awaitedCQ) Await(time.Duration, <-chan struct{}) { q.await() }

// dozes returns which of so many waits had a doze. One that is not short lasts a second.
func dozes(waits int, short func(wait int) bool) (dozed []int) {
	g := &newBench(0, 0).group
	var d dozer
	var w waiter
	wake := func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		w.wake()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for wait := range waits {
		g.cq = awaitedCQ{await: func() {
			if dozed = append(dozed, wait); short(wait) {
				wake()
			}
		}}
		timer := time.AfterFunc(time.Second, wake)
		d.park(&w, g)
		timer.Stop()
	}
	return dozed
}

func TestDozesBecomeRareWhileWaitsAreLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		want := []int{0, 1, 3, 7, 15, 31, 32, 33, 34}
		if got := dozes(35, func(wait int) bool { return wait >= 20 }); !slices.Equal(got, want) {
			t.Errorf("the waits %v had a doze, want %v", got, want)
		}
	})
}

func TestARowOfDozesHasAnEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if got := dozes(maxDozes+2, func(int) bool { return true }); len(got) != maxDozes+1 || slices.Contains(got, maxDozes) {
			t.Errorf("the waits %v had a doze, want all but number %d", got, maxDozes)
		}
	})
}
