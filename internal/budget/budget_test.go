package budget

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

type claim struct {
	Waiter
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
				c.Wake = func() {
					if queued[0] != c {
						t.Fatal("woken out of turn")
					}
					queued, woken = queued[1:], append(woken, c)
				}
				switch {
				case !b.Request(&c.Waiter, c.size):
					queued = append(queued, c)
				case len(queued) > 0:
					t.Fatal("jumped the queue")
				default:
					held = append(held, c)
				}
			},
			"collect": func(t *rapid.T) {
				c := pick(t, &woken)
				if held = append(held, c); !b.Request(&c.Waiter, c.size) {
					t.Fatal("woken for nothing")
				}
			},
			"cancel queued": func(t *rapid.T) { b.Cancel(&pick(t, &queued).Waiter) },
			"cancel woken":  func(t *rapid.T) { b.Cancel(&pick(t, &woken).Waiter) },
			"release":       func(t *rapid.T) { b.Release(pick(t, &held).size) },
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

func TestCancelledAcquireHoldsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(1, 0)
		var wg sync.WaitGroup
		for i := range 50 {
			wg.Go(func() {
				// Each deadline falls on the very moment of a release.
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i/2)*time.Second)
				defer cancel()
				if err := b.Acquire(ctx, 3); err == nil {
					time.Sleep(time.Second)
					b.Release(3)
				} else if !errors.Is(err, context.DeadlineExceeded) {
					t.Error(err)
				}
			})
		}
		if wg.Wait(); b.Usage() != (Usage{MaxCount: 1}) {
			t.Errorf("usage is %+v", b.Usage())
		}
	})
}

func TestRaisedLimitWakes(t *testing.T) {
	b, woken := New(1, 0), false
	b.TryAcquire(0)
	b.Request(&Waiter{Wake: func() { woken = true }}, 0)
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
