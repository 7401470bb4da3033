package transport

import "sync/atomic"

// A Failure keeps the first cause of a handle's end. It is safe for use from any goroutine.
type Failure struct{ cause atomic.Pointer[error] }

// Set records cause and reports whether it is the first.
func (f *Failure) Set(cause error) bool { return f.cause.CompareAndSwap(nil, &cause) }

// Err returns the first cause, or nil.
func (f *Failure) Err() error {
	if cause := f.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}
