package xio

import "github.com/goxio/goxio/internal/admission"

// A Throttle bounds the requests that any number of sessions hold together, from their
// admission to their last release. When it is full, senders stop as soon as their windows
// are. Requests that cannot start yet take at most half of it, and sessions that wait get even
// shares. A request larger than the byte limit is admitted alone. The zero Throttle has no limits.
type Throttle struct{ core admission.Throttle }

// A ThrottleSnapshot is what a Throttle holds. A limit of zero is none.
type ThrottleSnapshot struct {
	Messages, MaxMessages int64
	Bytes, MaxBytes       int64
	Waiting               int // sessions
}

// NewThrottle returns a throttle on messages and data bytes. Zero is no limit.
func NewThrottle(messages, bytes int64) *Throttle {
	t := new(Throttle)
	t.SetLimits(messages, bytes)
	return t
}

// SetLimits changes the limits. What is held stays held.
func (t *Throttle) SetLimits(messages, bytes int64) {
	t.core.SetLimits(max(messages, 0), max(bytes, 0))
}

// Snapshot returns what is held now.
func (t *Throttle) Snapshot() ThrottleSnapshot {
	u := t.core.Usage()
	return ThrottleSnapshot{Messages: u.Count, MaxMessages: u.MaxCount, Bytes: u.Bytes, MaxBytes: u.MaxBytes, Waiting: u.Waiting}
}

func (t *Throttle) unwrap() *admission.Throttle {
	if t == nil {
		return nil
	}
	return &t.core
}
