package rdma

import (
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
)

// opening is the state of a link until it may send. The dialler may once the connection is
// established. The listener waits for the dialler's first packet, as iWARP demands.
type opening struct {
	accepted bool
	watching bool // the alarm is set for that packet, or nobody might poll for it
}

func (o *opening) watch(a *alarm) {
	if !o.watching {
		o.watching = true
		a.need()
	}
}

func (o *opening) end(a *alarm) {
	if o.watching {
		o.watching = false
		a.release()
	}
}

// newHandle gives id a queue pair with its receives posted. If it fails, id is still the caller's.
func (t *Transport) newHandle(id verbs.ID, log *trace.Log) (*handle, error) {
	d, err := t.acquireDevice(id)
	if err != nil {
		return nil, err
	}
	h := &handle{device: d, log: log.With(zap.String("device", d.limits.Name)), health: newHealth()}
	h.stream.init(id, h)
	if err := h.build(); err != nil {
		h.dismantle()
		h.release()
		return nil, err
	}
	local, remote := id.Addrs()
	h.info = transport.Info{Local: address(local), Remote: address(remote), Pollable: true}
	return h, nil
}

func address(a netip.AddrPort) transport.Address {
	return transport.Address{Scheme: transport.RDMA, Host: a.Addr().Unmap().String(), Port: a.Port()}
}

func (h *handle) build() (err error) {
	d, p := h.device, &h.stream
	_, number := p.id.Port()
	if h.port, err = d.activePort(number); err != nil {
		return err
	}
	extra := d.transport.pins.extra
	h.outbox = outbox{queue: &p.sends, credits: &h.credits, pool: &d.slots, extra: extra}
	if h.outbox.own, err = d.slots.take(true); err != nil {
		return err
	}
	if h.group, err = d.join(); err != nil {
		return err
	}
	g := h.group
	h.settler = newSettler(g)
	h.inbox = inbox{credits: &h.credits, receives: g.shared, extra: extra, maxWindow: d.maxWindow, landings: &h.landings}
	h.memory = memory{link: h, device: d, group: g, health: &h.health, sides: &h.sides, settler: h.settler, maxRequest: h.port.maxRequest}
	h.makeMemoryParts()
	h.log.Trace("rdma cq chosen", zap.Int("entries", g.cqEntries()), zap.Bool("srq", g.shared != nil))
	if err := p.create(g, verbs.QPConfig{SRQ: g.srq, SendDepth: d.sendDepth, RecvDepth: d.receiveDepth()}, inlineSizes); err != nil {
		return err
	}

	g.mu.Lock()
	defer g.unlock()
	h.outbox.inline = p.qp.Inline()
	h.log = h.log.With(zap.Uint32("qp", p.qp.Number()))
	h.log.Trace("rdma qp created", zap.Int("inline", h.outbox.inline), zap.Int("send_depth", d.sendDepth))
	if g.shared == nil {
		h.inbox.receives = &receiveQueue{pool: &d.slots, receiver: p.qp, tag: kindReceive | p.serial}
	}
	if err := h.inbox.open(); err != nil {
		return err
	}
	h.log.Trace("rdma receives posted", zap.Int("count", baseWindow+controlReceives), zap.Int("packet_size", packetSize))
	return nil
}

func (h *handle) offer() offer {
	o := offer{credits: baseWindow, packetSize: packetSize, features: featureSides, token: h.sides.token}
	if h.device.can.Reads {
		o.features |= featureReads
	}
	return o
}

func (h *handle) takeOffer(o offer) {
	h.credits.held += o.credits
	h.outbox.packetSize = o.packetSize
	h.sides.agreed = o.features&featureSides != 0
	limits := h.device.limits
	h.readable = limits.MaxResponderResources > 0 && (!limits.IWARP || o.features&featureReads != 0)
}

// onEstablished is the dialler's.
func (h *handle) onEstablished(data []byte) {
	o, err := decodeOffer(data)
	if err != nil {
		h.fail(err)
		return
	}
	h.takeOffer(o)
	h.sides.token, h.stream.sends.open = o.token, true
	h.outbox.stageBare(h.credits.send(true))
	h.pump()
}

func traceEvent(log *trace.Log, e verbs.Event) {
	log.Trace("rdma cm event", zap.Stringer("event", e.Kind), zap.Int("status", e.Status))
}

func eventError(e verbs.Event) error {
	if cause := decodeRefusal(e.Params.Data); cause != nil && e.Kind == verbs.Rejected {
		return fmt.Errorf("rejected by the listener: %w", cause)
	}
	return withRemedy(e.Err())
}

// withRemedy explains the errors of binding, resolving and connecting.
func withRemedy(err error) error {
	switch {
	case errors.Is(err, syscall.ENODEV), errors.Is(err, syscall.EADDRNOTAVAIL):
		return fmt.Errorf("no RDMA device has or reaches this address; use one of an interface that `rdma link` lists (%w)", err)
	case errors.Is(err, syscall.ENETUNREACH), errors.Is(err, syscall.EHOSTUNREACH), errors.Is(err, syscall.ENETDOWN):
		return fmt.Errorf("%w; check the route, and that `rdma link` shows the port as active", err)
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("%w; on iWARP, rdma:// shares its port numbers with tcp://", err)
	case errors.Is(err, syscall.ETIMEDOUT):
		return fmt.Errorf("%w; check that the peer is up and has an RDMA device on that address", err)
	}
	return err
}
