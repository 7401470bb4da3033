package rdma

import (
	"sync"
	"sync/atomic"

	"github.com/goxio/goxio/internal/race"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
)

// A handle is one link. It joins the parts from health on, which its group's lock guards.
type handle struct {
	device    *device
	group     *group
	log       *trace.Log
	info      transport.Info
	port      port
	ready     atomic.Bool // Read has something to return
	closeOnce sync.Once
	attempts  tasks // to connect or accept

	health  health
	stream  queuePair
	credits linkCredits
	inbox   inbox
	outbox  outbox
	memory
	sides   sides
	settler *settler

	reader, writer, closer waiter
	dozer                  dozer
	opening                opening
	blocked                bool // Write took less than it was given, and nothing has completed since
}

var _ interface {
	transport.Handle
	transport.Placer
	transport.Accessor
	transport.Aborter
} = (*handle)(nil)

func (h *handle) Info() transport.Info { return h.info }

func (h *handle) Read(direct, buf []byte) (int, error) {
	g := h.group
	if h.ready.Load() {
		g.mu.Lock()
	} else if !g.mu.TryLock() {
		return 0, nil // a spinning reader must not queue up behind its neighbours
	}
	defer g.unlockAndSettle(h.settler)
	if h.health.err == nil && !h.inbox.readable() {
		g.poll(false)
	}
	if h.health.cause != nil && h.health.err == nil && h.inbox.spent() {
		h.fail(h.health.cause)
	}
	if h.health.err != nil {
		return 0, h.health.err
	}
	if !h.inbox.readable() {
		h.ready.Store(false)
		g.alarm.polledInVain()
		return 0, nil
	}
	n := h.inbox.read(direct)
	n += h.inbox.read(buf)
	race.Order()
	h.ready.Store(h.hasNews())
	h.pump()
	return n, nil
}

// hasNews reports whether Read has something to return.
func (h *handle) hasNews() bool {
	return h.inbox.readable() || h.health.cause != nil && h.inbox.spent()
}

func (h *handle) WaitRead() error {
	h.group.mu.Lock()
	defer h.group.unlock()
	if !h.ready.Load() {
		h.dozer.park(&h.reader, h.group)
	}
	return h.health.err
}

func (h *handle) Write(pieces []transport.Piece) (int, error) {
	g := h.group
	g.mu.Lock()
	defer g.unlock()
	race.Order()
	n, all := h.pack(pieces)
	if n == 0 && !all && h.health.sound() {
		h.pump()
		g.poll(false)
		n, all = h.pack(pieces)
	}
	if h.blocked = !all; n > 0 && !h.stream.sends.open {
		h.opening.watch(&g.alarm)
	}
	if h.post(); h.health.err != nil {
		return 0, h.health.err
	}
	return n, nil
}

func (h *handle) WaitWrite() error {
	h.group.mu.Lock()
	defer h.group.unlock()
	if h.health.err == nil && (h.blocked || !h.health.sound()) {
		h.writer.park(h.group, nil)
	}
	return h.health.err
}

// pack stages requests for a prefix of pieces.
func (h *handle) pack(pieces []transport.Piece) (n int, all bool) {
	if !h.health.sound() || !h.windows.stage(&h.stream.sends) {
		return 0, false
	}
	defer h.outbox.seal()
	for i := range pieces {
		piece, taken := &pieces[i], 0
		if piece.Placed {
			taken = h.place(&h.outbox, piece)
		} else {
			taken = h.outbox.write(piece.Bytes)
		}
		if n += taken; taken < len(piece.Bytes) {
			return n, false
		}
	}
	return n, true
}

// pump posts what does not wait for a Write. What was written before still leaves while
// Close waits, so that a listener's last words get through.
func (h *handle) pump() {
	if h.sides.agreed && !h.health.stopped {
		h.refused(h.sides.pump(&h.memory, h.inbox.receives, h.health.cause != nil))
	}
	if q := &h.stream.sends; h.health.sound() && q.open {
		if h.windows.awaited() {
			h.windows.stage(q)
		}
		h.accesses.stage(q)
		h.outbox.stageControl(&h.landings)
	}
	h.post()
}

func (h *handle) post() {
	if !h.health.stopped {
		h.refused(h.outbox.post(h.inbox.receives))
	}
}

// refused takes the result of a post. Chelsio refuses all once the peer has closed, and the
// bytes that came before must still be read.
func (h *handle) refused(err error) {
	if err != nil {
		h.suspect(h.device.named(err))
	}
}
