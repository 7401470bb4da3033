package engine

import (
	"sync"
	"unsafe"
)

// Views hands out the values by which the application holds requests. None is handed out
// twice, so one that is used after its release cannot stand for another request. They are
// allocated in batches.
type Views[T any] struct{ batches sync.Pool }

const viewsPerBatch = 127 // with its count, a batch of 64-byte views then fits in 8 KiB

type viewBatch[T any] struct {
	used  int
	views [viewsPerBatch]T
}

// A viewSource is where one goroutine at a time takes its views from, until it rests. An exchange
// keeps its batch between reads only while it has its link to itself, so that few of them hold one.
type viewSource struct {
	batch any
	pool  *sync.Pool
}

// rest leaves what is left of the batch to others.
func (b *viewSource) rest() {
	if b.batch != nil {
		b.pool.Put(b.batch)
		b.batch = nil
	}
}

// Next returns a zero T, for inline code.
func (v *Views[T]) Next(x *Exchange) *T { return v.take(x, &x.Dispatch.views) }

func (v *Views[T]) take(x *Exchange, from *viewSource) *T {
	batch, _ := from.batch.(*viewBatch[T])
	if batch == nil {
		if batch, _ = v.batches.Get().(*viewBatch[T]); batch == nil {
			batch = new(viewBatch[T])
			x.shared.headroom.addGarbage(int(unsafe.Sizeof(*batch)))
		}
		from.batch, from.pool = batch, &v.batches
	}
	view := &batch.views[batch.used]
	if batch.used++; batch.used == viewsPerBatch {
		from.batch = nil
	}
	return view
}

// One is Next for a worker.
func (v *Views[T]) One(in *Incoming) *T {
	if in.solo {
		return v.take(in.x, &in.x.Dispatch.soloViews)
	}
	var own viewSource
	view := v.take(in.x, &own)
	own.rest()
	return view
}
