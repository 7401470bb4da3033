// Package backoff spaces out retries.
package backoff

import "time"

// A Backoff doubles its delay from Min up to Max.
type Backoff struct {
	Min, Max time.Duration
	ceiling  time.Duration
}

// Next returns the next delay. The caller's random number spreads it over the upper
// half of its range, so that peers that failed together do not retry together.
func (b *Backoff) Next(random uint64) time.Duration {
	b.ceiling = min(max(2*b.ceiling, b.Min), b.Max)
	half := b.ceiling / 2
	return b.ceiling - time.Duration(random%uint64(half+1))
}

// Reset starts again from Min.
func (b *Backoff) Reset() { b.ceiling = 0 }
