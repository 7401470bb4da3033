package budget

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

type claim struct {
	*Share
	size int64
}

func TestFirstComeFirstServedWithinLimits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const maxCount, maxBytes = 4, 100
		b := New(maxCount, maxBytes)
		var queued, woken, held []*claim
		pick := func(t *rapid.T, from *[]*claim) *claim {
			if len(*from) == 0 {
				t.Skip()
			}
			i := rapid.IntRange(0, len(*from)-1).Draw(t, "which")
			c := (*from)[i]
			*from = slices.Delete(*from, i, i+1)
			return c
		}
		t.Repeat(map[string]func(*rapid.T){
			"request": func(t *rapid.T) {
				c := &claim{size: rapid.Int64Range(0, 2*maxBytes).Draw(t, "size")}
				c.Share = b.NewShare(func() {
					if queued[0] != c {
						t.Fatal("woken out of turn")
					}
					queued, woken = queued[1:], append(woken, c)
				})
				switch {
				case !c.Request(c.size, 0):
					queued = append(queued, c)
				case len(queued) > 0:
					t.Fatal("jumped the queue")
				default:
					held = append(held, c)
				}
			},
			"collect": func(t *rapid.T) {
				c := pick(t, &woken)
				if held = append(held, c); !c.Request(c.size, 0) {
					t.Fatal("woken for nothing")
				}
			},
			"cancel queued": func(t *rapid.T) { pick(t, &queued).Cancel() },
			"cancel woken":  func(t *rapid.T) { pick(t, &woken).Cancel() },
			"release":       func(t *rapid.T) { c := pick(t, &held); c.Release(c.size) },
			"": func(t *rapid.T) {
				want := Usage{MaxCount: maxCount, MaxBytes: maxBytes, Waiting: len(queued)}
				for _, c := range slices.Concat(woken, held) {
					want.Count, want.Bytes = want.Count+1, want.Bytes+c.size
				}
				if got := b.Usage(); got != want || got.Count > maxCount || got.Count > 1 && got.Bytes > maxBytes {
					t.Fatalf("usage is %+v, want %+v within its limits", got, want)
				}
				if len(queued) > 0 && (want.Count == 0 || want.Count < maxCount && want.Bytes+queued[0].size <= maxBytes) {
					t.Fatal("the first in line fits, and waits")
				}
			},
		})
	})
}

func TestHugeRequestDoesNotOverflow(t *testing.T) {
	if b := New(0, 10); !b.TryAcquire(1) || b.TryAcquire(math.MaxInt64) {
		t.Errorf("usage is %+v", b.Usage())
	}
}

// shares returns n of them, and the order in which they were woken.
func shares(b *Budget, n int) (all []*Share, woken *[]int) {
	woken = new([]int)
	for i := range n {
		all = append(all, b.NewShare(func() { *woken = append(*woken, i) }))
	}
	return all, woken
}

func TestShareThatHasItsPartIsPassed(t *testing.T) {
	s, woken := shares(New(4, 0), 2)
	for s[0].Request(0, 0) {
	}
	for range 3 {
		s[1].Request(0, 0)
		s[0].Release(0)
		s[1].Request(0, 0)
	}
	if !slices.Equal(*woken, []int{1, 1, 0}) {
		t.Errorf("woken in the order %v, want the newcomer until it has half", *woken)
	}
}

func TestHigherPriorityGoesFirst(t *testing.T) {
	s, woken := shares(New(1, 0), 4)
	for i, priority := range []uint16{1, 1, 2, 2} {
		s[i].Request(0, priority)
	}
	for _, i := range []int{0, 2, 3} {
		s[i].Release(0)
	}
	if !slices.Equal(*woken, []int{2, 3, 1}) {
		t.Errorf("woken in the order %v", *woken)
	}
}

func TestSpareLeavesHalf(t *testing.T) {
	for _, b := range []*Budget{New(8, 0), New(0, 80)} {
		for s := b.NewShare(nil); s.TrySpare(10, false); {
		}
		if got := b.Usage().Count; got != 4 {
			t.Errorf("%d places are taken, want 4", got)
		}
	}
}

func TestOversizedWaiterDoesNotWaitForWhatIsParked(t *testing.T) {
	s, woken := shares(New(0, 100), 2)
	if s[0].TrySpare(10, false); s[1].Request(500, 0) {
		t.Fatal("it is admitted beside a message that may yet start")
	}
	if s[0].Park(1); len(*woken) != 1 {
		t.Error("it waits on")
	}
}

func TestRenewGivesWayOnlyToWaiters(t *testing.T) {
	s, woken := shares(New(1, 0), 2)
	if s[0].Request(0, 0); !s[0].Renew(0) {
		t.Fatal("a lone holder loses its place")
	}
	if s[1].Request(0, 0); s[0].Renew(0) {
		t.Fatal("it keeps its place while another waits")
	}
	if s[1].Release(0); !slices.Equal(*woken, []int{1, 0}) {
		t.Errorf("woken in the order %v", *woken)
	}
}

func TestRaisedLimitWakes(t *testing.T) {
	b, woken := New(1, 0), false
	b.TryAcquire(0)
	b.NewShare(func() { woken = true }).Request(0, 0)
	if b.SetLimits(2, 0); !woken {
		t.Error("the waiter sleeps on")
	}
}

func TestOverReleasePanics(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("no panic")
		}
	}()
	New(0, 0).Release(0)
}
