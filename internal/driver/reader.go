package driver

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
)

const (
	readSize = 128 << 10
	// worthAWrite is how many small messages take about as long to handle as one write.
	worthAWrite = 24
)

var readBuffers = sync.Pool{New: func() any { return new([readSize]byte) }}

type reader struct {
	reading   atomic.Bool // somebody has the reader's role
	spinLimit time.Duration

	// These belong to the role.
	buffer *[readSize]byte
	turn   core.Turn
	spinner
	readErr error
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
	if data := buffer[:n-landed]; p.spinning && landed == 0 {
		p.inputInHalves(data)
	} else {
		p.link.Input(landed, data, &p.turn)
	}
	return true, n < len(direct)+len(buffer)
}

// inputInHalves writes the answers to the first half of many small messages before it handles
// the second. Otherwise two ends that exchange one batch take turns, and each idles half the time.
func (p *port) inputInHalves(data []byte) {
	if half := len(data) / 2; half >= worthAWrite*wire.SmallestMessage && half < readSize/4 {
		if p.link.Input(0, data[:half], &p.turn); p.turn.Messages >= worthAWrite {
			p.flushIfDirty()
		}
		data = data[half:]
	}
	p.link.Input(0, data, &p.turn)
}

// loop is the progress loop. It starts with the role, and ends when the link fails or the role has gone to another.
func (p *port) loop() {
	p.attend()
	for got, drained := p.read(true); p.readErr == nil; {
		if got && !p.afterInput() {
			return
		}
		if p.flushIfDirty() {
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
