package session

import (
	"fmt"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// An arrival is the progress of an announced message. Its chunks come in order, and none spans two segments.
type arrival struct {
	sizes    []int
	promised bool
	awaited  bool
	placed   bool // the peer was given target
	revoking bool
	target   transport.Target
	filled   int // of the message
	segment  int
	offset   int
	channel  core.Channel
}

func (in *incoming) segmentSize(i int) int {
	if in.announced {
		return in.sizes[i]
	}
	return len(in.Data[i].Bytes)
}

// layOut puts the segments end to end in buffer, with whatever bytes they already have.
func (in *incoming) layOut(buffer *mempool.Buffer, padding int) {
	in.buffer = buffer
	room := buffer.Bytes()[padding:]
	for i := range in.Data {
		size := in.segmentSize(i)
		copy(room, in.Data[i].Bytes)
		in.Data[i], room = mempool.Segment{Bytes: room[:size:size], Buffer: buffer}, room[size:]
	}
}

func (in *incoming) copyLoan(buffer *mempool.Buffer, padding int) {
	in.layOut(buffer, padding)
	in.loan.Release()
	in.loan = nil
}

func (s *machine) grant(l *receiver, in *incoming, buffer *mempool.Buffer, padding int) {
	in.layOut(buffer, padding)
	clear(in.Sums)
	if placer := s.conn.link.Placer; placer != nil {
		in.target, in.placed = placer.Grant(buffer, buffer.Bytes()[padding:][:in.size])
	}
	in.awaited = true
	l.awaited++
	l.grants = append(l.grants, in.Seq)
	s.watchGrants()
	s.sendControl(false)
}

func (in *incoming) stopAwaiting() {
	if in.awaited {
		in.awaited = false
		in.lane.awaited--
	}
	if in.promised {
		in.promised = false
		in.s.table.promises.Release(int64(in.size))
	}
}

func (c *connection) writeGrants(b *core.Batch, lane int) {
	l := &c.s.in[lane]
	for _, seq := range l.grants {
		if !l.queue.Has(seq) || !(*l.queue.At(seq)).awaited { // cancelled
			continue
		}
		in, flags := *l.queue.At(seq), laneFlag(lane)
		if in.placed {
			flags |= wire.FlagPlaced
		}
		c.writeWords(b, wire.TypeGrant, flags, seq, in.target.Addr, uint64(in.target.Key))
		if c.log.On() {
			c.log.Trace("grant sent", zap.Stringer("kind", in.Type), zap.Uint64("seq", seq), zap.Bool("placed", in.placed))
		}
	}
	l.grants = l.grants[:0]
}

// awaiting returns the message that a chunk continues.
func (s *machine) awaiting(f wire.Frame) (*incoming, wire.Chunk, error) {
	l, chunk := &s.in[laneOf(f)], f.Chunk()
	if !l.queue.Has(chunk.Seq) || !(*l.queue.At(chunk.Seq)).awaited {
		return nil, chunk, wire.Violation("a chunk of message %d, which was not granted", chunk.Seq)
	}
	in := *l.queue.At(chunk.Seq)
	for in.offset == in.sizes[in.segment] {
		in.segment, in.offset = in.segment+1, 0
	}
	if chunk.Offset != uint64(in.filled) || chunk.Size == 0 || chunk.Size > uint64(in.sizes[in.segment]-in.offset) ||
		chunk.Before != in.Sums[in.segment] || f.Has(wire.FlagPlaced) && !in.placed {
		return nil, chunk, wire.Violation("a chunk of %d bytes at %d does not continue message %d", chunk.Size, chunk.Offset, chunk.Seq)
	}
	return in, chunk, nil
}

func (c *connection) Land(f wire.Frame) (to mempool.Segment, verify bool, err error) {
	s := c.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if c != s.conn {
		return to, false, c.control(f)
	}
	if f.Has(wire.FlagRemote) {
		if to, err = s.remoteLanding(f); err != nil {
			return mempool.Segment{}, false, err
		}
		to.Buffer.Retain()
		return to, c.link.Checksums, nil
	}
	in, chunk, err := s.awaiting(f)
	if err != nil {
		return to, false, err
	}
	to = in.Data[in.segment]
	to.Bytes = to.Bytes[in.offset:][:chunk.Size]
	to.Buffer.Retain()
	// Memory that the peer can still write is checked once it no longer can.
	return to, in.Checked && !in.placed, nil
}

func (s *machine) receiveChunk(f wire.Frame) error {
	in, chunk, err := s.awaiting(f)
	if err != nil {
		return err
	}
	in.Sums[in.segment] = chunk.After
	in.offset += int(chunk.Size)
	if in.filled += int(chunk.Size); in.filled < in.size {
		return nil
	}
	if in.stopAwaiting(); in.placed {
		if in.revoked == nil {
			in.revoked = in.afterRevoke
		}
		if in.revoking, in.channel = true, s.conn.ch; s.conn.link.Placer.Revoke(in.target, in.revoked) {
			in.refs++
			return nil
		}
	}
	return in.arrived()
}

func (in *incoming) afterRevoke() {
	s := in.s
	s.mu.Lock()
	defer s.unlock()
	if !in.void {
		if err := in.arrived(); err != nil {
			in.channel.Fail(err)
		}
	}
	in.release()
	s.progress()
}

func (in *incoming) arrived() error {
	if in.placed && in.Checked {
		for i := range in.Data {
			if wire.Checksum(0, in.Data[i].Bytes) != in.Sums[i] {
				return fmt.Errorf("%w in segment %d of message %d", wire.ErrChecksum, i, in.Seq)
			}
		}
	}
	in.whole, in.placed, in.s.ackSoon = true, false, true
	in.lane.advanceComplete()
	return nil
}
