package rdma

import (
	"math"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/mempool"
)

const maxGrants = 4096 // of one handle

// grants is the state of a handle's memory windows. A window works only through the QP
// that bound it, and is never used for another, so a key is worthless to every other peer.
// Binding and invalidating are requests on the send queue, in order with the stream.
type grants struct {
	windows  []*grant
	vacant   []*grant
	granted  map[uint32]*grant // by key, until the peer's access has ended
	changes  ring.Ring[change] // that wait for a post
	revoking int

	endings  ring.Ring[ending]
	settling bool
}

// A grant is a window with its current use.
type grant struct {
	window  verbs.Window
	key     uint32
	under   *registration
	bytes   []byte
	rights  verbs.Access
	revoked bool
	ending
}

type change struct {
	grant *grant
	op    verbs.Op
}

// An ending is work that must be done without the group's lock.
type ending struct {
	done   func()
	buffer *mempool.Buffer
}

func (h *handle) CanPlace(b *mempool.Buffer) bool {
	if b == nil {
		return false
	}
	_, err := h.device.payloads.Key(b)
	return err == nil
}

func (h *handle) Grant(b *mempool.Buffer, p []byte) (transport.Target, bool) {
	return h.grant(b, p, verbs.RemoteWrite)
}

func (h *handle) grant(b *mempool.Buffer, p []byte, rights verbs.Access) (transport.Target, bool) {
	if !h.device.limits.Windows || b == nil || len(p) == 0 || int64(len(p)) > math.MaxUint32 {
		return transport.Target{}, false
	}
	under, err := h.device.payloads.hold(b, p) // may register, so the group is not locked yet
	if err != nil {
		return transport.Target{}, false
	}
	h.group.mu.Lock()
	defer h.group.unlock()
	g := h.vacantWindow()
	if g == nil {
		under.grants.Add(-1)
		return transport.Target{}, false
	}
	b.Retain()
	*g = grant{window: g.window, key: verbs.NextKey(g.key), under: under, bytes: p, rights: rights, ending: ending{buffer: b}}
	h.granted[g.key] = g
	h.changes.Push(change{g, verbs.OpBind}) // the Write that tells the peer posts it
	return transport.Target{Addr: addressOf(p), Key: g.key}, true
}

func (h *handle) vacantWindow() *grant {
	if h.cause != nil {
		return nil
	}
	if last := len(h.vacant) - 1; last >= 0 {
		g := h.vacant[last]
		h.vacant = h.vacant[:last]
		return g
	}
	if len(h.windows) == maxGrants {
		return nil
	}
	window, err := h.device.NewWindow()
	if err != nil {
		h.log.Trace("rdma window refused", zap.Error(err))
		return nil
	}
	g := &grant{window: window, key: window.Key()}
	h.windows = append(h.windows, g)
	return g
}

func (h *handle) Revoke(t transport.Target, done func()) (pending bool) {
	h.group.mu.Lock()
	defer h.group.unlock()
	g := h.granted[t.Key]
	if g == nil {
		return false
	}
	if earlier := g.done; g.revoked {
		g.done = func() { earlier(); done() }
		return true
	}
	g.revoked, g.done = true, done
	h.revoking++
	h.group.attention.Add(1)
	h.changes.Push(change{g, verbs.OpInvalidate})
	h.pump()
	return true
}

func (h *handle) stageWindowChanges() {
	for h.changes.Len() > 0 && h.hasRoom() {
		c := h.changes.Pop()
		if g := c.grant; c.op == verbs.OpBind {
			h.stage(verbs.SendRequest{Op: c.op, Key: g.key, Window: g.window, Region: g.under.region, Access: g.rights},
				verbs.Segment{Bytes: g.bytes, Key: g.under.key}, send{})
		} else {
			h.stage(verbs.SendRequest{Op: c.op, Key: g.key}, verbs.Segment{}, send{revoked: g})
		}
	}
}

// endGrant follows the end of the peer's access.
func (h *handle) endGrant(g *grant) {
	if g.revoked {
		h.revoking--
		h.group.attention.Add(-1)
	}
	g.under.grants.Add(-1)
	delete(h.granted, g.key)
	h.finish(g.ending)
	*g = grant{window: g.window, key: g.key}
	h.vacant = append(h.vacant, g)
}

// finish has e settled once the group is unlocked.
func (h *handle) finish(e ending) {
	h.endings.Push(e)
	if !h.settling {
		h.settling = true
		h.settlers.Add(1)
		h.group.unsettled = append(h.group.unsettled, h)
	}
}

// settle runs on one goroutine at a time, so revocations are answered in order.
func (h *handle) settle() {
	defer h.settlers.Done()
	g := h.group
	g.mu.Lock()
	defer g.mu.Unlock()
	for h.endings.Len() > 0 {
		e := h.endings.Pop()
		g.mu.Unlock()
		if e.done != nil {
			e.done()
		}
		if e.buffer != nil {
			e.buffer.Release()
		}
		g.mu.Lock()
	}
	h.settling = false
}
