package sim

import (
	"bytes"
	"errors"
	"slices"
	"unsafe"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/mempool"
)

var poisonBytes = bytes.Repeat([]byte{0xdb}, 2*maxSize)

// poison spoils memory that the library has given back, so that a late use shows.
func poison(p []byte) { copy(p, poisonBytes) }

// newBuffer wraps p in a buffer that is counted, and poisoned when freed.
func (w *world) newBuffer(p []byte, free func()) *mempool.Buffer {
	w.buffers++
	return mempool.Wrap(p, func() {
		w.buffers--
		if poison(p); free != nil {
			free()
		}
	})
}

// A placer models RDMA: the peer writes into granted memory, at any time between its
// write and our read of the bytes that follow it.
type placer struct {
	port    *port
	grants  []*grant
	lastKey uint32
}

type grant struct {
	key     uint32
	buffer  *mempool.Buffer
	memory  []byte
	revoked func() // set while a revocation is pending
}

type placedWrite struct {
	offset int // in the stream
	target transport.Target
	data   []byte
}

func (pl *placer) CanPlace(*mempool.Buffer) bool { return !pl.port.w.OneIn(8) }

func (pl *placer) Grant(b *mempool.Buffer, p []byte) (transport.Target, bool) {
	if pl.port.closed || pl.port.w.OneIn(8) {
		return transport.Target{}, false
	}
	b.Retain()
	pl.lastKey++
	pl.grants = append(pl.grants, &grant{key: pl.lastKey, buffer: b, memory: p})
	return transport.Target{Key: pl.lastKey}, true
}

func (pl *placer) find(key uint32) *grant {
	for _, g := range pl.grants {
		if g.key == key {
			return g
		}
	}
	return nil
}

func (pl *placer) Revoke(t transport.Target, done func()) (pending bool) {
	w, g := pl.port.w, pl.find(t.Key)
	if g == nil && pl.port.closed {
		return false
	}
	w.require(g != nil && g.revoked == nil, "grant %d is revoked twice", t.Key)
	if w.OneIn(2) {
		pl.end(g)
		return false
	}
	g.revoked = done
	w.After(w.UpTo(2*w.latency), func() { pl.end(g) })
	return true
}

func (pl *placer) end(g *grant) {
	if i := slices.Index(pl.grants, g); i >= 0 {
		if pl.grants = slices.Delete(pl.grants, i, i+1); g.revoked != nil {
			g.revoked()
		}
		g.buffer.Release()
	}
}

func (pl *placer) close() {
	for len(pl.grants) > 0 {
		pl.end(pl.grants[0])
	}
}

func (pl *placer) arrive(target transport.Target, data []byte) {
	w, in := pl.port.w, &pl.port.in
	w.Counts["placed writes"]++
	write := placedWrite{len(in.data), target, bytes.Clone(data)}
	if in.flipAt >= in.read && w.healedAt == 0 {
		in.flipAt = -1
		write.data[w.Rand.IntN(len(data))] ^= 1
		w.fault("corruption of placed data")
	}
	if in.placed = append(in.placed, write); w.OneIn(2) {
		pl.land(min(len(in.data)+1, in.cutAt))
	}
}

// land makes the writes that were issued before the stream reached offset.
func (pl *placer) land(offset int) {
	in := &pl.port.in
	for ; len(in.placed) > 0 && in.placed[0].offset < offset && !pl.port.closing; in.placed = in.placed[1:] {
		write := in.placed[0]
		g := pl.find(write.target.Key)
		pl.port.w.require(g != nil && g.revoked == nil && int(write.target.Addr)+len(write.data) <= len(g.memory),
			"a placed write falls outside every grant, which would break the link")
		copy(g.memory[write.target.Addr:], write.data)
	}
}

// A lender models shared memory with room for a few loans.
type lender struct {
	port    *port
	room    int
	trusted bool
	loans   map[uint32][]byte
	lastID  uint32
}

func (*lender) Alloc(int) *mempool.Buffer { return nil }
func (l *lender) Trusted() bool           { return l.trusted }

func (l *lender) Lend(_ *mempool.Buffer, p []byte) (transport.Loan, bool) {
	if len(l.loans) >= l.room {
		return transport.Loan{}, false
	}
	l.port.w.Counts["loans"]++
	l.lastID++
	l.loans[l.lastID] = cloneAt(p, pick(l.port.w, 0, 0, 8))
	return transport.Loan{ID: l.lastID}, true
}

// cloneAt copies p to an offset within a page. A receiver acts on a loan's alignment, so
// the seed must decide it, and not the allocator.
func cloneAt(p []byte, offset int) []byte {
	const pageSize = 4096
	room := make([]byte, len(p)+pageSize)
	start := (offset - int(uintptr(unsafe.Pointer(&room[0])))) & (pageSize - 1)
	return append(room[start:start:start+len(p)], p...)
}

func (l *lender) Borrow(loan transport.Loan, n int) (*mempool.Buffer, error) {
	loans := l.port.peer.lender.loans
	p, ok := loans[loan.ID]
	if !ok || len(p) != n {
		return nil, errors.New("no such loan")
	}
	return l.port.w.newBuffer(p, func() { delete(loans, loan.ID) }), nil
}
