package nexus

import "github.com/goxio/goxio/internal/transport"

// A severance waits until nothing of a failed link can touch a channel's memory: the reader has
// stopped, and the adapter has answered every access and revocation.
type severance struct {
	ch   *channel
	done func()
	next *severance
}

func (ch *channel) Sever(cause error, done func()) {
	n := ch.n
	n.mu.Lock()
	defer n.mu.Unlock()
	if handle, ok := n.info.Placer.(transport.Aborter); ok {
		handle.Abort(cause)
	}
	n.fail(cause)
	n.severed = &severance{ch, done, n.severed}
	n.checkSevered()
}

func (n *nexus) checkSevered() {
	if !n.stopped && n.info.Port != nil {
		return
	}
	for at := &n.severed; *at != nil; {
		if s := *at; s.ch.pins > 0 {
			at = &s.next
		} else {
			*at = s.next
			n.cfg.Host.Go(s.done)
		}
	}
}

func (n *nexus) Stopped() {
	n.in.dropLanding()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.stopped = true
	n.checkSevered()
}
