package nexus

import (
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
)

// Once in each timeout, a beat asks for an echo. That times the link as control frames see it.
const (
	flagAsk  = wire.FlagAnnounced
	flagEcho = wire.FlagReplies
)

type echo struct {
	askedAt   core.Time // 0 unless an echo is awaited
	beatsLeft int
}

// askEcho returns flagAsk if this beat should be timed.
func (n *nexus) askEcho(now core.Time) wire.Flags {
	if n.echo.beatsLeft--; n.echo.beatsLeft > 0 || n.echo.askedAt != 0 {
		return 0
	}
	n.echo = echo{askedAt: now, beatsLeft: beatsPerTimeout}
	return flagAsk
}

func (n *nexus) receiveBeat(f wire.Frame) {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case n.state == Closed:
	case f.Has(flagAsk):
		n.send(0, wire.TypeBeat, flagEcho, nil)
	case f.Has(flagEcho) && n.echo.askedAt != 0:
		n.roundTrip, n.echo.askedAt = n.cfg.Host.Now()-n.echo.askedAt, 0
	}
}
