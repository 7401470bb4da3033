package engine

import (
	"sync"
	"time"

	"github.com/goxio/goxio/internal/core"
)

// Views are garbage once they are used, and so is the context of a call that has a timeout. A process
// with a small heap would collect a flood of them every few milliseconds, at the cost of up to half its speed.
// So for as long as one lasts, an endpoint holds a block that it never touches, and that makes collections rarer.
const (
	headroomBytes = 16 << 20
	floodPeriod   = 100 * time.Millisecond
	floodBytes    = 4 << 20 // in one period
	timeoutBytes  = 272     // what context.WithTimeout allocates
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

func (o *Outbox) countTimeout() {
	if o.timeouts++; o.timeouts == 0 {
		o.x.shared.headroom.addGarbage(256 * timeoutBytes)
	}
}
