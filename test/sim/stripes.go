package sim

import (
	"slices"

	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/session"
)

// inspectStripes counts what striping does, from a frame that is written to p.
func (p *port) inspectStripes(f wire.Frame) {
	count := func(name string, happened bool) {
		if happened {
			p.w.Counts[name]++
		}
	}
	if f.Type() == wire.TypeJoin {
		p.striped, p.peer.striped = true, true
	}
	count("pieces", f.IsPiece())
	count("placed pieces", f.IsPiece() && f.Has(wire.FlagPlaced))
	count("pieces on stripes", f.IsPiece() && p.striped)
	count("remote frames on stripes", f.Type() == wire.TypeRemote && p.striped)
	if f.Type() == wire.TypeStripe && len(f) >= f.Size() {
		signal := wire.Signal(f.Word(0))
		count("asks", signal == wire.SignalAsk)
		count("asks for parcels", signal == wire.SignalAsk && f.Ask().Source == wire.FromStreams)
		count("asks in vain", signal == wire.SignalVoid)
		count("stripes lost", signal == wire.SignalLose)
	}
}

// stripesUp reports whether e has n connections that carry data.
func (e *end) stripesUp(n int) bool {
	stripes := session.Inspect(e.s).Stripes
	return len(stripes) == n && !slices.ContainsFunc(stripes, func(s session.Stripe) bool { return !s.Up })
}

// silentStripe wants calls to go on, long before any keepalive, when a stripe loses everything.
func (w *world) silentStripe() {
	s := w.newStage(func(set *settings) {
		set.pool, set.limits.MaxHeld, set.throttleBytes = 512<<10, 64000, 0
		set.cfg.ChunkSize, set.cfg.StallTimeout, set.link.PeerTimeout = 1000, stallTimeout, 20*peerTimeout
	})
	inPool := func(o *engine.Options) { o.Place = false }
	e := s.connectTo(pick(w, 0, 2), 3, role{options: inPool}, role{options: inPool, serve: replyWith(4000)})
	w.within(w.trip(), "joining", func() bool { return e.stripesUp(3) })

	victim := w.ports[slices.IndexFunc(w.ports, func(p *port) bool { return p.ep == e.ep && p.striped && p.working() })]
	victim.in.cutAt, victim.peer.in.cutAt = -1, -1
	w.answered(2*w.trip()+peerTimeout, "calls beside a silent stripe", e.calls(2, 4000))
	w.within(w.trip()+maxBackoff, "joining again", func() bool { return victim.closing && e.stripesUp(3) })
	w.require(session.Inspect(e.s).Reconnects == 0, "%v resumes for the loss of a stripe", e)
}
