package messenger

import (
	"errors"

	"github.com/goxio/goxio/xio"
)

// Outcomes and causes that package xio defines, along with further causes.
var (
	// ErrNotSent says that the peer cannot have seen the message, so it is safe to repeat.
	ErrNotSent = xio.ErrNotSent
	// ErrOutcomeUnknown says that the peer may or may not have handled the message.
	ErrOutcomeUnknown = xio.ErrOutcomeUnknown
	// ErrFull says that a send that must not wait found no room.
	ErrFull = xio.ErrFull
	// ErrClosed says that one end closed the connection or its messenger.
	ErrClosed = xio.ErrClosed
)

var (
	// ErrMarkedDown says that this end marked the connection down.
	ErrMarkedDown = errors.New("marked down")
	// ErrNotConnected says that there is no connection to a peer that the policy forbids dialling.
	ErrNotConnected = errors.New("not connected, and a server policy never dials")
)
