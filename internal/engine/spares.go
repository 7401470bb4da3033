package engine

import "github.com/goxio/goxio/internal/prefetch"

// maxSpare is how many records of each kind an exchange keeps for reuse.
const maxSpare = 4096

// A record never changes exchanges, so whoever has one knows which lock guards it.
type records struct {
	outgoing spares[Outgoing]
	incoming spares[Incoming]
}

// spares is a stack that is linked through its records, so that the next is known without a
// look at anything else.
type spares[T any] struct {
	top   *T
	count int
}

// put takes a record and its link.
func (s *spares[T]) put(record *T, link **T) {
	*link, s.top = s.top, record
	s.count++
}

// keep is put, unless there are enough.
func (s *spares[T]) keep(record *T, link **T) {
	if s.count < maxSpare {
		s.put(record, link)
	}
}

// take takes the link of the record on top.
func (s *spares[T]) take(link **T) (record *T) {
	record, s.top, *link = s.top, *link, nil
	s.count--
	return record
}

func (x *Exchange) spareOutgoing() *Outgoing {
	if s := &x.records.outgoing; s.top != nil {
		return s.take(&s.top.nextSpare)
	}
	return new(Outgoing)
}

func (x *Exchange) spareIncoming() *Incoming {
	if s := &x.records.incoming; s.top != nil {
		return s.take(&s.top.nextSpare)
	}
	return &Incoming{x: x}
}

func (t *callTable) spareCall() *call {
	if s := &t.free; s.top != nil {
		return s.take(&s.top.nextSpare)
	}
	t.slots = append(t.slots, &call{slot: uint32(len(t.slots))})
	return t.slots[len(t.slots)-1]
}

// dropSpares unlinks the records, since a released view or a carrier's ring may still point to one.
func (x *Exchange) dropSpares() {
	for x.records.incoming.top != nil {
		x.spareIncoming()
	}
	for x.records.outgoing.top != nil {
		x.spareOutgoing()
	}
}

// prefetchSpares starts to load the records that the next message and its answer will need.
func (x *Exchange) prefetchSpares() {
	prefetch.All(x.records.outgoing.top)
	prefetch.All(x.records.incoming.top)
	prefetch.All(x.Out.calls.free.top)
}
