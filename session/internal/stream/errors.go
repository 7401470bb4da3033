package stream

import (
	"errors"
	"fmt"
	"io"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
)

var (
	errClosed      = fmt.Errorf("xio: the stream is %w", core.ErrClosed)
	errWriteClosed = fmt.Errorf("xio: the stream is %w for writing", core.ErrClosed)
	errPeerClosed  = fmt.Errorf("xio: the stream was %w by the peer", core.ErrClosed)
	errCutWrite    = fmt.Errorf("%w in the middle of a write", core.ErrClosed)
	errNoHandler   = errors.New("the peer has no handler for streams")
	errCrowded     = fmt.Errorf("%w: the peer's Config.StreamMemory has no room for another stream", core.ErrLimit)
)

// endingError is why a stream that the peer did not finish is broken. The text is quoted: it is the peer's.
func endingError(ending wire.Ending, text []byte) error {
	switch ending {
	case wire.Unhandled:
		return core.NotSent(errNoHandler)
	case wire.Crowded:
		return core.NotSent(errCrowded)
	default:
		return fmt.Errorf("xio: %w by the peer: %q", core.ErrAborted, wire.Text(string(text)))
	}
}

// A notEOF matches all that its error does but io.EOF, which is among the causes of a lost link.
type notEOF struct{ error }

func (e notEOF) Is(target error) bool { return target != io.EOF && errors.Is(e.error, target) }
func (e notEOF) As(target any) bool   { return errors.As(e.error, target) }
