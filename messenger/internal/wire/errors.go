package wire

import (
	"errors"
	"fmt"

	"github.com/goxio/goxio/xio"
)

// The two outcomes of a failed message, and the causes that both wires have.
var (
	ErrNotSent        = xio.ErrNotSent
	ErrOutcomeUnknown = xio.ErrOutcomeUnknown

	ErrFull            = xio.ErrFull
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

// IsFull tells TrySend's lack of room from an error of the user's that only wraps ErrFull.
func IsFull(err error) bool { return err == ErrFull } //nolint:errorlint // see above

// TooLarge returns the cause for a message above this end's limit.
func TooLarge(size, limit int64) error {
	return fmt.Errorf("%w: %d bytes, and the most is %d", ErrTooLarge, size, limit)
}

// NotSent returns the error of a message that the peer cannot have seen.
func NotSent(cause error) error { return outcome(ErrNotSent, cause) }

// Unknown returns the error of a message that the peer may have handled.
func Unknown(cause error) error { return outcome(ErrOutcomeUnknown, cause) }

// outcome keeps an error from matching both outcomes when the cause has one of its own.
func outcome(kind, cause error) error {
	switch {
	case errors.Is(cause, kind):
		return cause
	case errors.Is(cause, ErrNotSent), errors.Is(cause, ErrOutcomeUnknown):
		cause = bareCause{cause}
	}
	return fmt.Errorf("%w: %w", kind, cause)
}

// bareCause matches all that its error does, except an outcome.
type bareCause struct{ error }

func (c bareCause) Is(target error) bool {
	return target != ErrNotSent && target != ErrOutcomeUnknown && errors.Is(c.error, target)
}

func (c bareCause) As(target any) bool { return errors.As(c.error, target) }
