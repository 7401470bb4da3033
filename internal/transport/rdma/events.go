package rdma

import (
	"errors"
	"fmt"
	"io"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/verbs"
)

// This file is what a handle does with completions and events.

// flushGrace is how long a flush waits for the event that explains it.
const flushGrace = time.Second

var errFlushed = errors.New("rdma: the queue pair entered the error state; the peer may have touched memory that it was not granted")

func (h *handle) onCompletion(p *queuePair, c *verbs.Completion) {
	index, success := uint32(c.ID), c.Status == verbs.Success
	switch receives := h.inbox.receives; {
	case c.ID&kindMask == kindSend:
		p.sends.complete(index, success)
	case success:
		h.onPacket(receives.complete(index), int(c.Len))
	default:
		receives.recycle(receives.complete(index))
	}
	switch {
	case success:
	case c.Status == verbs.Flushed || h.health.cause != nil:
		h.health.suspect(flushGrace, &h.group.mu, func() { h.fail(errFlushed) })
	default:
		h.fail(h.device.named(fmt.Errorf("%w (status %d, vendor error %#x)", c.Status, uint32(c.Status), c.VendorError)))
	}
}

func (h *handle) onPacket(s slot, length int) {
	if h.opening.accepted {
		h.open()
	}
	if h.health.err != nil {
		h.inbox.receives.recycle(s)
		return
	}
	head, err := decodeHeader(s.Bytes[:length])
	if err == nil {
		err = h.credits.receive(head, length == headerSize)
	}
	if err != nil {
		h.fail(fmt.Errorf("rdma: the peer broke the protocol: %w", err))
	}
	if err != nil || length == headerSize {
		h.inbox.receives.recycle(s)
		return
	}
	h.inbox.add(packet{s, s.Bytes[headerSize:length]}, head.flags&flagStarved != 0)
}

// afterCompletions follows a batch of them.
func (h *handle) afterCompletions() {
	if h.health.err != nil && h.inbox.receives == h.group.shared {
		// A peer without link credits took receives that stood for those of other links, and
		// an idle one posts none. If this fails, the next to give a link credit finds out.
		_ = h.inbox.receives.post()
	}
	h.pump()
	if !h.inbox.empty() {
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
		h.stream.stop()
	}
	h.wakeAll()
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
	switch e.Kind {
	case verbs.Established:
		if h.health.cause == nil {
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
