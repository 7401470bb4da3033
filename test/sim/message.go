package sim

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// Every endpoint takes messages of usualSize, and some take maxSize.
const (
	usualSize = 5000
	maxSize   = 6000
)

// noise is where all content comes from.
var noise = func() []byte {
	p := make([]byte, 64<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p) // it never fails
	return p
}()

type content struct {
	header []byte
	data   [][]byte
	size   int
	pooled uint32 // has a bit for each segment that lies in a buffer
}

// A message is the truth about one request.
type message struct {
	blocks bool   // its sender waits for the outcome, and keeps its slices until then
	spoil  func() // what the sender does with them afterwards

	from     *end
	id       int // its place in from.sent
	kind     wire.Type
	priority uint16
	tid      uint64
	answers  bool // it has the tid of one of the peer's
	content
	ctx context.Context

	seen     bool // by inline code, or by a handler
	started  bool
	finished bool
	holds    int      // references of the handler's
	reply    *content // nil if the handler failed it
	answer   *message // sent by tid, in place of a reply

	concluded bool
	endedAt   core.Time
	err       error
}

func (m *message) String() string { return fmt.Sprintf("%v %d of %v", m.kind, m.id, m.from) }

func (e *end) newMessage(ctx context.Context, kind wire.Type, c content) *message {
	m := &message{from: e, kind: kind, content: c, ctx: ctx}
	if m.header = append(make([]byte, labelSize), c.header...); kind == wire.TypeSend {
		m.ctx = context.Background()
	}
	if w := e.w; e.isMessenger() {
		if m.priority = pick(w, priorities...); e.role != nil {
			m.priority = urgent - 1
		}
		// Two ends that both ask with one-way messages need room for the dialler's answers.
		asks := kind == wire.TypeSend && e.role == nil && (e.dials || e.peer().ep.limits.ReplyBytes > maxCost) && w.OneIn(4)
		if kind == wire.TypeCall || asks {
			w.tids++
			m.tid = w.tids
		}
	}
	return m
}

// plain returns content of one segment.
func plain(size int) content { return content{data: [][]byte{noise[:size]}, size: size} }

func (w *world) newContent(limit int) (c content) {
	some := func(n int) []byte { return noise[w.Rand.IntN(len(noise)-n):][:n] }
	c.header = some(pick(w, 0, 8, 8, 150))
	c.size = w.Rand.IntN(pick(w, 1, 40, 40, 40, 300, 300, 1200, limit))
	left := c.size
	c.pooled = w.Rand.Uint32() | pick(w, 0, w.Rand.Uint32())
	for n := pick(w, 1, 1, 1, 2, 5); n > 0 && (c.size > 0 || w.OneIn(2)); n-- {
		size := left
		if n > 1 {
			size = pick(w, 0, min(left, 10), w.Rand.IntN(left+1), left)
		}
		c.data, left = append(c.data, some(size)), left-size
	}
	return c
}

// lend passes a copy of c to use, and afterwards spoils the header and releases the buffers.
// Its result spoils the plain slices.
func (w *world) lend(c *content, use func(header []byte, data []mempool.Segment)) (spoil func()) {
	header, data := bytes.Clone(c.header), make([]mempool.Segment, len(c.data))
	for i, p := range c.data {
		if data[i].Bytes = bytes.Clone(p); c.pooled>>i&1 == 1 {
			data[i].Buffer = w.newBuffer(data[i].Bytes, nil)
		}
	}
	use(header, data)
	poison(header)
	for _, segment := range data {
		if segment.Buffer != nil {
			segment.Buffer.Release()
		}
	}
	return func() {
		for _, segment := range data {
			if segment.Buffer == nil {
				poison(segment.Bytes)
			}
		}
	}
}

func (c *content) matches(in *engine.Incoming) bool {
	if !bytes.Equal(c.header, in.Header) || len(c.data) != len(in.Data) {
		return false
	}
	for i, p := range c.data {
		if !bytes.Equal(p, in.Data[i].Bytes) || in.Checked && in.Sums[i] != wire.Checksum(0, p) {
			return false
		}
	}
	return true
}

// A request's header starts with its id, its priority and its tid.
const labelSize = 8

func (m *message) label(id int) {
	m.id = id
	binary.LittleEndian.PutUint64(m.header, uint64(id)|uint64(m.priority)<<16|m.tid<<32)
}

func idOf(in *engine.Incoming) int { return int(binary.LittleEndian.Uint16(in.Header)) }

// The messenger's priorities, of which the last is urgent.
var priorities = []uint16{1, 2, 2, 2, urgent}

const urgent = 3

// envelope makes an exchange the messenger's.
type envelope struct{}

func (envelope) Deferral() []byte              { return []byte{0} }
func (envelope) Wanted()                       {}
func (envelope) Queued(*engine.Outgoing, bool) {}
func (envelope) Taken(*engine.Outgoing)        {}

func (envelope) Open(in *engine.Incoming) error {
	switch {
	case in.Type != wire.TypeReply:
		in.Priority, in.Tid = binary.LittleEndian.Uint16(in.Header[2:]), uint64(binary.LittleEndian.Uint32(in.Header[4:]))
	case len(in.Header) == 1:
		in.Role = engine.Deferral
	}
	return nil
}
