// Package chain is a doubly linked list whose nodes lie inside its values, so that it never allocates.
package chain

import "iter"

// A Node is a value's place in at most one List.
type Node[T any] struct {
	value      *T // nil outside a list
	prev, next *Node[T]
}

// Listed reports whether the node is in a list.
func (n *Node[T]) Listed() bool { return n.value != nil }

// Next returns the value behind this one, or nil.
func (n *Node[T]) Next() *T {
	if n.next == nil {
		return nil
	}
	return n.next.value
}

// Precedes reports whether next is right behind n.
func (n *Node[T]) Precedes(next *Node[T]) bool { return n.next == next }

// A List keeps its values in the order in which they were pushed. The zero List is empty.
type List[T any] struct {
	first, last *Node[T]
	length      int
}

// Len returns the number of values.
func (l *List[T]) Len() int { return l.length }

// First returns the oldest value, or nil.
func (l *List[T]) First() *T {
	if l.first == nil {
		return nil
	}
	return l.first.value
}

// Push appends v, whose node n is in no list.
func (l *List[T]) Push(n *Node[T], v *T) {
	if n.value, n.prev = v, l.last; l.last == nil {
		l.first = n
	} else {
		l.last.next = n
	}
	l.last = n
	l.length++
}

// PushFront is Push at the other end.
func (l *List[T]) PushFront(n *Node[T], v *T) {
	if n.value, n.next = v, l.first; l.first == nil {
		l.last = n
	} else {
		l.first.prev = n
	}
	l.first = n
	l.length++
}

// Remove takes out the value whose node n is in l.
func (l *List[T]) Remove(n *Node[T]) { l.Cut(n, n) }

// Cut takes out the values from first to last.
func (l *List[T]) Cut(first, last *Node[T]) {
	prev, next := first.prev, last.next
	if prev == nil {
		l.first = next
	} else {
		prev.next = next
	}
	if next == nil {
		l.last = prev
	} else {
		next.prev = prev
	}
	for n := first; n != next; l.length-- {
		following := n.next
		n.value, n.prev, n.next = nil, nil, nil
		n = following
	}
}

// All yields the values in order. The one in hand may be removed meanwhile, and no other.
func (l *List[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for n := l.first; n != nil; {
			v := n.value
			if n = n.next; !yield(v) {
				return
			}
		}
	}
}
