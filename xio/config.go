package xio

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"math"
	"net"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/mempool"
)

// NoPoll is the Config.Poll that turns spinning off.
const NoPoll time.Duration = -1

// Config configures an Endpoint. The zero value is safe and fast: a field left at zero
// takes the default given in parentheses.
type Config struct {
	// Name appears in the log.
	Name string
	// Logger gets the log; see NewLogger. Without one, the environment variable XIO_LOG can
	// name a level at which to log to standard error.
	Logger *zap.Logger
	// Pool holds large messages. Without one, the endpoint makes its own and closes it.
	Pool *mempool.Pool
	// Network, if set, carries tcp:// and tls:// in place of the operating system. See package xiotest.
	Network Network
	// TLS has the certificates for tls://, which is always TLS 1.3. Unless its ClientAuth says
	// otherwise, a listener demands a certificate from ClientCAs, or failing those from RootCAs.
	TLS *tls.Config

	// Poll is the longest that a reader spins before it parks (200 µs). It spins only while
	// that pays and a core is free.
	Poll time.Duration
	// NoCRC drops checksums on links whose other end drops them too.
	NoCRC bool
	// AdmitUser decides which users may be peers over shared memory (only our own).
	AdmitUser func(uid, gid uint32) bool

	// MaxMessageSize bounds a message's data in either direction (2 GiB, or what the pool can hold).
	MaxMessageSize int64
	// Window is the memory for small messages that a session can always count on, once for
	// requests and once for replies (32 KiB). It grows to MaxWindow while busy (16 MiB).
	Window, MaxWindow int64
	// WindowMemory bounds all windows together (2 GiB). Half is for standing windows, which
	// bounds the number of sessions.
	WindowMemory int64
	// MaxHeldBytes bounds the large replies, and unless it has a Throttle the large requests,
	// that one session holds unreleased (256 MiB, or a quarter of the pool).
	MaxHeldBytes int64
	// SendQueueBytes is how much a session keeps unacknowledged before senders wait (64 MiB).
	SendQueueBytes int64
	// MaxCalls bounds a session's unanswered calls and receipts, in each direction (4096).
	MaxCalls int
	// MaxHandlers bounds the handlers that run at once for one session (256).
	MaxHandlers int
	// MaxStreams bounds the streams that a session's peer has opened and not both ends have closed (16384).
	MaxStreams int
	// StreamMemory bounds the windows of all streams together (2 GiB). Half is for their first
	// 32 KiB, which bounds the number of streams that peers open.
	StreamMemory int64
	// MaxConnections bounds accepted links (65536), MaxHandshakes those of them still being
	// set up (1024; the oldest gives way), and MaxSessionsPerLink the sessions on one (65536).
	MaxConnections, MaxHandshakes, MaxSessionsPerLink int
	// MaxPinnedMemory bounds what RDMA devices pin (the memlock limit, or 8 GiB).
	MaxPinnedMemory int64
	// RDMATrafficClass is the type-of-service byte of RDMA traffic, where an address has no ?tos=
	// (the listener's, or else the port's).
	RDMATrafficClass uint8

	// PeerTimeout is how soon a silent peer is noticed (10 s).
	PeerTimeout time.Duration
	// HandshakeTimeout bounds connecting a link, and then a session's setup or hello (10 s).
	HandshakeTimeout time.Duration
	// ResumeWindow is how long a session without a link tries, or waits, to resume (60 s).
	ResumeWindow time.Duration
	// ResumeTries is how many new links a session tries, after finding another endpoint in its
	// peer's place, before it takes the peer for restarted (7). Raise it behind a large balancer.
	ResumeTries int
	// FailFastAfter, if set, is how long a session is without a link before calls and receipts
	// fail with ErrUnreachable. It goes on reconnecting, and one-way messages stay queued.
	FailFastAfter time.Duration
	// MinBackoff and MaxBackoff bound the pause between tries of one path (20 ms, 2 s).
	MinBackoff, MaxBackoff time.Duration
	// CloseTimeout bounds each step of an orderly close (60 s).
	CloseTimeout time.Duration
	// Linger is how long an unused link stays open for another session (10 s).
	Linger time.Duration
}

// A Network makes stream connections. Its methods are those of net.Dialer and net.ListenConfig.
type Network interface {
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
	Listen(ctx context.Context, network, address string) (net.Listener, error)
}

