package xio

import (
	"sync"
	"sync/atomic"
	"time"
)

// A deadline wakes whoever waits on signal, who then finds it expired.
type deadline struct {
	signal  chan struct{} // with room for one
	expired atomic.Bool

	mu    sync.Mutex // a leaf
	at    time.Time
	timer *time.Timer
}

func (d *deadline) set(at time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.at = at; d.timer != nil {
		d.timer.Stop()
	}
	d.check()
}

// fire may run for an earlier setting.
func (d *deadline) fire() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.check()
}

func (d *deadline) check() {
	if d.at.IsZero() {
		d.expired.Store(false)
		return
	}
	left := time.Until(d.at)
	switch d.expired.Store(left <= 0); {
	case left <= 0:
		select {
		case d.signal <- struct{}{}:
		default:
		}
	case d.timer == nil:
		d.timer = time.AfterFunc(left, d.fire)
	default:
		d.timer.Reset(left)
	}
}
