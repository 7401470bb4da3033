package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/race"
	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
)

// flushGrace is how long a flush waits for the event that explains it.
const flushGrace = time.Second

var errFlushed = errors.New("rdma: the queue pair entered the error state; the peer may have touched memory that it was not granted")

// A handle is one queue pair. The fields from err on are guarded by its group's lock.
type handle struct {
	device   *device
	group    *group
	id       verbs.ID
	qp       verbs.QP
	receives *receiveQueue
	log      *trace.Log
	info     transport.Info
	serial   uint64 // in its place in a request's id
	port     uint8
	lid      uint16
	maxWrite int

	readable, writable, changed signal
	ready                       atomic.Bool // Read has something to return
	settleFunc                  func()      // settle, made once
	settlers                    sync.WaitGroup
	closeOnce                   sync.Once

	err        error // what calls return
	cause      error // the first failure; it becomes err once that may be shown
	flushTimer *time.Timer
	touched    bool
	joined     bool // Connect or Accept succeeded
	open       bool // the peer's offer is known, and we may post
	stopped    bool // no request will succeed any more
	broken     bool // the QP was moved to the error state
	drained    bool
	lastWQE    bool
	detached   bool // the QP is no longer in the group, and only Close may use it

	inbox ring.Ring[packet]
	link
	sender
	grants
	accessor
}

var _ interface {
	transport.Handle
	transport.Placer
	transport.Accessor
} = (*handle)(nil)

// A packet is a received slot, of which unread is left.
type packet struct {
	slot   slot
	unread []byte
}

// A signal wakes one parked goroutine.
type signal chan struct{}

func (s signal) wake() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// park releases the group's lock and waits for s, or for abort, which it reports as false.
func (h *handle) park(s signal, abort <-chan struct{}) bool {
	select {
	case <-s:
	default:
	}
	h.group.attention.Add(1)
	defer h.group.attention.Add(-1)
	h.group.unlock()
	select {
	case <-s:
		return true
	case <-abort:
		return false
	}
}

// await is called with the group's lock, and returns with it.
func (h *handle) await(abort <-chan struct{}, done func() bool) bool {
	for patient := true; patient && !done(); h.group.mu.Lock() {
		patient = h.park(h.changed, abort)
	}
	return done()
}

func (h *handle) Info() transport.Info { return h.info }

func (h *handle) Read(direct, buf []byte) (int, error) {
	g := h.group
	if h.ready.Load() {
		g.mu.Lock()
	} else if !g.mu.TryLock() {
		return 0, nil // a spinning reader must not queue up behind its neighbours
	}
	defer g.unlockFor(h)
	if h.err == nil && h.inbox.Len() == 0 {
		g.poll(false)
	}
	if h.cause != nil && h.err == nil && h.inbox.Len() == 0 {
		h.fail(h.cause)
	}
	if h.err != nil {
		return 0, h.err
	}
	n := h.copyOut(direct)
	n += h.copyOut(buf)
	if n > 0 {
		race.Order()
		h.ready.Store(h.inbox.Len() > 0 || h.cause != nil)
		h.pump()
	}
	return n, nil
}

func (h *handle) copyOut(p []byte) (n int) {
	for n < len(p) && h.inbox.Len() > 0 {
		first := h.inbox.At(h.inbox.First())
		copied := copy(p[n:], first.unread)
		n += copied
		if first.unread = first.unread[copied:]; len(first.unread) == 0 {
			h.consume(h.inbox.Pop().slot)
		}
	}
	return n
}

func (h *handle) WaitRead() error {
	h.group.mu.Lock()
	if err := h.err; h.ready.Load() {
		h.group.unlock()
		return err
	}
	h.park(h.readable, nil)
	return h.failure()
}

func (h *handle) failure() error {
	h.group.mu.Lock()
	defer h.group.mu.Unlock()
	return h.err
}

// progress follows a batch of completions.
func (h *handle) progress() {
	if h.err != nil && h.receives == h.group.shared {
		// A peer without credits took receives that stood for other handles' credits, and an
		// idle handle posts none. If this fails, the next handle to give a credit finds out.
		_ = h.receives.post()
	}
	h.releaseHeld()
	h.pump()
	if h.inbox.Len() > 0 {
		h.ready.Store(true)
		h.readable.wake()
	}
	if h.blocked {
		h.blocked = false
		h.writable.wake()
	}
	h.changed.wake()
}

// fail ends the handle with its first cause, and stops the peer's access at once.
func (h *handle) fail(cause error) {
	if h.stopped = true; h.err != nil {
		h.changed.wake()
		return
	}
	if h.cause == nil {
		h.cause = cause
	}
	h.err = h.cause
	h.log.Trace("rdma handle failed", zap.Error(h.err))
	h.breakQP()
	h.wakeAll()
}

func (h *handle) wakeAll() {
	h.ready.Store(true)
	h.readable.wake()
	h.writable.wake()
	h.changed.wake()
}

func (h *handle) breakQP() {
	if !h.broken && !h.detached {
		h.broken = h.qp.Break() == nil
	}
}

func (h *handle) violated(cause error) {
	h.fail(fmt.Errorf("rdma: the peer broke the protocol: %w", cause))
}

func (h *handle) onFailedRequest(c *verbs.Completion) {
	h.stopped = true
	switch {
	case h.cause != nil:
	case c.Status != verbs.Flushed:
		h.fail(fmt.Errorf("rdma: %s: %w (status %d, vendor error %#x)", h.device.limits.Name, c.Status, uint32(c.Status), c.VendorError))
	case h.flushTimer == nil:
		// A flush is only the effect of a rejection, a disconnection or a fault.
		h.flushTimer = time.AfterFunc(flushGrace, func() {
			h.group.mu.Lock()
			defer h.group.mu.Unlock()
			if h.cause == nil {
				h.fail(errFlushed)
			}
		})
	}
}

func (h *handle) onQPEvent(kind verbs.DeviceEventKind, cause error) {
	switch kind {
	case verbs.CommEstablished:
		_ = h.id.Notify() // fails if the connection is established by now
	case verbs.LastWQEReached:
		h.lastWQE = true
		h.changed.wake()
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
		if h.cause == nil {
			h.onEstablished(e.Params.Data)
		}
	case verbs.TimewaitExit:
	case verbs.Disconnected:
		// Read shows the end once it has returned the bytes before it.
		h.cause, h.stopped = cmp.Or(h.cause, io.EOF), true
		h.wakeAll()
	case verbs.DeviceRemoval:
		h.device.failed.Store(true)
		h.fail(fmt.Errorf("rdma: %s: %w", h.device.limits.Name, e.Err()))
	default:
		h.fail(eventError(e))
	}
}
