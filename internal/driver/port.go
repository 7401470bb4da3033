package driver

import (
	"sync/atomic"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/transport"
)

// A port moves bytes between a handle and its link. It has two roles, reader and
// writer, which belong to no goroutine: whichever needs one takes it, if it is free.
//
//   - writer.go: a sender that finds the link idle writes; otherwise the reader does,
//     between reads, or a goroutine started for the purpose.
//   - reader.go: the progress loop reads, spins briefly, and parks.
//   - lease.go: the loop lends its role to a blocked caller, or its goroutine to a handler.
type port struct {
	host   *Host
	handle transport.Handle
	link   core.Link
	info   transport.Info

	writer
	reader
	lease
	closing atomic.Bool

	// Method values, made once.
	drainLater, resumeLater, loopLater func()
}

func (h *Host) drive(handle transport.Handle, link core.Link) { go h.start(handle, link).loop() }

// start returns a port whose reader's role is the caller's.
func (h *Host) start(handle transport.Handle, link core.Link) *port {
	p := &port{host: h, handle: handle, link: link, info: handle.Info()}
	p.drainLater, p.resumeLater, p.loopLater = p.drain, p.resume, p.loop
	p.turn.Write = p.writeEarly
	p.writerFree, p.resumed = make(chan struct{}, 1), make(chan struct{}, 1)
	if p.info.Pollable && h.maxSpinners > 0 {
		p.spinLimit = h.cfg.Poll
	}
	p.reading.Store(true)
	h.handles.Add(1)
	h.readers.Add(1)
	link.Start(p)
	return p
}

func (p *port) Info() transport.Info { return p.info }

func (p *port) Placer() transport.Placer {
	placer, _ := p.handle.(transport.Placer)
	return placer
}

func (p *port) Lender() transport.Lender {
	lender, _ := p.handle.(transport.Lender)
	return lender
}

func (p *port) Close() {
	if p.closing.Swap(true) {
		return
	}
	go func() {
		defer p.host.handles.Done()
		p.writeLast()
		_ = p.handle.Close() // the link has its cause already
		p.Resume()
		p.rouse()
	}()
}
