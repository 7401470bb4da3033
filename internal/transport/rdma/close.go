package rdma

import (
	"context"
	"net"
	"time"
)

// Close must not be called from the function given to Revoke, which it waits for.
func (h *handle) Close() error {
	h.closeOnce.Do(func() {
		t := h.device.transport
		t.forget(h)
		h.dismantle()
		h.afterAttempts(func() {
			h.release()
			t.closeID(h.stream.id) // last, since it keeps the adapter open
			h.log.Trace("rdma handle closed")
		})
	})
	return nil
}

func (h *handle) Abort(cause error) {
	h.group.mu.Lock()
	defer h.group.unlock()
	h.fail(cause)
}

// afterAttempts calls then once no connect or accept is under way. The link has ended, which
// hurries them, except on iWARP: there then runs later, and the caller is not kept waiting.
func (h *handle) afterAttempts(then func()) {
	if !h.device.limits.IWARP || h.attempts.idle() {
		h.attempts.wait()
		then()
		return
	}
	stragglers := &h.device.transport.stragglers
	stragglers.begin()
	go func() {
		defer stragglers.end()
		h.attempts.wait()
		then()
	}()
}

// dismantle ends the connections, and settles all that they held.
func (h *handle) dismantle() {
	if h.stream.qp == nil {
		h.outbox.close()
		return
	}
	h.drain()
	t := h.device.transport
	for _, w := range h.windows.all { // first, since a bound one holds on to its QP
		t.destroy(w)
	}
	gone := true
	for p := range h.pairs {
		if gone = p.destroy(h.device) && gone; p != &h.stream {
			t.closeID(p.id)
		}
	}
	h.reclaim(gone)
	h.settler.idle.Wait()
}

// release gives back the link's share of the device.
func (h *handle) release() {
	h.domain.close(h.device.transport)
	if h.group != nil {
		h.device.leave(h.group)
	}
	h.device.release()
}

// drain lets written bytes leave, disconnects, and waits for the flush of the rest.
func (h *handle) drain() {
	g, limit := h.group, h.device.transport.cfg.CloseWait
	g.mu.Lock()
	defer g.unlock()
	sound := h.health.sound()
	h.health.show(net.ErrClosed) // from here on, nothing new is staged or attached
	h.wakeAll()
	if sound {
		h.stream.sends.confirm()
		h.post()
		h.await(limit, func() bool { return h.stream.sends.empty() && h.departures.empty() || h.health.stopped })
	}
	// Soft-iWARP never flushes what was posted after the connection had ended. Destroying the QP ends that too.
	flushing := !h.health.stopped
	h.health.stopped = true
	for p := range h.pairs {
		if p.joined {
			g.unlock()
			_ = p.id.Disconnect() // whatever it says, the rest must be done
			g.mu.Lock()
		}
		p.stop()
	}
	g.poll(false) // some devices make flush completions only when asked, and send no event
	// Until the last-WQE event the QP may hold a shared receive. Not every device sends it.
	sharing := g.shared != nil && h.device.reportsLastWQE.Load()
	h.await(limit/4, func() bool {
		for p := range h.pairs {
			if p.joined && p.broken && (flushing && !p.sends.flushed() || sharing && p == &h.stream && !p.lastWQE) {
				return false
			}
		}
		return true
	})
	for p := range h.pairs {
		p.detach(g)
	}
}

// await is called with the group's lock, and returns with it. It gives up on a device that has failed.
func (h *handle) await(limit time.Duration, done func() bool) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	for !done() && !h.group.failed.Load() && !h.device.failed.Load() && h.closer.park(h.group, ctx.Done()) {
	}
}

// reclaim gives back what the queue pairs held, if release says that they are destroyed.
func (h *handle) reclaim(release bool) {
	g := h.group
	g.mu.Lock()
	defer g.unlock()
	g.poll(false) // other devices leave completions behind, which must not crowd out a successor's
	h.opening.end(&g.alarm)
	h.returnBuffers(h.health.err, release)
	h.inbox.close()
	if release {
		h.outbox.close()
		if h.inbox.receives != g.shared {
			h.inbox.receives.close()
		}
	}
}
