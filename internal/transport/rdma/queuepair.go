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
var inlineSizes = []int{188, 64, 0}

// A queuePair is a QP with the ID that connects it, from creation to destruction.
type queuePair struct {
	id     verbs.ID
	qp     verbs.QP
	handle *handle // gets its completions and events
	serial uint64  // in its place in a request's id
	pinned int64
	sends  sendQueue

	joined   bool // Connect or Accept succeeded
	broken   bool // it was moved to the error state
	lastWQE  bool // it will take no more shared receives
	detached bool // it has left the group, and only Close may use it
}

// create makes the QP and enters it in g. If it fails, there is nothing to destroy.
func (p *queuePair) create(g *group, cfg verbs.QPConfig) error {
	d := g.device
	cfg.CQ, cfg.Segments = g.cq, 1
	p.serial = uint64(d.transport.serial.Add(1)) << 32 & serialMask
	p.pinned = int64(cfg.SendDepth*pinnedPerSend + cfg.RecvDepth*pinnedPerReceive)
	err := d.transport.pins.pin(p.pinned, func() (err error) {
		for _, cfg.Inline = range inlineSizes {
			if p.qp, err = p.id.CreateQP(d.Device, cfg); err == nil {
				break
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	p.sends = sendQueue{qp: p.qp, tag: kindSend | p.serial, depth: cfg.SendDepth}
	_ = p.id.SetAckTimeout(ackTimeout) // an old kernel keeps its own, which only takes longer
	g.mu.Lock()
	defer g.unlock()
	g.poll(false) // the number may have been another QP's, whose completions must not look like ours
	g.pairs[p.qp.Number()] = p
	return nil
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

// join connects, or accepts the request whose terms are asked.
func (p *queuePair) join(g *group, data []byte, asked *verbs.ConnParams) (err error) {
	if g.failed.Load() {
		return errors.New("the completion queue has failed")
	}
	params := connParams(g.device.limits, data)
	if asked == nil {
		err = withRemedy(p.id.Connect(params))
	} else {
		params.InitiatorDepth = min(params.InitiatorDepth, asked.InitiatorDepth)
		params.ResponderResources = min(params.ResponderResources, asked.ResponderResources)
		err = p.id.Accept(params)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	p.joined = err == nil
	return err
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
	g.poll(false)
	delete(g.pairs, p.qp.Number())
	p.detached = true
}

// destroy reports whether the QP is gone. If not, the device may still use its memory.
func (p *queuePair) destroy(t *Transport) bool {
	gone := t.destroy(p.qp)
	if gone {
		t.pins.unpin(p.pinned)
	}
	return gone
}
