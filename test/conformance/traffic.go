package conformance

import (
	"bytes"
	"encoding/binary"
	"sync"

	"github.com/goxio/goxio/internal/transport/transporttest"
	"github.com/goxio/goxio/xio"
)

const (
	small = 16 << 10  // the most data that travels without a grant
	chunk = 256 << 10 // the most of one message in one frame
	large = chunk + chunk/4

	maxStamped = 4 << 20
	offsets    = 4093
)

var noise = sync.OnceValue(func() []byte { return transporttest.Noise(maxStamped + offsets) })

// mixedSizes has every way of travelling: copied, by reference, granted, and in several chunks.
var mixedSizes = []int{0, 64, 700, 9, small + 1, 4096, 100, 1, small, 33, large, 2000, 17}

// stamped returns a message whose header says what its data must be.
func stamped(id, size int) xio.Message {
	header := binary.LittleEndian.AppendUint64(nil, uint64(id)<<32|uint64(size))
	return xio.Message{Header: header, Data: xio.Plain(noise()[id%offsets:][:size])}
}

// verify returns the id of a stamped message.
func (r *rig) verify(m xio.Message) (id int) {
	r.Helper()
	if len(m.Header) != 8 {
		r.Errorf("a header of %d bytes", len(m.Header))
		return -1
	}
	stamp := binary.LittleEndian.Uint64(m.Header)
	id, size := int(stamp>>32), int(uint32(stamp))
	if size > maxStamped || !bytes.Equal(m.Bytes(), noise()[id%offsets:][:size]) {
		r.Errorf("message %d, of %d bytes, arrived damaged, with %d", id, size, m.Len())
	}
	return id
}

func echo(request *xio.Request) {
	if request.IsCall() {
		_ = request.Reply(request.Message) // the caller notices a failure
	}
}

// roundTrip demands that an echo of size bytes works.
func (r *rig) roundTrip(s *xio.Session, size int) {
	r.Helper()
	reply, err := s.Call(r.ctx, stamped(size, size))
	if err != nil {
		r.Errorf("a call of %d bytes: %v", size, err)
		return
	}
	equal(r, "the reply's id", r.verify(reply.Message), size)
	reply.Release()
}

// call starts a call, and returns its outcome.
func (r *rig) call(s *xio.Session, m xio.Message) <-chan error {
	r.Helper()
	outcome := make(chan error, 1)
	r.must(s.Start(r.ctx, m, xio.Op{OnReply: func(_ *xio.Reply, err error) { outcome <- err }}))
	return outcome
}

// A ledger echoes the stamped messages of one session, and demands each once, in order from 0.
type ledger struct {
	r    *rig
	mu   sync.Mutex
	next int
}

// handler is inline, as other handlers start calls in order but may run them in any.
func (l *ledger) handler() xio.Handler { return xio.Handler{Message: l.handle, Inline: true} }

func (l *ledger) handle(request *xio.Request) {
	id := l.r.verify(request.Message)
	l.mu.Lock()
	equal(l.r, "the next message", id, l.next)
	l.next = id + 1
	l.mu.Unlock()
	echo(request)
}

func (l *ledger) handled() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.next
}

// traffic sends ids [from, to) as calls, receipts and plain messages in turn, calls between
// before each, and waits until all have been handled.
func (r *rig) traffic(s *xio.Session, from, to int, between func(id int)) error {
	var pending sync.WaitGroup
	defer pending.Wait()
	for id := from; id < to; id++ {
		if between != nil {
			between(id)
		}
		done := func(err error) {
			if err != nil {
				r.Errorf("message %d: %v", id, err)
			}
			pending.Done()
		}
		var op xio.Op
		switch id % 3 {
		case 0:
			op.OnReply = func(reply *xio.Reply, err error) {
				if err == nil {
					equal(r, "the reply's id", r.verify(reply.Message), id)
				}
				done(err)
			}
		case 1:
			op.OnReceipt = done
		}
		pending.Add(1)
		err := s.Start(r.ctx, stamped(id, mixedSizes[id%len(mixedSizes)]), op)
		if err != nil || id%3 == 2 {
			pending.Done()
		}
		if err != nil {
			return err
		}
	}
	return s.Flush(r.ctx)
}

// A keeper retains every request, for the scenario to finish.
type keeper chan *xio.Request

func newKeeper() keeper { return make(keeper, 1<<14) }

func (k keeper) handle(request *xio.Request) {
	request.Retain()
	k <- request
}

// answer echoes and releases the next request.
func (k keeper) answer(r *rig) {
	r.Helper()
	request := receive(r, k)
	echo(request)
	request.Release()
}

// events records a session's events.
type events chan xio.Event

func newEvents() events { return make(events, 1<<12) }

func (e events) record(event xio.Event) { e <- event }

// await skips to the next event of a kind.
func (e events) await(r *rig, kind xio.EventKind) xio.Event {
	r.Helper()
	for {
		if event := receive(r, e); event.Kind == kind {
			return event
		} else if event.Kind >= xio.EventClosed {
			r.Fatalf("waiting for event %q, got %q: %v", kind, event.Kind, event.Err)
		}
	}
}
