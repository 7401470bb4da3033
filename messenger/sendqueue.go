package messenger

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/backoff"
	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger/internal/wire"
)

// This file holds the messages that the wire has no room for yet, by priority. While there
// are any, one goroutine pumps them, and new messages queue behind. Conn.mu guards it all.

// A lane is a share of the send queue's room, so that a backlog of ordinary messages makes
// neither urgent ones nor replies wait to get in.
type lane uint8

const (
	laneOrdinary lane = iota
	laneUrgent
	laneReply
	lanes
)

const (
	laneBytes = 64 << 20
	// Replies cannot wait, so they get far more room before they fail.
	replyLaneFactor = 16
	// An entry keeps a copy buffer up to this size for its next use.
	keptCopySize = 64 << 10
	// The pause between offers to a wire that is writable and yet refuses.
	minReoffer, maxReoffer = 100 * time.Microsecond, 20 * time.Millisecond
)

func laneOf(msg *Message) lane {
	if msg.Priority >= PriorityHigh {
		return laneUrgent
	}
	return laneOrdinary
}

func newLanes(messages int) [lanes]*budget.Budget {
	n := int64(messages)
	return [...]*budget.Budget{
		laneOrdinary: budget.New(n, laneBytes),
		laneUrgent:   budget.New(n, laneBytes),
		laneReply:    budget.New(replyLaneFactor*n, replyLaneFactor*laneBytes),
	}
}

// An entry is a queued message, with its own copy of every plain slice.
type entry struct {
	rank
	ctx     context.Context
	msg     Message
	pending *pending
	room    *budget.Budget
	size    int64
	since   stamp

	copies   []byte
	segments []mempool.Segment
}

var entries = sync.Pool{New: func() any { return new(entry) }}

func (e *entry) fill(msg *Message) {
	plain := len(msg.Front) + len(msg.Middle)
	for _, s := range msg.Data {
		if s.Buffer == nil {
			plain += len(s.Bytes)
		}
	}
	e.copies = slices.Grow(e.copies, plain)
	e.msg = *msg
	e.msg.Front, e.msg.Middle = e.keep(msg.Front), e.keep(msg.Middle)
	for _, s := range msg.Data {
		if s.Buffer == nil {
			s.Bytes = e.keep(s.Bytes)
		} else {
			s.Buffer.Retain()
		}
		e.segments = append(e.segments, s)
	}
	e.msg.Data = slices.Clip(e.segments)
}

func (e *entry) keep(p []byte) []byte {
	start := len(e.copies)
	e.copies = append(e.copies, p...)
	return slices.Clip(e.copies[start:])
}

func (e *entry) free() {
	for _, s := range e.segments {
		if s.Buffer != nil {
			s.Buffer.Release()
		}
	}
	e.room.Release(e.size)
	clear(e.segments)
	if cap(e.copies) > keptCopySize {
		e.copies = nil
	}
	*e = entry{copies: e.copies[:0], segments: e.segments[:0]}
	entries.Put(e)
}

// enqueue waits for room and queues msg. When the connection ends, emptying the queue
// makes room, so each waiting sender wakes, fails and passes the room on.
func (c *Conn) enqueue(ctx context.Context, msg *Message, op Op, lane lane) error {
	payload := msg.payload()
	room, size := c.room[lane], int64(payload.Len())
	// The wire checks the peer's limit, and what Encode makes, when it takes the message.
	if limit := c.messenger.shared.MaxMessageSize; size > limit && msg.Encode == nil {
		return wire.NotSent(wire.TooLarge(size, limit))
	}
	if op.NoWait {
		if !room.TryAcquire(size) {
			return errQueueFull
		}
	} else if room.Acquire(ctx, size) != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		return wire.NotSent(c.explain(core.ContextError(ctx)))
	}
	e := entries.Get().(*entry)
	e.ctx, e.room, e.size, e.since = ctx, room, size, c.messenger.clock.stamp()
	e.fill(msg)

	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.refusal(lane)
	if err == nil {
		e.pending, err = c.track(ctx, msg.Tid, op)
	}
	if err != nil {
		e.free()
		return wire.NotSent(err)
	}
	if p := e.pending; p != nil {
		p.entry, e.msg.Tid = e, p.tid
	}
	c.queue.add(e, msg.priority())
	c.backlog++
	if c.log.On() {
		c.traceMessage("msg queued", &e.msg, zap.Bool("up", c.up), zap.Int("queued", c.backlog))
	}
	if !c.pumping {
		c.pumping = true
		c.messenger.background.Go(c.pump)
	}
	return nil
}

