package rdma

import (
	"context"
	"net"
	"time"

	"github.com/goxio/goxio/internal/verbs"
)

// Close must not be called from the function given to Revoke, which it waits for.
func (h *handle) Close() error {
	h.closeOnce.Do(func() {
		h.dismantle()
		h.device.transport.closeID(h.id)
		h.log.Trace("rdma handle closed")
	})
	return nil
}

// dismantle undoes as much of build as was done. It leaves the ID, which keeps the
// adapter open until the rest is gone.
func (h *handle) dismantle() {
	d := h.device
	freed := true
	if h.qp != nil {
		h.drain()
		freed = h.destroyQP()
		h.reclaim(freed)
		h.settlers.Wait()
	}
	if h.own.Bytes != nil && freed {
		d.slots.put(h.own)
	}
	if h.group != nil {
		d.leave(h.group)
	}
	d.release()
}

// drain lets written bytes leave, disconnects, and waits for the flush of the rest.
func (h *handle) drain() {
	g, linger := h.group, h.device.transport.cfg.Linger
	g.mu.Lock()
	healthy := h.cause == nil
	if h.err == nil {
		if h.err = h.cause; healthy {
			h.cause, h.err = net.ErrClosed, net.ErrClosed
		}
		h.wakeAll()
	}
	// From here on the cause is set, so nothing new is staged.
	gone := func() bool { return g.failed.Load() || h.device.failed.Load() }
	if healthy {
		h.awaitFor(linger, func() bool { return h.sends.Len() == 0 || h.stopped || gone() })
	}
	joined := h.joined
	g.unlock()
	if joined {
		_ = h.id.Disconnect() // whatever it says, the rest must be done
	}

	g.mu.Lock()
	defer g.unlock()
	if h.breakQP(); joined && h.broken && !gone() {
		if _, err := h.qp.PostSend([]verbs.SendRequest{{ID: kindMarker | h.serial, Op: verbs.OpWrite, Signaled: true}}); err != nil {
			h.drained = true
		}
		// Until the last-WQE event the QP may hold a shared receive. Not every device sends it.
		sharing := g.shared != nil && h.device.reportsLastWQE.Load()
		h.awaitFor(linger/4, func() bool { return h.drained && (h.lastWQE || !sharing) || gone() })
	}
	g.poll(false) // some devices drop a destroyed QP's completions, and shared receives with them
	delete(g.handles, h.qp.Number())
	h.detached = true
	if h.flushTimer != nil {
		h.flushTimer.Stop()
	}
}

func (h *handle) awaitFor(limit time.Duration, done func() bool) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	h.await(ctx.Done(), done)
}

// destroyQP closes the windows first, since a bound one holds on to its QP.
func (h *handle) destroyQP() bool {
	t := h.device.transport
	for _, g := range h.windows {
		t.destroy(g.window)
	}
	if !t.destroy(h.qp) {
		return false
	}
	t.pins.unpin(h.qpBytes())
	return true
}

// reclaim settles what the QP held. If it could not be destroyed, the device may still
// use that memory: revocations are answered, but no buffer is given back.
func (h *handle) reclaim(freed bool) {
	g := h.group
	g.mu.Lock()
	defer g.unlock()
	g.poll(false) // other devices leave completions behind, which must not crowd out a successor's
	h.dropHeld()
	for h.sends.Len() > 0 {
		if s := h.sends.Pop(); freed && s.revoked == nil && !s.endsAccess {
			h.retire(s)
		} else if s.buffer != nil {
			g.attention.Add(-1)
		}
	}
	for h.accesses.Len() > 0 {
		h.endAccess(h.err, freed)
	}
	for _, grant := range h.granted {
		if !freed {
			grant.buffer = nil
		}
		h.endGrant(grant)
	}
	if h.window > 0 {
		for h.window > baseWindow {
			h.shrink()
		}
		h.receives.reserved -= baseWindow + controlSlots
	}
	for h.inbox.Len() > 0 {
		h.receives.recycle(h.inbox.Pop().slot)
	}
	if h.receives != g.shared && freed {
		h.receives.close()
	}
}
