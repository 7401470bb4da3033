package msgr2

import (
	"sync"
	"sync/atomic"

	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger/internal/wire"
)

// An inbound is a received message. Without a buffer, it lies in the link's read buffer.
type inbound struct {
	refs          atomic.Int32
	pool          *mempool.Pool
	buffer        *mempool.Buffer
	throttle      *budget.Budget // Nil if it was not charged.
	charge        int64
	reserve       *budget.Budget // Nil unless it landed there.
	front, middle []byte
	data          [1]mempool.Segment
	footer        wire.Footer
}

var inbounds = sync.Pool{New: func() any { return new(inbound) }}

func newInbound(pool *mempool.Pool) *inbound {
	in := inbounds.Get().(*inbound)
	in.pool = pool
	in.refs.Store(1)
	return in
}

func (in *inbound) fill(f *frame, hasCRC bool) {
	in.front, in.middle = f.segment[segFront], f.segment[segMiddle]
	in.data[0] = mempool.Segment{Bytes: f.segment[segData], Buffer: in.buffer}
	in.footer = wire.Footer{Flags: wire.FlagComplete | wire.FlagNoCRC}
	if hasCRC {
		in.footer = wire.Footer{FrontCRC: f.crc[segFront], MiddleCRC: f.crc[segMiddle], DataCRC: f.crc[segData], Flags: wire.FlagComplete}
	}
}

func (in *inbound) Parts() (front, middle []byte, data []mempool.Segment) {
	if len(in.data[0].Bytes) > 0 {
		data = in.data[:]
	}
	return in.front, in.middle, data
}

func (in *inbound) Footer() wire.Footer { return in.footer }

// Retain moves a message out of the read buffer.
func (in *inbound) Retain() {
	in.refs.Add(1)
	size := len(in.front) + len(in.middle) + len(in.data[0].Bytes)
	if in.buffer != nil || size == 0 {
		return
	}
	var space []byte
	space, in.buffer = allocate(in.pool, size)
	in.data[0].Buffer = in.buffer
	for _, part := range [...]*[]byte{&in.data[0].Bytes, &in.front, &in.middle} {
		n := copy(space, *part)
		*part, space = space[:n:n], space[n:]
	}
}

func (in *inbound) Release() {
	if in.refs.Add(-1) > 0 {
		return
	}
	if in.buffer != nil {
		in.buffer.Release()
	}
	if in.throttle != nil {
		in.throttle.Release(in.charge)
	}
	if in.reserve != nil {
		in.reserve.Release(0)
	}
	*in = inbound{}
	inbounds.Put(in)
}
