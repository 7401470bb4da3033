package engine

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/goxio/goxio/internal/admission"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/mempool"
)

// Limits hold for each exchange of an endpoint.
type Limits struct {
	MaxMessage int64
	MaxHeld    int64 // large replies, and large requests that no throttle counts
	MaxCalls   int   // unanswered, in each direction
	ReplyBytes int64 // that the peer has yet to take
	// Small is the most plain data that is copied into a message's record, and not into a buffer.
	Small int
}

// Shared is what the exchanges of one endpoint have in common.
type Shared struct {
	Limits
	fewReplies int64 // bytes, below which no peer is backed up

	host     core.Host
	memory   *admission.Memory
	waiters  sync.Pool
	tickets  sync.Pool
	headroom headroom

	reading atomic.Int64 // of the coarse clock; zero once it is stale
	expiry  core.Timer
}

// NewShared returns the engine of an endpoint.
func NewShared(host core.Host, pool *mempool.Pool, limits Limits) *Shared {
	s := &Shared{Limits: limits, fewReplies: limits.ReplyBytes / crowdedFactor, host: host, memory: admission.NewMemory(host, pool)}
	s.waiters.New = func() any { return NewWaiter() }
	s.tickets.New = func() any { return NewTicket() }
	s.expiry = host.NewTimer(func() { s.reading.Store(0) })
	s.headroom.timer = host.NewTimer(s.headroom.endPeriod)
	return s
}

// Messages are dated without a clock read for each: one reading serves for a grain. While
// nothing is dated, no timer runs.
const clockGrain = 250 * time.Millisecond

// A Stamp is the end of the grain in which something happened, and so never zero.
type Stamp core.Time

func (s *Shared) stamp() Stamp {
	if reading := s.reading.Load(); reading != 0 {
		return Stamp(reading)
	}
	return s.readClock()
}

func (s *Shared) readClock() Stamp {
	reading := int64(s.host.Now() + clockGrain)
	if s.reading.CompareAndSwap(0, reading) {
		s.expiry.Reset(clockGrain)
	}
	return Stamp(reading)
}

// Age is short by up to a grain. That of the zero Stamp is zero.
func (s Stamp) Age(now core.Time) time.Duration {
	if s == 0 {
		return 0
	}
	return max(0, now-core.Time(s))
}

// Older returns the older of two stamps. The zero Stamp is none.
func (s Stamp) Older(other Stamp) Stamp { return Stamp(core.Earlier(core.Time(s), core.Time(other))) }
