package core

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/goxio/goxio/internal/wire"
)

// Package xio exports and documents these.
var (
	ErrNotSent        = errors.New("not sent")
	ErrOutcomeUnknown = errors.New("outcome unknown")

	ErrClosed          error = closedError{}
	ErrFull                  = errors.New("the send queue is full")
	ErrTooLarge              = errors.New("message too large")
	ErrPeerRestarted         = errors.New("the peer restarted")
	ErrResumeExpired         = errors.New("the session was not resumed in time")
	ErrUnreachable           = errors.New("the peer is unreachable")
	ErrPeerTimeout           = errors.New("the peer did not answer")
	ErrReset                 = errors.New("the peer reset the session")
	ErrVersion               = errors.New("no wire version in common")
	ErrMissingFeatures       = errors.New("missing required features")
	ErrAborted               = errors.New("the stream was aborted")
	ErrLimit                 = errors.New("limit reached")
)

type closedError struct{}

func (closedError) Error() string        { return "closed" }
func (closedError) Is(target error) bool { return target == net.ErrClosed }

// NotSent wraps the cause of an operation that is safe to retry.
func NotSent(cause error) error { return outcome(ErrNotSent, cause) }

// Unknown wraps the cause of an operation that the peer may have handled.
func Unknown(cause error) error { return outcome(ErrOutcomeUnknown, cause) }

func outcome(kind, cause error) error { return fmt.Errorf("xio: %w: %w", kind, Hearsay(cause)) }

// ErrVerdict marks the type of error by which a peer's handler fails a call. That type embeds
// nothing, so the mark is a value that its Is method matches.
var ErrVerdict = errors.New("the handler's verdict")

func isRemote(err error) bool { return errors.Is(err, ErrVerdict) }

// Hearsay is for causes. The application chooses them, for a context or an abort, and often takes the error of
// another operation. What that says of its own fate must not pass for this one's.
func Hearsay(cause error) error {
	if errors.Is(cause, ErrNotSent) || errors.Is(cause, ErrOutcomeUnknown) || errors.Is(cause, ErrFull) || isRemote(cause) {
		return hearsay{cause}
	}
	return cause
}

// A hearsay matches all that its error does, except what tells an operation's fate.
type hearsay struct{ error }

func (h hearsay) Is(target error) bool {
	return target != ErrNotSent && target != ErrOutcomeUnknown && target != ErrFull &&
		!errors.Is(target, ErrCoded) && errors.Is(h.error, target)
}

func (h hearsay) As(target any) bool { return !isRemote(h.error) && errors.As(h.error, target) }

// Failure is Unknown if the peer could have seen the message, and NotSent otherwise.
func Failure(exposed bool, cause error) error {
	if exposed {
		return Unknown(cause)
	}
	return NotSent(cause)
}

// ContextError matches both the error and the cause of a context that has ended.
func ContextError(ctx context.Context) error {
	err, cause := ctx.Err(), Hearsay(context.Cause(ctx))
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// ErrMessengers is why package xio cannot send on a session of the messenger's.
var ErrMessengers = errors.New("the session is a messenger's")

// ErrNoRoom is in every error of an operation that found no room, and in no other.
var ErrNoRoom = fmt.Errorf("xio: %w: %w", ErrNotSent, ErrFull)

// ErrNoCall is ErrNoRoom with the name of the limit on calls.
var ErrNoCall = fmt.Errorf("%w: Config.MaxCalls calls are unanswered", ErrNoRoom)

var codeErrors = []struct {
	code wire.Code
	err  error
}{
	{wire.CodeReset, ErrReset},
	{wire.CodeUnknown, ErrReset},
	{wire.CodeFeatures, ErrMissingFeatures},
	{wire.CodeLimit, ErrLimit},
	{wire.CodeVersion, ErrVersion},
	{wire.CodeChecksum, wire.ErrChecksum},
	{wire.CodeProtocol, wire.ErrProtocol},
	{wire.CodeClosing, ErrClosed},
}

// Farewell tells a peer of cause.
func Farewell(cause error) wire.Farewell {
	f := wire.Farewell{Code: wire.CodeFault, Reason: wire.Text(cause.Error())}
	for _, c := range codeErrors {
		if errors.Is(cause, c.err) {
			f.Code = c.code
			break
		}
	}
	return f
}

// FarewellError is the error that a peer's farewell stands for. Its text is quoted: it is the peer's.
func FarewellError(f *wire.Farewell) error {
	for _, c := range codeErrors {
		if c.code == f.Code {
			return fmt.Errorf("%w: the peer says %q", c.err, wire.Text(f.Reason))
		}
	}
	return fmt.Errorf("the peer ended the connection: %q", wire.Text(f.Reason))
}

// CheckFeatures returns an error if either end lacks what the other requires.
func CheckFeatures(supported, required, peerSupported, peerRequired uint64) error {
	if missing := required &^ peerSupported; missing != 0 {
		return fmt.Errorf("%w: the peer lacks %#x", ErrMissingFeatures, missing)
	}
	if missing := peerRequired &^ supported; missing != 0 {
		return fmt.Errorf("%w: the peer requires %#x", ErrMissingFeatures, missing)
	}
	return nil
}

// A Fault is why there is no link: what ended the last one, and how the latest try failed.
// The zero Fault says that there is one.
type Fault struct{ First, Last error }

// Explain adds the fault to why an operation failed.
func (f Fault) Explain(cause error) error {
	switch {
	case f.First == nil || errors.Is(cause, f.First):
		return cause
	case f.Last.Error() == f.First.Error():
		return fmt.Errorf("%w; link down: %w", cause, f.First)
	}
	return fmt.Errorf("%w; link down: %w; last try: %w", cause, f.First, f.Last)
}

// TooLarge is the cause for a message above a limit.
func TooLarge(size int, limit int64) error {
	return fmt.Errorf("%w: %d bytes, and the session's maximum is %d", ErrTooLarge, size, limit)
}
