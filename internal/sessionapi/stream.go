package sessionapi

import (
	"io"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/mempool"
)

// Streamer is the part of a Session that opens streams.
type Streamer interface {
	// OpenStream needs an established session. At the peer's limit it returns only a channel,
	// which closes when another try may succeed.
	OpenStream(header []byte) (Stream, <-chan struct{}, error)
	// Ends returns the addresses of the connection in use, or last used.
	Ends() (local, remote transport.Address)
}

// A StreamOwner is an Owner that takes streams.
type StreamOwner interface {
	TakesStreams() bool
	// Stream hands over one that the peer opened.
	Stream(Stream)
}

// A Stream is one end of a byte stream. No method waits. One goroutine at a time may call
// Take, and one at a time Put or Fill.
type Stream interface {
	Header() []byte
	// Signals returns channels with room for one, which get a value when it is worth calling
	// Take, or Put and Fill, again.
	Signals() (readable, writable chan struct{})
	// Take returns the next bytes, whose buffer the caller releases; or none for now.
	Take() (mempool.Segment, error)
	// Put copies as much of p as there is room for. Unless that is all, the caller is in the
	// middle of a write until it has put the rest, or calls GiveUp.
	Put(p []byte) (int, error)
	GiveUp()
	// Fill reads at most limit bytes from r straight into the stream, once, without the lock.
	// It reports full if there was no room to try.
	Fill(r io.Reader, limit int) (n int, full bool, err error)
	CloseWrite() error
	// Close is orderly if cause is nil.
	Close(cause error)
	// Done closes once Err, which is why no more can be sent or asked for, is set.
	Done() <-chan struct{}
	Err() error
}
