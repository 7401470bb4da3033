package sim

import (
	"context"
	"errors"
	"io"
	"math"
	"sync"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
)

var (
	errCut  = errors.New("connection reset")
	batches = sync.Pool{New: func() any { return core.NewBatch() }}
)

// A port is one end of a link: both the driver and the handle.
type port struct {
	w    *world
	ep   *endpoint
	peer *port
	link core.Link
	info transport.Info

	in       pipe // what the peer has written
	buffer   []byte
	turn     core.Turn
	batch    *core.Batch // written in part
	flushes  int         // promised and not yet made
	writeDue bool
	readDue  bool
	reading  bool
	closing  bool
	closed   bool
	striped  bool // the link carries stripes

	placer *placer
	lender *lender
}

// A pipe is one direction of a link. It keeps every byte, so that offsets never change.
type pipe struct {
	data         []byte
	read         int
	capacity     int
	nextFrame    int
	placed       []placedWrite
	cutAt        int // no byte from here on arrives
	flipAt       int
	stalledUntil core.Time
	ended        bool // the writer has closed
}

func (w *world) newLink(dialler, server *endpoint, addr transport.Address) (near, far *port) {
	own := transport.Address{Scheme: addr.Scheme, Host: dialler.name, Path: dialler.name, Port: uint16(1000 + len(w.ports))}
	near, far = w.newPort(dialler, own, addr), w.newPort(server, addr, own)
	near.peer, far.peer = far, near
	return near, far
}

func (w *world) newPort(ep *endpoint, local, remote transport.Address) *port {
	p := &port{w: w, ep: ep, info: transport.Info{Local: local, Remote: remote, Intact: local.Scheme == transport.SHM}}
	p.in = pipe{capacity: pick(w, 500, 4000, 1<<20), nextFrame: len(wire.Magic), cutAt: math.MaxInt, flipAt: -1}
	p.buffer = make([]byte, pick(w, 300, 2000, 2000))
	switch local.Scheme {
	case transport.RDMA:
		p.placer = &placer{port: p}
	case transport.SHM:
		p.lender = &lender{port: p, room: pick(w, 1, 4, 100), trusted: !w.OneIn(3), loans: map[uint32][]byte{}}
	}
	w.ports = append(w.ports, p)
	return p
}

func (p *port) start(link core.Link) {
	p.link = link
	link.Start(p)
	p.readSoon()
}

func (p *port) Info() transport.Info { return p.info }

func (p *port) Placer() transport.Placer {
	if p.placer == nil {
		return nil
	}
	return p.placer
}

func (p *port) Lender() transport.Lender {
	if p.lender == nil {
		return nil
	}
	return p.lender
}

func (p *port) Notify() {
	if !p.writeDue {
		p.writeDue = true
		p.w.Go(func() {
			p.writeDue = false
			p.write()
		})
	}
}

// Flush is called with no lock held, so anything can happen first.
func (p *port) Flush() {
	if p.w.OneIn(8) {
		p.flushes++
		p.w.pause(2 * p.w.latency)
		p.flushes--
	}
	p.write()
}

func (p *port) Await(context.Context, chan struct{}) { p.Flush() }
func (p *port) Activity() uint32                     { return p.turn.Activity() }
func (p *port) Resume()                              { p.w.require(false, "a nexus has paused its link") }

func (p *port) write() {
	if p.closed {
		return
	}
	more := p.batch != nil || p.fillBatch()
	for pieces := p.batch.Pending(); len(pieces) > 0; pieces = p.batch.Pending() {
		n := p.peer.take(pieces[0])
		if n == 0 {
			p.batch.Keep()
			return // the peer's next read notifies us
		}
		if p.batch.Advance(n) {
			break
		}
	}
	if p.dropBatch(); more {
		p.Notify()
	}
}

// fillBatch often offers a batch that is nearly full, since these messages would never fill one.
func (p *port) fillBatch() (more bool) {
	b := batches.Get().(*core.Batch)
	p.batch = b
	padding := pick(p.w, 0, 0, core.BatchBytes-1, core.BatchBytes-1000)
	b.Frames = b.Frames[:padding]
	more = p.link.Output(b)
	b.Pending()
	b.Advance(padding)
	return more
}

func (p *port) dropBatch() {
	if p.batch != nil {
		p.batch.Discard()
		batches.Put(p.batch)
		p.batch = nil
	}
}

