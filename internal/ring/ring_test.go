package ring

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestRingMatchesASlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var r Ring[*int]
		var model []*int
		first := uint64(1)
		t.Repeat(map[string]func(*rapid.T){
			"push": func(t *rapid.T) {
				for range rapid.IntRange(1, 9).Draw(t, "count") {
					v := new(int)
					if seq := r.Push(v); seq != first+uint64(len(model)) {
						t.Fatalf("Push gave out %d", seq)
					}
					model = append(model, v)
				}
			},
			"pop": func(t *rapid.T) {
				if len(model) == 0 {
					t.Skip()
				}
				if r.Pop() != model[0] || *r.At(first) != nil {
					t.Fatal("Pop returned another entry, or kept it reachable")
				}
				model, first = model[1:], first+1
			},
			"drop": func(t *rapid.T) {
				if len(model) == 0 {
					t.Skip()
				}
				count := rapid.IntRange(1, len(model)).Draw(t, "count")
				var got []*int
				for last := first + uint64(count) - 1; r.First() <= last; {
					run := r.Run(r.First(), last)
					if len(run) == 0 {
						t.Fatal("an empty run")
					}
					got = append(got, run...)
					r.Drop(len(run))
				}
				if !slices.Equal(got, model[:count]) {
					t.Fatalf("the runs have %d entries, which are not the first %d", len(got), count)
				}
				model, first = model[count:], first+uint64(count)
			},
			"pop last": func(t *rapid.T) {
				if len(model) == 0 {
					t.Skip()
				}
				if r.PopLast() != model[len(model)-1] {
					t.Fatal("PopLast returned another entry")
				}
				model = model[:len(model)-1]
			},
			"pass": func(t *rapid.T) {
				if len(model) > 0 {
					t.Skip()
				}
				r.PassTo(r.First() + 1)
				first++
			},
			"reset": func(t *rapid.T) {
				model, first = nil, rapid.Uint64Range(1, 1<<62).Draw(t, "first")
				r.Reset(first - 1)
			},
			"": func(t *rapid.T) {
				end := first + uint64(len(model))
				if r.Len() != len(model) || r.First() != first || r.Last() != end-1 || r.Has(first-1) || r.Has(end) {
					t.Fatalf("holds %d to %d, want %d to %d", r.First(), r.Last(), first, end-1)
				}
				for i, v := range model {
					if seq := first + uint64(i); !r.Has(seq) || *r.At(seq) != v {
						t.Fatalf("entry %d is wrong", seq)
					}
				}
			},
		})
	})
}
