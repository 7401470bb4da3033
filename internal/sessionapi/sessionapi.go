// Package sessionapi is the contract between package session and those that use it.
package sessionapi

import (
	"context"
	"net/netip"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
)

// Config configures the sessions of an endpoint.
type Config struct {
	Host  core.Host
	Log   *trace.Log
	Links core.Links
	// Alternatives, unless nil, finds the IP addresses of a host name that has more than one.
	// It calls done once, later, also after cancel.
	Alternatives func(host string, done func([]netip.Addr)) (cancel func())

	MaxMessage   int64
	Window       int64 // standing, per lane
	MaxWindow    int64
	WindowMemory int64 // all windows together: half for standing ones, half for growth
	ChunkSize    int
	MaxAccesses  int // to remote memory, at once
	MaxStreams   int // that the peer has opened, at once
	StreamMemory int64
	ResumeTries  int // new links after another endpoint was found in the peer's place

	HandshakeTimeout, GrantTimeout, CloseTimeout time.Duration
	ResumeWindow, FailFastAfter                  time.Duration
	StallTimeout                                 time.Duration // of a stripe
	MinBackoff, MaxBackoff                       time.Duration
}

// Table holds an endpoint's sessions.
type Table interface {
	// New returns a session that Connect will dial. It carries x at once, unless x is lasting.
	New(owner Owner, x *engine.Exchange, dial Dial) Session
	// Acceptor serves hellos, and setups, for each of which it asks for an owner and an exchange.
	Acceptor(newOwner func() (Admitter, *engine.Exchange)) core.Acceptor
	// Usage returns how many accepted sessions can be resumed, and the memory of all windows.
	Usage() (accepted int, windowBytes int64)
	Totals() core.Totals
}

// Dial describes the dialling end of a session.
type Dial struct {
	Paths        []transport.Address
	Terms        wire.Terms // Window and MaxMessage are filled in
	Credentials  string
	Authenticate bool // call Owner.Greet before each setup
	Persist      bool // keep trying when every path has failed once
	// Hopeless, if set, ends even that if it accepts the error of every path.
	Hopeless  func(error) bool
	NoUpgrade bool
	OwnLink   bool
	// Stripe stripes on every transport that can, and NoStripe on none.
	Stripe, NoStripe bool
	// Hold hands on no request until Session.Admit.
	Hold bool
}

// Answer describes the accepting end of a session.
type Answer struct {
	Terms   wire.Terms // Window and MaxMessage are filled in
	Portals []string
	Move    bool
	Hold    bool
	// Exchange, if set, is a lasting one that replaces the session's own.
	Exchange *engine.Exchange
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

// A Session is the protocol logic as its owner sees it. Every method is safe from any
// goroutine, and none blocks. Messages go through the exchange.
type Session interface {
	core.Remote
	Streamer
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
	// Attach makes the session the carrier of its lasting exchange, unless it has ended.
	Attach()
	// Carrier identifies the session to its exchange.
	Carrier() engine.Carrier
	// Explain adds to cause why the link is down, if it is.
	Explain(cause error) error
	// Close starts an orderly close. In a hurry, it waits only briefly for a vanished peer to
	// whom nothing but replies is owed.
	Close(reason string, hurry bool)
	// StopClosing ends a close whose caller will wait no longer.
	StopClosing(cause error)
	Abort(cause error)
}

// An Owner hears of a session's life. It is called under the session's lock, and must do no more than signal.
type Owner interface {
	// Greet starts authentication on the dialling end, and the whole answer on the other.
	Greet(*Greeting)
	Changed(Change)
	// RejectError builds the public error.
	RejectError(*wire.Farewell) error
}

// An Admitter is the Owner of a session that a peer asks for.
type Admitter interface {
	Owner
	// Admit comes first, without the lock. If it fails, nothing follows.
	Admit(Session) error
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
	ChangeUp       ChangeKind = iota // bound to a connection
	ChangeDown                       // bound to none
	ChangePaths                      // a path other than the one in use failed
	ChangeSettled                    // up, and every better path was tried once
	ChangeDraining                   // either end has begun an orderly close
	ChangeEnded                      // the last change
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