// take accepts some of a piece that the peer writes.
func (p *port) take(piece transport.Piece) int {
	w, in := p.w, &p.in
	n := min(len(piece.Bytes), in.capacity-(len(in.data)-in.read))
	if n == 0 {
		return 0
	}
	if w.OneIn(8) {
		n = 1 + w.Rand.IntN(n)
	}
	if n < len(piece.Bytes) {
		w.Counts["partial writes"]++
	}
	if w.record(piece.Bytes[:n]); piece.Placed {
		p.placer.arrive(piece.Target, piece.Bytes[:n])
		return n
	}
	in.data = append(in.data, piece.Bytes[:n]...)
	for in.nextFrame+wire.PrefixSize <= len(in.data) {
		f := wire.Frame(in.data[in.nextFrame:])
		p.inspect(f)
		in.nextFrame += f.Size()
	}
	p.readSoon()
	return n
}

func (p *port) readSoon() {
	if p.readDue || p.link == nil {
		return
	}
	p.readDue = true
	p.w.After(p.w.UpTo(p.w.latency)+max(p.in.stalledUntil-p.w.Now(), 0), func() {
		if p.readDue = false; !p.reading && !p.closed {
			p.read()
		}
	})
}

func (p *port) read() {
	w, in := p.w, &p.in
	p.requireNoOutput()
	n := min(len(in.data), in.cutAt) - in.read
	switch {
	case w.Now() < in.stalledUntil:
		p.readSoon()
		return
	case n > 0:
	case in.read >= in.cutAt:
		p.cut()
		return
	case in.ended:
		p.link.Fail(io.EOF)
		return
	default:
		return
	}
	direct, limit := p.link.Next()
	if n = min(n, len(direct)+min(limit, len(p.buffer))); w.OneIn(8) {
		n = 1 + w.Rand.IntN(n)
	}
	arrived := in.data[in.read:][:n]
	if at := in.flipAt - in.read; at >= 0 && at < n && in.flipAt < in.nextFrame && w.healedAt == 0 {
		arrived[at] ^= 1 << w.Rand.IntN(8)
		w.fault("corruption")
	}
	if in.read += n; p.placer != nil {
		p.placer.land(in.read)
	}
	landed := copy(direct, arrived)
	data := p.buffer[:copy(p.buffer, arrived[landed:])]
	if p.peer.batch != nil {
		p.peer.Notify()
	}

	turn := &p.turn
	turn.Begin(!w.OneIn(6))
	p.reading = true
	turn.Feed(p.link, landed, data)
	p.reading = false
	poison(data)
	if p.closed {
		p.link.Stopped()
	} else if in.read < len(in.data) || in.read >= in.cutAt || in.ended {
		p.readSoon()
	}
	if turn.Work != nil {
		w.work(turn.Work, turn.MayRun && w.OneIn(2))
	}
}

// work runs handlers in either of the driver's ways: on a worker, or here under a watchdog.
func (w *world) work(work core.Worker, here bool) {
	if !here {
		w.Go(func() { w.Spawn(work.Job()) })
		return
	}
	watchdog := w.NewTimer(func() { w.Spawn(work.Job()) })
	watchdog.Reset(time.Millisecond)
	w.Spawn(func() {
		work.Work(true)
		watchdog.Stop()
	})
}

// requireNoOutput finds a lost wake-up, which the next keepalive would otherwise hide.
func (p *port) requireNoOutput() {
	if !p.writeDue && p.flushes == 0 && p.batch == nil && !p.closing {
		var b core.Batch
		p.link.Output(&b)
		p.w.require(len(b.Frames) == 0, "the link of %s has output, and nobody told its port", p.ep.name)
	}
}

func (p *port) Close() {
	if p.closing {
		return
	}
	p.closing = true
	p.w.Go(func() {
		p.write()
		p.dropBatch()
		p.closed, p.peer.in.ended = true, true
		p.peer.readSoon()
		if p.placer != nil {
			p.placer.close()
		}
		if !p.reading {
			p.link.Stopped()
		}
	})
}

// cut loses all that is on its way. Each end is told soon, or left to its keepalive.
func (p *port) cut() {
	w := p.w
	for _, side := range [...]*port{p, p.peer} {
		if side.in.cutAt < 0 {
			continue
		}
		if side.in.cutAt = -1; !w.OneIn(10) {
			w.After(w.UpTo(4*w.latency), func() {
				if side.link != nil {
					side.link.Fail(errCut)
				}
			})
		}
	}
}

func (p *port) working() bool { return p.link != nil && !p.closing && p.in.cutAt == math.MaxInt }