func setDefault[T ~int | ~int64](problem *error, name string, field *T, value T) {
	if *field < 0 {
		*problem = fmt.Errorf("xio: Config.%s is negative", name)
	}
	*field = cmp.Or(*field, value)
}

// complete fills in the defaults. It needs the pool.
func (c *Config) complete() (err error) {
	c.Poll = cmp.Or(c.Poll, 200*time.Microsecond)
	setDefault(&err, "MaxMessageSize", &c.MaxMessageSize, 2<<30)
	setDefault(&err, "Window", &c.Window, min(32<<10, cmp.Or(c.MaxWindow, math.MaxInt64)))
	setDefault(&err, "MaxWindow", &c.MaxWindow, max(16<<20, c.Window))
	setDefault(&err, "WindowMemory", &c.WindowMemory, 2<<30)
	setDefault(&err, "MaxHeldBytes", &c.MaxHeldBytes, min(256<<20, c.Pool.Limit()/4))
	setDefault(&err, "SendQueueBytes", &c.SendQueueBytes, 64<<20)
	setDefault(&err, "MaxCalls", &c.MaxCalls, 4096)
	setDefault(&err, "MaxHandlers", &c.MaxHandlers, 256)
	setDefault(&err, "MaxStreams", &c.MaxStreams, 16384)
	setDefault(&err, "StreamMemory", &c.StreamMemory, 2<<30)
	setDefault(&err, "MaxConnections", &c.MaxConnections, 65536)
	setDefault(&err, "MaxHandshakes", &c.MaxHandshakes, 1024)
	setDefault(&err, "MaxSessionsPerLink", &c.MaxSessionsPerLink, 65536)
	setDefault(&err, "MaxPinnedMemory", &c.MaxPinnedMemory, 0)
	setDefault(&err, "PeerTimeout", &c.PeerTimeout, 10*time.Second)
	setDefault(&err, "HandshakeTimeout", &c.HandshakeTimeout, 10*time.Second)
	setDefault(&err, "ResumeWindow", &c.ResumeWindow, time.Minute)
	setDefault(&err, "ResumeTries", &c.ResumeTries, 7)
	setDefault(&err, "FailFastAfter", &c.FailFastAfter, 0)
	setDefault(&err, "MinBackoff", &c.MinBackoff, min(20*time.Millisecond, cmp.Or(c.MaxBackoff, time.Hour)))
	setDefault(&err, "MaxBackoff", &c.MaxBackoff, max(2*time.Second, c.MinBackoff))
	setDefault(&err, "CloseTimeout", &c.CloseTimeout, time.Minute)
	setDefault(&err, "Linger", &c.Linger, 10*time.Second)
	switch {
	case err != nil:
		return err
	case c.MaxMessageSize > math.MaxUint32:
		return fmt.Errorf("xio: Config.MaxMessageSize is %d, and must be less than 4 GiB", c.MaxMessageSize)
	case c.Window > c.MaxWindow || c.MaxWindow > 1<<30:
		return fmt.Errorf("xio: want Config.Window (%d) <= MaxWindow (%d) <= 1 GiB", c.Window, c.MaxWindow)
	case c.WindowMemory < 4*c.Window:
		return fmt.Errorf("xio: Config.WindowMemory (%d) is too small for one session, which needs four times Window (%d)", c.WindowMemory, c.Window)
	case c.MaxStreams > math.MaxInt32:
		return fmt.Errorf("xio: Config.MaxStreams is %d, and must be less than 2^31", c.MaxStreams)
	case c.MinBackoff > c.MaxBackoff:
		return fmt.Errorf("xio: Config.MinBackoff (%v) exceeds MaxBackoff (%v)", c.MinBackoff, c.MaxBackoff)
	}
	// Small messages need no pool, and an aligned one needs up to a page more than its size.
	c.MaxMessageSize = min(c.MaxMessageSize, max(c.Pool.Limit()-4096, maxSmall))
	return nil
}

// TraceLevel is the log level below debug. It shows every message and the steps of each
// session, and never payload bytes or secrets.
const TraceLevel = trace.Level

// ParseLevel understands "trace" and zap's own level names.
func ParseLevel(name string) (zapcore.Level, error) { return trace.ParseLevel(name) }

// NewLogger returns a logger that writes one JSON object a line, and knows TraceLevel by name.
func NewLogger(w io.Writer, level zapcore.LevelEnabler) *zap.Logger { return trace.NewLogger(w, level) }
