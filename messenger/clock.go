package messenger

import (
	"sync/atomic"
	"time"
)

const clockGrain = 250 * time.Millisecond

// A coarseClock dates queued messages without a clock read for each: one reading serves
// for a grain. While nothing is dated, no timer runs.
type coarseClock struct {
	origin  time.Time
	reading atomic.Int64 // zero once it is stale
}

// A stamp is the end of the grain in which something happened, and so never zero.
type stamp time.Duration

func (c *coarseClock) stamp() stamp {
	if reading := c.reading.Load(); reading != 0 {
		return stamp(reading)
	}
	reading := int64(time.Since(c.origin) + clockGrain)
	if c.reading.CompareAndSwap(0, reading) {
		time.AfterFunc(clockGrain, func() { c.reading.Store(0) })
	}
	return stamp(reading)
}

// age is short by up to a grain. That of the zero stamp is zero.
func (c *coarseClock) age(s stamp) time.Duration {
	if s == 0 {
		return 0
	}
	return max(0, time.Since(c.origin)-time.Duration(s))
}
