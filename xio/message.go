package xio

import (
	"context"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// Limits of the wire format.
const (
	MaxHeaderSize = wire.MaxHeader
	MaxSegments   = wire.MaxSegments
	// MaxSetupData bounds private data, and each message of an Exchange.
	MaxSetupData = wire.MaxData
)

// maxSmall is the most data that travels in its message's own frame.
const maxSmall = wire.MaxBody

// A Segment is a run of bytes: a plain slice, or part of a pool buffer.
type Segment = mempool.Segment

// A Message is a small header and a list of data segments. The receiver sees the same segments.
type Message struct {
	Header []byte
	Data   []Segment
}

// Plain makes segments of plain slices.
func Plain(slices ...[]byte) []Segment {
	data := make([]Segment, len(slices))
	for i, p := range slices {
		data[i].Bytes = p
	}
	return data
}

// Len returns the size of the data.
func (m Message) Len() (n int) {
	for i := range m.Data {
		n += len(m.Data[i].Bytes)
	}
	return n
}

// Bytes returns the data as one slice, which is a copy only if there are several segments.
func (m Message) Bytes() []byte {
	if len(m.Data) == 1 {
		return m.Data[0].Bytes
	}
	all := make([]byte, 0, m.Len())
	for i := range m.Data {
		all = append(all, m.Data[i].Bytes...)
	}
	return all
}

// replyOf returns the application's face of a reply, which is recycled with it.
func replyOf(in *engine.Incoming) *Reply {
	r, ok := in.View.(*Reply)
	if !ok {
		r = new(Reply)
		in.View = r
	}
	r.Header, r.Data, r.ref = in.Header, in.Data, in.Ref()
	return r
}

func sessionOf(ref engine.Ref) *Session {
	o, _ := ref.Owner().(*owner)
	return (*Session)(o)
}

func retain(ref engine.Ref, m *Message) {
	if moved := ref.Retain(); moved { // the segments move in place
		m.Header, _ = ref.Incoming().Parts()
	}
}

func checksum(in *engine.Incoming, segment int) (uint32, bool) {
	if !in.Checked || segment < 0 || segment >= len(in.Sums) {
		return 0, false
	}
	return in.Sums[segment], true
}

// A Request is a received call or one-way message. Its Message can be sent on as it is.
// It is valid until its handler returns, unless retained.
type Request struct {
	Message
	ref engine.Ref
}

// Session returns the session that the request came on.
func (r *Request) Session() *Session { return sessionOf(r.ref) }

// Seq returns the request's number. A session's requests are numbered from 1. Cancelled ones may leave gaps.
func (r *Request) Seq() uint64 { return r.ref.Incoming().Seq }

// Metadata returns the sender's Op.Metadata, or nil. It is valid as long as Header is.
func (r *Request) Metadata() []byte {
	_, metadata := r.ref.Incoming().Parts()
	return metadata
}

// IsCall reports whether the sender waits for a reply.
func (r *Request) IsCall() bool { return r.ref.Incoming().Type == wire.TypeCall }

// Context has the caller's deadline. It ends when the caller gives up, the session ends or the request is finished.
func (r *Request) Context() context.Context { return r.ref.Context() }

// Checksum returns the CRC-32C of a data segment, as the link verified it. ok is false on a link without checksums.
func (r *Request) Checksum(segment int) (crc uint32, ok bool) {
	return checksum(r.ref.Incoming(), segment)
}

// Reply answers a call, at any time before its last release and in any order. It never blocks.
// After that release it fails, and sends nothing.
func (r *Request) Reply(m Message) error { return r.ref.Reply(m.Header, m.Data, nil) }

// Fail answers a call, or a message that wants a receipt, with a *RemoteError that has cause's text.
// If cause is or wraps a *RemoteError, it has that one's code and data too.
func (r *Request) Fail(cause error) error { return r.ref.Fail(core.VerdictOf[RemoteError](cause)) }

// Finish says that a one-way message is handled, for receipts and Flush, although it is
// still retained. Otherwise its last release says so.
func (r *Request) Finish() { r.ref.Finish() }

// Retain keeps the request until Release. It stays charged to its window and throttle. In
// an inline handler, Retain may move the bytes: read Header and Data again afterwards.
func (r *Request) Retain() { retain(r.ref, &r.Message) }

// Release undoes one Retain. A call that has no reply at its last release fails.
func (r *Request) Release() { r.ref.Release() }

// A Reply is the answer to a call. One from Session.Call must be released; one given to a
// callback is valid until that returns, unless retained.
type Reply struct {
	Message
	ref engine.Ref
}

// Session returns the session that the reply came on.
func (r *Reply) Session() *Session { return sessionOf(r.ref) }

// Seq returns the reply's number. A session's replies and receipts are numbered from 1.
func (r *Reply) Seq() uint64 { return r.ref.Incoming().Seq }

// Checksum is as for a Request.
func (r *Reply) Checksum(segment int) (crc uint32, ok bool) {
	return checksum(r.ref.Incoming(), segment)
}

// Retain is as for a Request.
func (r *Reply) Retain() { retain(r.ref, &r.Message) }

// Release drops a reference. It does nothing to a nil Reply.
func (r *Reply) Release() {
	if r != nil {
		r.ref.Release()
	}
}
