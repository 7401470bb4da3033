// Package remote exposes a session's memory to its peer, and reaches the peer's.
//
// A handle names an exposure for the life of the session. On each connection, the peer
// looks it up for a key before it moves a byte, and gives the key back when it is
// recalled. So an honest peer never makes an access that an adapter would punish by
// breaking the link, and the same checks run on every transport.
//
// All of it runs under the session's lock.
package remote

import (
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// A Session is what a Memory belongs to.
type Session interface {
	// Wake asks for a call of Output.
	Wake()
	// Complete has done called with err, without the lock.
	Complete(done func(error), err error)
	// Explain adds to cause why the link is down, if it is.
	Explain(cause error) error
	// Locked runs f under the lock.
	Locked(f func())
}

// Memory is both sides of a session's remote memory.
type Memory struct {
	Exposer
	Accessor
	line line
}

// A line is the connection in use, with the frames that wait for it.
type line struct {
	host     core.Host
	session  Session
	conn     *core.Outlet
	outbox   ring.Ring[remoteFrame]
	answers  int       // in outbox
	branches *branches // nil unless the session stripes
}

// New returns remote memory that is bound to no connection.
func New(host core.Host, session Session) *Memory {
	m := &Memory{line: line{host: host, session: session}}
	m.Exposer = Exposer{line: &m.line, exposed: map[uint64]*exposure{}, shares: map[uint64]*share{}}
	m.Accessor = Accessor{memory: m, line: &m.line, keys: map[uint64]*key{}, next: 1}
	return m
}

// A remoteFrame waits for its turn. With data, which it holds a reference to, it is a chunk.
type remoteFrame struct {
	verb   wire.Verb
	id     uint64
	words  [4]uint64
	data   mempool.Segment
	answer bool
}

func (l *line) post(f remoteFrame) {
	if f.data.Buffer != nil {
		f.data.Buffer.Retain()
	}
	if l.outbox.Push(f); f.answer {
		l.answers++
	}
	l.session.Wake()
}

// Output adds the frames that wait, and at least one however full the batch.
func (m *Memory) Output(b *core.Batch) (more bool) {
	r, c := &m.line, m.line.conn
	for first := true; r.outbox.Len() > 0; first = false {
		if !first && b.Full() {
			return true
		}
		f := r.outbox.Pop()
		if f.answer {
			r.answers--
		}
		if f.data.Buffer == nil {
			c.WriteWords(b, wire.TypeRemote, 0, uint64(f.verb), f.id, f.words[0], f.words[1], f.words[2], f.words[3])
			continue
		}
		writeChunk(c, b, &f)
		f.data.Buffer.Release()
	}
	return false
}

func writeChunk(c *core.Outlet, b *core.Batch, f *remoteFrame) {
	chunk := wire.Chunk{Seq: f.id, Offset: f.words[0], Size: uint64(len(f.data.Bytes))}
	flags, body, start := wire.FlagRemote, f.data.Bytes, len(b.Frames)
	if f.answer {
		// The owner may be changing exposed memory, so the checksum is that of a copy.
		flags |= wire.FlagReplies
		b.Frames = append(chunk.Append(b.Frames, flags, 0, false), body...)
		body = b.Frames[len(b.Frames)-len(body):]
	}
	if c.Link.Checksums {
		chunk.After = wire.Checksum(0, body)
	}
	if head := chunk.Append(b.Frames[:start], flags, c.Channel.ID(), c.Link.Checksums); !f.answer {
		b.Frames = head
		b.Refer(f.data, false, transport.Target{})
	}
}

// Receive takes a remote frame, or a chunk of remote memory whose body has landed.
func (m *Memory) Receive(f wire.Frame) error {
	defer m.Advance()
	if f.Type() == wire.TypeChunk {
		return m.receiveChunk(f)
	}
	switch verb, id := wire.Verb(f.Word(0)), f.Word(1); verb {
	case wire.VerbLookup:
		return m.receiveLookup(id)
	case wire.VerbFetch:
		return m.receiveFetch(id, f.Word(2), f.Word(3))
	case wire.VerbRecalled:
		return m.receiveRecalled(id)
	case wire.VerbKey, wire.VerbUnknown:
		return m.receiveKey(f)
	case wire.VerbStored:
		return m.receiveAnswer(wire.VerbStored, id)
	case wire.VerbRecall:
		return m.receiveRecall(id)
	default:
		return wire.Violation("remote verb %d", verb)
	}
}

// Landing returns where the body of a store, or of the answer to a fetch, goes.
func (m *Memory) Landing(f wire.Frame) (mempool.Segment, error) {
	chunk := f.Chunk()
	if f.Has(wire.FlagPlaced) {
		return mempool.Segment{}, wire.Violation("a placed chunk of remote memory")
	}
	if !f.Has(wire.FlagReplies) {
		return m.reach(chunk.Seq, chunk.Offset, chunk.Size, wire.MayWrite)
	}
	q, err := m.oldestQuestion(wire.VerbFetch, chunk.Seq)
	if err == nil && chunk.Size != uint64(len(q.local.Bytes)) {
		err = wire.Violation("%d bytes answer a fetch of %d", chunk.Size, len(q.local.Bytes))
	}
	return q.local, err
}

func (m *Memory) receiveChunk(f wire.Frame) error {
	if _, err := m.Landing(f); err != nil {
		return err
	}
	if f.Has(wire.FlagReplies) {
		return m.receiveAnswer(wire.VerbFetch, f.Chunk().Seq)
	}
	return m.postAnswer(remoteFrame{verb: wire.VerbStored, id: f.Chunk().Seq})
}

// Bind starts on a new connection.
func (m *Memory) Bind(conn *core.Outlet) {
	m.line.conn = conn
	m.Advance()
}

// Unbind forgets all that belonged to the connection in use.
func (m *Memory) Unbind(cause error) {
	l := &m.line
	for l.answers = 0; l.outbox.Len() > 0; {
		if f := l.outbox.Pop(); f.data.Buffer != nil {
			f.data.Buffer.Release()
		}
	}
	m.abandonShares()
	m.interrupt(cause)
	l.conn, l.branches = nil, nil
	m.Advance()
}

// End fails every access, and withdraws every exposure.
func (m *Memory) End(cause error) {
	m.FailAll(cause)
	for _, e := range m.exposed {
		e.withdraw()
	}
}
