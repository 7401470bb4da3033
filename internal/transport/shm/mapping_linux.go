package shm

import "sync/atomic"

// A mapping is an arena's memory, which outlives its handle until the last buffer is released.
type mapping struct {
	bytes []byte
	refs  atomic.Int64
}

// init gives the first reference to the handle.
func (m *mapping) init(bytes []byte) {
	m.bytes = bytes
	m.refs.Store(1)
}

// retain needs a reference to be held already.
func (m *mapping) retain() { m.refs.Add(1) }

func (m *mapping) release() {
	if m.refs.Add(-1) == 0 {
		unmap(m.bytes)
	}
}
