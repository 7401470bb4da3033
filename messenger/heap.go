package messenger

import "container/heap"

// A rank is a place in a priorityQueue: by priority, and among equals by arrival.
type rank struct {
	priority uint16
	arrival  uint64
	position int // 1 + the index in the queue, or 0 outside it
}

func (r *rank) place() *rank { return r }

func (r *rank) queued() bool { return r.position > 0 }

// A priorityQueue holds values that embed a rank. Its owner locks it.
type priorityQueue[T interface{ place() *rank }] struct {
	items    []T
	arrivals uint64
}

func (q *priorityQueue[T]) add(v T, priority uint16) {
	q.arrivals++
	*v.place() = rank{priority: priority, arrival: q.arrivals}
	heap.Push(q, v)
}

// restore puts v back where it was taken from.
func (q *priorityQueue[T]) restore(v T) { heap.Push(q, v) }

func (q *priorityQueue[T]) take() T { return heap.Pop(q).(T) }

func (q *priorityQueue[T]) remove(v T) { heap.Remove(q, v.place().position-1) }

// The rest is heap.Interface.

func (q *priorityQueue[T]) Len() int { return len(q.items) }

func (q *priorityQueue[T]) Less(i, j int) bool {
	a, b := q.items[i].place(), q.items[j].place()
	return a.priority > b.priority || a.priority == b.priority && a.arrival < b.arrival
}

func (q *priorityQueue[T]) Swap(i, j int) {
	q.items[i], q.items[j] = q.items[j], q.items[i]
	q.items[i].place().position, q.items[j].place().position = i+1, j+1
}

func (q *priorityQueue[T]) Push(v any) {
	q.items = append(q.items, v.(T))
	v.(T).place().position = len(q.items)
}

func (q *priorityQueue[T]) Pop() any {
	var v T
	last := len(q.items) - 1
	v, q.items[last] = q.items[last], v
	q.items = q.items[:last]
	v.place().position = 0
	return v
}
