package session

import (
	"context"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// maxPiece is the most that one store or one-sided access moves, so that a recall waits for little.
const maxPiece = 256 << 10

var (
	errMoved   = errors.New("the session moved to another link")
	errRevoked = fmt.Errorf("%w: it was revoked", core.ErrBadHandle)
)

// An accessor is the side of remote memory that reads and writes. It starts accesses in
// order, each only once all of its transfers have passed their checks.
type accessor struct {
	accesses  ring.Ring[*access] // from the oldest that is not done
	next      uint64             // the first that is not wholly issued
	keys      map[uint64]*key    // on the connection in use
	questions ring.Ring[question]
	inFlight  int    // questions, and one-sided pieces
	era       uint64 // counts connections, for completions that outlive theirs
	pieces    []transport.Piece
}

type access struct {
	write     bool
	transfers []leg
	done      func(error) // nil once it has ended
	stop      func() bool

	lookedUp, checked, issued int // transfers
	offset                    int // in the next one to issue
	inFlight                  int
	started                   bool
}

// A leg is one transfer of an access.
type leg struct {
	core.Transfer
	key *key
}

type key struct {
	id       uint64
	answered bool
	err      error // why it is no good
	size     uint64
	rights   wire.Rights
	target   transport.Target
	uses     int // pieces in flight
}

// A question is a lookup, fetch or store that awaits its answer.
type question struct {
	answer wire.Verb
	key    *key
	access *access
	local  mempool.Segment // of a fetch; it holds a reference
}

func (s *machine) Access(ctx context.Context, write bool, transfers []core.Transfer, done func(error)) error {
	s.mu.Lock()
	defer s.unlock()
	r := s.useRemote()
	switch {
	case s.refusal != nil:
		return core.NotSent(s.refusal)
	case s.failingFast:
		return core.NotSent(s.explain(core.ErrUnreachable))
	case r.accesses.Len() >= s.cfg.MaxCalls:
		return core.ErrNoRoom
	}
	a := &access{write: write, done: done, transfers: make([]leg, len(transfers))}
	for i, t := range transfers {
		t.Local.Buffer.Retain()
		a.transfers[i].Transfer = t
	}
	if ctx.Done() != nil {
		a.stop = s.cfg.Host.AfterDone(ctx, func() {
			s.mu.Lock()
			defer s.unlock()
			s.failAccess(a, core.ContextError(ctx))
			s.progress()
		})
	}
	r.accesses.Push(a)
	if s.log.On() {
		s.log.Trace("access queued", zap.Bool("write", write), zap.Int("transfers", len(transfers)))
	}
	s.progress()
	return nil
}

func (s *machine) endAccess(a *access, err error) {
	for i := range a.transfers {
		a.transfers[i].Local.Buffer.Release()
	}
	if a.stop != nil {
		a.stop()
	}
	s.tasks = append(s.tasks, task{callback: a.done, err: err})
	a.done, a.transfers = nil, nil
}

func (s *machine) failAccess(a *access, cause error) {
	if a.done != nil {
		s.endAccess(a, core.Failure(a.started, s.explain(cause)))
	}
}

// accessing reports whether any access has yet to end.
func (s *machine) accessing() bool { return s.remoteMemory != nil && s.remoteMemory.accesses.Len() > 0 }

// advanceAccesses issues what there is room for.
func (s *machine) advanceAccesses() {
	r := s.remoteMemory
	for ; r.next <= r.accesses.Last(); r.next++ {
		a := *r.accesses.At(r.next)
		if a.done != nil && s.failingFast {
			s.failAccess(a, core.ErrUnreachable)
		}
		if a.done != nil && s.conn != nil && s.resolve(a) {
			s.issue(a)
		}
		if a.done != nil && (s.conn == nil || a.issued < len(a.transfers)) {
			break
		}
		if a.done != nil && a.inFlight == 0 {
			s.endAccess(a, nil)
		}
	}
	for r.accesses.First() < r.next && (*r.accesses.At(r.accesses.First())).done == nil {
		r.accesses.Pop()
	}
}

// resolve reports whether every transfer has a key that allows it.
func (s *machine) resolve(a *access) bool {
	r := s.remoteMemory
	for ; a.lookedUp < len(a.transfers); a.lookedUp++ {
		t := &a.transfers[a.lookedUp]
		if t.key = r.keys[t.ID]; t.key == nil {
			if r.inFlight >= wire.MaxUnanswered {
				return false
			}
			t.key = &key{id: t.ID}
			r.keys[t.ID] = t.key
			s.ask(question{answer: wire.VerbKey, key: t.key}, remoteFrame{verb: wire.VerbLookup})
		}
	}
	for ; a.checked < len(a.transfers); a.checked++ {
		t := &a.transfers[a.checked]
		if !t.key.answered {
			return false
		}
		if err := t.check(a.write); err != nil {
			s.failAccess(a, fmt.Errorf("transfer %d: %w", a.checked, err))
			return false
		}
	}
	return true
}

func (t *leg) check(write bool) error {
	need, size := wire.MayRead, uint64(len(t.Local.Bytes))
	if write {
		need = wire.MayWrite
	}
	switch k := t.key; {
	case k.err != nil:
		return k.err
	case k.rights&need == 0:
		return core.ErrAccessDenied
	case t.Offset < 0 || uint64(t.Offset) > k.size || size > k.size-uint64(t.Offset):
		return fmt.Errorf("%w: %d bytes at offset %d of %d", core.ErrOutOfRange, size, t.Offset, k.size)
	}
	return nil
}

func (s *machine) ask(q question, f remoteFrame) {
	r := s.remoteMemory
	r.inFlight++
	r.questions.Push(q)
	f.id = q.key.id
	s.post(f)
}

func (s *machine) issue(a *access) {
	r := s.remoteMemory
	adapter, _ := s.conn.link.Placer.(transport.Accessor)
	var oneSided []*key // of r.pieces
	for a.issued < len(a.transfers) && r.inFlight < wire.MaxUnanswered {
		t := &a.transfers[a.issued]
		piece := mempool.Segment{Bytes: t.Local.Bytes[a.offset:], Buffer: t.Local.Buffer}
		if len(piece.Bytes) == 0 {
			a.issued, a.offset = a.issued+1, 0
			continue
		}
		if t.key.err != nil {
			defer s.failAccess(a, t.key.err) // once the pieces below have their own references
			break
		}
		direct := adapter != nil && t.key.rights&wire.OneSided != 0 && s.conn.link.Placer.CanPlace(piece.Buffer)
		size, offset := min(len(piece.Bytes), maxPiece), uint64(t.Offset)+uint64(a.offset)
		if !direct && !a.write {
			size = min(size, wire.MaxFetch)
		}
		piece.Bytes = piece.Bytes[:size]
		switch {
		case direct:
			target := transport.Target{Addr: t.key.target.Addr + offset, Key: t.key.target.Key}
			r.pieces = append(r.pieces, transport.Piece{Bytes: piece.Bytes, Buffer: piece.Buffer, Placed: true, Target: target})
			oneSided = append(oneSided, t.key)
			r.inFlight++
		case a.write:
			s.ask(question{answer: wire.VerbStored, key: t.key, access: a}, remoteFrame{words: [4]uint64{offset}, data: piece})
		default:
			piece.Buffer.Retain()
			s.ask(question{answer: wire.VerbFetch, key: t.key, access: a, local: piece},
				remoteFrame{verb: wire.VerbFetch, words: [4]uint64{offset, uint64(size)}})
		}
		t.key.uses++
		a.inFlight++
		if a.started, a.offset = true, a.offset+size; a.offset == len(t.Local.Bytes) {
			a.issued, a.offset = a.issued+1, 0
		}
	}
	if len(oneSided) > 0 {
		s.postOneSided(adapter, a, oneSided)
	}
}

func (s *machine) postOneSided(adapter transport.Accessor, a *access, keys []*key) {
	r, era, ch := s.remoteMemory, s.remoteMemory.era, s.conn.ch
	defer func() {
		clear(r.pieces)
		r.pieces = r.pieces[:0]
	}()
	// A failed or gone channel is about to interrupt the access.
	if !ch.Pin() {
		return
	}
	err := adapter.Access(a.write, r.pieces, func(err error) {
		if ch.Unpin(); err != nil {
			ch.Fail(err)
			return
		}
		s.mu.Lock()
		defer s.unlock()
		if r.era == era {
			for _, k := range keys {
				s.pieceDone(a, k)
			}
			s.progress()
		}
	})
	if err != nil {
		ch.Unpin()
		ch.Fail(err)
	}
}

func (s *machine) pieceDone(a *access, k *key) {
	s.remoteMemory.inFlight--
	k.uses--
	s.giveBack(k)
	if a.inFlight--; a.done != nil && a.inFlight == 0 && a.issued == len(a.transfers) {
		s.endAccess(a, nil)
	}
}

func (r *accessor) oldestQuestion(answer wire.Verb, id uint64) (question, error) {
	if r.questions.Len() > 0 {
		if q := *r.questions.At(r.questions.First()); q.answer == answer && q.key.id == id {
			return q, nil
		}
	}
	return question{}, wire.Violation("an answer about remote memory that fits no question")
}

func (s *machine) receiveAnswer(answer wire.Verb, id uint64) error {
	r := s.remoteMemory
	q, err := r.oldestQuestion(answer, id)
	if err != nil {
		return err
	}
	if r.questions.Pop(); q.local.Buffer != nil {
		q.local.Buffer.Release()
	}
	s.pieceDone(q.access, q.key)
	return nil
}

func (s *machine) receiveKey(f wire.Frame) error {
	r := s.remoteMemory
	q, err := r.oldestQuestion(wire.VerbKey, f.Word(1))
	if err != nil {
		return err
	}
	r.questions.Pop()
	r.inFlight--
	k := q.key
	k.answered, k.size, k.rights = true, f.Word(2), wire.Rights(f.Word(3))
	k.target = transport.Target{Addr: f.Word(4), Key: uint32(f.Word(5))}
	if wire.Verb(f.Word(0)) == wire.VerbUnknown {
		k.err = core.ErrBadHandle
		delete(r.keys, k.id)
	}
	return nil
}

func (s *machine) receiveRecall(id uint64) error {
	r := s.remoteMemory
	k := r.keys[id]
	if k == nil || !k.answered || k.err != nil {
		return wire.Violation("a recall of a key that was not given")
	}
	k.err = errRevoked
	s.giveBack(k)
	return nil
}

// giveBack returns a recalled key once nothing in flight uses it.
func (s *machine) giveBack(k *key) {
	if k.err != nil && k.uses == 0 {
		delete(s.remoteMemory.keys, k.id)
		s.post(remoteFrame{verb: wire.VerbRecalled, id: k.id})
	}
}

// interruptAccesses fails those that have begun. The others start afresh on the next connection.
func (s *machine) interruptAccesses(cause error) {
	r := s.remoteMemory
	for r.questions.Len() > 0 {
		if q := r.questions.Pop(); q.local.Buffer != nil {
			q.local.Buffer.Release()
		}
	}
	clear(r.keys)
	r.inFlight = 0
	r.era++
	for seq := r.accesses.First(); seq <= r.accesses.Last(); seq++ {
		if a := *r.accesses.At(seq); a.started {
			s.failAccess(a, cause)
		} else {
			a.lookedUp, a.checked, a.issued = 0, 0, 0
		}
	}
}
