package core

import (
	"fmt"

	"github.com/goxio/goxio/internal/transport"
)

// Totals count what the sessions of an endpoint have done, each up to its last snapshot or its end.
type Totals struct {
	Traffic
	Closed          uint64
	Failed, Refused Failures
}

// Traffic counts messages and their data bytes, as they are numbered and as they are handed on.
type Traffic struct {
	MessagesOut, MessagesIn, BytesOut, BytesIn, Reconnects uint64
}

// Failures counts failures of one kind, and keeps the latest.
type Failures struct {
	Count uint64
	Last  error
}

// Add counts a failure that concerns peer, which may be unknown.
func (f *Failures) Add(cause error, peer transport.Address) {
	if f.Count, f.Last = f.Count+1, cause; peer.Scheme != "" {
		f.Last = fmt.Errorf("%v: %w", peer, cause)
	}
}
