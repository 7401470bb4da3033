package wire

import (
	"errors"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/xio"
)

// The causes that both wires have.
var (
	ErrClosed          = xio.ErrClosed
	ErrTooLarge        = xio.ErrTooLarge
	ErrPeerRestarted   = xio.ErrPeerRestarted
	ErrPeerTimeout     = xio.ErrPeerTimeout
	ErrResumeExpired   = xio.ErrResumeExpired
	ErrReset           = xio.ErrReset
	ErrMissingFeatures = xio.ErrMissingFeatures
	ErrChecksum        = xio.ErrChecksum
	ErrProtocol        = xio.ErrProtocol
)

// NotSent returns the error of a message that the peer cannot have seen.
func NotSent(cause error) error {
	if errors.Is(cause, core.ErrNotSent) {
		return cause
	}
	return core.NotSent(cause)
}

// Unknown returns the error of a message that the peer may have handled.
func Unknown(cause error) error {
	if errors.Is(cause, core.ErrOutcomeUnknown) {
		return cause
	}
	return core.Unknown(cause)
}
