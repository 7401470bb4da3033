package cephrdma

import (
	"cmp"
	"io"
	"net"
	"sync"
	"time"

	"github.com/goxio/goxio/internal/race"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
)

// A handle is one link. Whoever needs a completion polls for it, and the completion queue is
// armed only while somebody is parked.
type handle struct {
	transport *Transport
	info      transport.Info
	closeOnce sync.Once

	// Setup fills these in, and Close frees them once watcher has ended.
	socket  transport.Handle // or
	id      verbs.ID
	device  verbs.Device
	queues  queues
	watcher sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond
	port    uint8
	built   bool // queues may be used
	open    bool // the peer is ready for our sends
	joined  bool // id has connected or accepted
	armed   bool
	stopped bool // the QP is in the error state
	// cause is why no more bytes move. It becomes err, which callers see, once those that came before it are read.
	cause, err error
	explained  bool // cause is a failed request's, and not only its effect
}

func (t *Transport) newHandle() *handle {
	h := &handle{transport: t, info: transport.Info{Pollable: true}}
	h.changed.L = &h.mu
	return h
}

// build makes the queues on h.device, with every receive posted.
func (h *handle) build(port uint8, createQP func(verbs.QPConfig) (verbs.QP, error)) error {
	err := h.queues.open(h.transport, h.device, h.onCompletionEvents, createQP)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.built, h.port = err == nil, port
	h.changed.Broadcast()
	return err
}

func (h *handle) allowSends() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.open = true
	h.changed.Broadcast()
}

func (h *handle) Info() transport.Info { return h.info }

func (h *handle) Read(direct, buf []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.readable() {
		h.poll(false)
	}
	if err := h.failure(); err != nil || !h.readable() {
		return 0, err
	}
	n := h.queues.in.read(direct)
	n += h.queues.in.read(buf)
	race.Order()
	h.repost()
	return n, nil
}

func (h *handle) WaitRead() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.await(func() bool { return h.failure() != nil || h.readable() })
	return h.err
}

func (h *handle) Write(pieces []transport.Piece) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.writable() {
		h.poll(false)
	}
	if err := h.failure(); err != nil || !h.writable() {
		return 0, err
	}
	race.Order()
	n, err := h.queues.out.write(pieces)
	if err != nil {
		h.stop(err)
		return 0, h.failure()
	}
	return n, nil
}

func (h *handle) WaitWrite() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.await(func() bool { return h.failure() != nil || h.writable() })
	return h.err
}

func (h *handle) readable() bool { return h.built && h.queues.in.readable() }
func (h *handle) writable() bool {
	return h.built && h.open && h.cause == nil && h.queues.out.hasRoom()
}

// failure returns what callers are to be told.
func (h *handle) failure() error {
	if h.err == nil && h.cause != nil && !h.readable() {
		h.err = h.cause
		h.changed.Broadcast()
	}
	return h.err
}

func (h *handle) repost() {
	if h.cause != nil {
		return
	}
	if err := h.queues.in.post(); err != nil {
		h.stop(err)
	}
}

// await parks until done. It is called with the lock, and returns with it.
func (h *handle) await(done func() bool) {
	for !done() {
		if h.poll(false); done() {
			return
		}
		// Only an armed queue may be slept on, and what came just before the arming brings no event.
		if h.poll(true); !done() {
			h.changed.Wait()
		}
	}
}

func (h *handle) Close() error {
	h.closeOnce.Do(func() {
		t := h.transport
		if joined := h.drain(); joined {
			_ = h.id.Disconnect() // whatever it says, the rest must be done
		}
		if h.socket != nil {
			h.socket.Close()
		}
		h.watcher.Wait()
		h.mu.Lock()
		h.stop(net.ErrClosed)
		h.built = false
		h.mu.Unlock()
		if h.queues.close(t); h.device != nil {
			t.destroy(h.device)
		}
		if h.id != nil {
			t.closeID(h.id) // last, since it keeps the adapter open
		}
	})
	return nil
}

// drain ends both waits, and gives written bytes their time to leave.
func (h *handle) drain() (joined bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.err = cmp.Or(h.err, net.ErrClosed)
	h.changed.Broadcast()
	if !h.built || !h.open || h.cause != nil {
		return h.joined
	}
	// With the connection manager, the disconnect is the FIN.
	if h.id == nil && h.queues.out.finish() != nil {
		return false
	}
	defer time.AfterFunc(h.transport.cfg.CloseWait, func() { h.hangUp(io.EOF) }).Stop()
	h.await(func() bool {
		h.queues.in.discard() // a peer that is closing too must not wait for our receives
		h.repost()
		return h.cause != nil || h.queues.out.inFlight == 0
	})
	return h.joined
}
