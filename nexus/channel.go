package nexus

import (
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
)

// ackDelay is how long an acknowledgement waits for company.
const ackDelay = 10 * time.Millisecond

// A channel is one connection's reference to a nexus. The dialler picks its id and never
// uses it again. It lasts until each end has sent a detach, so that no frame and no
// placed write can outlive it. The nexus's lock guards its fields.
type channel struct {
	n      *nexus
	id     uint32
	stream core.Stream // set once, before any call of it
	reused bool

	known     bool      // the peer has heard of it
	closedAt  core.Time // when our detach was queued
	gone      bool
	pins      int
	owed      []byte // our detach, while pins hold it back
	abandoned []abandonedGrant
}

func (ch *channel) ID() uint32           { return ch.id }
func (ch *channel) Link() *core.LinkInfo { return &ch.n.info }
func (ch *channel) Reused() bool         { return ch.reused }
func (ch *channel) Fail(cause error)     { ch.n.Fail(cause) }
func (ch *channel) Landings() uint32     { return ch.n.landings.Load() }

func (ch *channel) Bind(stream core.Stream) {
	n := ch.n
	n.mu.Lock()
	defer n.mu.Unlock()
	if !ch.gone {
		ch.stream = stream
		return
	}
	cause := n.cause
	n.cfg.Host.Go(func() { stream.Lost(cause, nil) })
}

func (ch *channel) Send(t wire.Type, payload []byte) {
	n := ch.n
	n.mu.Lock()
	defer n.mu.Unlock()
	if ch.gone || ch.closedAt != 0 {
		return
	}
	var flags wire.Flags
	if !ch.known {
		ch.known, flags = true, wire.FlagOpen
	}
	n.send(ch.id, t, flags, payload)
}

func (ch *channel) Wake() {
	n := ch.n
	n.mu.Lock()
	if !ch.gone {
		n.ready.Push(ch)
	}
	n.mu.Unlock()
}

func (ch *channel) Later() {
	n := ch.n
	n.mu.Lock()
	defer n.mu.Unlock()
	if ch.gone {
		return
	}
	if n.reminders = append(n.reminders, ch); len(n.reminders) == 1 {
		if n.ackTimer == nil {
			n.ackTimer = n.cfg.Host.NewTimer(n.remind)
		}
		n.ackTimer.Reset(ackDelay)
	}
}

func (n *nexus) remind() {
	n.mu.Lock()
	due := n.reminders
	n.reminders, n.spareReminders = n.spareReminders, nil
	n.mu.Unlock()
	for _, ch := range due {
		ch.stream.Remind()
	}
	clear(due)
	n.mu.Lock()
	n.spareReminders = due[:0]
	n.mu.Unlock()
}

type abandonedGrant struct {
	target transport.Target
	done   func()
}

func (ch *channel) Abandon(t transport.Target, done func()) {
	if done == nil {
		done = func() {}
	}
	n := ch.n
	n.mu.Lock()
	defer n.mu.Unlock()
	if ch.abandoned = append(ch.abandoned, abandonedGrant{t, done}); ch.gone {
		ch.revoke()
	}
}

func (ch *channel) revoke() {
	for _, g := range ch.abandoned {
		if ch.n.info.Placer.Revoke(g.target, func() { g.done(); ch.Unpin() }) {
			ch.pins++
		} else {
			g.done()
		}
	}
	ch.abandoned = nil
}

func (ch *channel) Close(farewell wire.Farewell) {
	n := ch.n
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case ch.gone || ch.closedAt != 0:
	case ch.known:
		ch.closedAt = n.cfg.Host.Now()
		n.closing++
		ch.detach(wire.Marshal(farewell))
	default:
		n.drop(ch)
		n.cfg.Host.Go(func() { ch.lose(core.ErrClosed, nil) })
	}
}

func (ch *channel) detach(farewell []byte) {
	if ch.owed = farewell; ch.pins == 0 && ch.n.state != Closed {
		ch.owed = nil
		ch.n.send(ch.id, wire.TypeDetach, 0, farewell)
	}
}

func (ch *channel) Pin() bool {
	ch.n.mu.Lock()
	defer ch.n.mu.Unlock()
	if !ch.gone {
		ch.pins++
	}
	return !ch.gone
}

func (ch *channel) Unpin() {
	ch.n.mu.Lock()
	defer ch.n.mu.Unlock()
	if ch.pins--; ch.owed != nil {
		ch.detach(ch.owed)
	}
	ch.n.checkSevered()
}

func (ch *channel) lose(cause error, farewell *wire.Farewell) {
	if ch.stream != nil {
		ch.stream.Lost(cause, farewell)
	}
}

// admit serves the first frame of a channel.
func (n *nexus) admit(f wire.Frame) error {
	ch := &channel{n: n, id: f.Channel(), known: true}
	n.mu.Lock()
	_, taken := n.channels[ch.id]
	count, cause := len(n.channels), n.cause
	switch {
	case cause != nil:
	case taken || ch.id == 0 || n.serve == nil || !f.Type().OpensChannel():
		cause = wire.Violation("%s frame cannot open channel %d", f.Type(), ch.id)
	case count >= 2*n.cfg.MaxChannels:
		cause = fmt.Errorf("%w: the peer goes on opening sessions", core.ErrLimit)
	default:
		n.add(ch)
	}
	n.mu.Unlock()
	if cause != nil {
		return cause
	}
	if count >= n.cfg.MaxChannels {
		ch.Close(core.Farewell(fmt.Errorf("%w: %d sessions on one link", core.ErrLimit, n.cfg.MaxChannels)))
		return nil
	}
	return n.serve(ch, f)
}

func (ch *channel) receiveDetach(f wire.Frame) error {
	farewell := new(wire.Farewell)
	if err := f.Decode(farewell); err != nil {
		return err
	}
	n := ch.n
	n.mu.Lock()
	if ch.gone {
		n.mu.Unlock()
		return nil
	}
	n.log.Trace("detach received", zap.Uint32("connection", ch.id),
		zap.Uint8("code", uint8(farewell.Code)), zap.String("reason", wire.Text(farewell.Reason)))
	if ch.closedAt != 0 {
		n.closing--
	} else {
		ch.detach(wire.Marshal(wire.Farewell{}))
	}
	// A link that is full, or whose listener has closed, must not hide one that would work.
	n.retired = n.retired || n.serve == nil && (farewell.Code == wire.CodeClosing || farewell.Code == wire.CodeLimit)
	ch.revoke()
	n.drop(ch)
	n.mu.Unlock()
	ch.lose(core.FarewellError(farewell), farewell)
	return nil
}
