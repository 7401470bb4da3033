package cephrdma

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/goxio/goxio/internal/verbs"
)

// This file is what a handle does with completions and events.

var errFlushed = errors.New("the queue pair entered the error state")

// poll takes all completions. With arm, it first asks for an event at the next.
func (h *handle) poll(arm bool) {
	if !h.built || h.cause != nil {
		return
	}
	arm = arm && !h.armed
	h.armed = h.armed || arm
	if err := h.takeCompletions(arm); err != nil || h.explained {
		h.stop(err)
	}
}

// takeCompletions returns a reason to stop, if they hold one.
func (h *handle) takeCompletions(arm bool) (cause error) {
	q := &h.queues
	for n := len(q.polled); n == len(q.polled); arm = false {
		var err error
		n, err = q.cq.Poll(q.polled[:], arm)
		for i := range n {
			cause = cmp.Or(cause, h.complete(&q.polled[i], cause == io.EOF)) //nolint:errorlint // it is never wrapped here
		}
		if cause = cmp.Or(cause, err); n > 0 {
			h.changed.Broadcast()
		}
	}
	return cause
}

func (h *handle) complete(c *verbs.Completion, afterFIN bool) error {
	switch received := c.ID&isReceive != 0; {
	case afterFIN:
	case c.Status == verbs.Flushed:
		return errFlushed
	case c.Status != verbs.Success:
		if !h.explained {
			h.cause, h.explained = h.explain(c, received), true
		}
	case !received:
		h.queues.out.complete(c.ID)
	case c.Len == 0:
		return io.EOF
	default:
		h.queues.in.complete(c.ID, c.Len)
		if h.id != nil && !h.open {
			_ = h.id.Notify() // fails if the connection is established by now
			h.open = true
		}
	}
	return nil
}

// explain allows for Soft-RoCE, which reports a receive that is too small with other statuses than adapters do.
func (h *handle) explain(c *verbs.Completion, received bool) error {
	t := h.transport
	err := fmt.Errorf("%s: %w (status %d, vendor error %#x)", h.device.Limits().Name, c.Status, uint32(c.Status), c.VendorError)
	switch s := c.Status; {
	case received && (s == verbs.LocalLengthError || s == verbs.LocalQPError):
		err = fmt.Errorf("the peer sent more at once than ms_async_rdma_buffer_size = %d allows: give both ends the same value; %w", t.cfg.BufferSize, err)
	case !received && (s == verbs.RemoteInvalid || s == verbs.RemoteOpError):
		err = fmt.Errorf("the peer takes less at once than ms_async_rdma_buffer_size = %d: give both ends the same value; %w", t.cfg.BufferSize, err)
	case s == verbs.RNRExceeded:
		err = fmt.Errorf("the peer ran out of receives: raise its ms_async_rdma_receive_queue_len; %w", err)
	default:
		return err
	}
	t.complain(h.info.Remote, err)
	return err
}

// stop ends the link. What has completed by then still counts: its bytes are read first, and
// a failed request is a better cause than its effects, such as the peer's hanging up.
func (h *handle) stop(cause error) {
	if h.built && !h.stopped {
		h.stopped = true
		_ = h.queues.qp.Break() // destroying the QP stops it too
		_ = h.takeCompletions(false)
		// On iWARP the peer's close flushes the queues, and Chelsio then refuses posts, both ahead of the event.
		if h.device.Limits().IWARP && (errors.Is(cause, errFlushed) || errors.Is(cause, syscall.EINVAL)) {
			cause = io.EOF
		}
	}
	h.cause = cmp.Or(h.cause, cause)
	h.changed.Broadcast()
}

func (h *handle) hangUp(cause error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stop(cause)
}

func (h *handle) onCompletionEvents(n int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.queues.cq.Ack(n)
	h.armed = false
	h.changed.Broadcast()
}

func (h *handle) onDeviceEvent(e verbs.DeviceEvent) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.built {
		return
	}
	name, ours := h.device.Limits().Name, e.QP == h.queues.qp.Number()
	switch {
	case e.Kind == verbs.PortError && e.Port == h.port:
		h.stop(portDown(h.device, h.port))
	case e.Kind == verbs.DeviceFatal, e.Kind == verbs.QPAccessError && ours:
		h.stop(fmt.Errorf("%s: %v", name, e.Kind))
	case (e.Kind == verbs.QPFatal || e.Kind == verbs.QPRequestError) && ours:
		h.stop(fmt.Errorf("%s: %v; check that both ends have the same ms_async_rdma_buffer_size", name, e.Kind))
	}
}

func portDown(device verbs.Device, port uint8) error {
	return fmt.Errorf("port %d of %s is down; check its cable, and `rdma link`", port, device.Limits().Name)
}
