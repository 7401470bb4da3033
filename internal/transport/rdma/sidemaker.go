package rdma

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/verbs"
)

var (
	errOtherDevice = errors.New("the side connection is on another device than its link")
	errLinkEnded   = errors.New("the link has ended")
)

// A sideMaker makes one side connection of a handle's, which is its own until attach.
type sideMaker struct {
	*handle
	kind sideKind
	pair queuePair
}

// wantSide is called with the group's lock. The next packet tells the peer.
func (h *handle) wantSide(kind sideKind) {
	if !h.health.sound() || !h.sides.ask(kind, time.Now()) {
		return
	}
	if h.outbox.wanted |= 1 << kind; !h.sides.listener {
		h.sides.making[kind] = true
		h.attempts.begin()
		go (&sideMaker{handle: h, kind: kind}).dial()
	}
}

func (m *sideMaker) dial() {
	t := m.device.transport
	id, err := t.resolve(context.Background(), m.sides.route, m.health.ended, m.log)
	if err == nil {
		err = m.create(id)
	}
	if err == nil {
		err = m.pair.connect(m.group, m.hello())
	}
	m.finish(err)
}

// accept answers the request that came with id, and takes over id.
func (m *sideMaker) accept(id verbs.ID, asked verbs.ConnParams, refuse func(error)) {
	m.group.mu.Lock()
	welcome := m.health.sound() && m.sides.pairs[m.kind] == nil && !m.sides.making[m.kind]
	if welcome {
		m.sides.making[m.kind] = true
		m.attempts.begin()
	}
	m.group.mu.Unlock()
	if !welcome {
		refuse(errors.New("the link has ended, or has that side connection"))
		m.device.transport.closeID(id)
		return
	}
	err := m.create(id)
	if err == nil {
		err = m.pair.accept(m.group, m.hello(), asked)
	}
	if err != nil {
		refuse(err)
	}
	m.finish(err)
}

func (m *sideMaker) hello() []byte {
	return offer{credits: baseWindow, packetSize: packetSize, side: uint8(m.kind) + 1, token: m.sides.token}.encode()
}

func (m *sideMaker) create(id verbs.ID) error {
	d, p := m.device, &m.pair
	p.init(id, m.handle)
	if key, _ := id.Port(); key != d.key {
		return errOtherDevice
	}
	d.transport.route(id, func(e verbs.Event) { m.onSideEvent(p, e) })
	cfg := verbs.QPConfig{SendDepth: min(sideDepth, d.sendDepth), RecvDepth: 1}
	if own, _ := m.sides.memoryKinds(); m.kind == own {
		return m.domain.use(d.Device, func(domain verbs.Domain) error {
			cfg.Domain, cfg.SendDepth = domain, 1
			return p.create(m.group, cfg, noInline)
		})
	}
	if m.kind == payloadSide {
		cfg.RecvDepth += d.maxWindow
	}
	if err := p.create(m.group, cfg, noInline); err != nil {
		return err
	}
	if m.sides.listener {
		if err := p.awaitGreeting(&d.slots); err != nil {
			return err
		}
	}
	if m.kind != payloadSide {
		return nil
	}
	m.group.mu.Lock()
	defer m.group.unlock()
	if !m.health.sound() {
		return errLinkEnded
	}
	return m.inbox.expectReadyPackets()
}

func (m *sideMaker) finish(err error) {
	defer m.attempts.end()
	if m.attach(err) {
		return
	}
	t, p := m.device.transport, &m.pair
	m.group.mu.Lock()
	p.detach(m.group)
	if m.group.unlock(); p.qp != nil {
		p.destroy(m.device)
	}
	if p.id != nil {
		t.closeID(p.id)
	}
}

// attach hands the connection to the handle. The dialler greets a listener that may want to
// send, since on iWARP that must wait for a message.
func (m *sideMaker) attach(err error) bool {
	p := &m.pair
	m.group.mu.Lock()
	defer m.group.unlock()
	m.sides.making[m.kind] = false
	if err = errors.Join(err, p.refusal); !m.health.sound() {
		return false
	} else if err != nil {
		m.device.payloads.noteCopying(err)
		return false
	}
	m.log.Trace("rdma side connection made", zap.Uint8("kind", uint8(m.kind)), zap.Uint32("side_qp", p.qp.Number()))
	m.sides.pairs[m.kind], p.attached = p, true
	if !m.sides.listener {
		if p.sends.open = true; m.kind != listenersMemorySide {
			p.sends.stage(verbs.SendRequest{Op: verbs.OpSend}, verbs.Segment{}, nil)
		}
	}
	m.pump()
	return true
}
