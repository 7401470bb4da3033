// Package rdma carries a byte stream, and placed payloads, over a reliable-connected queue pair.
package rdma

import (
	"context"
	"fmt"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
)

// Config configures a transport. The zero value is usable.
type Config struct {
	Log *trace.Log
	// Provider is the source of devices; nil stands for rdma-core.
	Provider verbs.Provider
	// MaxPinned bounds the bytes registered with devices. Zero follows the memlock limit.
	MaxPinned int64
}

type unbuilt struct{}

var errUnbuilt = fmt.Errorf("%w: this binary was built without it; build on Linux with cgo and -tags rdma", verbs.ErrUnavailable)

// New returns a transport that opens nothing until the first Dial or Listen.
func New(Config) transport.Transport { return unbuilt{} }

func (unbuilt) Dial(context.Context, transport.Address, *trace.Log) (transport.Handle, error) {
	return nil, errUnbuilt
}

func (unbuilt) Listen(context.Context, transport.Address) (transport.Listener, error) {
	return nil, errUnbuilt
}

func (unbuilt) Close() error { return nil }
