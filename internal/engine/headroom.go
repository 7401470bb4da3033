package engine

import (
	"sync"
	"time"

	"github.com/goxio/goxio/internal/core"
)

// Views are garbage once they are used. At millions a second, a process with a small heap would
// collect it every few milliseconds, at the cost of half its speed. So for as long as such a flood
// lasts, an endpoint holds a block that it never touches, and that makes collections rarer.
const (
	headroomBytes = 16 << 20
	floodPeriod   = 100 * time.Millisecond
	floodBytes    = 4 << 20 // in one period
)

type headroom struct {
	mu      sync.Mutex
	timer   core.Timer
	garbage int // in this period
	block   *[headroomBytes]byte
	armed   bool
}

func (h *headroom) addGarbage(bytes int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.garbage += bytes; h.garbage >= floodBytes && h.block == nil {
		h.block = new([headroomBytes]byte)
	}
	if !h.armed {
		h.armed = true
		h.timer.Reset(floodPeriod)
	}
}

func (h *headroom) endPeriod() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.garbage < floodBytes/2 {
		h.block = nil
	}
	if h.garbage, h.armed = 0, h.block != nil; h.armed {
		h.timer.Reset(floodPeriod)
	}
}
