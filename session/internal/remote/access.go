package remote

import (
	"context"
	"fmt"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/session/internal/stripe"
)

// maxPiece is the most that one store or one-sided access moves, so that a recall waits for little.
const maxPiece = 256 << 10

var errRevoked = fmt.Errorf("%w: it was revoked", core.ErrBadHandle)

// An Accessor is the side of remote memory that reads and writes. It starts accesses in
// order, each only once all of its transfers have passed their checks.
type Accessor struct {
	memory    *Memory
	line      *line
	accesses  ring.Ring[*access] // from the oldest that is not done
	next      uint64             // the first that is not wholly issued
	keys      map[uint64]*key    // on the connection in use
	questions ring.Ring[question]
	inFlight  int    // questions, and one-sided pieces
	era       uint64 // counts connections, for completions that outlive theirs
	pieces    []transport.Piece
	ofSpreads int // accesses that are pieces of another
	advancing bool
}

type access struct {
	write     bool
	transfers []leg
	done      func(error) // nil once it has ended
	stop      func() bool

	lookedUp, checked, issued int // transfers
	offset                    int // in the next one to issue
	inFlight                  int
	started, oneSided         bool

	spread *spread       // nil unless its pieces are accesses of their own
	piece  *stripe.Piece // nil unless it is one of those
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

// Access copies transfers, and retains their buffers. done goes to Session.Complete.
func (r *Accessor) Access(ctx context.Context, write bool, transfers []core.Transfer, done func(error)) {
	a := &access{write: write, done: done, transfers: make([]leg, len(transfers))}
	for i, t := range transfers {
		t.Local.Buffer.Retain()
		a.transfers[i].Transfer = t
	}
	if ctx.Done() != nil {
		a.stop = r.line.host.AfterDone(ctx, func() {
			r.line.session.Locked(func() {
				r.failAccess(a, core.ContextError(ctx))
				r.Advance()
			})
		})
	}
	r.accesses.Push(a)
	r.Advance()
}

func (r *Accessor) endAccess(a *access, err error) {
	for i := range a.transfers {
		a.transfers[i].Local.Buffer.Release()
	}
	if a.stop != nil {
		a.stop()
	}
	if a.spread != nil {
		a.spread.Drop()
	}
	done := a.done
	if a.done, a.transfers = nil, nil; a.piece != nil {
		done(err)
	} else {
		r.line.session.Complete(done, err)
	}
}

func (r *Accessor) failAccess(a *access, cause error) {
	switch {
	case a.done == nil:
	case a.piece != nil:
		r.endAccess(a, cause)
	default:
		r.endAccess(a, core.Failure(a.started, r.line.session.Explain(cause)))
	}
}

// Accesses returns how many have yet to end, with those behind them that have.
func (r *Accessor) Accesses() int { return r.accesses.Len() - r.ofSpreads }

// FailAll fails every access. None has begun, since there is no connection.
func (r *Accessor) FailAll(cause error) {
	for seq := r.accesses.First(); seq <= r.accesses.Last(); seq++ {
		r.failAccess(*r.accesses.At(seq), cause)
	}
	r.Advance()
}

// Advance issues what there is room for.
func (r *Accessor) Advance() {
	if r.advancing { // a piece was added from within, and the loop will come to it
		return
	}
	r.advancing = true
	for ; r.next <= r.accesses.Last(); r.next++ {
		a := *r.accesses.At(r.next)
		if a.done != nil && r.line.conn != nil && r.resolve(a) && !r.memory.spread(a) {
			r.issue(a)
		}
		if a.done != nil && (r.line.conn == nil || a.issued < len(a.transfers)) {
			break
		}
		if a.done != nil && a.inFlight == 0 {
			r.endAccess(a, nil)
		}
	}
	for r.accesses.First() < r.next && (*r.accesses.At(r.accesses.First())).done == nil {
		if r.accesses.Pop().piece != nil {
			r.ofSpreads--
		}
	}
	r.advancing = false
}

// resolve reports whether every transfer has a key that allows it.
func (r *Accessor) resolve(a *access) bool {
	for ; a.lookedUp < len(a.transfers); a.lookedUp++ {
		t := &a.transfers[a.lookedUp]
		if t.key = r.keys[t.ID]; t.key == nil {
			if r.inFlight >= wire.MaxUnanswered {
				return false
			}
			t.key = &key{id: t.ID}
			r.keys[t.ID] = t.key
			r.ask(question{answer: wire.VerbKey, key: t.key}, remoteFrame{verb: wire.VerbLookup})
		}
	}
	for ; a.checked < len(a.transfers); a.checked++ {
		t := &a.transfers[a.checked]
		if !t.key.answered {
			return false
		}
		if err := t.check(a.write); err != nil {
			if a.piece == nil {
				err = fmt.Errorf("transfer %d: %w", a.checked, err)
			}
			r.failAccess(a, err)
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

func (r *Accessor) ask(q question, f remoteFrame) {
	r.inFlight++
	r.questions.Push(q)
	f.id = q.key.id
	r.line.post(f)
}

func (r *Accessor) issue(a *access) {
	adapter, _ := r.line.conn.Link.Placer.(transport.Accessor)
	var oneSided []*key // of r.pieces
	for a.issued < len(a.transfers) && r.inFlight < wire.MaxUnanswered {
		t := &a.transfers[a.issued]
		piece := mempool.Segment{Bytes: t.Local.Bytes[a.offset:], Buffer: t.Local.Buffer}
		if len(piece.Bytes) == 0 {
			a.issued, a.offset = a.issued+1, 0
			continue
		}
		if t.key.err != nil {
			defer r.failAccess(a, t.key.err) // once the pieces below have their own references
			break
		}
		direct := adapter != nil && t.key.rights&wire.OneSided != 0 && r.line.conn.Link.Placer.CanPlace(piece.Buffer)
		size, offset := min(len(piece.Bytes), maxPiece), uint64(t.Offset)+uint64(a.offset)
		if !direct && !a.write {
			size = min(size, wire.MaxFetch)
		}
		piece.Bytes = piece.Bytes[:size]
		switch {
		case direct:
			target := transport.Target{Addr: t.key.target.Addr + offset, Key: t.key.target.Key}
			r.pieces = append(r.pieces, transport.Piece{Bytes: piece.Bytes, Buffer: piece.Buffer, Placed: true, Target: target})
			oneSided, a.oneSided = append(oneSided, t.key), true
			r.inFlight++
		case a.write:
			r.ask(question{answer: wire.VerbStored, key: t.key, access: a}, remoteFrame{words: [4]uint64{offset}, data: piece})
		default:
			piece.Buffer.Retain()
			r.ask(question{answer: wire.VerbFetch, key: t.key, access: a, local: piece},
				remoteFrame{verb: wire.VerbFetch, words: [4]uint64{offset, uint64(size)}})
		}
		t.key.uses++
		a.inFlight++
		if a.started, a.offset = true, a.offset+size; a.offset == len(t.Local.Bytes) {
			a.issued, a.offset = a.issued+1, 0
		}
	}
	if len(oneSided) > 0 {
		r.postOneSided(adapter, a, oneSided)
	}
}

func (r *Accessor) postOneSided(adapter transport.Accessor, a *access, keys []*key) {
	era, ch := r.era, r.line.conn.Channel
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
		r.line.session.Locked(func() {
			if r.era == era {
				for _, k := range keys {
					r.pieceDone(a, k)
				}
				r.Advance()
			}
		})
	})
	if err != nil {
		ch.Unpin()
		ch.Fail(err)
	}
}

func (r *Accessor) pieceDone(a *access, k *key) {
	r.inFlight--
	k.uses--
	r.giveBack(k)
	if a.inFlight--; a.done != nil && a.inFlight == 0 && a.issued == len(a.transfers) {
		r.endAccess(a, nil)
	}
}

func (r *Accessor) oldestQuestion(answer wire.Verb, id uint64) (question, error) {
	if r.questions.Len() > 0 {
		if q := *r.questions.At(r.questions.First()); q.answer == answer && q.key.id == id {
			return q, nil
		}
	}
	return question{}, wire.Violation("an answer about remote memory that fits no question")
}

func (r *Accessor) receiveAnswer(answer wire.Verb, id uint64) error {
	q, err := r.oldestQuestion(answer, id)
	if err != nil {
		return err
	}
	if r.questions.Pop(); q.local.Buffer != nil {
		q.local.Buffer.Release()
	}
	r.pieceDone(q.access, q.key)
	return nil
}

func (r *Accessor) receiveKey(f wire.Frame) error {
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

func (r *Accessor) receiveRecall(id uint64) error {
	k := r.keys[id]
	if k == nil || !k.answered || k.err != nil {
		return wire.Violation("a recall of a key that was not given")
	}
	k.err = errRevoked
	r.giveBack(k)
	return nil
}

// giveBack returns a recalled key once nothing in flight uses it.
func (r *Accessor) giveBack(k *key) {
	if k.err != nil && k.uses == 0 {
		delete(r.keys, k.id)
		r.line.post(remoteFrame{verb: wire.VerbRecalled, id: k.id})
	}
}

// interrupt fails those that have begun. The others start afresh on the next connection.
func (r *Accessor) interrupt(cause error) {
	for r.questions.Len() > 0 {
		if q := r.questions.Pop(); q.local.Buffer != nil {
			q.local.Buffer.Release()
		}
	}
	clear(r.keys)
	r.inFlight = 0
	r.era++
	for seq := r.accesses.First(); seq <= r.accesses.Last(); seq++ {
		if a := *r.accesses.At(seq); a.started || a.piece != nil {
			r.failAccess(a, cause)
		} else {
			a.lookedUp, a.checked, a.issued = 0, 0, 0
		}
	}
}
