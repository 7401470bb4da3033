package backoff

import (
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestDelaysDoubleUpToMax(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b := Backoff{Min: 10, Max: 100}
		for range 2 {
			for _, ceiling := range []time.Duration{10, 20, 40, 80, 100, 100} {
				if got := b.Next(rapid.Uint64().Draw(t, "random")); got < ceiling/2 || got > ceiling {
					t.Fatalf("delay %d under a ceiling of %d", got, ceiling)
				}
			}
			b.Reset()
		}
	})
}

func TestJitterCoversTheUpperHalf(t *testing.T) {
	b, seen := Backoff{Min: 8, Max: 8}, map[time.Duration]bool{}
	for random := range uint64(100) {
		seen[b.Next(random)] = true
	}
	if len(seen) != 5 {
		t.Errorf("delays: %v", seen)
	}
}

func TestExtremeLimits(t *testing.T) {
	for _, b := range []Backoff{{}, {Min: -2, Max: -2}, {Min: 9, Max: 3}, {Min: 1, Max: math.MaxInt64}} {
		var last time.Duration
		for range 100 {
			next := b.Next(0)
			if next < last || next > max(b.Max, 0) {
				t.Fatalf("%+v: %d follows %d", b, next, last)
			}
			last = next
		}
	}
}
