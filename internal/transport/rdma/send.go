package rdma

import (
	"fmt"
	"slices"

	"github.com/goxio/goxio/internal/race"
	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/mempool"
)

const (
	maxSendDepth  = 64
	reservedSends = 2 // for a control packet and the drain marker
	maxWriteSize  = 1 << 20
	maxPlacing    = 4 << 20 // bytes of WRITEs that a later packet may have to wait behind
)

// A sender is the state of a send queue. A place in it is free only once a completion
// for it or a later request was polled, so the last request of each post is signalled.
type sender struct {
	sends       ring.Ring[send]
	accepted    bool                // the peer dialled
	held        []verbs.SendRequest // written before the dialler's first packet
	packetSize  int
	inline      int
	own         slot // never returned to the pool, so that other handles cannot stall this one
	ownBusy     bool
	controlBusy bool
	placing     int
	blocked     bool // Write took less than it was given, and nothing has completed since
}

// A send records what a request holds.
type send struct {
	own, control bool
	borrowed     slot
	buffer       *mempool.Buffer
	placed       int
	revoked      *grant
	accessed     int
	endsAccess   bool
}

func (h *handle) Write(pieces []transport.Piece) (int, error) {
	g := h.group
	g.mu.Lock()
	defer g.unlock()
	race.Order()
	n, all := h.pack(pieces)
	if n == 0 && !all && h.cause == nil {
		h.post()
		g.poll(false)
		n, all = h.pack(pieces)
	}
	h.blocked = !all
	if h.post(); h.err != nil {
		return 0, h.err
	}
	return n, nil
}

func (h *handle) WaitWrite() error {
	h.group.mu.Lock()
	if err := h.err; err != nil || !h.blocked && h.cause == nil {
		h.group.unlock()
		return err
	}
	h.park(h.writable, nil)
	return h.failure()
}

func (h *handle) hasRoom() bool {
	return h.cause == nil && h.sends.Len() < h.device.sendDepth-reservedSends
}

// pack stages requests for a prefix of pieces.
func (h *handle) pack(pieces []transport.Piece) (n int, all bool) {
	if h.stageWindowChanges(); h.changes.Len() > 0 || h.cause != nil {
		return 0, false
	}
	var current draft
	defer h.seal(&current)
	for i := range pieces {
		piece := &pieces[i]
		if piece.Placed {
			h.seal(&current)
			taken := h.place(piece)
			if n += taken; taken < len(piece.Bytes) {
				return n, false
			}
			continue
		}
		for rest := piece.Bytes; len(rest) > 0; {
			if current.length == 0 && !h.begin(&current) {
				return n, false
			}
			copied := copy(current.slot.Bytes[current.length:h.packetSize], rest)
			rest, n = rest[copied:], n+copied
			if current.length += copied; current.length == h.packetSize {
				h.seal(&current)
			}
		}
	}
	return n, true
}

// A draft is a packet that is being filled. There is none while length is zero.
type draft struct {
	slot   slot
	holds  send
	length int
}

func (h *handle) begin(d *draft) bool {
	if !h.hasRoom() {
		return false
	}
	if h.credits == 0 {
		h.starved = true
		return false
	}
	if !h.ownBusy {
		h.ownBusy = true
		*d = draft{h.own, send{own: true}, headerSize}
	} else if s, ok := h.borrow(); ok {
		*d = draft{s, send{borrowed: s}, headerSize}
	} else {
		return false
	}
	h.credits--
	return true
}

func (h *handle) borrow() (slot, bool) {
	extra := h.device.transport.pins.extra
	if !extra.TryAcquire(slotSize) {
		return slot{}, false
	}
	s, err := h.device.slots.take(false)
	if err != nil {
		extra.Release(slotSize)
	}
	return s, err == nil
}

func (h *handle) seal(d *draft) {
	if d.length > 0 {
		h.stagePacket(verbs.Segment{Bytes: d.slot.Bytes[:d.length], Key: d.slot.Key}, d.holds)
		d.length = 0
	}
}

func (h *handle) stagePacket(p verbs.Segment, holds send) {
	h.nextHeader(holds.control).encode(p.Bytes)
	h.stage(verbs.SendRequest{Op: verbs.OpSend, Inline: len(p.Bytes) <= h.inline}, p, holds)
}

