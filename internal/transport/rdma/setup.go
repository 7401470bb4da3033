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

const (
	// A dead path is reported after 7 tries of 0.54 s. With 7 retries some devices never give up.
	ackTimeout = 17
	retries    = 6
	// Credits prevent receiver-not-ready, unless another peer on the SRQ ignores its own.
	// Then the innocent should pause for 0.64 ms, as often as it takes.
	rnrTimer   = 12
	rnrRetries = 7

	maxReads = 16 // outstanding in each direction
)

// No query gives the inline limit. Larger sizes than these would double a send queue's memory.
var inlineSizes = []int{188, 64, 0}

// newHandle gives id a queue pair with its receives posted. If it fails, id is still the caller's.
func (t *Transport) newHandle(id verbs.ID, log *trace.Log) (*handle, error) {
	d, err := t.acquireDevice(id)
	if err != nil {
		return nil, err
	}
	h := &handle{
		device: d, id: id, log: log.With(zap.String("device", d.limits.Name)),
		serial:   uint64(t.serial.Add(1)) << 32 & serialMask,
		readable: make(signal, 1), writable: make(signal, 1), changed: make(signal, 1),
	}
	h.settleFunc, h.granted = h.settle, map[uint32]*grant{}
	if err := h.build(); err != nil {
		h.dismantle()
		return nil, err
	}
	if err := id.SetAckTimeout(ackTimeout); err != nil {
		h.log.Trace("rdma ack timeout is the device's own", zap.Error(err))
	}
	local, remote := id.Addrs()
	h.info = transport.Info{Local: address(local), Remote: address(remote), Pollable: true}
	return h, nil
}

func address(a netip.AddrPort) transport.Address {
	return transport.Address{Scheme: transport.RDMA, Host: a.Addr().Unmap().String(), Port: a.Port()}
}

func (h *handle) build() error {
	d := h.device
	_, h.port = h.id.Port()
	port, err := d.activePort(h.port)
	if err != nil {
		return err
	}
	h.lid, h.maxWrite = port.LID, int(min(maxWriteSize, max(port.MaxMessage, slotSize)))
	if h.own, err = d.slots.take(true); err != nil {
		return err
	}
	if h.group, err = d.join(); err != nil {
		return err
	}
	g := h.group
	h.log.Trace("rdma cq chosen", zap.Int("entries", g.cqEntries()), zap.Bool("srq", g.shared != nil))
	if err := d.transport.pins.pin(h.qpBytes(), h.createQP); err != nil {
		return err
	}
	h.inline = h.qp.Inline()
	h.log = h.log.With(zap.Uint32("qp", h.qp.Number()))
	h.log.Trace("rdma qp created", zap.Int("inline", h.inline), zap.Int("send_depth", d.sendDepth))

	g.mu.Lock()
	defer g.unlock()
	g.poll(false) // the number may have been another QP's, whose completions must not look like ours
	g.handles[h.qp.Number()] = h
	if h.receives = g.shared; h.receives == nil {
		h.receives = &receiveQueue{pool: &d.slots, receiver: h.qp, tag: kindReceive | h.serial}
	}
	if g.failed.Load() {
		return errors.New("the completion queue has failed")
	}
	if err := h.receives.reserve(baseWindow+controlSlots, true); err != nil {
		return err
	}
	h.window, h.outstanding = baseWindow, baseWindow
	if err := h.receives.post(); err != nil {
		return err
	}
	h.log.Trace("rdma receives posted", zap.Int("count", baseWindow+controlSlots), zap.Int("packet_size", packetSize))
	return nil
}

func (h *handle) qpBytes() int64 {
	return int64(h.device.sendDepth*pinnedPerSend + h.device.receiveDepth()*pinnedPerReceive)
}

func (h *handle) createQP() (err error) {
	d, g := h.device, h.group
	cfg := verbs.QPConfig{CQ: g.cq, SRQ: g.srq, SendDepth: d.sendDepth, RecvDepth: d.receiveDepth(), Segments: 1}
	for _, cfg.Inline = range inlineSizes {
		if h.qp, err = h.id.CreateQP(d.Device, cfg); err == nil {
			break
		}
	}
	return err
}

func (h *handle) params() verbs.ConnParams {
	return verbs.ConnParams{
		Data:               offer{baseWindow, packetSize}.encode(),
		InitiatorDepth:     uint8(min(maxReads, h.device.limits.MaxInitiatorDepth)),
		ResponderResources: uint8(min(maxReads, h.device.limits.MaxResponderResources)),
		Retries:            retries,
		RNRRetries:         rnrRetries,
	}
}

func (h *handle) takeOffer(o offer) {
	h.credits, h.packetSize = h.credits+o.credits, o.packetSize
}

func (h *handle) onEstablished(data []byte) {
	if !h.device.limits.IWARP {
		_ = h.qp.SetRNRTimer(rnrTimer) // the default only makes a rare pause longer
	}
	if h.accepted {
		return
	}
	o, err := decodeOffer(data)
	if err != nil {
		h.fail(err)
		return
	}
	h.takeOffer(o)
	h.open = true
	h.stageControl() // the accepting side waits for a packet, as iWARP demands
	h.post()
	h.changed.wake()
}

func traceEvent(log *trace.Log, e verbs.Event) {
	log.Trace("rdma cm event", zap.Stringer("event", e.Kind), zap.Int("status", e.Status))
}

func eventError(e verbs.Event) error {
	if text, ok := decodeRefusal(e.Params.Data); ok && e.Kind == verbs.Rejected {
		return fmt.Errorf("rejected by the listener: %s", text)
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
	case errors.Is(err, syscall.ETIMEDOUT):
		return fmt.Errorf("%w; check that the peer is up and has an RDMA device on that address", err)
	}
	return err
}
