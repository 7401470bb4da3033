package rdma

import (
	"errors"

	"github.com/goxio/goxio/internal/verbs"
)

const (
	// A dead path is reported after 7 tries of 0.54 s. With 7 retries some devices never give up.
	ackTimeout = 17
	retries    = 6
	// Link credits prevent receiver-not-ready, unless another peer on the SRQ ignores its own.
	// Then the innocent should pause for 0.64 ms, as often as it takes.
	rnrTimer   = 12
	rnrRetries = 7

	maxReads = 16 // outstanding in each direction
)

// No query gives the inline limit. Larger sizes than these would double a send queue's memory.
var (
	inlineSizes = []int{188, 96, 64, 0}
	noInline    = []int{0}
)

// A queuePair is a QP with the ID that connects it, from creation to destruction.
type queuePair struct {
	id     verbs.ID
	qp     verbs.QP
	handle *handle // gets its completions and events
	serial uint64  // in its place in a request's id
	pinned int64
	sends  sendQueue

	greeting slot          // posted for the dialler's first message on a side connection
	answered chan struct{} // closed at the first event after Connect
	refusal  error         // why a side connection that is not attached yet has failed

	attached bool // its failure is the link's
	joined   bool // Connect or Accept succeeded
	broken   bool // it was moved to the error state
	lastWQE  bool // it will take no more shared receives
	detached bool // it has left the group, and only Close may use it
}

func (p *queuePair) init(id verbs.ID, h *handle) {
	p.id, p.handle, p.answered = id, h, make(chan struct{})
}

// create makes the QP with the first of the inline sizes that works, and enters it in g.
func (p *queuePair) create(g *group, cfg verbs.QPConfig, inline []int) error {
	d := g.device
	cfg.CQ, cfg.Segments, cfg.Inline = g.cq, 1, inline[0]
	p.serial, p.pinned = uint64(d.transport.serial.Add(1))<<32&serialMask, qpBytes(cfg)
	err := d.transport.pins.pin(p.pinned, func() (err error) {
		for _, cfg.Inline = range inline {
			if p.qp, err = p.id.CreateQP(d.Device, cfg); err == nil {
				break
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	p.sends = sendQueue{qp: p.qp, tag: kindSend | p.serial, depth: cfg.SendDepth, signalAll: d.can.signalAll}
	_ = p.id.SetAckTimeout(ackTimeout) // an old kernel keeps its own, which only takes longer
	g.mu.Lock()
	defer g.unlock()
	g.poll(false) // the number may have been another QP's, whose completions must not look like ours
	g.pairs[p.qp.Number()] = p
	return nil
}

// awaitGreeting posts the receive whose completion opens the send queue.
func (p *queuePair) awaitGreeting(pool *slotPool) (err error) {
	if p.greeting, err = pool.take(false); err == nil {
		_, err = p.qp.PostRecv([]verbs.RecvRequest{{ID: kindReceive | p.serial, Segment: p.greeting}})
	}
	return err
}

func (p *queuePair) dropGreeting(pool *slotPool) {
	if p.greeting.Bytes != nil {
		pool.put(p.greeting)
		p.greeting = slot{}
	}
}

func connParams(limits verbs.Limits, data []byte) verbs.ConnParams {
	return verbs.ConnParams{
		Data:               data,
		InitiatorDepth:     uint8(min(maxReads, limits.MaxInitiatorDepth)),
		ResponderResources: uint8(min(maxReads, limits.MaxResponderResources)),
		Retries:            retries,
		RNRRetries:         rnrRetries,
	}
}

// connect returns once the listener has answered, or the link has ended. On iWARP it must
// wait for the answer all the same: ending the ID before it would hold up every other.
func (p *queuePair) connect(g *group, data []byte) error {
	if err := p.join(g, func() error { return p.id.Connect(connParams(g.device.limits, data)) }); err != nil {
		return withRemedy(err)
	}
	ended := p.handle.health.ended
	if g.device.limits.IWARP {
		ended = nil
	}
	select {
	case <-p.answered:
		return nil
	case <-ended:
		return errLinkEnded
	}
}

// accept does not wait for Established: the first message says as much, and may come sooner.
func (p *queuePair) accept(g *group, data []byte, asked verbs.ConnParams) error {
	params := connParams(g.device.limits, data)
	params.InitiatorDepth = min(params.InitiatorDepth, asked.InitiatorDepth)
	params.ResponderResources = min(params.ResponderResources, asked.ResponderResources)
	return p.join(g, func() error { return p.id.Accept(params) })
}

func (p *queuePair) join(g *group, call func() error) error {
	if g.failed.Load() {
		return errors.New("the completion queue has failed")
	}
	err := call()
	g.mu.Lock()
	defer g.mu.Unlock()
	p.joined = err == nil
	return err
}

// onEvent does what every connection needs at an event.
func (p *queuePair) onEvent(d *device, e verbs.Event) {
	if e.Kind == verbs.Established && !d.limits.IWARP && !p.detached {
		_ = p.qp.SetRNRTimer(rnrTimer) // the default only makes a rare pause longer
	}
	select {
	case <-p.answered:
	default:
		close(p.answered)
	}
}

// stop moves the QP to the error state, which ends the peer's access at once.
func (p *queuePair) stop() {
	if !p.broken && !p.detached {
		p.broken = p.qp.Break() == nil
	}
}

// detach is called with g's lock. Some devices drop a destroyed QP's completions, and
// shared receives with them, so they are taken first.
func (p *queuePair) detach(g *group) {
	if p.qp != nil {
		g.poll(false)
		delete(g.pairs, p.qp.Number())
	}
	p.detached = true
}

// destroy reports whether the QP is gone. If not, the device may still use its memory.
func (p *queuePair) destroy(d *device) bool {
	gone := d.transport.destroy(p.qp)
	if gone {
		d.transport.pins.unpin(p.pinned)
		p.dropGreeting(&d.slots)
	}
	return gone
}
