package metrics

import (
	"slices"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/entity"
)

// A peer chooses its type, so all but these share the label "other".
var peerTypes = []entity.Type{entity.TypeMon, entity.TypeMDS, entity.TypeOSD, entity.TypeClient, entity.TypeMgr}

type peerFigures struct{ up, down, queued, calls, undispatched, messages, bytes, waiting float64 }

func collectMessenger(e emitter, s messenger.Snapshot) {
	figures := make([]peerFigures, 1+len(peerTypes))
	of := func(t entity.Type) *peerFigures { return &figures[1+slices.Index(peerTypes, t)] }
	for _, c := range s.Conns {
		f := of(c.Peer.Name.Type)
		if c.Up {
			f.up++
		} else {
			f.down++
		}
		f.queued += float64(c.Queued)
		f.calls += float64(c.Calls)
		f.undispatched += float64(c.Undispatched)
	}
	for _, t := range s.Throttles {
		f := of(t.Type)
		f.messages += float64(t.Messages)
		f.bytes += float64(t.Bytes)
		f.waiting += float64(t.Waiting)
	}
	for i, f := range figures {
		peer := "other"
		if i > 0 {
			peer = peerTypes[i-1].String()
		}
		const connections, queues = "Connections, by state.", "Messages in one kind of queue, over all connections."
		e.gauge("connections", connections, f.up, "peer_type", peer, "state", "up")
		e.gauge("connections", connections, f.down, "peer_type", peer, "state", "down")
		e.gauge("queue_messages", queues, f.queued, "peer_type", peer, "queue", "send")
		e.gauge("queue_messages", queues, f.calls, "peer_type", peer, "queue", "calls")
		e.gauge("queue_messages", queues, f.undispatched, "peer_type", peer, "queue", "dispatch")
		e.gauge("throttle_messages", "Messages that the throttle counts.", f.messages, "peer_type", peer)
		e.gauge("throttle_bytes", "Bytes that the throttle counts.", f.bytes, "peer_type", peer)
		e.gauge("throttle_waiters", "Peers that the throttle holds back.", f.waiting, "peer_type", peer)
	}
}
