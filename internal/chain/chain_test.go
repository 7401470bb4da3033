package chain

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

type item struct{ node Node[item] }

func TestListMatchesASlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var l List[item]
		var model, out []*item
		next := func() *item {
			if len(out) == 0 {
				return new(item)
			}
			v := out[0]
			out = out[1:]
			return v
		}
		index := func(t *rapid.T, least int) int {
			if len(model) == 0 {
				t.Skip()
			}
			return rapid.IntRange(least, len(model)-1).Draw(t, "index")
		}
		t.Repeat(map[string]func(*rapid.T){
			"push": func(t *rapid.T) {
				for range rapid.IntRange(1, 5).Draw(t, "count") {
					v := next()
					l.Push(&v.node, v)
					model = append(model, v)
				}
			},
			"push front": func(*rapid.T) {
				v := next()
				l.PushFront(&v.node, v)
				model = slices.Insert(model, 0, v)
			},
			"remove": func(t *rapid.T) {
				i := index(t, 0)
				l.Remove(&model[i].node)
				out = append(out, model[i])
				model = slices.Delete(model, i, i+1)
			},
			"cut": func(t *rapid.T) {
				first := index(t, 0)
				last := index(t, first)
				l.Cut(&model[first].node, &model[last].node)
				out = append(out, model[first:last+1]...)
				model = slices.Delete(model, first, last+1)
			},
			"": func(t *rapid.T) {
				if got := slices.Collect(l.All()); !slices.Equal(got, model) || l.Len() != len(model) {
					t.Fatalf("it yields %v and has the length %d, want %v", got, l.Len(), model)
				}
				if slices.ContainsFunc(out, func(v *item) bool { return v.node != Node[item]{} }) {
					t.Fatal("a value that was taken out keeps others alive")
				}
			},
		})
	})
}
