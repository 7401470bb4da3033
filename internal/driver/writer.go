package driver

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/goxio/goxio/internal/core"
)

// The bits of writer.state. Whoever leaves it dirty, and neither writing nor attended,
// must see to another write.
const (
	dirty    uint32 = 1 << iota // the link has output
	writing                     // somebody has the writer's role
	attended                    // the reader is awake, and writes before it sleeps
)

// lastWriteWait bounds the wait for a busy writer when the link closes.
const lastWriteWait = 100 * time.Millisecond

var batches = sync.Pool{New: func() any { return core.NewBatch() }}

type writer struct {
	state      atomic.Uint32
	writerFree chan struct{} // signalled only while closing

	// These belong to the role.
	batch   *core.Batch
	stalled bool // batch is written in part
	broken  bool
}

func (p *port) Notify() {
	if p.state.Load()&dirty == 0 && p.state.Or(dirty) == 0 && !p.rouse() {
		p.host.Go(p.drainLater)
	}
}

func (p *port) Flush() {
	p.flush()
	if p.state.Load()&attended == 0 {
		p.rouse()
	}
}

// flush writes one batch without blocking, and leaves any more to others.
func (p *port) flush() {
	if !p.takeWriter() {
		return
	}
	if more := p.writeBatch(); p.stalled {
		p.host.Go(p.resumeLater)
	} else if p.freeWriter(more) {
		p.host.Go(p.drainLater)
	}
}

func (p *port) flushIfDirty() (flushed bool) {
	if flushed = p.state.Load()&(dirty|writing) == dirty; flushed {
		p.flush()
	}
	return flushed
}

func (p *port) drain() {
	if p.takeWriter() {
		p.resume()
	}
}

// resume has the role, and writes until nothing is left, parking when the handle is full.
func (p *port) resume() {
	for {
		if p.stalled {
			if err := p.handle.WaitWrite(); err != nil {
				p.breakDown(err)
			}
		}
		if p.writeBatch() || p.stalled {
			continue
		}
		if !p.freeWriter(false) || !p.takeWriter() {
			return
		}
	}
}

// takeWriter leaves the port dirty if it fails, so that the present writer goes on.
func (p *port) takeWriter() bool {
	for {
		old := p.state.Load()
		next := old&^dirty | writing
		if old&writing != 0 {
			next = old | dirty
		}
		if p.state.CompareAndSwap(old, next) {
			return old&writing == 0
		}
	}
}

// freeWriter reports whether the caller must see to another write.
func (p *port) freeWriter(more bool) (again bool) {
	if p.batch != nil && (p.state.Load()&attended == 0 || p.broken) {
		batches.Put(p.batch) // an idle link holds no memory
		p.batch = nil
	}
	for {
		old := p.state.Load()
		next := old &^ writing
		if more {
			next |= dirty
		}
		if !p.state.CompareAndSwap(old, next) {
			continue
		}
		if p.closing.Load() {
			select {
			case p.writerFree <- struct{}{}:
			default:
			}
		}
		return next == dirty
	}
}

// writeBatch reports whether the link may have more.
func (p *port) writeBatch() (more bool) {
	if p.broken {
		return false
	}
	if p.batch == nil {
		p.batch = batches.Get().(*core.Batch)
	}
	more = p.stalled || p.link.Output(p.batch)
	for pieces := p.batch.Pending(); len(pieces) > 0; pieces = p.batch.Pending() {
		n, err := p.handle.Write(pieces)
		if err != nil {
			p.breakDown(err)
			return false
		}
		if p.stalled = n == 0; p.stalled {
			p.batch.Keep()
			break
		}
		if p.batch.Advance(n) {
			break
		}
	}
	return more
}

func (p *port) breakDown(err error) {
	p.broken, p.stalled = true, false
	p.batch.Discard()
	p.link.Fail(err)
}

// attend takes over the writes that nobody is in a hurry for.
func (p *port) attend() { p.state.Or(attended) }

// leave hands them back.
func (p *port) leave() {
	if p.state.And(^attended)&(dirty|writing) == dirty {
		p.flush()
	}
}

// trim gives up the batch of a link that is going idle.
func (p *port) trim() {
	if p.state.CompareAndSwap(0, writing) && p.freeWriter(false) {
		p.flush()
	}
}

// writeLast sends the farewells of a closing link, if the handle takes them promptly.
func (p *port) writeLast() {
	timeout := time.NewTimer(lastWriteWait)
	defer timeout.Stop()
	for !p.takeWriter() {
		select {
		case <-p.writerFree:
		case <-timeout.C:
			return
		}
	}
	for p.writeBatch() && !p.stalled {
	}
	if p.batch != nil {
		p.batch.Discard()
	}
	p.broken, p.stalled = true, false
	p.freeWriter(false)
}
