package remote

import (
	"maps"
	"slices"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// An Exposer is the owner's side of remote memory.
type Exposer struct {
	line    *line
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

// Expose retains memory's buffer, and returns the exposure's id.
func (x *Exposer) Expose(memory mempool.Segment, rights wire.Rights) uint64 {
	id := x.line.host.Random()
	memory.Buffer.Retain()
	x.exposed[id] = &exposure{memory: memory, rights: rights}
	return id
}

func (e *exposure) withdraw() {
	if e.memory.Buffer != nil {
		e.memory.Buffer.Release()
		e.memory.Buffer = nil
	}
}

// Revoke starts to end an exposure. The peer's access is over once every share is gone.
func (x *Exposer) Revoke(id uint64) []core.Share {
	e := x.exposed[id]
	if e == nil {
		return nil
	}
	delete(x.exposed, id)
	e.withdraw()
	if x.recall(id); x.line.branches != nil {
		for _, b := range x.line.branches.all {
			b.recall(id)
		}
	}
	return e.shares
}

func (x *Exposer) recall(id uint64) {
	if sh := x.shares[id]; sh != nil {
		sh.recalled = true
		x.line.post(remoteFrame{verb: wire.VerbRecall, id: id})
	}
}

func (x *Exposer) postAnswer(f remoteFrame) error {
	if x.line.answers >= wire.MaxUnanswered {
		return wire.Violation("more than %d remote accesses unanswered", wire.MaxUnanswered)
	}
	f.answer = true
	x.line.post(f)
	return nil
}

func (x *Exposer) receiveLookup(id uint64) error {
	if x.shares[id] != nil {
		return wire.Violation("a second lookup of one exposure")
	}
	e := x.exposed[id]
	if e == nil {
		return x.postAnswer(remoteFrame{verb: wire.VerbUnknown, id: id})
	}
	memory, gone := e.memory, make(chan struct{})
	memory.Buffer.Retain()
	sh := &share{rights: e.rights, guard: mempool.Wrap(memory.Bytes, func() {
		memory.Buffer.Release()
		close(gone)
	})}
	if adapter, ok := x.line.conn.Link.Placer.(transport.Accessor); ok {
		if sh.target, ok = adapter.Expose(memory.Buffer, memory.Bytes, e.rights&wire.MayRead != 0, e.rights&wire.MayWrite != 0); ok {
			sh.rights |= wire.OneSided
		}
	}
	x.shares[id] = sh
	e.shares = append(slices.DeleteFunc(e.shares, isGone), core.Share{Gone: gone, Channel: x.line.conn.Channel})
	key := [4]uint64{uint64(len(memory.Bytes)), uint64(sh.rights), sh.target.Addr, uint64(sh.target.Key)}
	return x.postAnswer(remoteFrame{verb: wire.VerbKey, id: id, words: key})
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
func (x *Exposer) reach(id, offset, size uint64, need wire.Rights) (mempool.Segment, error) {
	sh := x.shares[id]
	if sh == nil || sh.rights&need == 0 || size == 0 || offset > uint64(sh.guard.Len()) || size > uint64(sh.guard.Len())-offset {
		return mempool.Segment{}, wire.Violation("an access of %d bytes at %d that no key allows", size, offset)
	}
	return mempool.Segment{Bytes: sh.guard.Bytes()[offset:][:size], Buffer: sh.guard}, nil
}

func (x *Exposer) receiveFetch(id, offset, size uint64) error {
	if size > wire.MaxFetch {
		return wire.Violation("a fetch of %d bytes", size)
	}
	data, err := x.reach(id, offset, size, wire.MayRead)
	if err != nil {
		return err
	}
	return x.postAnswer(remoteFrame{id: id, words: [4]uint64{offset}, data: data})
}

func (x *Exposer) receiveRecalled(id uint64) error {
	sh := x.shares[id]
	if sh == nil || !sh.recalled {
		return wire.Violation("the peer gives back a key that was not recalled")
	}
	delete(x.shares, id)
	if sh.rights&wire.OneSided == 0 || !x.line.conn.Link.Placer.Revoke(sh.target, sh.guard.Release) {
		sh.guard.Release()
	}
	return nil
}

func (x *Exposer) abandonShares() {
	for _, id := range slices.Sorted(maps.Keys(x.shares)) {
		if sh := x.shares[id]; sh.rights&wire.OneSided != 0 {
			x.line.conn.Channel.Abandon(sh.target, sh.guard.Release)
		} else {
			sh.guard.Release()
		}
	}
	clear(x.shares)
}
