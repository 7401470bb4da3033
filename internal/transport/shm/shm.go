// Package shm is the transport over shared memory, for processes on one Linux host.
//
// Each end makes one sealed, preallocated memfd, its segment, and passes it over a Unix
// socket. Afterwards the socket carries only wake-ups, and its end shows the peer's death.
// A segment holds all that its owner says: a ring for the byte stream, the words that
// answer the peer's ring and loans, and an arena for large payloads. Every word has one
// writer, and the reader trusts none of them.
package shm

import (
	"cmp"
	"time"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
)

// The defaults of a Config.
const (
	DefaultArenaSize        = 16 << 20
	DefaultHandshakeTimeout = 10 * time.Second
)

// Config configures the transport. The zero value is usable.
type Config struct {
	Log *trace.Log
	// Admit decides on the user at the other end, for listeners and diallers alike. If it
	// is nil, only our own user is admitted. Otherwise it alone decides, and a listener's
	// socket file is open to all.
	Admit func(uid, gid uint32) bool
	// ArenaSize is how many bytes a handle can have lent or allocated at once, 1 GiB at
	// most. The memory is taken when the handle is made.
	ArenaSize int
	// HandshakeTimeout is how long a listener waits for a dialler to finish.
	HandshakeTimeout time.Duration
}

type sharedMemory struct{ Config }

// New returns the transport. Its handles are also transport.Lenders.
func New(cfg Config) transport.Transport {
	cfg.ArenaSize = cmp.Or(cfg.ArenaSize, DefaultArenaSize)
	cfg.HandshakeTimeout = cmp.Or(cfg.HandshakeTimeout, DefaultHandshakeTimeout)
	return &sharedMemory{cfg}
}

func (*sharedMemory) Close() error { return nil }
