// Package cephrdma is the transport that Ceph calls async+rdma: a byte stream of plain SENDs
// on a reliable-connected queue pair. It has no header and no credits. A sender that finds no
// receive posted is made to retry by the adapters, and that is all its flow control.
//
// Two ends find each other through records on a TCP connection (socket.go, record.go), or
// through the connection manager (manager.go, listener.go). Either way a link's handle
// (handle.go) owns its queues and their memory (queues.go), so one that stops reading holds up
// no other.
//
// Errors name Ceph's options, since those are what an operator can change.
package cephrdma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
)

// The bounds of Options.BufferSize.
const (
	MinBufferSize = 1 << 10
	MaxBufferSize = 64 << 20
)

const (
	defaultBufferSize = 128 << 10
	defaultMaxPinned  = 8 << 30

	// A dead path is reported after 7 tries of 1.1 s. With Ceph's 7 retries some devices never give up.
	ackTimeout = 18
	retries    = 6
	// A peer that finds no receive pauses for 0.64 ms, as often as it takes.
	rnrTimer   = 12
	rnrRetries = 7
)

// Options are Ceph's ms_async_rdma_* options. The messenger's public type converts to this one.
type Options struct {
	CM                          bool
	Device                      string
	Port, GIDIndex              uint8
	ServiceLevel, TrafficClass  uint8
	BufferSize                  int
	SendBuffers, ReceiveBuffers int
}

// Config configures a Transport.
type Config struct {
	Options
	// TCP carries the records, unless CM is set.
	TCP transport.Transport
	Log *trace.Log
	// Provider is the source of devices; nil stands for verbs.System.
	Provider verbs.Provider
	// MaxPinned bounds the buffers of all links. The default is 8 GiB.
	MaxPinned int64
	// CloseWait bounds how long closing a handle waits for written bytes to leave. The default is one second.
	CloseWait time.Duration
}

// A Transport holds nothing but what its handles and listeners hold, so it need not be closed.
type Transport struct {
	cfg        Config
	pinned     *budget.Budget
	manager    manager
	complaints atomic.Uint64
}

// New checks that this host has what cfg names, and returns a transport.
func New(cfg Config) (*Transport, error) {
	if cfg.Provider == nil {
		cfg.Provider = verbs.System()
	}
	cfg.BufferSize = cmp.Or(cfg.BufferSize, defaultBufferSize)
	cfg.Port = cmp.Or(cfg.Port, 1)
	cfg.MaxPinned = cmp.Or(cfg.MaxPinned, defaultMaxPinned)
	cfg.CloseWait = cmp.Or(cfg.CloseWait, time.Second)
	t := &Transport{cfg: cfg, pinned: budget.New(0, cfg.MaxPinned)}
	t.manager.provider = cfg.Provider
	if err := cmp.Or(cfg.check(), t.probe()); err != nil {
		return nil, err
	}
	return t, nil
}

func (o Options) check() error {
	switch {
	case o.BufferSize < MinBufferSize || o.BufferSize > MaxBufferSize:
		return fmt.Errorf("ms_async_rdma_buffer_size is %d, and must be from %d to %d", o.BufferSize, MinBufferSize, MaxBufferSize)
	case o.ServiceLevel > 15:
		return fmt.Errorf("ms_async_rdma_sl is %d, and must be at most 15", o.ServiceLevel)
	case o.SendBuffers < 0 || o.ReceiveBuffers < 0:
		return errors.New("ms_async_rdma_send_buffers and ms_async_rdma_receive_queue_len cannot be negative")
	}
	return nil
}

func (t *Transport) probe() error {
	adapter, err := t.openAdapter(func(verbs.DeviceEvent) {})
	if err != nil {
		return err
	}
	defer t.destroy(adapter)
	if !t.cfg.CM {
		_, err = t.ownGID(adapter)
	}
	return err
}

func (t *Transport) openAdapter(onEvent func(verbs.DeviceEvent)) (verbs.Adapter, error) {
	adapter, err := t.cfg.Provider.OpenAdapter(t.cfg.Device, onEvent)
	if errors.Is(err, syscall.ENODEV) {
		err = fmt.Errorf("ms_async_rdma_device_name is %q, which `rdma link` does not list (%w)", t.cfg.Device, err)
	}
	return adapter, err
}

func (t *Transport) ownGID(adapter verbs.Adapter) (verbs.GID, error) {
	limits := adapter.Limits()
	if limits.IWARP {
		return verbs.GID{}, fmt.Errorf("%s is an iWARP device, which needs ms_async_rdma_cm = true and ms_async_rdma_type = iwarp", limits.Name)
	}
	gid, err := adapter.GID(t.cfg.Port, t.cfg.GIDIndex)
	if err != nil || gid == (verbs.GID{}) {
		err = fmt.Errorf("%s has no address at ms_async_rdma_port_num = %d and ms_async_rdma_gid_idx = %d; `ibv_devinfo -v` lists those that it has",
			limits.Name, t.cfg.Port, t.cfg.GIDIndex)
	}
	return gid, err
}

// Dial implements transport.Transport. The scheme of addr does not matter.
func (t *Transport) Dial(ctx context.Context, addr transport.Address, log *trace.Log) (transport.Handle, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if t.cfg.CM {
		return t.dialManaged(ctx, addr)
	}
	return t.dialSocket(ctx, addr, log)
}

// Listen implements transport.Transport.
func (t *Transport) Listen(ctx context.Context, addr transport.Address) (transport.Listener, error) {
	if t.cfg.CM {
		return t.listenManaged(ctx, addr)
	}
	l, err := t.cfg.TCP.Listen(ctx, addr)
	if err != nil {
		return nil, err
	}
	return socketListener{l, t}, nil
}

// Close implements transport.Transport.
func (t *Transport) Close() error { return nil }

// destroy reports whether the object is gone. If not, the device may still use its memory.
func (t *Transport) destroy(object interface{ Close() error }) bool {
	var err error
	for range 3 {
		if err = object.Close(); err == nil {
			return true
		}
	}
	t.cfg.Log.Warn("rdma object abandoned", zap.Error(err))
	return false
}

// complain logs a fault of configuration, which the end that accepted could tell nobody else.
func (t *Transport) complain(peer transport.Address, cause error) {
	if n := t.complaints.Add(1); trace.Worth(n) {
		t.cfg.Log.Warn("ceph rdma link failed", zap.String("remote", peer.HostPort()), zap.Error(cause), zap.Uint64("count", n))
	}
}
