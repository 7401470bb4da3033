// Package wire is the boundary between the messenger and the protocols that carry its
// messages: xio sessions and msgr2.
//
// The messenger owns the peer table, the priority queues, the policies with their
// throttles, calls by tid and dispatch. A wire owns sockets, handshakes, numbering,
// replay, redialling and crossed dials. One [Session] faces one [Conn] for life.
//
// Locks: the messenger holds none when it calls a wire, except where a method says so.
// A wire must hold none when it calls a Conn or an [Outcome], since those run user code
// that may send.
package wire

import (
	"context"

	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger/entity"
)

// A Wire serves the addresses of one kind.
type Wire interface {
	// Bind listens on all of addrs or on none, and returns them with their real ports.
	Bind(ctx context.Context, addrs entity.AddrVec) (entity.AddrVec, error)
	// Dial returns a session that connects in the background. Of peer, only the name and
	// the addresses are set. It runs under the peer table's lock, so it must not block,
	// nor call c or the Host before it returns.
	Dial(peer Peer, policy Policy, c Conn) Session
	// Close stops listening and waits for the wire's goroutines. The messenger has closed
	// or aborted every session before.
	Close() error
}

// Host is the messenger as its wires see it.
type Host interface {
	// Name returns the messenger's present name.
	Name() entity.Name
	// Addrs returns the advertised addresses, of every kind.
	Addrs() entity.AddrVec
	// Policy returns the policy for peers of one type.
	Policy(entity.Type) Policy
	// Find returns the live session that the peer table has for a peer of type t under the
	// first of addrs, or nil.
	Find(t entity.Type, addrs entity.AddrVec) Session
	// Admit enters an authenticated peer that dialled us. If the peer is lossless and the
	// table has a session under its first address, Admit returns that, and the wire
	// settles which socket serves it. Otherwise it returns what create makes; create runs
	// under the table's lock, like Dial. It fails once the messenger is shutting down.
	Admit(peer Peer, create func(Conn) Session) (s Session, created bool, err error)
}

// Policy is how peers of one type are treated.
type Policy struct {
	Lossy      bool // a fault ends the session
	Server     bool // never dial
	Standby    bool // after a fault, dial only when there is something to send
	ResetCheck bool // a restarted peer empties the queues
	Secure     bool // the link must be encrypted
	// Features are offered to the peer, which must have all of Required.
	Features, Required entity.Features
	// Throttle is charged one place and front + middle + data bytes for each message, from
	// before its payload is read until its last release. It is never nil.
	Throttle *budget.Budget
}

// Peer is what a handshake has shown of the other end.
type Peer struct {
	Name     entity.Name
	Addrs    entity.AddrVec  // those of this wire's kind; empty if it has none
	Features entity.Features // agreed
	Lossy    bool            // agreed
	Identity any             // what authentication verified; nil without
}

// A Session is one relationship with a peer, over any number of sockets. Its methods are
// safe from any goroutine.
type Session interface {
	// TrySend numbers m and takes it over without waiting: it copies plain slices and the
	// list of segments, and retains buffers. It returns ErrFull, unwrapped, while the
	// session has not come up or has no room; keep that room small, since priorities act
	// only on what the messenger still holds. Any other error is a cause for which m was
	// not sent. After an error m.Outcome is never called. The wire may use ctx to
	// withdraw m, and may ignore it.
	TrySend(ctx context.Context, m Message) error
	// Writable waits until TrySend may succeed, and makes a session in standby dial.
	// It fails only when ctx or the session has ended.
	Writable(ctx context.Context) error
	// Flush waits until all that TrySend took is done, as Outcome.Finish means it, and
	// reports what was lost since the last Flush.
	Flush(ctx context.Context) error
	// Ping waits for proof that the peer is alive.
	Ping(ctx context.Context) error
	// Buffer returns memory that reaches this peer with the fewest copies.
	Buffer(ctx context.Context, n int) (*mempool.Buffer, error)
	// Status describes the present link.
	Status() Status
	// Close flushes and ends the session; when ctx ends first, it aborts.
	Close(ctx context.Context) error
	// Abort ends the session without waiting. It may be called from inside Conn's methods.
	Abort(cause error)
}

// Status describes a session's link.
type Status struct {
	Session       uint64 // the id in trace lines
	Transport     string // "tcp", "tls", "shm", "rdma" or "v2"
	Local, Remote string // as this end observes them
	Reconnects    uint64
	// The highest sequence numbers written, acknowledged by the peer, and received.
	Sent, Acknowledged, Received uint64
	WaitingFor                   string // what holds the session up, if the wire knows
}

// A Conn is the messenger's side of a Session. The wire calls Up, Down, RemoteReset and
// Closed one at a time, and Deliver one at a time. The first four run the user's
// callbacks, and so may block.
type Conn interface {
	// Up says that the session was opened or resumed. Call it before TrySend first succeeds
	// and before the first Deliver.
	Up(peer Peer)
	// Down says that a link failed, or a dial. The session goes on, unless Closed follows.
	// A cause that matches syscall.ECONNREFUSED is reported to the user as a refusal.
	Down(cause error)
	// RemoteReset says that the peer has forgotten the session, which starts afresh with
	// the next Up. The wire has finished the outcomes of the messages that it dropped.
	RemoteReset(cause error)
	// Closed comes exactly once and last, also after Close and Abort, when every outcome
	// has been finished.
	Closed(cause error)
	// Awaits reports whether a call waits for tid. Such a message may bypass the throttle.
	Awaits(tid uint64) bool
	// AwaitsAny reports whether any call waits for its answer.
	AwaitsAny() bool
	// Deliver hands over a message, which stays valid until Deliver returns unless it is
	// retained. call is nil unless the wire has calls of its own and this is one.
	Deliver(h Header, in Inbound, call Call)
}
