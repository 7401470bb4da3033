package sim

import (
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/wire"
)

var errAborted = errors.New("aborted")

// A trap strikes the next frame of its type, on any link.
type trap struct {
	frame wire.Type
	skip  int // so many are let through first
}

// planStorm puts faults close behind bursts of messages, where they find work in flight.
func (w *world) planStorm() {
	for range w.Rand.IntN(4) {
		w.setTrap()
	}
	if w.storm > lull {
		w.traps = append(w.traps, trap{frame: wire.TypeYield})
	}
	for range 34 {
		at := w.UpTo(w.storm)
		if w.storm > lull { // in which sessions go idle, and give back what they grew
			at = w.UpTo((w.storm-lull)/2) + pick(w, 0, (w.storm+lull)/2)
		}
		w.After(at, w.burst)
		for w.Rand.IntN(5) < 2 {
			w.After(at+w.UpTo(10*w.latency), w.strike)
		}
	}
}

func (w *world) fault(kind string) {
	w.log.Trace("sim: fault", zap.String("kind", kind))
	w.Counts["faults"]++
	w.Counts[kind]++
}

func (w *world) strike() {
	if w.healedAt != 0 {
		return
	}
	switch n := w.Rand.IntN(100); {
	case n < 30:
		w.setTrap()
	case n < 40:
		w.traps = append(w.traps, trap{pick(w, wire.TypeStripe, wire.TypeChunk), w.Rand.IntN(30)})
	case n < 70:
		w.strikeLink()
	case n < 84:
		w.strikeAddress()
	case n < 86:
		w.fault("restart")
		pick(w, w.living()...).restart(!w.OneIn(3))
	default:
		w.strikeSession()
	}
}

func (w *world) strikeLink() {
	ports := slices.DeleteFunc(slices.Clone(w.ports), func(p *port) bool { return !p.working() })
	if len(ports) == 0 {
		return
	}
	switch p := pick(w, ports...); {
	case w.OneIn(3):
		w.fault("stall")
		p.in.stalledUntil = w.Now() + w.UpTo(pick(w, 20*time.Millisecond, 20*time.Millisecond, 3*peerTimeout/2))
	case w.OneIn(2) && !p.info.Intact:
		p.in.flipAt = max(p.in.read, len(wire.Magic)) + w.Rand.IntN(400)
	default:
		w.fault("cut")
		p.cut()
	}
}

// strikeAddress takes a path away for a while, so that sessions fail over and come back.
func (w *world) strikeAddress() {
	ep := pick(w, w.living()...)
	addr := pick(w, ep.addrs...)
	w.fault("path down")
	ep.downUntil[addr] = w.Now() + w.UpTo(w.storm/4)
	for _, p := range w.ports {
		if p.info.Local == addr {
			p.cut()
		}
	}
}

func (w *world) strikeSession() {
	switch e := w.someEnd(); {
	case e == nil:
	case w.OneIn(5):
		w.fault("abort")
		e.abort(errAborted)
	case w.OneIn(4):
		e.rethrottled = true
		e.x.In.SetThrottle(pick(w, nil, &e.ep.throttle))
	default:
		e.close()
		if w.OneIn(2) {
			w.traps = append(w.traps, trap{pick(w, wire.TypeFin, wire.TypeFinAck, wire.TypeDetach), w.Rand.IntN(2)})
		}
	}
}

func (w *world) setTrap() {
	w.traps = append(w.traps, trap{wire.Type(1 + w.Rand.IntN(int(wire.TypeJoin))), w.Rand.IntN(3)})
}

// inspect sees each frame that is written to p, as soon as its prefix is.
func (p *port) inspect(f wire.Frame) {
	w := p.w
	if f.Type() == wire.TypeGrant {
		w.Counts["grants"]++
		if f.Has(wire.FlagDeclined) {
			w.Counts["eager messages declined"]++
		}
	}
	p.inspectStripes(f)
	if f.Type() == wire.TypeLinkClose && len(f) >= f.Size() {
		var farewell wire.Farewell
		w.require(f.Decode(&farewell) == nil && farewell.Code != wire.CodeProtocol, "%s blames an honest peer: %s", p.peer.ep.name, farewell.Reason)
	}
	i := slices.IndexFunc(w.traps, func(t trap) bool { return t.frame == f.Type() })
	if i < 0 || p.in.cutAt < len(p.in.data) {
		return
	}
	if w.traps[i].skip--; w.traps[i].skip >= 0 {
		return
	}
	w.traps = slices.Delete(w.traps, i, i+1)
	if w.OneIn(5) {
		w.fault("stall")
		p.in.stalledUntil = w.Now() + w.UpTo(pick(w, 20*time.Millisecond, 3*handshakeTimeout/2))
		return
	}
	w.fault("cut at " + f.Type().String())
	p.in.cutAt = p.in.nextFrame + pick(w, 0, w.Rand.IntN(f.Size()), f.Size())
}
