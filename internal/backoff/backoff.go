// Package backoff spaces out retries.
package backoff

import (
	"math"
	"time"
)

// A Backoff doubles its delay from Min up to Max.
type Backoff struct {
	Min, Max time.Duration
	ceiling  time.Duration
}

// Next returns the next delay. The caller's random number spreads it over the upper
// half of its range, so that peers that failed together do not retry together.
func (b *Backoff) Next(random uint64) time.Duration {
	doubled := b.ceiling + min(b.ceiling, math.MaxInt64-b.ceiling)
	b.ceiling = max(min(max(doubled, b.Min), b.Max), 0)
	half := b.ceiling / 2
	return b.ceiling - time.Duration(random%uint64(half+1))
}

// AfterLink returns the pause before the next dial, once a link has ended. One that carried a
// message, or lasted, is replaced at once. A peer that drops every link at once, or at the
// same message, meets the back-off.
func (b *Backoff) AfterLink(progressed bool, lasted time.Duration, random uint64) time.Duration {
	if progressed || lasted > b.Max {
		b.Reset()
		return 0
	}
	return b.Next(random)
}

// Reset starts again from Min.
func (b *Backoff) Reset() { b.ceiling = 0 }
