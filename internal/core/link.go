package core

import (
	"time"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// LinkConfig configures the nexuses of an endpoint.
type LinkConfig struct {
	Host Host
	Log  *trace.Log
	// Incarnation tells this endpoint from every other, past or present. Machine is the
	// same for endpoints under one kernel.
	Incarnation, Machine uint64
	Checksums            bool
	MaxBody              int // of an eager message; at most wire.MaxBody
	MaxChannels          int // on one link
	Door                 *Door

	HandshakeTimeout, PeerTimeout, Linger time.Duration
}

// Links is an endpoint's nexus cache, as sessions see it.
type Links interface {
	// Open adds a channel to the nexus for key, which it dials if need be.
	Open(key LinkKey, stream Stream) Channel
	// Accept makes a nexus for a handle that a peer dialled. Start it next.
	Accept(serve Acceptor) Link
	// Echo is Channel.Echo for the link with that id. It does nothing if that is not up.
	Echo(link uint64, done func(took time.Duration))
	// Close ends every nexus, and refuses new ones.
	Close(cause error)
}

// A LinkKey says which sessions may share a nexus.
type LinkKey struct {
	Addr        transport.Address
	Credentials string
	Own         bool // share it with nobody
	// Stripe, unless 0, numbers the links to Addr that carry only stripes.
	Stripe uint8
	// Fresh, unless 0, passes over the link that the address has already. Sessions that
	// search for the same peer give the same numbers, and so share their tries.
	Fresh uint64
}

// An Acceptor gets the first frame of a channel that the peer opened, and binds or closes it.
type Acceptor func(ch Channel, first wire.Frame) error

// A Link is a protocol as its driver sees it: a nexus, or a link of msgr2. One goroutine at
// a time calls Next and Input, and one at a time Output.
type Link interface {
	// Start gives the link its port, which it will close.
	Start(Port)
	// Next says where the coming bytes belong: first in direct, then in a buffer of the
	// driver's, of which at most limit bytes are worth filling.
	Next() (direct []byte, limit int)
	// Input takes the bytes that were read: so many into direct, and then data. It uses all
	// of data, unless it sets turn.Yield or turn.Paused.
	Input(direct int, data []byte, turn *Turn) (used int)
	// Output adds what is ready to b, and reports whether more is left.
	Output(b *Batch) (more bool)
	// Fail ends the link.
	Fail(cause error)
	// Stopped says that the handle is closed and Input will not be called again.
	Stopped()
}

// A Channel carries one connection of a session over a nexus. Its methods are safe
// under the session's lock, except for those of Port.
type Channel interface {
	ID() uint32
	// Link may be called once the channel is ready.
	Link() *LinkInfo
	// Reused reports whether the nexus was up before this channel, and so might be stale.
	Reused() bool
	// Bind sets the stream of a channel that the peer opened.
	Bind(Stream)
	// Send queues a control frame, ahead of all data.
	Send(t wire.Type, payload []byte)
	// Wake asks for a call of Stream.Output. The caller then notifies or flushes the port.
	Wake()
	// Later asks for a call of Stream.Remind in a few milliseconds.
	Later()
	// Echo runs done, under any lock, once the peer has answered a beat that is sent now; or
	// never, if the link fails first.
	Echo(done func(took time.Duration))
	// Landings changes whenever part of a chunk arrives on the link.
	Landings() uint32
	// Abandon revokes a grant once the peer can be sending nothing more on this channel.
	// done, unless nil, then runs under any lock.
	Abandon(t transport.Target, done func())
	// Pin holds back this end's detach, on which the peer revokes its keys, until Unpin.
	// It fails if the channel is gone.
	Pin() bool
	Unpin()
	// Close says farewell. Stream.Lost follows when the peer has answered.
	Close(wire.Farewell)
	// Fail ends the whole link.
	Fail(cause error)
	// Sever is Fail. done then runs, with no lock held, once nothing more can be read into the
	// channel's memory, or placed in what was abandoned before, and nothing is pinned.
	Sever(cause error, done func())
}

// LinkInfo is what link setup established.
type LinkInfo struct {
	transport.Info
	Port        Port
	Placer      transport.Placer
	Lender      transport.Lender
	ID          uint64 // the same at both ends
	Handle      uint64 // this end's own number for it
	Incarnation uint64 // the peer's
	SameMachine bool
	Checksums   bool
	Eager       bool // large messages may be sent without a grant
	Streams     bool
	Stripes     bool
	Metadata    bool // the peer tells a request's metadata from its header
	MaxBody     int
}

// An Outlet is a connection as those that write to it see it.
type Outlet struct {
	Channel Channel
	Link    *LinkInfo // nil until the link is up
	Log     *trace.Log
}

// WriteWords appends a frame that holds only numbers.
func (o *Outlet) WriteWords(b *Batch, t wire.Type, flags wire.Flags, words ...uint64) {
	b.Frames = wire.Prefix{Type: t, Flags: flags, Channel: o.Channel.ID()}.AppendWords(b.Frames, 0, o.Link.Checksums, words...)
}

// A Stream is a connection as its nexus sees it. An error ends the link.
type Stream interface {
	// Ready says that a channel from Open can be used.
	Ready()
	// Receive takes whole frames, already checked, which are valid until the turn's runners
	// have run. A lent message comes alone, and the stream takes over the reference to its loan.
	Receive(frames []byte, loan *mempool.Buffer, turn *Turn) error
	// Land says where a chunk's body goes; nowhere, if the segment is empty. The nexus
	// releases its buffer, and checks the checksum if asked. The chunk's head then goes to Receive.
	Land(chunk wire.Frame) (to mempool.Segment, verify bool, err error)
	// Output adds one turn's frames to b, and reports whether it wants another.
	Output(b *Batch) (more bool)
	// Remind answers Channel.Later.
	Remind()
	// Lost is the last call: the link failed for cause, or the peer said farewell.
	Lost(cause error, farewell *wire.Farewell)
}
