package stream

import (
	"sync/atomic"

	"github.com/goxio/goxio/internal/wire"
)

// maxWindow is the most that one stream has under way. All of it may lie ahead of a call in a
// socket's buffers.
const maxWindow = 4 << 20

// A refused stream is remembered until its opener has answered, which an honest one does at once.
const (
	sessionRefusals = 64      // that a session can always count on
	sharedRefusals  = 1 << 16 // further ones, of all sessions
)

// Memory bounds what the streams of an endpoint hold. Nobody waits for it: a stream that gets
// none is refused, or goes on with its first window.
type Memory struct {
	window   uint64
	standing part // the first windows of streams that peers opened
	growth   part // what windows have grown by
	sending  part // bytes that peers have yet to acknowledge
	refusals part
}

// NewMemory divides total. No window grows beyond window.
func NewMemory(total, window int64) *Memory {
	m := &Memory{window: uint64(max(min(window, maxWindow), wire.StreamWindow))}
	m.standing.limit, m.growth.limit, m.sending.limit = total/2, total/4, total/4
	m.refusals.limit = sharedRefusals
	return m
}

// Bytes returns all that is promised or held.
func (m *Memory) Bytes() int64 {
	return m.standing.used.Load() + m.growth.used.Load() + m.sending.used.Load()
}

type part struct {
	limit int64
	used  atomic.Int64
}

func (p *part) take(n int64) bool {
	if p.used.Add(n) > p.limit {
		p.used.Add(-n)
		return false
	}
	return true
}

func (p *part) add(n int64) { p.used.Add(n) }

func (p *part) left() int64 { return p.limit - p.used.Load() }

// share is the most of a part that one session gets.
func (p *part) share() int64 { return p.limit / 4 }
