package engine

import (
	"context"

	"github.com/goxio/goxio/internal/admission"
	"github.com/goxio/goxio/internal/chain"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// A Role is what an Envelope finds a message to be.
type Role uint8

// The roles.
const (
	Payload Role = iota
	// A Signal is the envelope's own. It goes to Owner.Inline, past whatever waits.
	Signal
	// A Deferral is a reply that says that the answer, if any, will come by its tid.
	Deferral
)

// An Incoming is a received message, from its head's arrival to its last release. Its first
// reference passes from the carrier to the inbox, and on to the handler or the caller. What
// every message touches lies together, between the storage's bytes and the second segment.
type Incoming struct {
	storage
	Header  []byte
	Data    []mempool.Segment
	Sums    []uint32 // of Data, if Checked
	Carrier Carrier
	Arrival
	// Held is the carrier's.
	Held chain.Node[Incoming]
	// View is the owner's, and survives recycling.
	View any

	x          *Exchange
	nextSpare  *Incoming
	generation uint32 // counts last releases
	sums       [3]uint32
	segments   [3]mempool.Segment
	node       chain.Node[Incoming]
	extras
}

// Arrival has no pointers, so that it is cheap to clear.
type Arrival struct {
	Seq, Tid     uint64
	Slot, Detail uint32
	Size         int
	// Room is the memory that a Large message needs, padding included: 0 if it can stay where it was lent.
	Room     int
	Cost     int64 // what it takes of the carrier's window
	Deadline core.Time
	Since    Stamp
	Priority uint16
	Type     wire.Type
	Role     Role

	Checked bool // the link verified Sums
	Failed  bool // the header is an error's text
	Large   bool
	// HasMetadata says that Header ends in metadata; see Parts.
	HasMetadata bool
	// Ready says that the message is whole, and so is all before it.
	Ready bool
	// Void says that it is a tombstone, with no header and no data.
	Void bool

	refs      int32
	inPlace   bool // Header and Data point into the read buffer
	waiting   bool // it counts in Inbox.waiting
	early     bool // it had its memory before it could start
	started   bool
	solo      bool // no other handler ran when its own started
	finished  bool
	expired   bool
	orphan    bool // its carrier has ended
	hasExtras bool
}

// extras are what only large, throttled or cancellable messages need.
type extras struct {
	claim  admission.Claim
	gate   *admission.Gate // that claim is at
	buffer *mempool.Buffer
	asked  bool // the owner, where it should land
	chosen *mempool.Buffer

	ctx       context.Context
	stop      func(error)
	cancelled error
	refused   error // why its reply was
}

// New returns a record for an arrival, whose parts the carrier then points into its read buffer.
func (b *Inbox) New(c Carrier) *Incoming {
	in := b.x.spareIncoming()
	in.Arrival = Arrival{}
	in.Carrier, in.Since, in.refs, in.inPlace = c, b.since, 1, true
	in.Data, in.Sums = in.segments[:0], in.sums[:0]
	return in
}

// Started reports whether the message was handed on.
func (in *Incoming) Started() bool { return in.started }

// Finished reports whether a request's handler is done with it.
func (in *Incoming) Finished() bool { return in.finished }

// SetBuffer gives in the reference to the buffer that holds its large data, in place of any other.
func (in *Incoming) SetBuffer(b *mempool.Buffer) {
	if in.buffer != nil {
		in.buffer.Release()
	}
	in.buffer, in.hasExtras = b, true
}

// Landed says that a large message's data has arrived.
func (in *Incoming) Landed() { in.claim.Arrived() }

// OwnHeader gives in a short header of n bytes for the caller to fill, in place of one that points into the read buffer.
func (in *Incoming) OwnHeader(n int) []byte {
	in.Header = in.small[len(in.small)-n:]
	return in.Header
}

// MoveOut copies what still lies in the read buffer.
func (in *Incoming) MoveOut() {
	if in.inPlace {
		in.inPlace = false
		in.copyParts()
	}
}

func (in *Incoming) copyParts() {
	n := len(in.Header)
	for i := range in.Data {
		if in.Data[i].Buffer == nil {
			n += len(in.Data[i].Bytes)
		}
	}
	if last := len(in.Data) - 1; in.x.opts.Align && last >= 0 && in.Data[last].Buffer == nil && len(in.Data[last].Bytes) > 0 {
		n = max(n, PageSize)
	}
	// The last segment goes first, where it is aligned. The header goes last: see OwnHeader.
	room := in.take(n)
	for i := len(in.Data) - 1; i >= 0; i-- {
		if segment := &in.Data[i]; segment.Buffer == nil {
			segment.Bytes, room = keep(room, segment.Bytes)
		}
	}
	in.Header, _ = keep(room, in.Header)
}

func (in *Incoming) claimAt(g *admission.Gate) *admission.Claim {
	in.gate, in.hasExtras = g, true
	return &in.claim
}

// dropPayload gives back all that admission took.
func (in *Incoming) dropPayload() {
	if in.buffer != nil {
		in.buffer.Release()
	}
	if in.chosen != nil {
		in.chosen.Release()
	}
	if in.gate != nil {
		in.gate.Leave(&in.claim)
	}
	in.buffer, in.chosen, in.gate, in.Data, in.Sums = nil, nil, nil, nil, nil
	in.segments = [len(in.segments)]mempool.Segment{}
}

func (in *Incoming) setWaiting(waiting bool) {
	switch {
	case waiting == in.waiting:
	case waiting:
		in.x.In.waiting += in.Cost
	default:
		in.x.In.waiting -= in.Cost
	}
	in.waiting = waiting
}

// start hands a message on.
func (in *Incoming) start() {
	in.setWaiting(false)
	if in.started = true; in.awaitsReply() {
		in.x.replies.unanswered++
	}
	in.x.countTraffic(1, in.Size)
}

func (in *Incoming) awaitsReply() bool {
	return !in.finished && (in.Type == wire.TypeCall || in.Type == wire.TypeReceipt)
}

func (x *Exchange) countTraffic(count, bytes int) {
	x.terms.Traffic.MessagesIn += uint64(count)
	x.terms.Traffic.BytesIn += uint64(bytes)
}

// unstart undoes start, for a request that must wait after all.
func (in *Incoming) unstart() {
	x := in.x
	in.setWaiting(true)
	in.Void = in.expired || in.cancelled != nil && (!in.orphan || !x.Lasting())
	if in.started = false; in.awaitsReply() {
		x.replies.unanswered--
	}
	if !in.orphan {
		x.terms.Traffic.MessagesIn--
		x.terms.Traffic.BytesIn -= uint64(in.Size)
	}
}

func (in *Incoming) finish() {
	if in.finished = true; in.started && in.Type != wire.TypeSend {
		in.x.replies.unanswered--
	}
	if in.hasExtras && in.stop != nil {
		in.stop(nil)
	}
}

// Discard drops the reference to a message that will never start, and tells the peer nothing.
func (in *Incoming) Discard() {
	in.finished, in.Void = true, true
	in.release()
}

func (in *Incoming) release() {
	if in.refs--; in.refs > 0 {
		return
	}
	if !in.finished && in.Type != wire.TypeReply {
		in.finishUnanswered()
	}
	in.setWaiting(false)
	if in.Carrier.Released(in, in, in.Cost); in.hasExtras {
		in.dropPayload()
		in.extras = extras{}
	}
	in.free()
	in.recycle()
}

func (in *Incoming) recycle() {
	in.generation++
	in.x.records.incoming.keep(in, &in.nextSpare)
}

// Cancel tells a request's handler that its caller has left, or keeps it from starting.
func (in *Incoming) Cancel(cause error) {
	if in.cancelled, in.hasExtras = cause, true; in.stop != nil {
		in.stop(cause)
	}
	if !in.started {
		if in.Void = true; in.refs == 1 {
			in.dropPayload()
		}
	}
}

// Expire is Cancel for a started request whose context ends by its own deadline.
func (in *Incoming) Expire() { in.expired = true }

// Orphan is for every message that outlives its carrier.
func (in *Incoming) Orphan(cause error) {
	in.orphan, in.cancelled, in.hasExtras = true, cause, true
	if in.stop != nil {
		in.stop(cause)
	}
}
