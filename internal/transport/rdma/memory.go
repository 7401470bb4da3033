package rdma

import (
	"math"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/mempool"
)

// This file is the handle's face as a Placer and an Accessor. Registering is slow, so it
// is done before the group is locked.

func (h *handle) CanPlace(b *mempool.Buffer) bool {
	if b == nil {
		return false
	}
	_, err := h.device.payloads.Key(b)
	return err == nil
}

func (h *handle) Grant(b *mempool.Buffer, p []byte) (transport.Target, bool) {
	return h.grantWindow(b, p, verbs.RemoteWrite)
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
	return h.grantWindow(b, p, rights)
}

func (h *handle) grantWindow(b *mempool.Buffer, p []byte, rights verbs.Access) (t transport.Target, ok bool) {
	if !h.device.limits.Windows || b == nil || len(p) == 0 || int64(len(p)) > math.MaxUint32 {
		return t, false
	}
	under, err := h.device.payloads.hold(b, p)
	if err != nil {
		return t, false
	}
	h.group.mu.Lock()
	defer h.group.unlock()
	if err = h.health.cause; err == nil {
		t, err = h.windows.grant(b, p, under, rights)
	}
	if err != nil {
		under.grants.Add(-1)
		h.log.Trace("rdma window refused", zap.Error(err))
	}
	return t, err == nil
}

func (h *handle) Revoke(t transport.Target, done func()) (pending bool) {
	h.group.mu.Lock()
	defer h.group.unlock()
	pending = h.windows.revoke(t.Key, done)
	h.pump()
	return pending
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
	case h.health.cause != nil:
		return h.health.cause
	case err != nil:
		return err
	case len(pieces) == 0:
		h.settler.add(ending{done: func() { done(nil) }})
		return nil
	}
	h.accesses.add(a)
	h.pump()
	return nil
}
