package rdma

import (
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/verbs"
)

const (
	maxGroupSize = 14 // their completions fill a queue of 2,048 entries
	pollBatch    = 64
	ackBatch     = 1024
)

// A request's id holds its kind, its queue pair's serial number and an index.
const (
	kindSend uint64 = iota << 62
	kindReceive
	kindSharedReceive        // belongs to no handle until it completes
	kindMask          uint64 = 3 << 62
	serialMask               = (1<<30 - 1) << 32
)

// A group is a completion queue, a shared receive queue if the device has them, and the
// handles that use them. Whoever holds mu polls for all of them.
type group struct {
	device  *device
	cq      verbs.CQ
	srq     verbs.SRQ     // or nil
	shared  *receiveQueue // of srq
	members int           // guarded by device.mu

	failed atomic.Bool
	dozers sync.WaitGroup // grows under mu, unless failed

	mu          sync.Mutex // guards the rest and the handles; released by unlock
	pairs       map[uint32]*queuePair
	alarm       alarm
	unacked     int
	touched     []*handle // by the current poll
	unsettled   []*settler
	completions [pollBatch]verbs.Completion
}

func newGroup(d *device) (*group, error) {
	g := &group{device: d, pairs: map[uint32]*queuePair{}}
	g.alarm.recheck = g.recheck
	pins := d.transport.pins
	err := pins.pin(cqBytes(g.cqEntries()), func() (err error) {
		g.cq, err = d.CreateCQ(g.cqEntries(), g.onEvents)
		return err
	})
	if err != nil {
		return nil, err
	}
	if !d.can.SharedReceives || g.srqDepth() > d.limits.SRQDepth {
		return g, nil
	}
	err = pins.pin(srqBytes(g.srqDepth()), func() (err error) {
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

func (g *group) cqEntries() int { return g.device.groupSize * g.device.completionsPerHandle() }
func (g *group) srqDepth() int  { return g.device.groupSize * g.device.receiveDepth() }

func (g *group) close() {
	t := g.device.transport
	g.mu.Lock()
	g.failed.Store(true) // calls on closed handles must not poll
	g.alarm.endRest()
	g.mu.Unlock()
	g.dozers.Wait()
	g.cq.Stop()
	g.cq.Ack(g.unacked)
	if g.shared != nil && t.destroy(g.srq) {
		g.shared.close()
		t.pins.unpin(srqBytes(g.srqDepth()))
	}
	if t.destroy(g.cq) {
		t.pins.unpin(cqBytes(g.cqEntries()))
	}
}

func (g *group) onEvents(n int) {
	g.mu.Lock()
	defer g.unlock()
	if g.unacked += n; g.unacked >= ackBatch {
		g.cq.Ack(g.unacked)
		g.unacked = 0
	}
	g.alarm.rang()
	g.poll(false)
}

func (g *group) recheck() {
	g.mu.Lock()
	defer g.unlock()
	g.alarm.review()
}

func (g *group) unlock() { g.unlockAndSettle(nil) }

// unlockAndSettle arms the queue if that is due, releases mu, and starts the settlers
// that have work: own on this goroutine, the others on theirs.
func (g *group) unlockAndSettle(own *settler) {
	if g.alarm.due() {
		g.poll(true)
	}
	inline := false
	for _, s := range g.unsettled {
		if s == own {
			inline = true
		} else {
			go s.runFunc()
		}
	}
	clear(g.unsettled)
	g.unsettled = g.unsettled[:0]
	g.mu.Unlock()
	if inline {
		own.run()
	}
}

// poll empties the completion queue, and lets each handle post what it now can.
func (g *group) poll(arm bool) {
	for n := pollBatch; n == pollBatch && !g.failed.Load(); arm = false {
		var err error
		if n, err = g.cq.Poll(g.completions[:], arm); err != nil {
			g.failed.Store(true)
			for _, p := range g.pairs {
				p.handle.fail(g.device.named(err))
			}
		}
		g.alarm.armed = g.alarm.armed || arm
		for i := range n {
			g.dispatch(&g.completions[i])
		}
	}
	for _, h := range g.touched {
		h.afterCompletions()
	}
	clear(g.touched)
	g.touched = g.touched[:0]
}

func (g *group) dispatch(c *verbs.Completion) {
	p, shared := g.pairs[c.QP], c.ID&kindMask == kindSharedReceive
	if p == nil || !shared && c.ID&serialMask != p.serial {
		if shared {
			g.shared.recycle(g.shared.complete(uint32(c.ID)))
		}
		return
	}
	if !slices.Contains(g.touched, p.handle) {
		g.touched = append(g.touched, p.handle)
	}
	p.handle.onCompletion(p, c)
}
