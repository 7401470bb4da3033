package nexus

import (
	"fmt"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/wire"
)

// The queue of control frames may hold controlBase bytes, and controlPerChannel for each channel at the peak.
const (
	controlBase       = 256 << 10
	controlPerChannel = wire.MaxHead
)

func (n *nexus) send(channel uint32, t wire.Type, flags wire.Flags, payload []byte) {
	if !n.greeted {
		n.greeted, n.control = true, append(n.control, wire.Magic...)
	}
	// Until the link is up, neither end knows whether the other wants checksums.
	checksums := n.info.Checksums || n.interval == 0
	n.control = wire.Prefix{Type: t, Flags: flags, Channel: channel}.Append(n.control, payload, checksums)
	n.info.Port.Notify()
	if len(n.control) > controlBase+controlPerChannel*n.peak {
		n.fail(fmt.Errorf("%w: the peer asks faster than it reads the answers", core.ErrLimit))
	}
}

// Output takes control frames first, and then gives each ready channel one turn.
func (n *nexus) Output(b *core.Batch) (more bool) {
	var again *channel
	for {
		n.mu.Lock()
		if again != nil && !again.gone {
			n.ready.Push(again)
		}
		// Taking these under the same lock as the channel keeps a handshake's answer ahead of its data.
		if len(n.control) > 0 {
			b.Frames = append(b.Frames, n.control...)
			n.control = nil
		}
		if b.Lone = len(n.channels) == 1; n.ready.Len() == 0 || b.Full() {
			more = n.ready.Len() > 0
			n.mu.Unlock()
			return more
		}
		ch := n.ready.Pop()
		// Nothing may follow a channel's detach.
		open, last := !ch.gone && ch.closedAt == 0, n.ready.Len() == 0
		n.mu.Unlock()

		before := len(b.Frames)
		if again = nil; open && ch.stream.Output(b) {
			again = ch
		}
		if len(b.Frames) > before && !n.wrote.Load() {
			n.wrote.Store(true)
		}
		if last && again == nil {
			return false // whoever adds more will notify the port
		}
	}
}
