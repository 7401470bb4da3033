package driver

import (
	"net"
	"runtime"
	"slices"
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

	resumed chan struct{} // with room for one

	// These belong to the role.
	buffer *[readSize]byte
	turn   core.Turn
	half   []byte // of the last read, still to be fed
	spinner
	readErr error
}

func (p *port) Activity() uint32 { return p.turn.Activity() }

func (p *port) Resume() {
	select {
	case p.resumed <- struct{}{}:
	default:
	}
}

// read makes one read and hands it to the link. drained says that nothing more had arrived.
func (p *port) read(mayRun bool) (got, drained bool) {
	if p.turn.Paused {
		return false, true
	}
	if p.half != nil {
		p.turn.Begin(mayRun)
		p.feedHalf()
		return true, false
	}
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
	p.turn.Begin(mayRun)
	landed := min(n, len(direct))
	data := buffer[:n-landed]
	// The first half of many small messages is a turn of its own, whose handlers and callers run, and whose
	// output is written, before the second. Otherwise two ends that exchange one batch each idle half the time.
	if half := len(data) / 2; p.spinLimit > 0 && landed == 0 && half >= worthAWrite*wire.SmallestMessage && half < readSize/4 {
		data, p.half = data[:half], data[half:]
	}
	if p.turn.Feed(p.link, landed, data); p.turn.Messages < worthAWrite || !mayRun || err != nil {
		p.feedHalf()
	}
	return true, n < len(direct)+len(buffer)
}

func (p *port) feedHalf() {
	if data := p.half; data != nil && !p.turn.Paused {
		p.half = nil
		p.turn.Feed(p.link, 0, data)
	}
}

// loop is the progress loop. It starts with the role, and ends when the link fails or the role has gone to another.
func (p *port) loop() { p.loopFrom(false) }

// loopFrom can take over from a loop whose goroutine was ended by inline code.
func (p *port) loopFrom(interrupted bool) {
	holdsRole := true
	defer func() {
		if holdsRole {
			go p.loopFrom(true)
		}
	}()
	if p.attend(); interrupted {
		p.turn.Finish(p.link)
		p.feedHalf()
	}
	for got, drained := interrupted, false; p.readErr == nil; {
		if holdsRole = false; got && !p.afterInput() { // which frees the role before it runs a handler
			return
		}
		if holdsRole = true; p.flushIfDirty() {
			drained = drained && p.state.Load()&(dirty|writing) != dirty
		}
		if p.turn.Paused {
			got, drained = p.pause(), false
			continue
		}
		if drained && p.half == nil { // another loop may have left one, while this one ran a handler
			if got, drained = p.spin(nil); got {
				continue
			}
			p.park()
		}
		got, drained = p.read(true)
	}
	holdsRole = false
	p.link.Fail(p.readErr)
	p.rest()
	p.link.Stopped()
	p.host.readers.Done()
}

// pause reads nothing until the link resumes, and then gives it what it left.
func (p *port) pause() (resumed bool) {
	unread := slices.Concat(p.turn.Unread(), p.half)
	p.half = nil
	p.rest()
	<-p.resumed
	if p.attend(); p.closing.Load() {
		p.readErr = net.ErrClosed
		return false
	}
	p.turn.Begin(true)
	p.turn.Feed(p.link, 0, unread)
	return true
}

// afterInput sees to what the last read woke, and reports whether this goroutine is still the loop.
func (p *port) afterInput() bool {
	if work := p.turn.Work; work != nil {
		return p.runHandlers(work)
	}
	if p.turn.Messages > 0 && p.standDown() {
		return false
	}
	// The callers are queued behind this goroutine. Let them make their next calls, to share one
	// write. After a mere yield, an idle core would take the loop up while most of a crowd still waits.
	if p.turn.Callers > 1 {
		p.turn.Waking.Wait()
	} else if p.turn.Woken > 0 {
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
