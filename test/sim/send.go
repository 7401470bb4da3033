package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/test/sim/virtual"
)

// Every endpoint takes messages of usualSize, and some take maxSize.
const (
	usualSize = 5000
	maxSize   = 6000
)

// noise is where all content comes from.
var noise = func() []byte {
	p := make([]byte, 64<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p) // it never fails
	return p
}()

type content struct {
	header []byte
	data   [][]byte
	size   int
}

// A message is the truth about one request.
type message struct {
	from *end
	seq  uint64
	kind wire.Type
	content
	ctx context.Context

	started  bool
	finished bool
	holds    int      // references of the handler's
	reply    *content // nil if the handler failed it

	concluded bool
	err       error
}

func (m *message) String() string { return fmt.Sprintf("%v %d of %v", m.kind, m.seq, m.from) }

func (w *world) newContent(limit int) (c content) {
	some := func(n int) []byte { return noise[w.Rand.IntN(len(noise)-n):][:n] }
	c.header = some(pick(w, 0, 8, 8, 150))
	c.size = w.Rand.IntN(pick(w, 1, 40, 40, 40, 300, 300, 1200, limit))
	left := c.size
	for n := pick(w, 1, 1, 1, 2, 5); n > 0 && (c.size > 0 || w.OneIn(2)); n-- {
		size := left
		if n > 1 {
			size = pick(w, 0, min(left, 10), w.Rand.IntN(left+1), left)
		}
		c.data, left = append(c.data, some(size)), left-size
	}
	return c
}

// lend passes a copy of c to use, and afterwards spoils all of it that use has not retained.
func (w *world) lend(c *content, use func(header []byte, data []mempool.Segment)) {
	header, data := bytes.Clone(c.header), make([]mempool.Segment, len(c.data))
	for i, p := range c.data {
		if data[i].Bytes = bytes.Clone(p); !w.OneIn(3) {
			data[i].Buffer = w.newBuffer(data[i].Bytes, nil)
		}
	}
	use(header, data)
	poison(header)
	for _, segment := range data {
		if segment.Buffer != nil {
			segment.Buffer.Release()
		} else {
			poison(segment.Bytes)
		}
	}
}

func (c *content) matches(in *core.Incoming) bool {
	if !bytes.Equal(c.header, in.Header) || len(c.data) != len(in.Data) {
		return false
	}
	for i, p := range c.data {
		if !bytes.Equal(p, in.Data[i].Bytes) || in.Checked && in.Sums[i] != wire.Checksum(0, p) {
			return false
		}
	}
	return true
}

func (w *world) burst() {
	if e := w.someEnd(); e != nil {
		e.send(1 + w.Rand.IntN(12))
		if peer := e.peer(); peer != nil && w.OneIn(2) {
			if peer.send(1 + w.Rand.IntN(12)); w.OneIn(4) {
				e.expose(peer)
			}
		}
	}
}

// send submits n more messages, as room allows. Some in a row share a context that ends early.
func (e *end) send(n int) {
	w := e.w
	ctx := context.Background()
	for e.backlog += n; e.backlog > 0 && !e.blocked; {
		if w.OneIn(3) {
			if ctx = context.Background(); w.healedAt == 0 && w.OneIn(4) {
				ctx = w.NewContext(w.UpTo(pick(w, 2*w.latency, 10*w.latency, 50*time.Millisecond)), w.OneIn(3))
			}
		}
		e.backlog--
		kind := pick(w, wire.TypeSend, wire.TypeSend, wire.TypeReceipt, wire.TypeCall, wire.TypeCall)
		if err := e.submit(ctx, kind); errors.Is(err, core.ErrFull) {
			e.backlog++
			e.awaitRoom(kind)
		}
		if w.OneIn(12) {
			e.flush()
		}
	}
	e.checkBounds()
}

func (e *end) awaitRoom(kind wire.Type) {
	room := e.s.Room(kind)
	e.w.require(room != nil, "%v is full and has room", e)
	e.w.Counts["waits for room"]++
	e.blocked = true
	e.w.When(func() bool { return isClosed(room) }, func() {
		e.blocked = false
		e.send(0)
	})
}

func (e *end) submit(ctx context.Context, kind wire.Type) (err error) {
	w := e.w
	m := &message{from: e, seq: uint64(len(e.sent) + 1), kind: kind, ctx: context.Background()}
	m.content = w.newContent(pick(w, usualSize, usualSize, usualSize, maxSize))
	op := core.Op{Type: kind}
	var waiter *core.Waiter
	if kind != wire.TypeSend {
		if m.ctx, op.Callback = ctx, m; kind == wire.TypeCall && w.OneIn(3) {
			waiter = &core.Waiter{Done: make(chan struct{}, 1)}
			op.Blocking, op.Callback = true, waiter
		}
	}
	// The message may be handled before Submit returns. One that is refused lets nothing else run.
	e.sent = append(e.sent, m)
	w.lend(&m.content, func(header []byte, data []mempool.Segment) { err = e.s.Submit(m.ctx, header, data, op) })
	if err != nil {
		e.sent = e.sent[:m.seq-1]
		w.require(errors.Is(err, core.ErrNotSent), "%v is refused with %q", m, err)
		return err
	}
	if waiter != nil {
		if waiter.Port != nil {
			waiter.Port.Await(waiter.Done)
		}
		e.wait(m.ctx, waiter, func() {
			if e.conclude(m, waiter.Reply, waiter.Err); waiter.Reply != nil {
				e.releaseLater(m, waiter.Reply)
			}
		})
	}
	return nil
}

// wait is a blocked caller.
func (e *end) wait(ctx context.Context, waiter *core.Waiter, then func()) {
	if ctx, ok := ctx.(*virtual.Context); ok {
		ctx.OnEnd(func() { e.w.Go(func() { e.s.Cancel(waiter, ctx.Err()) }) })
	}
	e.w.When(func() bool { return len(waiter.Done) > 0 }, then)
}

func (e *end) flush() {
	w, ctx := e.w, context.Background()
	if w.healedAt == 0 && w.OneIn(4) {
		ctx = w.NewContext(w.UpTo(10*w.latency), false)
	}
	waiter, covered := &core.Waiter{Done: make(chan struct{}, 1)}, e.sent
	e.flushes++
	e.s.Flush(waiter)
	e.wait(ctx, waiter, func() {
		if e.flushes--; waiter.Err != nil {
			e.checkFailure(ctx, "a flush", waiter.Err)
			return
		}
		w.Counts["flushes"]++
		for _, m := range covered {
			w.require(m.finished || m.mayBeAbandoned(), "a flush succeeds before %v is handled", m)
		}
	})
}

func (e *end) Complete(callback any, reply *core.Incoming, err error) {
	m, isRequest := callback.(*message)
	if !isRequest {
		callback.(func(error))(err)
		return
	}
	if e.w.OneIn(10) {
		e.w.pause(2 * e.w.latency)
	}
	if e.conclude(m, reply, err); reply != nil && e.w.OneIn(4) {
		reply.Retain()
		e.releaseLater(m, reply)
	}
}

func (e *end) releaseLater(m *message, reply *core.Incoming) {
	e.w.After(e.w.UpTo(5*e.w.latency), func() {
		e.w.require(m.reply.matches(reply), "the reply to %v changed while it was held", m)
		reply.Release()
	})
}
