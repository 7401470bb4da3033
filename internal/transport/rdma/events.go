package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/verbs"
)

// This file is what a handle does with completions and events.

// maxGrace is how long a flush or a refused post waits for the event that explains it.
const maxGrace = time.Second

var errFlushed = errors.New("rdma: the queue pair entered the error state; the peer may have touched memory that it was not granted")

func (h *handle) onCompletion(p *queuePair, c *verbs.Completion) {
	index, success := uint32(c.ID), c.Status == verbs.Success
	switch receives := h.inbox.receives; {
	case c.ID&kindMask == kindSend:
		p.sends.complete(index, success)
	case p == &h.stream && success:
		h.onPacket(receives.complete(index), int(c.Len))
	case p == &h.stream:
		receives.recycle(receives.complete(index))
	case success && p.greeting.Bytes != nil:
		p.dropGreeting(&h.device.slots)
		p.sends.open = true
	case success:
		h.violated(h.landings.land(c.Len))
	}
	switch {
	case success:
	case c.Status == verbs.Flushed || h.health.cause != nil:
		h.onLost(p, errFlushed)
	case p == &h.stream || p.attached:
		h.fail(h.device.named(fmt.Errorf("%w (status %d, vendor error %#x)", c.Status, uint32(c.Status), c.VendorError)))
	default:
		h.onLost(p, c.Status)
	}
}

// onLost follows the end of one connection, which may be only a part of the peer's close.
func (h *handle) onLost(p *queuePair, effect error) {
	if p != &h.stream && !p.attached {
		p.refusal = cmp.Or(p.refusal, effect)
		return
	}
	if p == h.sides.pairs[payloadSide] {
		h.landings.cut = true
	}
	h.suspect(effect)
}

func (h *handle) suspect(effect error) {
	grace := min(maxGrace, h.device.transport.cfg.CloseWait)
	h.health.suspect(grace, &h.group.mu, func() { h.fail(effect) })
}

func (h *handle) violated(err error) {
	if err != nil {
		h.fail(fmt.Errorf("rdma: the peer broke the protocol: %w", err))
	}
}

func (h *handle) onPacket(s slot, length int) {
	if h.opening.accepted && !h.stream.sends.open {
		h.stream.sends.open = true
		h.opening.end(&h.group.alarm)
	}
	kept := false
	head, err := decodeHeader(s.Bytes[:length], h.sides.agreed)
	switch {
	case err != nil:
	case head.released > 0:
		err = h.departures.release(int(head.released))
	case h.health.err == nil:
		if err = h.credits.receive(head, length == headerSize); err == nil && length > headerSize {
			err = h.onData(head, packet{slot: s, unread: s.Bytes[headerSize:length]})
			kept = err == nil
		}
	}
	if h.violated(err); !kept {
		h.inbox.receives.recycle(s)
	}
}

func (h *handle) onData(head header, p packet) (err error) {
	if head.flags&flagAnnouncement != 0 {
		if p.after, err = h.landings.expect(decodeAnnouncement(p.unread)); err != nil {
			return err
		}
		p.unread = p.unread[announcementSize:]
	}
	for kind := sideKind(0); head.wanted>>kind != 0; kind++ {
		if head.wanted>>kind&1 != 0 {
			if _, peers := h.sides.memoryKinds(); kind == peers {
				h.sides.lacking.Store(true)
			}
			h.wantSide(kind)
		}
	}
	h.inbox.add(p, head.flags&flagStarved != 0)
	return nil
}

// afterCompletions follows a batch of them.
func (h *handle) afterCompletions() {
	if h.health.err != nil && h.inbox.receives == h.group.shared {
		// A peer without link credits took receives that stood for those of other links, and
		// an idle one posts none. If this fails, the next to give a link credit finds out.
		_ = h.inbox.receives.post()
	}
	h.pump()
	if h.hasNews() {
		h.ready.Store(true)
		h.reader.wake()
	}
	if h.blocked {
		h.blocked = false
		h.writer.wake()
	}
	h.closer.wake()
}

// fail ends the link with its first cause, and stops the peer's access at once.
func (h *handle) fail(cause error) {
	if h.health.stopped = true; h.health.show(cause) {
		h.log.Trace("rdma handle failed", zap.Error(h.health.err))
		for p := range h.pairs {
			p.stop()
		}
	}
	h.wakeAll()
}

// pairs yields the stream's queue pair, and then those of the side connections.
func (h *handle) pairs(yield func(*queuePair) bool) {
	more := yield(&h.stream)
	for _, p := range h.sides.pairs {
		more = more && (p == nil || yield(p))
	}
}

func (h *handle) wakeAll() {
	h.ready.Store(true)
	h.reader.wake()
	h.writer.wake()
	h.closer.wake()
}

func (h *handle) onQPEvent(p *queuePair, kind verbs.DeviceEventKind, cause error) {
	switch kind {
	case verbs.CommEstablished:
		_ = p.id.Notify() // fails if the connection is established by now
	case verbs.LastWQEReached:
		p.lastWQE = true
		h.closer.wake()
	default:
		h.fail(cause)
	}
}

func (h *handle) onEvent(e verbs.Event) {
	traceEvent(h.log, e)
	h.group.mu.Lock()
	defer h.group.unlock()
	switch h.stream.onEvent(h.device, e); e.Kind {
	case verbs.Established:
		if h.health.cause == nil && !h.opening.accepted {
			h.onEstablished(e.Params.Data)
		}
	case verbs.TimewaitExit:
	case verbs.Disconnected:
		h.health.stopped = true
		h.health.record(io.EOF)
		h.wakeAll()
	case verbs.DeviceRemoval:
		h.device.failed.Store(true)
		h.fail(h.device.named(e.Err()))
	default:
		h.fail(eventError(e))
	}
}

func (h *handle) onSideEvent(p *queuePair, e verbs.Event) {
	traceEvent(h.log, e)
	h.group.mu.Lock()
	defer h.group.unlock()
	if p.onEvent(h.device, e); e.Kind != verbs.Established && e.Kind != verbs.TimewaitExit && !p.detached {
		h.group.poll(false) // pieces that landed before
		h.onLost(p, fmt.Errorf("rdma: side connection: %w", eventError(e)))
		h.afterCompletions()
	}
}