func (c *Conn) pump() {
	full, pause := false, backoff.Backoff{Min: minReoffer, Max: maxReoffer}
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.queue.Len() > 0 {
		waited := full
		if full || !c.up {
			c.mu.Unlock()
			if c.session.Writable(c.ctx) != nil {
				<-c.ctx.Done() // the session has ended, and the queue is emptied before this
			}
			c.mu.Lock()
		}
		if c.up && c.queue.Len() > 0 {
			full = c.forward(c.queue.take())
		}
		if !full {
			pause.Reset()
		} else if waited { // Writable cannot see every shortage, such as the pool's
			c.mu.Unlock()
			time.Sleep(pause.Next(rand.Uint64()))
			c.mu.Lock()
		}
	}
	c.pumping = false
}

// forward offers e to the wire, without holding mu, and reports whether that had no room.
func (c *Conn) forward(e *entry) (full bool) {
	p, call, resets := e.pending, false, c.resets
	if p != nil {
		p.entry, p.lent, call = nil, true, p.op.OnReply != nil
	}
	c.offered = e.since
	c.mu.Unlock()
	err := c.offer(e.ctx, &e.msg, p, call)
	c.mu.Lock()
	c.offered = 0
	if err == nil {
		c.dequeued(e)
		return false
	}
	if p != nil {
		p.lent = false
	}
	if full = wire.IsFull(err); full {
		switch {
		case c.err != nil:
			err = c.err
		case c.policy.ResetCheck && c.resets != resets:
			err = c.lastReset
		case p == nil:
			c.queue.restore(e)
			return true
		case !p.settled:
			p.entry = e
			c.queue.restore(e)
			return true
		}
	} else if c.rejections++; p == nil && trace.Worth(c.rejections) {
		c.log.Warn("queued msg dropped", zap.Uint16("type", e.msg.Type), zap.Uint64("count", c.rejections), zap.Error(err))
	}
	v := c.reject(e, err)
	c.mu.Unlock()
	v.report()
	c.mu.Lock()
	return full
}

// reject ends e, which is out of the queue, as not sent.
func (c *Conn) reject(e *entry, cause error) verdict {
	v := verdict{err: wire.NotSent(cause)}
	if e.pending != nil {
		v.op = c.settle(e.pending)
	} else if c.lost == nil {
		c.lost = v.err
	}
	c.dequeued(e)
	return v
}

func (c *Conn) rejectAll(cause error) (verdicts []verdict) {
	for c.queue.Len() > 0 {
		verdicts = append(verdicts, c.reject(c.queue.take(), cause))
	}
	return verdicts
}

// oldestQueued returns zero if there is no backlog.
func (c *Conn) oldestQueued() stamp {
	oldest := c.offered
	for _, e := range c.queue.items {
		if oldest == 0 || e.since < oldest {
			oldest = e.since
		}
	}
	return oldest
}

// A flusher waits for the entries that arrived before it.
type flusher struct {
	arrival uint64
	left    int
}

func (c *Conn) dequeued(e *entry) {
	if c.backlog--; c.backlog == 0 {
		c.noteProgress()
	}
	for _, f := range c.flushers {
		if e.arrival <= f.arrival {
			if f.left--; f.left == 0 {
				c.noteProgress()
			}
		}
	}
	e.free()
}

// Flush waits until the peer has handled every message sent before it; on msgr2, see
// Op.OnReceipt. It fails if a message without a callback was lost since the last Flush.
func (c *Conn) Flush(ctx context.Context) error {
	c.mu.Lock()
	f := &flusher{arrival: c.queue.arrivals, left: c.backlog}
	c.flushers = append(c.flushers, f)
	err := c.await(ctx, func() bool { return f.left == 0 })
	c.flushers = slices.DeleteFunc(c.flushers, func(g *flusher) bool { return g == f })
	c.mu.Unlock()
	if err == nil {
		err = c.session.Flush(ctx)
	}
	if err != nil {
		return wire.Unknown(err) // the weaker claim stands for both
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err = c.lost; c.err == nil {
		c.lost = nil
	}
	return err
}
