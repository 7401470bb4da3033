// Package ring holds numbered entries from when they are sent until they are acknowledged.
package ring

// A Ring is a queue whose entries carry consecutive sequence numbers, from 1.
// The zero Ring is empty. Its owner bounds and locks it.
type Ring[T any] struct {
	slots        []T    // the length is a power of two
	popped, last uint64 // it holds popped+1 to last
}

// Len returns the number of entries held.
func (r *Ring[T]) Len() int { return int(r.last - r.popped) }

// First returns the number of the oldest entry, or Last()+1 if there is none.
func (r *Ring[T]) First() uint64 { return r.popped + 1 }

// Last returns the number that Push last gave out.
func (r *Ring[T]) Last() uint64 { return r.last }

// Has reports whether entry seq is held.
func (r *Ring[T]) Has(seq uint64) bool { return seq > r.popped && seq <= r.last }

// At returns entry seq, which must be held. The pointer is good until the next Push.
func (r *Ring[T]) At(seq uint64) *T { return &r.slots[seq&uint64(len(r.slots)-1)] }

// Run returns the entries from first on, through last or as far as they lie in a row. All must be held.
// The slice is good until the next Push.
func (r *Ring[T]) Run(first, last uint64) []T {
	run := r.slots[first&uint64(len(r.slots)-1):]
	return run[:min(uint64(len(run)), last+1-first)]
}

// Drop removes the oldest n entries. Unlike Pop, it leaves what they point to reachable, until Reset.
func (r *Ring[T]) Drop(n int) { r.popped += uint64(n) }

// Push appends v and returns its number.
func (r *Ring[T]) Push(v T) uint64 {
	r.Reserve()
	return r.Put(v)
}

// Reserve makes room for one Put. Unlike Push, each of the two is short enough to be inlined.
func (r *Ring[T]) Reserve() {
	if r.last-r.popped == uint64(len(r.slots)) {
		r.grow()
	}
}

// Put is Push after Reserve.
func (r *Ring[T]) Put(v T) uint64 {
	r.last++
	*r.At(r.last) = v
	return r.last
}

// PassTo uses up the numbers before next, as Push and then Pop would. The ring must be empty.
func (r *Ring[T]) PassTo(next uint64) { r.last, r.popped = next-1, next-1 }

// Pop removes and returns the oldest entry. There must be one.
func (r *Ring[T]) Pop() T {
	r.popped++
	return r.remove(r.popped)
}

// PopLast removes and returns the newest entry, whose number will be used again.
func (r *Ring[T]) PopLast() T {
	r.last--
	return r.remove(r.last + 1)
}

// Reset drops every entry and makes last+1 the next number.
func (r *Ring[T]) Reset(last uint64) { *r = Ring[T]{popped: last, last: last} }

func (r *Ring[T]) remove(seq uint64) (v T) {
	slot := r.At(seq)
	v, *slot = *slot, v
	return v
}

func (r *Ring[T]) grow() {
	old := *r
	r.slots = make([]T, max(4, 2*len(old.slots)))
	for seq := r.First(); seq <= r.last; seq++ {
		*r.At(seq) = *old.At(seq)
	}
}
