package nexus

import (
	"slices"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
)

// A beat can ask for an echo, which times the link as control frames see it. One does once in
// each timeout of use, and whenever somebody wants to know.
const (
	flagAsk  = wire.FlagAnnounced
	flagEcho = wire.FlagReplies
)

type echoes struct {
	awaited   []echo // the peer answers in order
	beatsLeft int
}

type echo struct {
	askedAt core.Time
	done    func(time.Duration) // may be nil
}

// askEcho returns flagAsk if this beat should be timed.
func (n *nexus) askEcho(now core.Time) wire.Flags {
	if n.echoes.beatsLeft--; n.echoes.beatsLeft > 0 || len(n.echoes.awaited) > 0 {
		return 0
	}
	n.echoes.awaited, n.echoes.beatsLeft = append(n.echoes.awaited, echo{askedAt: now}), beatsPerTimeout
	return flagAsk
}

func (n *nexus) receiveBeat(f wire.Frame) {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case n.state == Closed:
	case f.Has(flagAsk):
		n.send(0, wire.TypeBeat, flagEcho, nil)
	case f.Has(flagEcho) && len(n.echoes.awaited) > 0:
		e := n.echoes.awaited[0]
		n.echoes.awaited = slices.Delete(n.echoes.awaited, 0, 1)
		if n.roundTrip = n.cfg.Host.Now() - e.askedAt; e.done != nil {
			e.done(n.roundTrip)
		}
	}
}

func (n *nexus) echo(link uint64, done func(time.Duration)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.info.ID == link && (n.state == Up || n.state == Idle) {
		n.echoes.awaited = append(n.echoes.awaited, echo{n.cfg.Host.Now(), done})
		n.send(0, wire.TypeBeat, flagAsk, nil)
	}
}

func (ch *channel) Echo(done func(time.Duration)) { ch.n.echo(ch.n.info.ID, done) }

func (c *cache) Echo(link uint64, done func(time.Duration)) {
	for _, n := range c.list() {
		n.echo(link, done)
	}
}
