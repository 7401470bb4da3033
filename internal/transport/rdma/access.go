package rdma

import (
	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/mempool"
)

// accessor is the state of one-sided reads and writes. They get at most half of the send
// queue, and their own allowance of bytes, so that the stream keeps moving beside them.
type accessor struct {
	accesses       ring.Ring[*access] // until they complete, which they do in order
	staged         uint64             // the number of the last access that is wholly posted
	accessRequests int
	accessBytes    int
}

// An access is one call of Access.
type access struct {
	op      verbs.Op
	rest    []part // not posted yet
	buffers []*mempool.Buffer
	done    func(error)
}

type part struct {
	local  verbs.Segment
	target transport.Target
}

// Expose refuses reading on iWARP, where the reader would have to give its peers write
// access to the whole slab that it reads into.
func (h *handle) Expose(b *mempool.Buffer, p []byte, read, write bool) (transport.Target, bool) {
	var rights verbs.Access
	if write {
		rights |= verbs.RemoteWrite
	}
	if read {
		rights |= verbs.RemoteRead
	}
	if limits := h.device.limits; rights == 0 || read && (limits.IWARP || limits.MaxResponderResources == 0) {
		return transport.Target{}, false
	}
	return h.grant(b, p, rights)
}

func (h *handle) Access(write bool, pieces []transport.Piece, done func(error)) error {
	a := &access{op: verbs.OpRead, rest: make([]part, len(pieces)), buffers: make([]*mempool.Buffer, len(pieces)), done: done}
	if write {
		a.op = verbs.OpWrite
	}
	var err error
	for i := 0; i < len(pieces) && err == nil; i++ {
		var slab *registration
		if slab, err = h.device.payloads.Key(pieces[i].Buffer); err == nil {
			a.rest[i], a.buffers[i] = part{verbs.Segment{Bytes: pieces[i].Bytes, Key: slab.key}, pieces[i].Target}, pieces[i].Buffer
		}
	}
	h.group.mu.Lock()
	defer h.group.unlock()
	switch {
	case h.cause != nil:
		return h.cause
	case err != nil:
		return err
	case len(pieces) == 0:
		h.finish(ending{done: func() { done(nil) }})
		return nil
	}
	for _, b := range a.buffers {
		b.Retain()
	}
	h.accesses.Push(a)
	h.group.attention.Add(1)
	h.pump()
	return nil
}

func (h *handle) stageAccesses() {
	for h.staged < h.accesses.Last() && h.hasRoom() && h.accessRequests < h.device.sendDepth/2 && h.accessBytes < maxPlacing {
		a := *h.accesses.At(h.staged + 1)
		next := &a.rest[0]
		now, n := *next, min(len(next.local.Bytes), h.maxWrite)
		now.local.Bytes, next.local.Bytes = now.local.Bytes[:n], now.local.Bytes[n:]
		if next.target.Addr += uint64(n); len(next.local.Bytes) == 0 {
			a.rest = a.rest[1:]
		}
		last := len(a.rest) == 0
		if last {
			h.staged++
		}
		h.accessRequests++
		h.accessBytes += n
		h.stage(verbs.SendRequest{Op: a.op, Signaled: last, Addr: now.target.Addr, Key: now.target.Key}, now.local, send{accessed: n, endsAccess: last})
	}
}

// endAccess ends the oldest access. Its buffers are kept if the device may still use them.
func (h *handle) endAccess(err error, release bool) {
	a := h.accesses.Pop()
	h.group.attention.Add(-1)
	h.finish(ending{done: func() {
		a.done(err)
		for i := 0; release && i < len(a.buffers); i++ {
			a.buffers[i].Release()
		}
	}})
}
