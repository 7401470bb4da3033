package rdma

import (
	"fmt"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/verbs"
)

const (
	maxGroupSize = 20 // their completions fill a queue of 2,048 entries
	pollBatch    = 64
	ackBatch     = 1024
)

// A request's id holds its kind, its handle's serial number and an index.
const (
	kindSend uint64 = iota << 62
	kindMarker
	kindReceive
	kindSharedReceive // belongs to no handle until it completes
	kindMask          = kindSharedReceive
	serialMask        = (1<<30 - 1) << 32
)

// A group is a completion queue, a shared receive queue if the device has them, and the
// handles that use them. Whoever holds mu polls for all of them. The queue is armed only
// while somebody needs attention, so handles that spin cause no interrupts.
type group struct {
	device  *device
	cq      verbs.CQ
	srq     verbs.SRQ     // or nil
	shared  *receiveQueue // of srq
	members int           // guarded by device.mu

	attention atomic.Int32 // parked goroutines, and buffers that wait for a completion
	failed    atomic.Bool

	mu          sync.Mutex // guards the rest and the handles; released by unlock
	handles     map[uint32]*handle
	armed       bool
	unacked     int
	touched     []*handle // by the current poll
	unsettled   []*handle
	completions [pollBatch]verbs.Completion
	batch       []verbs.SendRequest
	segments    [maxSendDepth]verbs.Segment // of batch
}

func newGroup(d *device) (*group, error) {
	g := &group{device: d, handles: map[uint32]*handle{}}
	pins := d.transport.pins
	err := pins.pin(g.cqBytes(), func() (err error) {
		g.cq, err = d.CreateCQ(g.cqEntries(), g.onEvents)
		return err
	})
	if err != nil {
		return nil, err
	}
	if g.srqDepth() > d.limits.SRQDepth {
		return g, nil
	}
	err = pins.pin(g.srqBytes(), func() (err error) {
		g.srq, err = d.CreateSRQ(g.srqDepth())
		return err
	})
	if err != nil {
		d.log.Debug("rdma receive queues are not shared", zap.Error(err))
		return g, nil
	}
	g.shared = &receiveQueue{pool: &d.slots, receiver: g.srq, tag: kindSharedReceive}
	return g, nil
}

func (g *group) cqEntries() int  { return g.device.groupSize * g.device.completionsPerHandle() }
func (g *group) srqDepth() int   { return g.device.groupSize * g.device.receiveDepth() }
func (g *group) cqBytes() int64  { return int64(g.cqEntries()) * pinnedPerCompletion }
func (g *group) srqBytes() int64 { return int64(g.srqDepth()) * pinnedPerReceive }

func (g *group) close() {
	t := g.device.transport
	g.mu.Lock()
	g.failed.Store(true) // calls on closed handles must not poll
	g.mu.Unlock()
	g.cq.Stop()
	g.cq.Ack(g.unacked)
	if g.shared != nil && t.destroy(g.srq) {
		g.shared.close()
		t.pins.unpin(g.srqBytes())
	}
	if t.destroy(g.cq) {
		t.pins.unpin(g.cqBytes())
	}
}

func (g *group) onEvents(n int) {
	g.mu.Lock()
	defer g.unlock()
	if g.unacked += n; g.unacked >= ackBatch {
		g.cq.Ack(g.unacked)
		g.unacked = 0
	}
	g.armed = false
	g.poll(g.attention.Load() > 0)
}

func (g *group) unlock() { g.unlockFor(nil) }

// unlockFor arms the queue if need be, releases mu, and sees that handles settle: reader
// on this goroutine, the others on their own.
func (g *group) unlockFor(reader *handle) {
	if !g.armed && g.attention.Load() > 0 {
		g.poll(true)
	}
	inline := false
	for _, h := range g.unsettled {
		if h == reader {
			inline = true
		} else {
			go h.settleFunc()
		}
	}
	clear(g.unsettled)
	g.unsettled = g.unsettled[:0]
	g.mu.Unlock()
	if inline {
		reader.settle()
	}
}

// poll empties the completion queue, and lets each handle post what it now can.
func (g *group) poll(arm bool) {
	for n := pollBatch; n == pollBatch && !g.failed.Load(); arm = false {
		var err error
		if n, err = g.cq.Poll(g.completions[:], arm); err != nil {
			g.failed.Store(true)
			for _, h := range g.handles {
				h.fail(fmt.Errorf("rdma: %s: %w", g.device.limits.Name, err))
			}
		}
		g.armed = g.armed || arm
		for i := range n {
			g.dispatch(&g.completions[i])
		}
	}
	for _, h := range g.touched {
		h.touched = false
		h.progress()
	}
	clear(g.touched)
	g.touched = g.touched[:0]
}

func (g *group) dispatch(c *verbs.Completion) {
	kind, index := c.ID&kindMask, uint32(c.ID)
	h := g.handles[c.QP]
	if h == nil || kind != kindSharedReceive && c.ID&serialMask != h.serial {
		if kind == kindSharedReceive {
			g.shared.recycle(g.shared.complete(index))
		}
		return
	}
	if !h.touched {
		h.touched, g.touched = true, append(g.touched, h)
	}
	switch {
	case kind == kindMarker:
		h.drained = true
	case c.Status != verbs.Success:
		if kind != kindSend {
			h.receives.recycle(h.receives.complete(index))
		}
		h.onFailedRequest(c)
	case kind == kindSend:
		h.onSent(index)
	default:
		h.onPacket(h.receives.complete(index), int(c.Len))
	}
}
