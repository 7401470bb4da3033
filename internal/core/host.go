// Package core holds the contracts between xio, session, nexus and the driver.
//
// The session and nexus logic starts no goroutine, reads no clock and does no I/O. It
// gets all of that from a Host, so that a simulation can run it from one seed.
//
// Lock order: a session's lock, then the session table's, then a link cache's, then a
// nexus's, then any lock of a Host, a Port, a budget or a pool. A nexus holds no lock
// when it calls a Stream.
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
	// for a moment, until done has a value.
	Await(done chan struct{})
	// Close tries to write what is left, closes the handle and stops the driver, all in
	// the background.
	Close()
}
