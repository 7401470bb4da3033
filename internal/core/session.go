package core

import (
	"context"
	"net/netip"
	"time"

	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// SessionConfig configures the sessions of an endpoint.
type SessionConfig struct {
	Host  Host
	Log   *trace.Log
	Links Links
	Pool  *mempool.Pool
	// Alternatives, unless nil, finds the IP addresses of a host name that has more than one.
	// It calls done once, later, also after cancel.
	Alternatives func(host string, done func([]netip.Addr)) (cancel func())

	MaxMessage     int64
	Window         int64 // standing, per lane
	MaxWindow      int64
	WindowMemory   int64 // all windows together: half for standing ones, half for growth
	MaxHeld        int64 // large payloads that one lane holds, unless it has a throttle
	SendQueue      int   // until Options say otherwise
	SendQueueBytes int64
	ChunkSize      int
	MaxCalls       int // unanswered, in each direction
	MaxHandlers    int // running at once
	ResumeTries    int // new links after another endpoint was found in the peer's place

	HandshakeTimeout, GrantTimeout, CloseTimeout time.Duration
	ResumeWindow, FailFastAfter                  time.Duration
	MinBackoff, MaxBackoff                       time.Duration
}

// Sessions is an endpoint's session table.
type Sessions interface {
	// New returns a session that Connect will dial.
	New(owner Owner, dial Dial) Session
	// Acceptor serves hellos, and setups for which admit returns an owner.
	Acceptor(admit func(Session) (Owner, error)) Acceptor
	// Usage returns how many accepted sessions can be resumed, and the memory of all windows.
	Usage() (accepted int, windowBytes int64)
	Totals() Totals
}

// Dial describes the dialling end of a session.
type Dial struct {
	Paths        []transport.Address
	Terms        wire.Terms // Window and MaxMessage are filled in
	Options      Options
	Credentials  string
	Authenticate bool // call Owner.Greet before each setup
	Persist      bool // keep trying when every path has failed once
	NoUpgrade    bool
	OwnLink      bool
}

// Answer describes the accepting end of a session.
type Answer struct {
	Terms   wire.Terms // Window and MaxMessage are filled in
	Options Options
	Portals []string
	Move    bool
}

// Options say how a session treats its owner.
type Options struct {
	Inline, Align, Place bool
	// Hold admits no request until Session.Admit.
	Hold      bool
	Throttle  *Throttle
	SendQueue int
}

// A Throttle bounds the requests that any number of sessions hold.
type Throttle struct {
	Budget budget.Budget
	// Reserve admits one large message at a time from outside an exhausted pool, so that
	// what one kind of peer holds cannot stop another. Its limit is a count of one.
	Reserve budget.Budget
}

// Peer is what setup told of the other end.
type Peer struct {
	Terms       wire.Terms
	Features    uint64 // agreed
	Lossy       bool
	Incarnation uint64
	Encrypted   bool // at setup
	Identity    transport.Identity
}

// An Op is a request to submit.
type Op struct {
	Type wire.Type // send, receipt or call
	// Blocking says that Callback is a *Waiter, whose goroutine will call Port.Await.
	Blocking bool
	// Callback comes back in Owner.Complete.
	Callback any
}

// A Waiter is a blocked caller. Its fields are set before Done has a value.
type Waiter struct {
	Done  chan struct{} // with room for one
	Reply *Incoming
	Err   error
	// Port is set by Submit if this is the session's only call, and is then to be awaited.
	Port Port
	Seq  uint64
	Slot uint32
}

// A Session is the protocol logic as xio sees it. Every method is safe from any
// goroutine and none blocks. Plain segments of a message that is submitted or replied
// add up to at most wire.MaxBody.
type Session interface {
	Remote
	ID() uint64
	Peer() Peer
	Log() *trace.Log
	// Connect starts a session from New.
	Connect()
	// Accept answers a setup. If it fails, the session has ended.
	Accept(Answer) error
	// Refuse answers a setup by ending the session.
	Refuse(wire.Farewell, error)
	Admit()
	SetThrottle(*Throttle)
	// Lender returns that of the link in use, or nil.
	Lender() transport.Lender

	// Submit numbers a request. ctx gives a call its deadline, and cancels one that is not blocking.
	Submit(ctx context.Context, header []byte, data []mempool.Segment, op Op) error
	// Check returns the error that Submit would, for a message of this size.
	Check(t wire.Type, size int) error
	// Room returns nil if Submit would not say ErrNoRoom, or else a channel that closes when that may have changed.
	Room(t wire.Type) <-chan struct{}
	// Explain adds to cause why the link is down, if it is.
	Explain(cause error) error
	// Cancel ends a blocked caller's wait, unless it has ended.
	Cancel(w *Waiter, cause error)
	// Flush ends w once the peer has handled every request so far.
	Flush(w *Waiter)
	// Close starts an orderly close.
	Close(reason string)
	Abort(cause error)
}

// An Owner is the application's side of a session.
type Owner interface {
	// Handle, Complete and Place are called with no lock held.
	Handle(*Incoming)
	// Complete ends an operation that is not blocking. reply is nil for an error or a receipt.
	Complete(callback any, reply *Incoming, err error)
	Place(header []byte, size int) *mempool.Buffer

	// The rest is called under the session's lock, and must do no more than signal.

	// Greet starts authentication on the dialling end, and the whole answer on the other.
	Greet(*Greeting)
	Changed(Change)
	// RemoteError and RejectError build the public errors.
	RemoteError(text string) error
	RejectError(*wire.Farewell) error
}

// A Greeting is the exchange before setup, on one connection.
type Greeting struct {
	// Context ends with the connection's handshake.
	Context context.Context
	// Inbox has the peer's authentication messages. The accepting end closes it when the setup arrives.
	Inbox chan []byte
	Send  func([]byte) error
	// Finish ends the dialling end's authentication.
	Finish func(error)
}

// A ChangeKind says what happened to a session.
type ChangeKind uint8

// The kinds of change.
const (
	ChangeUp      ChangeKind = iota // bound to a connection
	ChangeDown                      // bound to none
	ChangePaths                     // a path other than the one in use failed
	ChangeSettled                   // up, and every better path was tried once
	ChangeEnded                     // the last change
)

// A Change is a step in a session's life.
type Change struct {
	Kind ChangeKind
	Path string
	Err  error
	// Loss, at the end, is set if requests may not have been handled.
	Loss error
	// Orderly, at the end, says that it came by FIN.
	Orderly bool
	// Restarted, at the end, says that another incarnation answers where the peer was.
	Restarted bool
}

// An Incoming is a received message. It is recycled after its last release.
type Incoming struct {
	Header []byte
	Data   []mempool.Segment
	Sums   []uint32 // of Data, if Checked
	Seq    uint64
	Type   wire.Type
	// Checked says that the link verified Sums.
	Checked bool
	// View is the owner's, and survives recycling. An Incoming never changes sessions.
	View any
	Received
}

// Received is the session's side of an Incoming.
type Received interface {
	// Retain may move Header and Data.
	Retain()
	Release()
	Finish()
	Reply(header []byte, data []mempool.Segment, failed bool) error
	// Context ends when the caller gives up, the session ends or the message is finished.
	Context() context.Context
}
