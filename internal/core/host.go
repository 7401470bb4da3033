// Package core holds the contracts between the protocols, the engine and the driver.
//
// The engine, sessions and nexuses start no goroutine, read no clock and do no I/O. They
// get all of that from a Host, so that a simulation can run them from one seed.
//
// Lock order: an exchange's lock, which is also that of its sessions; then the session
// table's, a link cache's, the Door's and a nexus's; then any lock of a Host, a Port, a budget
// or a pool. A nexus holds no lock when it calls a Stream.
package core

import (
	"context"
	"time"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/mempool"
)

// A Time is a reading of a Host's monotonic clock. It is never zero, which stands for "no deadline".
type Time = time.Duration

// Grace is how long a shutdown waits for a vanished peer to whom only replies are owed. A
// live one dials again within that, unless its back-off is longer than the default.
const Grace = 2 * time.Second

// Earlier returns the earlier of two deadlines.
func Earlier(a, b Time) Time {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// A Host is the world around the protocol logic. No method calls back before it returns,
// and callbacks run with no lock held.
type Host interface {
	Now() Time
	// Epoch is the moment that Times count from.
	Epoch() time.Time
	// Random returns a number that nobody can predict.
	Random() uint64
	// NewTimer returns a stopped timer.
	NewTimer(f func()) Timer
	// Go runs f soon. f may block.
	Go(f func())
	// AfterDone runs f once ctx has ended, unless stop is called first.
	AfterDone(ctx context.Context, f func()) (stop func() bool)
	// WithDeadline is context.WithDeadline on this clock.
	WithDeadline(ctx context.Context, at Time) (context.Context, context.CancelFunc)
	// Alloc waits for n bytes of the pool, and calls done exactly once, also after cancel.
	Alloc(n int, done func(*mempool.Buffer, error)) (cancel func())
	// Dial connects to addr, and calls link.Start or link.Fail.
	Dial(addr transport.Address, log *trace.Log, link Link) (cancel func())
}

// A Timer may fire once more after Stop or Reset.
type Timer interface {
	Reset(d time.Duration) bool
	Stop() bool
}

// A Port is the driver of one transport handle.
type Port interface {
	Info() transport.Info
	// Placer and Lender return nil if the handle is none.
	Placer() transport.Placer
	Lender() transport.Lender
	// Notify says that Link.Output has something. It does no I/O, and is safe under any lock.
	Notify()
	// Flush writes on the caller's goroutine if the link is idle, and is Notify otherwise.
	// The caller holds no lock.
	Flush()
	// Await is Flush for a caller that will next receive from done. It may read the link
	// for a moment, until done has a value or ctx has ended.
	Await(ctx context.Context, done chan struct{})
	// Resume ends a pause; see Turn.Paused. It is safe under any lock.
	Resume()
	// Activity is that of the link's Turn. While it is odd, the link takes nothing in, and writes next.
	Activity() uint32
	// Close tries to write what is left, closes the handle and stops the driver, all in
	// the background.
	Close()
}
