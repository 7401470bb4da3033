package sim

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// An exposure holds the start of noise: from the first if it is read, and where it has been written otherwise.
type exposure struct {
	owner   *end
	id      uint64
	memory  []byte
	write   bool
	revoked bool
}

// expose has the peer access some memory a few times, and revokes it at any moment.
func (e *end) expose(peer *end) {
	w := e.w
	x, rights := &exposure{owner: e, memory: make([]byte, pick(w, 1000, 4000)), write: w.OneIn(2)}, wire.MayWrite
	if !x.write {
		rights = wire.MayRead
		copy(x.memory, noise)
	}
	b := w.newBuffer(x.memory, nil)
	var err error
	if x.id, err = e.s.Expose(b.Segment(), rights); err != nil {
		b.Release()
		return
	}
	for range 3 {
		w.After(w.UpTo(10*w.latency), func() { peer.access(x) })
	}
	w.After(w.UpTo(40*w.latency), func() {
		x.revoked = true
		shares := e.s.Revoke(x.id)
		w.When(func() bool {
			return !slices.ContainsFunc(shares, func(sh core.Share) bool { return !isClosed(sh.Gone) })
		}, func() {
			poison(x.memory)
			w.After(10*w.latency, func() {
				w.require(bytes.Equal(x.memory, poisonBytes[:len(x.memory)]), "the memory of %v is written after it was revoked", e)
				b.Release()
			})
		})
	})
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (e *end) access(x *exposure) {
	w, ctx := e.w, context.Background()
	if w.healedAt == 0 && w.OneIn(4) {
		ctx = w.NewContext(w.UpTo(4*w.latency), false)
	}
	offset := w.Rand.IntN(len(x.memory) / 2)
	want := noise[offset:][:1+w.Rand.IntN(len(x.memory)/2)]
	local := w.newBuffer(make([]byte, len(want)), nil)
	if x.write {
		copy(local.Bytes(), want)
	}
	ended := false
	done := func(err error) {
		w.require(!ended, "an access of %v ends twice", e)
		if ended = true; err == nil {
			w.Counts["remote accesses"]++
			w.require(bytes.Equal(local.Bytes(), want), "%v reads the wrong bytes", e)
			// A corrupted write lands before it is checked, and may spoil this one.
			w.require(x.revoked || w.Counts["corruption"] > 0 || bytes.Equal(x.memory[offset:][:len(want)], want),
				"a write of %v succeeds and is not there", e)
		} else {
			w.require(errors.Is(err, core.ErrNotSent) != errors.Is(err, core.ErrOutcomeUnknown), "an access fails with no one outcome: %v", err)
			w.require(x.revoked || !errors.Is(err, core.ErrBadHandle) || e.peer() != x.owner, "%v is refused memory that is exposed", e)
		}
		local.Release()
	}
	if err := e.s.Access(ctx, x.write, []core.Transfer{{ID: x.id, Offset: int64(offset), Local: local.Segment()}}, done); err != nil {
		done(err)
	}
}

func (pl *placer) Expose(b *mempool.Buffer, p []byte, _, _ bool) (transport.Target, bool) {
	return pl.Grant(b, p)
}

// Access completes after a while if the link works, and otherwise fails once the handle is closed.
func (pl *placer) Access(write bool, pieces []transport.Piece, done func(error)) error {
	p, w := pl.port, pl.port.w
	if p.closed {
		return errCut
	}
	pieces = slices.Clone(pieces)
	for _, piece := range pieces {
		piece.Buffer.Retain()
	}
	complete := func(err error) {
		done(err)
		for _, piece := range pieces {
			piece.Buffer.Release()
		}
	}
	w.After(w.UpTo(2*w.latency), func() {
		if !p.working() || !p.peer.working() {
			w.When(func() bool { return p.closed }, func() { complete(errCut) })
			return
		}
		for _, piece := range pieces {
			g := p.peer.placer.find(piece.Target.Key)
			w.require(g != nil && g.revoked == nil, "a one-sided access uses a revoked key, which would break the link")
			if w.Counts["one-sided accesses"]++; write {
				copy(g.memory[piece.Target.Addr:], piece.Bytes)
			} else {
				copy(piece.Bytes, g.memory[piece.Target.Addr:])
			}
		}
		complete(nil)
	})
	return nil
}
