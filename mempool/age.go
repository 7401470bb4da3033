package mempool

import "time"

// A cohort is the buffers that were held when Stats last found the previous one gone.
// While one of them is left, the oldest buffer is at least as old as the cohort.
type cohort struct {
	era   uint32 // buffers handed out since carry this number
	left  int
	since time.Time
}

func (c *cohort) release(b *Buffer) {
	if b.era != c.era {
		c.left--
	}
}

func (c *cohort) age(held int) time.Duration {
	if c.left > 0 {
		return time.Since(c.since)
	}
	*c = cohort{era: c.era + 1, left: held, since: time.Now()}
	return 0
}
