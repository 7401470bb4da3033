package nexus

import (
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
)

// Once in each timeout of use, a beat asks for an echo. That times the link as control frames see it.
const (
	flagAsk  = wire.FlagAnnounced
	flagEcho = wire.FlagReplies
)

type echo struct {
	askedAt   core.Time // 0 unless an echo is awaited
	beatsLeft int
	listener  chan<- time.Duration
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
		if n.echo.listener != nil {
			n.echo.listener <- n.roundTrip
			n.echo.listener = nil
		}
	}
}

// Echo implements core.Echoer.
func (c *cache) Echo(link uint64) <-chan time.Duration {
	took := make(chan time.Duration, 1)
	for _, n := range c.list() {
		n.mu.Lock()
		if n.info.ID == link && (n.state == Up || n.state == Idle) {
			if n.echo.listener = took; n.echo.askedAt == 0 {
				n.echo.askedAt = n.cfg.Host.Now()
				n.send(0, wire.TypeBeat, flagAsk, nil)
			}
		}
		n.mu.Unlock()
	}
	return took
}
