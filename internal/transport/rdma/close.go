package rdma

import (
	"context"
	"net"
	"time"
)

// Close must not be called from the function given to Revoke, which it waits for.
func (h *handle) Close() error {
	h.closeOnce.Do(func() {
		h.dismantle()
		h.device.transport.closeID(h.stream.id)
		h.log.Trace("rdma handle closed")
	})
	return nil
}

// dismantle undoes as much of build as was done. It leaves the ID, which keeps the
// adapter open until the rest is gone.
func (h *handle) dismantle() {
	d := h.device
	if h.stream.qp == nil {
		h.outbox.close()
	} else {
		h.drain()
		for _, w := range h.windows.all { // first, since a bound one holds on to its QP
			d.transport.destroy(w)
		}
		h.reclaim(h.stream.destroy(d.transport))
		h.settler.idle.Wait()
	}
	if h.group != nil {
		d.leave(h.group)
	}
	d.release()
}

// drain lets written bytes leave, disconnects, and waits for the flush of the rest.
func (h *handle) drain() {
	g, p, limit := h.group, &h.stream, h.device.transport.cfg.CloseWait
	g.mu.Lock()
	defer g.unlock()
	sound := h.health.sound()
	h.health.show(net.ErrClosed) // from here on, nothing new is staged
	h.wakeAll()
	if sound {
		h.await(limit, func() bool { return p.sends.empty() || h.health.stopped })
	}
	if h.health.stopped = true; p.joined {
		g.unlock()
		_ = p.id.Disconnect() // whatever it says, the rest must be done
		g.mu.Lock()
	}
	if p.stop(); p.joined && p.broken {
		g.poll(false) // some devices make flush completions only when asked, and send no event
		// Until the last-WQE event the QP may hold a shared receive. Not every device sends it.
		sharing := g.shared != nil && h.device.reportsLastWQE.Load()
		h.await(limit/4, func() bool { return p.sends.flushed() && (p.lastWQE || !sharing) })
	}
	p.detach(g)
}

// await is called with the group's lock, and returns with it. It gives up on a device that has failed.
func (h *handle) await(limit time.Duration, done func() bool) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	for !done() && !h.group.failed.Load() && !h.device.failed.Load() && h.closer.park(h.group, ctx.Done()) {
	}
}

// reclaim settles what the QP held. If it could not be destroyed, the device may still
// use that memory: revocations are answered, but no buffer is given back.
func (h *handle) reclaim(release bool) {
	g := h.group
	g.mu.Lock()
	defer g.unlock()
	g.poll(false) // other devices leave completions behind, which must not crowd out a successor's
	h.opening.end(&g.alarm)
	h.placements.close(release)
	h.accesses.close(h.health.err, release)
	h.windows.close(release)
	h.inbox.close()
	if release {
		h.outbox.close()
		if h.inbox.receives != g.shared {
			h.inbox.receives.close()
		}
	}
}
