package conformance

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
)

var (
	errCut     = errors.New("the link was cut")
	errBlocked = errors.New("the path is blocked")
)

// faults breaks the links of one endpoint, whatever their transport. mu is a leaf.
type faults struct {
	stalled, dropWrites atomic.Bool
	// The countdowns are in bytes of the stream, and are off at zero.
	cutAfterWriting, cutAfterReading, flipAfterReading, stallAfterWriting atomic.Int64
	// maxIO, unless zero, is the most that one read or write moves.
	maxIO atomic.Int64
	// fragile has new links ask for checksums, even where bytes cannot be damaged.
	fragile       atomic.Bool
	dials, writes atomic.Int64

	mu      sync.Mutex
	healed  chan struct{} // closed unless stalled
	blocked map[string]error
	handles map[*faultyHandle]struct{}
}

func newFaults() *faults {
	f := &faults{healed: make(chan struct{}), blocked: map[string]error{}, handles: map[*faultyHandle]struct{}{}}
	close(f.healed)
	return f
}

// stall makes every link a black hole in both directions, and dials hang.
func (f *faults) stall() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.healed = make(chan struct{})
	f.stalled.Store(true)
}

func (f *faults) heal() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if clear(f.blocked); f.stalled.Swap(false) {
		close(f.healed)
	}
}

func (f *faults) whenHealed() <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.healed
}

func (f *faults) links() []*faultyHandle {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Keys(f.handles))
}

// cut fails every link. What had arrived and was not yet read is lost.
func (f *faults) cut() {
	for _, h := range f.links() {
		_ = h.end(errCut)
	}
}

// block cuts the links that were dialled to uri, and fails further dials until heal.
func (f *faults) block(uri string) {
	f.mu.Lock()
	f.blocked[uri] = errBlocked
	f.mu.Unlock()
	for _, h := range f.links() {
		if h.dialled == uri {
			_ = h.end(errCut)
		}
	}
}

type accessingPlacer interface {
	transport.Placer
	transport.Accessor
}

// wrap keeps what else the handle can do.
func (f *faults) wrap(inner transport.Handle, dialled string) (transport.Handle, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.blocked[dialled]; err != nil {
		go inner.Close()
		return nil, err
	}
	h := &faultyHandle{Handle: inner, faults: f, dialled: dialled, ended: make(chan struct{})}
	f.handles[h] = struct{}{}
	switch inner := inner.(type) {
	case accessingPlacer:
		return struct {
			*faultyHandle
			accessingPlacer
		}{h, inner}, nil
	case transport.Placer:
		return struct {
			*faultyHandle
			transport.Placer
		}{h, inner}, nil
	case transport.Lender:
		return struct {
			*faultyHandle
			transport.Lender
		}{h, inner}, nil
	}
	return h, nil
}

type faultyTransport struct {
	transport.Transport
	faults *faults
}

func (t *faultyTransport) Dial(ctx context.Context, addr transport.Address, log *trace.Log) (transport.Handle, error) {
	f := t.faults
	f.dials.Add(1)
	select {
	case <-f.whenHealed():
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	f.mu.Lock()
	err := f.blocked[addr.String()]
	f.mu.Unlock()
	if err != nil {
		return nil, err
	}
	inner, err := t.Transport.Dial(ctx, addr, log)
	if err != nil {
		return nil, err
	}
	return f.wrap(inner, addr.String())
}

func (t *faultyTransport) Listen(ctx context.Context, addr transport.Address) (transport.Listener, error) {
	inner, err := t.Transport.Listen(ctx, addr)
	if err != nil {
		return nil, err
	}
	return &faultyListener{inner, t.faults}, nil
}

type faultyListener struct {
	transport.Listener
	faults *faults
}

func (l *faultyListener) Accept() (transport.Handle, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return l.faults.wrap(inner, "")
}
