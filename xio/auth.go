package xio

import (
	"context"
	"errors"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/sessionapi"
)

// An Authenticator runs at each end before setup, for any number of rounds, and returns
// the peer's identity. The dialler's private data is sent only once its own has succeeded.
// The text of a server's error reaches the dialler. ctx ends with the handshake.
type Authenticator func(ctx context.Context, x *Exchange) (identity any, err error)

// An Exchange carries the messages of two Authenticators.
type Exchange struct{ greeting *sessionapi.Greeting }

// Send sends one message of at most MaxSetupData bytes. Up to eight may be unread.
func (x *Exchange) Send(data []byte) error { return x.greeting.Send(data) }

// Receive returns the peer's next message.
func (x *Exchange) Receive(ctx context.Context) ([]byte, error) {
	select {
	case data, ok := <-x.greeting.Inbox:
		if !ok {
			return nil, errNotAuthenticated
		}
		return data, nil
	case <-x.greeting.Context.Done():
		return nil, context.Cause(x.greeting.Context)
	case <-ctx.Done():
		return nil, core.ContextError(ctx)
	}
}

var errNotAuthenticated = errors.New("authentication is required, and the dialler did not complete it")