func (h *handle) place(piece *transport.Piece) (n int) {
	if len(piece.Bytes) == 0 || h.cause != nil {
		return 0
	}
	registered, err := h.device.payloads.Key(piece.Buffer)
	if err != nil {
		h.failCall(err)
		return 0
	}
	for n < len(piece.Bytes) && h.hasRoom() && h.placing < maxPlacing {
		part := piece.Bytes[n:min(len(piece.Bytes), n+h.maxWrite)]
		piece.Buffer.Retain()
		h.group.attention.Add(1)
		h.placing += len(part)
		h.stage(verbs.SendRequest{Op: verbs.OpWrite, Addr: piece.Target.Addr + uint64(n), Key: piece.Target.Key},
			verbs.Segment{Bytes: part, Key: registered.key}, send{buffer: piece.Buffer, placed: len(part)})
		n += len(part)
	}
	return n
}

// stage adds a request to the group's batch, which must be posted before the next poll.
func (h *handle) stage(r verbs.SendRequest, local verbs.Segment, holds send) {
	g := h.group
	if i := len(g.batch); len(local.Bytes) > 0 {
		g.segments[i] = local
		r.Segments = g.segments[i : i+1]
	}
	r.ID = kindSend | h.serial | uint64(uint32(h.sends.Push(holds)))
	g.batch = append(g.batch, r)
}

func (h *handle) post() {
	g := h.group
	if len(g.batch) > 0 && h.cause == nil {
		g.batch[len(g.batch)-1].Signaled = true
		h.submit(g.batch)
	}
	g.batch = g.batch[:0]
}

func (h *handle) submit(requests []verbs.SendRequest) {
	if !h.open {
		if h.held == nil {
			h.group.attention.Add(1) // or nobody might poll for that packet
		}
		for _, r := range requests {
			r.Segments = slices.Clone(r.Segments)
			h.held = append(h.held, r)
		}
	} else if _, err := h.qp.PostSend(requests); err != nil {
		h.failCall(err)
	}
}

// releaseHeld also runs while Close lingers, so that a listener's last words get through.
func (h *handle) releaseHeld() {
	if held := h.held; held != nil && h.open && !h.stopped && !h.broken {
		h.dropHeld()
		h.submit(held)
	}
}

func (h *handle) dropHeld() {
	if h.held != nil {
		h.held = nil
		h.group.attention.Add(-1)
	}
}

func (h *handle) failCall(err error) { h.fail(fmt.Errorf("rdma: %s: %w", h.device.limits.Name, err)) }

// pump posts what does not wait for a Write: revocations, accesses, and credits that the peer needs.
func (h *handle) pump() {
	if h.cause != nil || !h.open {
		return
	}
	if h.revoking > 0 {
		h.stageWindowChanges()
	}
	h.stageAccesses()
	if h.needsControl() && !h.controlBusy {
		h.stageControl()
	}
	h.post()
}

func (h *handle) stageControl() {
	h.controlSent, h.controlBusy = true, true
	h.stagePacket(verbs.Segment{Bytes: h.own.Bytes[packetSize:], Key: h.own.Key}, send{control: true})
}

// onSent retires the request with the given low bits of its number, and all before it.
func (h *handle) onSent(index uint32) {
	for range min(int(index-uint32(h.sends.First()))+1, h.sends.Len()) {
		h.retire(h.sends.Pop())
	}
}

func (h *handle) retire(s send) {
	switch {
	case s.own:
		h.ownBusy = false
	case s.control:
		h.controlBusy = false
	case s.borrowed.Bytes != nil:
		h.device.slots.put(s.borrowed)
		h.device.transport.pins.extra.Release(slotSize)
	case s.buffer != nil:
		h.placing -= s.placed
		h.group.attention.Add(-1)
		h.finish(ending{buffer: s.buffer})
	case s.revoked != nil:
		h.endGrant(s.revoked)
	case s.accessed > 0:
		h.accessRequests--
		if h.accessBytes -= s.accessed; s.endsAccess {
			h.endAccess(nil, true)
		}
	}
}
