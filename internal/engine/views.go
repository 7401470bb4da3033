package engine

import "sync"

// Views hands out the values by which the application holds requests. None is handed out
// twice, so one that is used after its release cannot stand for another request. They are
// allocated in batches.
type Views[T any] struct{ batches sync.Pool }

const viewsPerBatch = 128

type viewBatch[T any] struct {
	used  int
	views [viewsPerBatch]T
}

// A Batch is where one goroutine takes its views from, until it rests.
type Batch struct {
	batch any
	pool  *sync.Pool
}

// Rest leaves what is left of the batch to others.
func (b *Batch) Rest() {
	if b.batch != nil {
		b.pool.Put(b.batch)
		b.batch = nil
	}
}

// Next returns a zero T.
func (v *Views[T]) Next(from *Batch) *T {
	batch, _ := from.batch.(*viewBatch[T])
	if batch == nil {
		if batch, _ = v.batches.Get().(*viewBatch[T]); batch == nil {
			batch = new(viewBatch[T])
		}
		from.batch, from.pool = batch, &v.batches
	}
	view := &batch.views[batch.used]
	if batch.used++; batch.used == viewsPerBatch {
		from.batch = nil
	}
	return view
}

// One is Next for a goroutine that has no Batch.
func (v *Views[T]) One() *T {
	var own Batch
	view := v.Next(&own)
	own.Rest()
	return view
}
