package rdma

import (
	"errors"
	"fmt"

	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/mempool"
)

// Without windows, a placed piece is a SEND on the payload connection, into a receive that
// is posted on its final buffer. The peer gets no key to any memory.
//
// Receives are taken in order, and only the sender knows in which order pieces will come. So
// it announces each in the stream, and sends it once a ready packet says that its receive
// is posted. The stream behind an announcement is not read until the piece has landed.
//
// A ready packet needs no link credit, or two ends whose inboxes wait for pieces would wait
// for each other. It has one receive set aside, and the next may follow once a piece that
// the last one released has landed.

// landings is the receiving half.
type landings struct {
	alarm   *alarm
	settler *settler

	granted  map[uint32]*landing // until the peer's access has ended
	vacant   []*landing
	lastKey  uint32
	expected ring.Ring[expectation]
	unposted []verbs.RecvRequest
	told     uint64 // the last piece that a ready packet has released
	proof    uint64 // the first piece that the last ready packet released
	cut      bool   // no more will land
}

// A landing is granted memory.
type landing struct {
	key    uint32
	memory verbs.Segment
	pieces int // expected
	revocation
}

type expectation struct {
	landing *landing
	length  uint32
}

func (ls *landings) grant(b *mempool.Buffer, memory verbs.Segment) (transport.Target, error) {
	if len(ls.granted) == maxGrants {
		return transport.Target{}, errTooManyGrants
	}
	for ls.lastKey++; ls.granted[ls.lastKey] != nil; {
		ls.lastKey++
	}
	b.Retain()
	ls.alarm.need() // so that pieces land while the reader is busy, as WRITEs would
	if len(ls.vacant) == 0 {
		ls.vacant = append(ls.vacant, new(landing))
	}
	l := ls.vacant[len(ls.vacant)-1]
	*l = landing{key: ls.lastKey, memory: memory, revocation: revocation{buffer: b}}
	ls.granted[l.key], ls.vacant = l, ls.vacant[:len(ls.vacant)-1]
	return transport.Target{Addr: viaSide, Key: ls.lastKey}, nil
}

// revoke cannot take back a receive, so it waits for the pieces that were announced.
func (ls *landings) revoke(key uint32, done func()) (pending bool) {
	l := ls.granted[key]
	if l == nil {
		return false
	}
	if l.ask(done); l.pieces == 0 {
		ls.end(l)
	}
	return true
}

// expect checks an announcement, and returns the number of its piece.
func (ls *landings) expect(a announcement) (uint64, error) {
	l := ls.granted[a.key]
	if l == nil || l.done != nil {
		return 0, errors.New("it announced a piece for memory that it was not granted")
	}
	if size := uint64(len(l.memory.Bytes)); a.length == 0 || a.length > maxRequestSize || a.offset > size || uint64(a.length) > size-a.offset {
		return 0, fmt.Errorf("it announced %d bytes at %d of a grant of %d", a.length, a.offset, size)
	}
	l.pieces++
	ls.unposted = append(ls.unposted, verbs.RecvRequest{Segment: verbs.Segment{Bytes: l.memory.Bytes[a.offset:][:a.length], Key: l.memory.Key}})
	return ls.expected.Push(expectation{l, a.length}), nil
}

// post posts the receives of the announced pieces, with the id tag.
func (ls *landings) post(to verbs.Receiver, tag uint64) error {
	if len(ls.unposted) == 0 {
		return nil
	}
	for i := range ls.unposted {
		ls.unposted[i].ID = tag
	}
	_, err := to.PostRecv(ls.unposted)
	ls.unposted = ls.unposted[:0]
	return err
}

// release returns how many pieces a ready packet must release now. Their receives must be posted.
func (ls *landings) release() (count int) {
	if count = int(ls.expected.Last() - ls.told); count == 0 || ls.landed() < ls.proof {
		return 0
	}
	ls.proof, ls.told = ls.told+1, ls.expected.Last()
	return count
}

// landed returns the number of the last piece that has.
func (ls *landings) landed() uint64 { return ls.expected.First() - 1 }

func (ls *landings) land(length uint32) error {
	e := ls.expected.Pop()
	if length != e.length {
		return fmt.Errorf("it announced a piece of %d bytes and sent %d", e.length, length)
	}
	if e.landing.pieces--; e.landing.pieces == 0 && e.landing.done != nil {
		ls.end(e.landing)
	}
	return nil
}

func (ls *landings) end(l *landing) {
	ls.alarm.release()
	delete(ls.granted, l.key)
	ls.settler.add(ending(l.revocation))
	*l = landing{}
	ls.vacant = append(ls.vacant, l)
}

// close ends every grant, once the payload connection is destroyed.
func (ls *landings) close(release bool) {
	for _, l := range ls.granted {
		if !release {
			l.buffer = nil
		}
		ls.end(l)
	}
}

// departures is the sending half.
type departures struct {
	placements
	waiting  ring.Ring[verbs.Segment] // announced, and not staged
	released int                      // of waiting
}

// announce takes a prefix of piece, whose local key is key, in parts of up to limit bytes.
func (ds *departures) announce(o *outbox, piece *transport.Piece, key uint32, limit int) (n int) {
	for n < len(piece.Bytes) && !ds.full() {
		part := piece.Bytes[n:min(len(piece.Bytes), n+limit)]
		if !o.announce(announcement{piece.Target.Key, uint32(len(part)), piece.Target.Addr&^viaSide + uint64(n)}) {
			break
		}
		ds.hold(piece.Buffer, len(part))
		ds.waiting.Push(verbs.Segment{Bytes: part, Key: key})
		n += len(part)
	}
	return n
}

func (ds *departures) release(count int) error {
	if count == 0 || count > ds.waiting.Len()-ds.released {
		return fmt.Errorf("it is ready for %d pieces, and %d were announced", count, ds.waiting.Len()-ds.released)
	}
	ds.released += count
	return nil
}

func (ds *departures) stage(q *sendQueue) {
	for ; ds.released > 0 && q.room() > 0; ds.released-- {
		q.stage(verbs.SendRequest{Op: verbs.OpSend}, ds.waiting.Pop(), ds)
	}
}
