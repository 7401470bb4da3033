package session

import (
	"maps"
	"slices"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// An exposer is the owner's side of remote memory.
type exposer struct {
	exposed map[uint64]*exposure
	shares  map[uint64]*share // on the connection in use
}

type exposure struct {
	memory mempool.Segment // its buffer is nil once withdrawn
	rights wire.Rights
	shares []core.Share // on any connection, and perhaps not yet gone
}

// A share is an exposure that one connection has a key to. Whatever can still touch the
// memory for that connection (the adapter, the reader, a queued answer) holds guard.
type share struct {
	guard    *mempool.Buffer
	rights   wire.Rights
	target   transport.Target
	recalled bool
}

func (s *machine) Expose(memory mempool.Segment, rights wire.Rights) (uint64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended != nil {
		return 0, s.ended
	}
	id := s.cfg.Host.Random()
	memory.Buffer.Retain()
	s.useRemote().exposed[id] = &exposure{memory: memory, rights: rights}
	if s.log.On() {
		s.log.Trace("memory exposed", zap.Int("bytes", len(memory.Bytes)), zap.Uint64("rights", uint64(rights)))
	}
	return id, nil
}

func (e *exposure) withdraw() {
	if e.memory.Buffer != nil {
		e.memory.Buffer.Release()
		e.memory.Buffer = nil
	}
}

func (s *machine) Revoke(id uint64) []core.Share {
	s.mu.Lock()
	defer s.unlock()
	r := s.useRemote()
	e := r.exposed[id]
	if e == nil {
		return nil
	}
	delete(r.exposed, id)
	e.withdraw()
	if sh := r.shares[id]; sh != nil {
		sh.recalled = true
		s.post(remoteFrame{verb: wire.VerbRecall, id: id})
	}
	s.log.Trace("memory revoked")
	return e.shares
}

func (s *machine) postAnswer(f remoteFrame) error {
	if s.remoteMemory.answers >= wire.MaxUnanswered {
		return wire.Violation("more than %d remote accesses unanswered", wire.MaxUnanswered)
	}
	f.answer = true
	s.post(f)
	return nil
}

func (s *machine) receiveLookup(id uint64) error {
	r := s.remoteMemory
	if r.shares[id] != nil {
		return wire.Violation("a second lookup of one exposure")
	}
	e := r.exposed[id]
	if e == nil {
		return s.postAnswer(remoteFrame{verb: wire.VerbUnknown, id: id})
	}
	memory, gone := e.memory, make(chan struct{})
	memory.Buffer.Retain()
	sh := &share{rights: e.rights, guard: mempool.Wrap(memory.Bytes, func() {
		memory.Buffer.Release()
		close(gone)
	})}
	if adapter, ok := s.conn.link.Placer.(transport.Accessor); ok {
		if sh.target, ok = adapter.Expose(memory.Buffer, memory.Bytes, e.rights&wire.MayRead != 0, e.rights&wire.MayWrite != 0); ok {
			sh.rights |= wire.OneSided
		}
	}
	r.shares[id] = sh
	e.shares = append(slices.DeleteFunc(e.shares, isGone), core.Share{Gone: gone, Channel: s.conn.ch})
	key := [4]uint64{uint64(len(memory.Bytes)), uint64(sh.rights), sh.target.Addr, uint64(sh.target.Key)}
	return s.postAnswer(remoteFrame{verb: wire.VerbKey, id: id, words: key})
}

func isGone(sh core.Share) bool {
	select {
	case <-sh.Gone:
		return true
	default:
		return false
	}
}

// reach returns the memory for an access that the owner serves.
func (e *exposer) reach(id, offset, size uint64, need wire.Rights) (mempool.Segment, error) {
	sh := e.shares[id]
	if sh == nil || sh.rights&need == 0 || size == 0 || offset > uint64(sh.guard.Len()) || size > uint64(sh.guard.Len())-offset {
		return mempool.Segment{}, wire.Violation("an access of %d bytes at %d that no key allows", size, offset)
	}
	return mempool.Segment{Bytes: sh.guard.Bytes()[offset:][:size], Buffer: sh.guard}, nil
}

func (s *machine) receiveFetch(id, offset, size uint64) error {
	if size > wire.MaxFetch {
		return wire.Violation("a fetch of %d bytes", size)
	}
	data, err := s.remoteMemory.reach(id, offset, size, wire.MayRead)
	if err != nil {
		return err
	}
	return s.postAnswer(remoteFrame{id: id, words: [4]uint64{offset}, data: data})
}

func (s *machine) receiveRecalled(id uint64) error {
	r := s.remoteMemory
	sh := r.shares[id]
	if sh == nil || !sh.recalled {
		return wire.Violation("the peer gives back a key that was not recalled")
	}
	delete(r.shares, id)
	if sh.rights&wire.OneSided == 0 || !s.conn.link.Placer.Revoke(sh.target, sh.guard.Release) {
		sh.guard.Release()
	}
	return nil
}

func (s *machine) abandonShares() {
	r := s.remoteMemory
	for _, id := range slices.Sorted(maps.Keys(r.shares)) {
		if sh := r.shares[id]; sh.rights&wire.OneSided != 0 {
			s.conn.ch.Abandon(sh.target, sh.guard.Release)
		} else {
			sh.guard.Release()
		}
	}
	clear(r.shares)
}
