package driver

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goxio/goxio/internal/core"
)

const (
	readSize = 128 << 10
	// pollsPerClock is how many empty reads go by between looks at the clock.
	pollsPerClock = 16
	// After each spin that found nothing, twice as many waits go without one, up to this many.
	maxSpinSkips = 512
)

var readBuffers = sync.Pool{New: func() any { return new([readSize]byte) }}

type reader struct {
	reading   atomic.Bool // somebody has the reader's role
	spinLimit time.Duration

	// These belong to the role.
	buffer   *[readSize]byte
	turn     core.Turn
	spinning bool // it counts among the host's spinners
	skips    int  // waits left without a spin
	penalty  int  // what skips will be after the next miss
	readErr  error
}

// read makes one read and hands it to the link. drained says that nothing more had arrived.
func (p *port) read(mayRun bool) (got, drained bool) {
	if p.buffer == nil {
		p.buffer = readBuffers.Get().(*[readSize]byte)
	}
	direct, limit := p.link.Next()
	buffer := p.buffer[:min(limit, readSize)]
	n, err := p.handle.Read(direct, buffer)
	if err != nil {
		p.readErr = err
	}
	if n == 0 {
		return false, true
	}
	p.turn = core.Turn{MayRun: mayRun}
	landed := min(n, len(direct))
	p.link.Input(landed, buffer[:n-landed], &p.turn)
	return true, n < len(direct)+len(buffer)
}

// loop is the progress loop. It starts with the role, and ends when the link fails or the role has gone to another.
func (p *port) loop() {
	p.attend()
	for got, drained := p.read(true); p.readErr == nil; {
		if got && !p.afterInput() {
			return
		}
		if p.state.Load()&(dirty|writing) == dirty {
			p.flush()
			drained = drained && p.state.Load()&(dirty|writing) != dirty
		}
		if drained {
			if got, drained = p.spin(true, nil); got {
				continue
			}
			p.park()
		}
		got, drained = p.read(true)
	}
	p.link.Fail(p.readErr)
	p.rest()
	p.link.Stopped()
	p.host.readers.Done()
}

// afterInput sees to what the last read woke, and reports whether this goroutine is still the loop.
func (p *port) afterInput() bool {
	if work := p.turn.Work; work != nil {
		return p.runHandlers(work)
	}
	if p.turn.Messages > 0 && p.standDown() {
		return false
	}
	if p.turn.Woken > 0 {
		// The callers are queued behind this goroutine. Let them make their next calls, to share one write.
		runtime.Gosched()
	}
	return true
}

// spin reads until something arrives or done has a value, for as long as that is likely to
// beat parking. It fails to when the peer is slow, idle, or waiting for this very core.
func (p *port) spin(mayRun bool, done chan struct{}) (got, drained bool) {
	if p.skips > 0 {
		p.skips--
		return false, true
	}
	if p.spinLimit <= 0 || !p.spinning && !p.startSpinning() {
		return false, true
	}
	var deadline core.Time
	for polls := 1; p.readErr == nil && len(done) == 0; polls++ {
		if got, drained = p.read(mayRun); got {
			p.penalty /= 2
			return true, drained
		}
		if p.state.Load()&(dirty|writing) == dirty {
			p.flush()
			deadline = 0
		}
		if polls%pollsPerClock != 0 {
			continue
		}
		if now := p.host.Now(); deadline == 0 {
			deadline = now + p.spinLimit
		} else if now > deadline {
			p.skips, p.penalty = p.penalty, min(2*p.penalty+1, maxSpinSkips)
			break
		}
	}
	return false, true
}

func (p *port) startSpinning() bool {
	if p.spinning = p.host.spinners.Add(1) <= p.host.maxSpinners; !p.spinning {
		p.host.spinners.Add(-1)
	}
	return p.spinning
}

func (p *port) stopSpinning() {
	if p.spinning {
		p.spinning = false
		p.host.spinners.Add(-1)
	}
}

func (p *port) park() {
	if p.rest(); p.readErr == nil {
		p.readErr = p.handle.WaitRead()
	}
	p.attend()
}

// rest gives up all that an idle link should not hold.
func (p *port) rest() {
	p.stopSpinning()
	p.leave()
	p.trim()
	if p.buffer != nil {
		readBuffers.Put(p.buffer)
		p.buffer = nil
	}
}
