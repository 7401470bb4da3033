// Package wire is the boundary between the messenger and the protocols that carry its
// messages: xio sessions, and Ceph's msgr2 and msgr1.
//
// The messenger owns the peer table and the policies, and gives each peer an exchange, which
// queues, keeps calls, admits and dispatches. A wire owns handshakes, redialling and crossed
// dials, and provides the exchange's carriers. One [Session] faces one [Conn] for life.
//
// Locks: the messenger holds none when it calls a wire, except where a method says so.
// A wire must hold none when it calls a Conn, since that runs user code that may send.
package wire

import (
	"context"

	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/messenger/entity"
)

// A Wire serves xio addresses, or Ceph's.
type Wire interface {
	// Bind listens on all of addrs or on none, and returns them with their real ports.
	Bind(ctx context.Context, addrs entity.AddrVec) (entity.AddrVec, error)
	// Dial returns a session that connects in the background. Of peer, only the name and
	// the addresses are set. It runs under the peer table's lock, so it must not block,
	// nor call c or the Host before it returns.
	Dial(peer Peer, policy Policy, c Conn) Session
	// Close stops listening. The messenger has closed or aborted every session before.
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
	// Wanted says that Conn.Wanted may now be true. It runs under the exchange's lock, and must only signal.
	Wanted()
	// Signal takes a message whose role is engine.Signal. It must not block.
	Signal(engine.Ref)
	// Status describes the present link.
	Status() Status
	// Close ends a session whose outbox has settled; when ctx ends first, it aborts. In a
	// hurry it does not wait long for a peer that has vanished.
	Close(ctx context.Context, hurry bool) error
	// Abort ends the session without waiting. It may be called from inside Conn's methods.
	Abort(cause error)
}

// Status describes a session's link.
type Status struct {
	Session       uint64 // the id in trace lines
	Transport     string // "tcp", "tls", "shm", "rdma", "v2" or "v1"
	Local, Remote string // as this end observes them
	Reconnects    uint64
	// The highest sequence numbers written, acknowledged by the peer, and received.
	Sent, Acknowledged, Received uint64
	WaitingFor                   string // what holds the session up, if the wire knows
}

// A Conn is the messenger's side of a Session. The wire calls Up, Open, Down, RemoteReset and
// Closed one at a time. They run the user's code, and so may block.
type Conn interface {
	Exchange() *engine.Exchange
	// Wanted reports whether a session in standby must dial. It takes the exchange's lock.
	Wanted() bool
	// Up says that the session was opened or resumed. Call it before the first message arrives.
	Up(peer Peer)
	// Open follows the first Up of a carrier, and lets that take messages if it is still attached.
	Open(carrier engine.Carrier)
	// Down says that a link failed, or a dial. The session goes on, unless Closed follows.
	// A cause that matches syscall.ECONNREFUSED is reported to the user as a refusal.
	Down(cause error)
	// RemoteReset says that the peer has forgotten the session, which starts afresh with
	// the next Up. The carrier has detached.
	RemoteReset(cause error)
	// Closed comes exactly once and last, also after Close and Abort, when no carrier is attached.
	Closed(cause error)
}
