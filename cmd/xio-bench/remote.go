package main

import (
	"errors"
	"fmt"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/xio"
)

// Reads and writes of remote memory. Each slot has a range of its own to fill: in the
// client's memory for a read, and in the server's for a write. No handler sees either, so
// under --verify a call follows each write, for the server to check that range.

func (p plan) isRemote() bool { return p.Op == opRead || p.Op == opWrite }

// reachesHandler reports whether the server sees a message for each operation.
func (p plan) reachesHandler() bool { return !p.isRemote() || p.Op == opWrite && p.Verify }

// slotRange returns the part of the memory to be filled that belongs to slot i.
func (p plan) slotRange(memory *payload, i uint32) xio.Segment {
	return xio.Segment{Bytes: memory.buffer.Bytes()[int64(i)*p.Size:][:p.Size], Buffer: memory.buffer}
}

// localMemory returns one end's memory: a range for each slot if it is filled, or else the
// payload that is copied from.
func (p plan) localMemory(filled bool, get func(int) (*mempool.Buffer, error)) (payload, error) {
	size := p.Size
	if filled {
		size *= p.Depth
	}
	memory, err := newPayload(size, p.Verify && !filled, get)
	if err != nil {
		return memory, fmt.Errorf("no memory for %v of payload: %w", byteSize(size), err)
	}
	if p.Plain && size > 0 {
		if memory.slots, err = get(int(size * p.Depth)); err != nil {
			memory.release()
			return payload{}, fmt.Errorf("no memory for %d plain slices of %v: %w", p.Depth, byteSize(size), err)
		}
	}
	if filled {
		clear(memory.buffer.Bytes()) // The pattern would pass for a first transfer.
	}
	return memory, nil
}

// expose opens the job's memory to the client, and returns the handle.
func (j *job) expose(peer channel, get func(int) (*mempool.Buffer, error)) (handle []byte, err error) {
	ch, ok := peer.(xioChannel)
	if !ok {
		return nil, errors.New("only the xio API has remote memory")
	}
	access := xio.RemoteRead
	if j.Op == opWrite {
		access = xio.RemoteWrite
	}
	if j.exposed, err = j.localMemory(j.Op == opWrite, get); err != nil {
		return nil, err
	}
	if j.exposure, err = ch.session.Expose(j.exposed.buffer.Segment(), access); err != nil {
		return nil, err
	}
	return j.exposure.Handle().MarshalBinary()
}

// transfers returns the one transfer of s's present operation.
func (s *slot) transfers() []xio.Transfer {
	l, t := s.lane, &s.transfer[0]
	window := 0
	if l.Verify {
		window = s.stamp.window()
	}
	if l.Op == opRead {
		t.Offset, t.Local = int64(window), l.slotRange(l.request, s.index)
	} else {
		t.Offset, t.Local = int64(s.index)*l.Size, l.request.data(window)[0]
	}
	return s.transfer[:]
}

func (s *slot) checkRead() {
	if l := s.lane; l.Verify && !s.stamp.matches([]xio.Segment{s.transfer[0].Local}, l.Size) {
		l.corrupt++
	}
}

func (c xioChannel) remoteStarter(s *slot) func() error {
	done := s.complete
	if s.lane.Op == opRead {
		done = func(err error) {
			if err == nil {
				s.checkRead()
			}
			s.complete(err)
		}
		return func() error { return c.session.StartRead(s.ctx, s.transfers(), done) }
	}
	if s.lane.Verify {
		call := c.starter(s, opCall)
		done = func(err error) {
			if err == nil {
				err = call()
			}
			if err != nil {
				s.complete(err)
			}
		}
	}
	return func() error { return c.session.StartWrite(s.ctx, s.transfers(), done) }
}

func (c xioChannel) performRemote(s *slot) error {
	if s.lane.Op == opRead {
		err := c.session.Read(s.ctx, s.transfers()...)
		if err == nil {
			s.checkRead()
		}
		return err
	}
	if err := c.session.Write(s.ctx, s.transfers()...); err != nil || !s.lane.Verify {
		return err
	}
	return c.perform(s, opCall)
}
