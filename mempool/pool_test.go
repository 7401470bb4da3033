package mempool

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"pgregory.net/rapid"

	"github.com/goxio/goxio/internal/race"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newPool(t *testing.T, limit int64) *Pool {
	p := must(New(Config{Limit: limit}))
	t.Cleanup(func() {
		if p.Close(); p.Stats().Mapped != 0 {
			t.Errorf("a closed pool still has %+v", p.Stats())
		}
	})
	return p
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestClassesAreTight(t *testing.T) {
	n := 0
	for want := range classCount {
		index, size := classOf(n)
		if again, _ := classOf(size); index != want || again != want || size < n || n > 1<<fineShift && size > n+n/4 {
			t.Fatalf("%d bytes get class %d of %d bytes, want class %d", n, index, size, want)
		}
		n = size + 1
	}
	if n-1 != maxBufferSize {
		t.Errorf("the last class has %d bytes", n-1)
	}
}

func TestBuffersAreDisjointAlignedAndWithinTheLimit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := must(New(Config{Limit: rapid.Int64Range(pageSize, 512<<10).Draw(t, "limit")}))
		defer p.Close()
		var held []*Buffer
		var marks []byte
		release := func(i int) {
			if bytes.Count(held[i].Bytes(), marks[i:i+1]) != held[i].Len() {
				t.Fatal("a held buffer was overwritten")
			}
			held[i].Release()
			held, marks = slices.Delete(held, i, i+1), slices.Delete(marks, i, i+1)
		}
		for step := range byte(60) {
			if len(held) > 0 && rapid.Bool().Draw(t, "release") {
				release(rapid.IntRange(0, len(held)-1).Draw(t, "which"))
				continue
			}
			n := rapid.IntRange(0, int(p.Limit())).Draw(t, "size")
			b, err := p.TryGet(n)
			if errors.Is(err, ErrExhausted) && len(held) > 0 {
				continue
			}
			if err != nil || b.Len() != n || cap(b.Bytes()) != n {
				t.Fatalf("TryGet(%d): %v", n, err)
			}
			if n >= pageSize && uintptr(unsafe.Pointer(&b.Bytes()[0]))%pageSize != 0 {
				t.Fatalf("a buffer of %d bytes is not aligned", n)
			}
			fill(b.Bytes(), step)
			held, marks = append(held, b), append(marks, step)
			if s := p.Stats(); s.Buffers != len(held) || s.InUse > s.Mapped || s.Mapped > s.Limit {
				t.Fatalf("%+v with %d buffers held", s, len(held))
			}
		}
		for len(held) > 0 {
			release(0)
		}
	})
}

func TestBadSizes(t *testing.T) {
	p := newPool(t, 1<<20)
	_, err := p.Get(t.Context(), 1<<20+1)
	wantError(t, err, ErrTooLarge)
	if _, err := p.TryGet(-1); err == nil {
		t.Error("got a negative size")
	}
	if _, err := New(Config{Limit: 1}); err == nil {
		t.Error("made a pool of one byte")
	}
}

func TestFreedMemoryAddsUpForTheFirstWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, 1<<20)
		halves := []*Buffer{must(p.TryGet(1 << 19)), must(p.TryGet(1 << 19))}
		served := make(chan int, 2)
		for _, n := range []int{1 << 20, 64} {
			go func() {
				b := must(p.Get(t.Context(), n))
				served <- n
				b.Release()
			}()
			synctest.Wait()
		}
		for _, b := range halves {
			b.Release()
			synctest.Wait()
		}
		if first := <-served; first != 1<<20 || <-served != 64 {
			t.Errorf("the request for %d bytes was served first", first)
		}
	})
}

func TestCancelledGetHoldsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, pageSize)
		var wg sync.WaitGroup
		for i := range 50 {
			wg.Go(func() {
				// Each deadline falls on the very moment of a release.
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i/2)*time.Second)
				defer cancel()
				b, err := p.Get(ctx, pageSize)
				if err != nil {
					wantError(t, err, ErrExhausted)
					wantError(t, err, context.DeadlineExceeded)
					return
				}
				time.Sleep(time.Second)
				b.Release()
			})
		}
		wg.Wait()
	})
}

func TestCloseFailsWaitersAndSparesHolders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, pageSize)
		held := must(p.TryGet(pageSize))
		time.AfterFunc(time.Second, func() { p.Close() })
		_, err := p.Get(t.Context(), 1)
		wantError(t, err, ErrClosed)
		fill(held.Bytes(), 1)
		held.Release()
	})
}

func TestMisuseIsLoud(t *testing.T) {
	for name, misuse := range map[string]func(*Buffer){"Release": (*Buffer).Release, "Retain": (*Buffer).Retain} {
		t.Run(name, func(t *testing.T) {
			b := must(newPool(t, 1<<20).TryGet(1))
			memory := b.Bytes()
			if b.Release(); race.Enabled && memory[0] != poison {
				t.Error("a freed buffer is not poisoned")
			}
			defer func() {
				if recover() == nil {
					t.Error("no panic")
				}
			}()
			misuse(b)
		})
	}
}

func TestHugePagesOrAReason(t *testing.T) {
	p := newPool(t, 0)
	b := must(p.TryGet(hugePageSize))
	defer b.Release()
	fill(b.Bytes(), 1)
	if s := p.Stats(); (s.HugeMapped == s.Mapped) == (s.HugeFallback != "") {
		t.Errorf("got %+v", s)
	}
}

func TestGetDoesNotAllocate(t *testing.T) {
	p := newPool(t, 0)
	if allocs := testing.AllocsPerRun(100, func() { must(p.Get(t.Context(), 5000)).Release() }); allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}
