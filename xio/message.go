package xio

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/goxio/goxio/internal/core"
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

// maxSmall is the most data that travels without a grant.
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

// plainBytes checks m, and returns how much of it lies in no buffer.
func (m *Message) plainBytes() (n int, err error) {
	if len(m.Header) > MaxHeaderSize || len(m.Data) > MaxSegments {
		return 0, core.NotSent(fmt.Errorf("%w: a header of %d bytes and %d segments; the limits are %d and %d",
			ErrTooLarge, len(m.Header), len(m.Data), MaxHeaderSize, MaxSegments))
	}
	for i := range m.Data {
		if s := &m.Data[i]; s.Buffer == nil {
			n += len(s.Bytes)
		} else if len(s.Bytes) > 0 && !within(s.Bytes, s.Buffer.Bytes()) {
			return 0, core.NotSent(fmt.Errorf("the bytes of segment %d lie outside its buffer", i))
		}
	}
	return n, nil
}

func within(part, whole []byte) bool {
	offset := uintptr(unsafe.Pointer(unsafe.SliceData(part))) - uintptr(unsafe.Pointer(unsafe.SliceData(whole)))
	return len(part) <= len(whole) && offset <= uintptr(len(whole)-len(part))
}

// A gathered is a message's segments, with the plain ones copied into a buffer.
type gathered struct {
	data   []Segment
	buffer *mempool.Buffer
}

var spareGathered = sync.Pool{New: func() any { return new(gathered) }}

// gather takes over the reference to b.
func (m *Message) gather(b *mempool.Buffer) *gathered {
	g, room := spareGathered.Get().(*gathered), b.Bytes()
	for _, s := range m.Data {
		if s.Buffer == nil {
			n := copy(room, s.Bytes)
			s, room = Segment{Bytes: room[:n], Buffer: b}, room[n:]
		}
		g.data = append(g.data, s)
	}
	g.buffer = b
	return g
}

func (g *gathered) release() {
	g.buffer.Release()
	clear(g.data)
	g.data, g.buffer = g.data[:0], nil
	spareGathered.Put(g)
}

// A view is the application's face of one recycled core.Incoming.
type view struct {
	request Request
	reply   Reply
}

func (s *Session) viewOf(in *core.Incoming) *view {
	v, ok := in.View.(*view)
	if !ok {
		v = &view{request: Request{in: in, session: s}, reply: Reply{in: in}}
		in.View = v
	}
	return v
}

func (s *Session) replyOf(in *core.Incoming) *Reply {
	r := &s.viewOf(in).reply
	r.Header, r.Data = in.Header, in.Data
	return r
}

func retain(in *core.Incoming, m *Message) {
	// Retain moves the segments in place, and the header at most once.
	if in.Retain(); unsafe.SliceData(m.Header) != unsafe.SliceData(in.Header) {
		m.Header = in.Header
	}
}

func checksum(in *core.Incoming, segment int) (uint32, bool) {
	if !in.Checked || segment < 0 || segment >= len(in.Sums) {
		return 0, false
	}
	return in.Sums[segment], true
}

// A Request is a received call or one-way message. Its Message can be sent on as it is.
// It is valid until its handler returns, unless retained.
type Request struct {
	Message
	in      *core.Incoming
	session *Session
}

// Session returns the session that the request came on.
func (r *Request) Session() *Session { return r.session }

// Seq returns the request's number. A session's requests are numbered from 1, with gaps for cancelled ones.
func (r *Request) Seq() uint64 { return r.in.Seq }

// IsCall reports whether the sender waits for a reply.
func (r *Request) IsCall() bool { return r.in.Type == wire.TypeCall }

// Context has the caller's deadline. It ends when the caller gives up, the session ends or the request is finished.
func (r *Request) Context() context.Context { return r.in.Context() }

// Checksum returns the CRC-32C of a data segment, as the link verified it. ok is false on a link without checksums.
func (r *Request) Checksum(segment int) (crc uint32, ok bool) { return checksum(r.in, segment) }

// Reply answers a call, at any time before its last release and in any order. It never blocks.
func (r *Request) Reply(m Message) error {
	plain, err := m.plainBytes()
	if err != nil {
		return err
	}
	if plain <= maxSmall {
		return r.in.Reply(m.Header, m.Data, false)
	}
	b, err := r.session.tryBuffer(plain)
	if err != nil {
		b = mempool.Wrap(make([]byte, plain), nil) // bounded by Config.SendQueueBytes and MaxCalls
	}
	g := m.gather(b)
	defer g.release()
	return r.in.Reply(m.Header, g.data, false)
}

// Fail answers a call, or a message that wants a receipt, with a *RemoteError that has cause's text.
func (r *Request) Fail(cause error) error {
	if cause == nil {
		cause = errors.New("no cause given")
	}
	return r.in.Reply([]byte(wire.Text(cause.Error())), nil, true)
}

// Finish says that a one-way message is handled, for receipts and Flush, although it is
// still retained. Otherwise its last release says so.
func (r *Request) Finish() { r.in.Finish() }

// Retain keeps the request until Release. It stays charged to its window and throttle. In
// an inline handler, Retain may move the bytes: read Header and Data again afterwards.
func (r *Request) Retain() { retain(r.in, &r.Message) }

// Release undoes one Retain. A call that has no reply at its last release fails.
func (r *Request) Release() { r.in.Release() }

// A Reply is the answer to a call. One from Session.Call must be released; one given to a
// callback is valid until that returns, unless retained.
type Reply struct {
	Message
	in *core.Incoming
}

// Seq returns the reply's number. A session's replies and receipts are numbered from 1.
func (r *Reply) Seq() uint64 { return r.in.Seq }

// Checksum is as for a Request.
func (r *Reply) Checksum(segment int) (crc uint32, ok bool) { return checksum(r.in, segment) }

// Retain is as for a Request.
func (r *Reply) Retain() { retain(r.in, &r.Message) }

// Release drops a reference. It does nothing to a nil Reply.
func (r *Reply) Release() {
	if r != nil {
		r.in.Release()
	}
}
