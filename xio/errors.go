package xio

import (
	"fmt"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/internal/wire"
)

// A failed operation matches exactly one of these with errors.Is, unless it is a *RemoteError.
var (
	// ErrNotSent says that the peer's handler did not see the message, and never will.
	ErrNotSent = core.ErrNotSent
	// ErrOutcomeUnknown says that it may have.
	ErrOutcomeUnknown = core.ErrOutcomeUnknown
)

// An error also matches its causes, which are these, a context's error or the system's.
var (
	// ErrClosed says that either end closed the session, or the listener or endpoint is closed. It matches net.ErrClosed.
	ErrClosed = core.ErrClosed
	// ErrFull says that an operation that must not wait found no room.
	ErrFull = core.ErrFull
	// ErrTooLarge says that a message, or a part of one, exceeds a limit of either end.
	ErrTooLarge = core.ErrTooLarge
	// ErrPeerRestarted says that another incarnation answers where the peer was.
	ErrPeerRestarted = core.ErrPeerRestarted
	// ErrResumeExpired says that the session was without a link for Config.ResumeWindow.
	ErrResumeExpired = core.ErrResumeExpired
	// ErrUnreachable says that the peer was never reached, or not for Config.FailFastAfter.
	ErrUnreachable = core.ErrUnreachable
	// ErrPeerTimeout says that the peer fell silent, or stalled in a handshake or a close.
	ErrPeerTimeout = core.ErrPeerTimeout
	// ErrReset says that the peer aborted the session, or no longer has it.
	ErrReset = core.ErrReset
	// ErrVersion says that the two ends share no wire version.
	ErrVersion = core.ErrVersion
	// ErrMissingFeatures says that one end lacks a feature that the other requires.
	ErrMissingFeatures = core.ErrMissingFeatures
	// ErrLimit says that either end is at one of the limits in its Config.
	ErrLimit = core.ErrLimit
	// ErrChecksum says that bytes were damaged on the way.
	ErrChecksum = wire.ErrChecksum
	// ErrProtocol says that the peer broke the protocol, or speaks another.
	ErrProtocol = wire.ErrProtocol
	// ErrBadAddress says that a URI is malformed.
	ErrBadAddress = transport.ErrBadAddress
	// ErrRDMAUnavailable says that this binary or this machine cannot use RDMA. The text says what to do.
	ErrRDMAUnavailable = verbs.ErrUnavailable
)

// A RemoteError says that the peer's handler failed the request, or left it unanswered.
// A handler that gives one to Request.Fail, wrapped or not, sends its code and data too.
type RemoteError struct {
	Text string
	// Code is the application's own. Two errors with the same code, unless zero, match with errors.Is.
	Code int32
	// Data is any bytes, at most MaxSetupData of them.
	Data string
}

func (e *RemoteError) Error() string {
	if e.Code != 0 {
		return fmt.Sprintf("xio: %q (code %d)", e.Text, e.Code)
	}
	return fmt.Sprintf("xio: the peer's handler failed: %q", e.Text)
}

// Is reports whether target is a RemoteError with the same code, other than zero.
func (e *RemoteError) Is(target error) bool {
	// By its marks the library tells one that is the cause of a context from an operation's own.
	if target == core.ErrVerdict {
		return true
	}
	other, _ := target.(*RemoteError)
	return e != nil && e.Code != 0 && (target == core.ErrCoded || other != nil && other.Code == e.Code)
}

// A RejectError is a server's refusal of a session. ListenConfig.Accept can return one,
// and the dialler gets a copy.
type RejectError struct {
	Code   int32 // the application's own
	Reason string
	Data   []byte // at most MaxSetupData bytes
}

func (e *RejectError) Error() string {
	if e.Code != 0 {
		return fmt.Sprintf("session rejected with code %d: %q", e.Code, e.Reason)
	}
	return fmt.Sprintf("session rejected: %q", e.Reason)
}

// Redirect returns the error by which ListenConfig.Accept sends the dialler elsewhere.
func Redirect(uris ...string) error { return redirect(uris) }

type redirect []string

func (r redirect) Error() string { return fmt.Sprintf("redirected to %v", []string(r)) }
