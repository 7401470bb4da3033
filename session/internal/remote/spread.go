package remote

import (
	"slices"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/session/internal/stripe"
)

// In a session that stripes, each stripe has a branch: remote memory of its own, with its own
// keys to the same exposures. A large access is checked on the connection in use. Then each of
// its pieces is an access on some branch, or on the connection in use again.
type branches struct {
	stripes *stripe.Set
	all     []*branch
}

type branch struct {
	*Memory
	stripe *stripe.Stripe
}

// branchSession wakes a stripe in place of the connection in use.
type branchSession struct {
	Session
	stripe *stripe.Stripe
}

func (s branchSession) Wake() { s.stripe.Wake() }

// Stripe spreads large accesses over stripes until Unbind.
func (m *Memory) Stripe(stripes *stripe.Set) { m.line.branches = &branches{stripes: stripes} }

// Branch returns the remote memory of a stripe that is up.
func (m *Memory) Branch(st *stripe.Stripe) *Memory {
	if st.IsMain() {
		return m
	}
	bs := m.line.branches
	for _, b := range bs.all {
		if b.stripe == st {
			return b.Memory
		}
	}
	b := New(m.line.host, branchSession{m.line.session, st})
	b.exposed, b.line.conn = m.exposed, &st.Outlet
	bs.all = append(bs.all, &branch{b, st})
	return b
}

// Prune ends the branch of a stripe that is no longer up.
func (m *Memory) Prune(st *stripe.Stripe, cause error) {
	bs := m.line.branches
	if i := slices.IndexFunc(bs.all, func(b *branch) bool { return b.stripe == st }); i >= 0 {
		b := bs.all[i]
		bs.all = slices.Delete(bs.all, i, i+1)
		b.Unbind(cause)
	}
}

// A spread is an access as its dealer sees it.
type spread struct {
	stripe.Job
	memory *Memory
	access *access
}

// spread hands an access that has passed its checks to the stripes, if that pays.
func (m *Memory) spread(a *access) bool {
	if m.line.branches == nil || a.piece != nil || a.started {
		return false
	}
	size := 0
	for i := range a.transfers {
		size += len(a.transfers[i].Local.Bytes)
	}
	// The first use of a branch costs a round trip, which only enough work makes up for.
	stripes := m.line.branches.stripes
	if size <= m.line.conn.Link.MaxBody || !stripes.Takes(size) || size*m.Accesses() <= stripes.PieceSize() {
		return false
	}
	parts, flow := make([]mempool.Segment, len(a.transfers)), stripe.Reads
	for i := range parts {
		parts[i] = a.transfers[i].Local
	}
	if a.write {
		flow = stripe.Writes
	}
	a.spread, a.started, a.issued, a.inFlight = &spread{memory: m, access: a}, true, len(a.transfers), 1
	stripes.Start(&a.spread.Job, flow, parts, a.spread)
	return true
}

func (s *spread) Move(piece *stripe.Piece) {
	st, whole := piece.Stripe, s.access
	on, t := s.memory.Branch(st), whole.transfers[piece.Part].Transfer
	a := &access{write: whole.write, piece: piece, transfers: []leg{{Transfer: core.Transfer{ID: t.ID, Offset: t.Offset + int64(piece.Offset), Local: piece.Local}}}}
	a.done = func(err error) {
		switch {
		case !st.Up():
		case err != nil:
			s.memory.failAccess(whole, err)
			piece.Done(st, false)
			s.memory.Advance()
		case a.write && a.oneSided && !st.IsMain():
			// A message that follows the write takes another connection, and could pass it. An echo cannot.
			l := &on.line
			st.Channel.Echo(func(time.Duration) { l.host.Go(func() { l.session.Locked(func() { piece.Done(st, true) }) }) })
		default:
			piece.Done(st, true)
		}
	}
	piece.Local.Buffer.Retain()
	on.accesses.Push(a)
	on.ofSpreads++
	on.Advance()
}

func (s *spread) Moved() {
	s.memory.endAccess(s.access, nil)
	s.memory.Advance()
}
