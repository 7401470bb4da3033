package session

import (
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// A handle names an exposure for the life of the session. On each connection, the peer
// looks it up for a key before it moves a byte, and gives the key back when it is
// recalled. So an honest peer never makes an access that an adapter would punish by
// breaking the link, and the same checks run on every transport.

// remote is the state of remote memory, which a session has only once it is used.
type remote struct {
	exposer
	accessor
	outbox  ring.Ring[remoteFrame]
	answers int // in outbox
}

// A remoteFrame waits for its turn. With data, which it holds a reference to, it is a chunk.
type remoteFrame struct {
	verb   wire.Verb
	id     uint64
	words  [4]uint64
	data   mempool.Segment
	answer bool
}

func (s *machine) useRemote() *remote {
	if s.remoteMemory == nil {
		s.remoteMemory = &remote{
			exposer:  exposer{exposed: map[uint64]*exposure{}, shares: map[uint64]*share{}},
			accessor: accessor{keys: map[uint64]*key{}, next: 1},
		}
	}
	return s.remoteMemory
}

func (s *machine) post(f remoteFrame) {
	r := s.remoteMemory
	if f.data.Buffer != nil {
		f.data.Buffer.Retain()
	}
	if r.outbox.Push(f); f.answer {
		r.answers++
	}
	s.wake(false)
}

func (c *connection) writeRemote(b *core.Batch) (more bool) {
	r := c.s.remoteMemory
	for first := true; r.outbox.Len() > 0; first = false {
		if !first && b.Full() {
			return true
		}
		f := r.outbox.Pop()
		if f.answer {
			r.answers--
		}
		if f.data.Buffer == nil {
			c.writeWords(b, wire.TypeRemote, 0, uint64(f.verb), f.id, f.words[0], f.words[1], f.words[2], f.words[3])
			continue
		}
		c.writeRemoteChunk(b, &f)
		f.data.Buffer.Release()
	}
	return false
}

func (c *connection) writeRemoteChunk(b *core.Batch, f *remoteFrame) {
	chunk := wire.Chunk{Seq: f.id, Offset: f.words[0], Size: uint64(len(f.data.Bytes))}
	flags, body, start := wire.FlagRemote, f.data.Bytes, len(b.Frames)
	if f.answer {
		// The owner may be changing exposed memory, so the checksum is that of a copy.
		flags |= wire.FlagReplies
		b.Frames = append(chunk.Append(b.Frames, flags, 0, false), body...)
		body = b.Frames[len(b.Frames)-len(body):]
	}
	if c.link.Checksums {
		chunk.After = wire.Checksum(0, body)
	}
	if head := chunk.Append(b.Frames[:start], flags, c.ch.ID(), c.link.Checksums); !f.answer {
		b.Frames = head
		b.Refer(f.data, false, transport.Target{})
	}
}

func (s *machine) receiveRemote(f wire.Frame) error {
	s.useRemote()
	switch verb, id := wire.Verb(f.Word(0)), f.Word(1); verb {
	case wire.VerbLookup:
		return s.receiveLookup(id)
	case wire.VerbFetch:
		return s.receiveFetch(id, f.Word(2), f.Word(3))
	case wire.VerbRecalled:
		return s.receiveRecalled(id)
	case wire.VerbKey, wire.VerbUnknown:
		return s.receiveKey(f)
	case wire.VerbStored:
		return s.receiveAnswer(wire.VerbStored, id)
	case wire.VerbRecall:
		return s.receiveRecall(id)
	default:
		return wire.Violation("remote verb %d", verb)
	}
}

// remoteLanding returns where the body of a store, or of the answer to a fetch, goes.
func (s *machine) remoteLanding(f wire.Frame) (mempool.Segment, error) {
	r, chunk := s.useRemote(), f.Chunk()
	if f.Has(wire.FlagPlaced) {
		return mempool.Segment{}, wire.Violation("a placed chunk of remote memory")
	}
	if !f.Has(wire.FlagReplies) {
		return r.reach(chunk.Seq, chunk.Offset, chunk.Size, wire.MayWrite)
	}
	q, err := r.oldestQuestion(wire.VerbFetch, chunk.Seq)
	if err == nil && chunk.Size != uint64(len(q.local.Bytes)) {
		err = wire.Violation("%d bytes answer a fetch of %d", chunk.Size, len(q.local.Bytes))
	}
	return q.local, err
}

func (s *machine) receiveRemoteChunk(f wire.Frame) error {
	if _, err := s.remoteLanding(f); err != nil {
		return err
	}
	if f.Has(wire.FlagReplies) {
		return s.receiveAnswer(wire.VerbFetch, f.Chunk().Seq)
	}
	return s.postAnswer(remoteFrame{verb: wire.VerbStored, id: f.Chunk().Seq})
}

// unbindRemote forgets all that belonged to the connection in use.
func (s *machine) unbindRemote(cause error) {
	r := s.remoteMemory
	if r == nil {
		return
	}
	for r.answers = 0; r.outbox.Len() > 0; {
		if f := r.outbox.Pop(); f.data.Buffer != nil {
			f.data.Buffer.Release()
		}
	}
	s.abandonShares()
	s.interruptAccesses(cause)
}

func (s *machine) endRemote(cause error) {
	if r := s.remoteMemory; r != nil {
		for seq := r.accesses.First(); seq <= r.accesses.Last(); seq++ {
			s.failAccess(*r.accesses.At(seq), cause)
		}
		r.accesses.Reset(0)
		r.next = 1
		for _, e := range r.exposed {
			e.withdraw()
		}
	}
}
