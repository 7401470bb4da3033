package stripe

import (
	"math"

	"github.com/goxio/goxio/internal/chain"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
)

// A Flow is a kind of work. Each has its own measure of every stripe.
type Flow uint8

// The flows.
const (
	Pulls  Flow = iota // of messages and streams
	Reads              // of the peer's memory
	Writes             // to it
	flows
)

// A stripe may finish a piece this much later than the best that the others could do.
const leeway = 1.25

// A Mover does the work of a Job.
type Mover interface {
	// Move starts a piece on its stripe, and later calls its Done.
	Move(*Piece)
	// Moved follows the last piece.
	Moved()
}

// A Job is local memory to fill, or to send.
type Job struct {
	mover  Mover // nil once it is dropped
	dealer *dealer
	parts  []mempool.Segment

	part, offset int // where the next piece starts
	size, dealt  int
	moved        int
}

// A Piece is part of a Job on its way. It holds a reference to its buffer.
type Piece struct {
	Stripe *Stripe
	Local  mempool.Segment
	// It starts at Offset in the job's part with the index Part.
	Part, Offset int

	job       *Job
	at        int // in the whole job
	startedAt core.Time
	node      chain.Node[Piece]
	grant
}

// A dealer hands the pieces of one flow to stripes.
type dealer struct {
	set  *Set
	flow Flow
	// Queues take turns, so that replies and streams pass a large request.
	queues  [wire.Sources]ring.Ring[*Job]
	turn    int
	again   ring.Ring[*Piece] // of lost stripes
	backlog int               // bytes of all that
	dealing bool
}

// Start moves parts, which are not all empty, and stay as they are until the job is moved or dropped.
func (s *Set) Start(j *Job, flow Flow, parts []mempool.Segment, mover Mover) {
	s.dealers[flow].start(j, 0, parts, mover)
}

func (d *dealer) start(j *Job, queue wire.Source, parts []mempool.Segment, mover Mover) {
	*j = Job{mover: mover, dealer: d, parts: parts}
	for _, part := range parts {
		j.size += len(part.Bytes)
	}
	d.backlog += j.size
	d.queues[queue].Push(j)
	d.deal()
}

// Drop starts no more pieces. Those under way go on.
func (j *Job) Drop() {
	if j.mover != nil {
		j.dealer.backlog -= j.size - j.dealt
		j.mover, j.parts, j.dealt = nil, nil, j.size
	}
}

func (s *Set) deal() {
	for i := range s.dealers {
		s.dealers[i].deal()
	}
}

func (d *dealer) deal() {
	if d.dealing || d.set.closed {
		return
	}
	d.dealing = true
	for d.dealOne() {
	}
	d.dealing = false
}

func (d *dealer) dealOne() (dealt bool) {
	lost, job := d.nextLost(), d.nextJob()
	var most int
	switch {
	case lost != nil:
		most = len(lost.Local.Bytes)
	case job != nil:
		most = job.span()
	default:
		return false
	}
	fastest := d.fastest()
	st, size := d.choose(most, fastest)
	if st == nil {
		return false
	}
	piece := lost
	if lost != nil {
		d.again.Pop()
	} else {
		piece = job.cut(size)
		d.turn = (d.turn + 1) % len(d.queues)
	}
	d.backlog -= len(piece.Local.Bytes)
	piece.Stripe, piece.startedAt = st, d.set.cfg.Host.Now()
	st.watchOver(piece.startedAt)
	st.paces[d.flow].start(piece)
	for _, other := range d.set.up {
		other.paces[d.flow].review(fastest)
	}
	piece.job.mover.Move(piece)
	return true
}

func (d *dealer) nextLost() *Piece {
	for d.again.Len() > 0 {
		piece := *d.again.At(d.again.First())
		if piece.job.mover != nil {
			return piece
		}
		d.backlog -= len(piece.Local.Bytes)
		d.again.Pop().Local.Buffer.Release()
	}
	return nil
}

func (d *dealer) nextJob() *Job {
	for range d.queues {
		for q := &d.queues[d.turn]; q.Len() > 0; q.Pop() {
			if j := *q.At(q.First()); j.dealt < j.size {
				return j
			}
		}
		d.turn = (d.turn + 1) % len(d.queues)
	}
	return nil
}

// span returns the most that the next piece can have.
func (j *Job) span() int {
	for j.offset == len(j.parts[j.part].Bytes) {
		j.part, j.offset = j.part+1, 0
	}
	return len(j.parts[j.part].Bytes) - j.offset
}

func (j *Job) cut(size int) *Piece {
	piece := &Piece{job: j, Local: j.parts[j.part], Part: j.part, Offset: j.offset, at: j.dealt}
	piece.Local.Bytes = piece.Local.Bytes[j.offset:][:size]
	piece.Local.Buffer.Retain()
	j.offset, j.dealt = j.offset+size, j.dealt+size
	return piece
}

func (d *dealer) fastest() (rate float64) {
	for _, st := range d.set.up {
		if p := &st.paces[d.flow]; p.measured() {
			rate = max(rate, p.rate())
		}
	}
	return rate
}

// choose returns the stripe with room that would finish a piece first, unless waiting for
// another is better. So a slow stripe gets none of the last pieces, on which all would wait.
func (d *dealer) choose(most int, fastest float64) (best *Stripe, bestSize int) {
	together, work := 0.0, d.backlog
	for _, st := range d.set.up {
		p := &st.paces[d.flow]
		together, work = together+p.rateBeside(fastest), work+p.bytes
	}
	soonest, bestEnd := math.Inf(1), math.Inf(1)
	for _, st := range d.set.up {
		p := &st.paces[d.flow]
		size := min(p.pieceSize(d.set.cfg.ChunkSize), most)
		end := float64(p.bytes+size) / p.rateBeside(fastest)
		if soonest = min(soonest, end); end < bestEnd && p.hasRoom(d.set.cfg.ChunkSize) {
			best, bestSize, bestEnd = st, size, end
		}
	}
	if bestEnd > leeway*max(soonest, float64(work)/together) {
		return nil, 0
	}
	return best, bestSize
}

// Done ends a piece that st has moved, or that is no longer wanted. It does nothing if st has been
// lost, as the piece is then dealt again.
func (piece *Piece) Done(st *Stripe, moved bool) {
	if !st.Up() {
		return
	}
	j, size := piece.job, len(piece.Local.Bytes)
	d, p := j.dealer, &st.paces[j.dealer.flow]
	p.end(piece)
	piece.Local.Buffer.Release()
	st.delivered++
	d.set.progress++
	if moved {
		p.deliver(size, piece.startedAt, d.set.cfg.Host.Now())
		st.Count(d.flow == Writes, size)
		j.moved += size
	}
	if mover := j.mover; mover != nil && j.moved == j.size {
		j.Drop()
		mover.Moved()
	}
	d.deal()
}

// Count adds to the share of st.
func (st *Stripe) Count(out bool, bytes int) {
	if out {
		st.track.out += uint64(bytes)
	} else {
		st.track.in += uint64(bytes)
	}
}

// takeBack queues what st had under way, to be dealt again.
func (st *Stripe) takeBack(flow Flow) {
	d := &st.set.dealers[flow]
	for p := &st.paces[flow]; p.pieces.Len() > 0; {
		piece := p.pieces.First()
		p.end(piece)
		d.again.Push(piece)
		d.backlog += len(piece.Local.Bytes)
	}
}

func (d *dealer) clear() {
	for d.again.Len() > 0 {
		d.again.Pop().Local.Buffer.Release()
	}
}
