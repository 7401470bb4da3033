package driver

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"net"
	"os"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/backoff"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
)

// Transports returns those of the host, by scheme. A test may change them before the first dial
// or listen: to inject faults, or to put a model of an adapter under the real RDMA transport.
func (h *Host) Transports() map[string]transport.Transport { return h.cfg.Transports }

func (h *Host) transport(addr transport.Address) (transport.Transport, error) {
	if t := h.cfg.Transports[addr.Scheme]; t != nil {
		return t, nil
	}
	return nil, fmt.Errorf("%s:// is not supported: %w", addr.Scheme, errors.ErrUnsupported)
}

// Listen binds addr. Nothing is accepted until Serve.
func (h *Host) Listen(ctx context.Context, addr transport.Address) (transport.Listener, error) {
	t, err := h.transport(addr)
	if err != nil {
		return nil, err
	}
	return t.Listen(ctx, addr)
}

// Serve drives each handle that l accepts with a link from accept, until l is closed.
func (h *Host) Serve(l transport.Listener, log *trace.Log, accept func() core.Link) {
	h.goWhileAlive(func() {
		pause := backoff.Backoff{Min: time.Millisecond, Max: 100 * time.Millisecond}
		for failures := uint64(0); ; {
			handle, err := l.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err == nil {
				pause.Reset()
				h.drive(handle, accept())
				continue
			}
			if failures++; trace.Worth(failures) {
				log.Warn("accept failed", zap.Stringer("local", l.Addr()), zap.Uint64("failures", failures), zap.Error(err))
			}
			time.Sleep(pause.Next(h.Random()))
		}
	})
}

// Machine returns a number that is the same for all processes under one running kernel.
func Machine() uint64 {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		name, _ := os.Hostname()
		id = []byte(name)
	}
	hash := fnv.New64a()
	_, _ = hash.Write(id)
	return hash.Sum64()
}
