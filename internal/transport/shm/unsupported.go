//go:build !linux

package shm

import (
	"context"
	"errors"
	"fmt"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
)

var errNeedsLinux = fmt.Errorf("shm needs Linux, use tcp instead: %w", errors.ErrUnsupported)

func (*sharedMemory) Dial(context.Context, transport.Address, *trace.Log) (transport.Handle, error) {
	return nil, errNeedsLinux
}

func (*sharedMemory) Listen(context.Context, transport.Address) (transport.Listener, error) {
	return nil, errNeedsLinux
}
