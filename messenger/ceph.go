package messenger

import (
	"time"

	"github.com/goxio/goxio/messenger/internal/msgr2"
)

// CephTimeouts apply on v2 and v1 addresses in place of the endpoint's. Zero is the default in parentheses.
type CephTimeouts struct {
	// Handshake is how long a peer that dials may take to authenticate and open its
	// session (5 s). A dial of our own gets twice that.
	Handshake time.Duration
	// Silence is how long a link lasts without a byte from the peer (15 min). It is long
	// because a Ceph daemon whose throttle is full answers no keepalive. Conn.Ping tells sooner.
	Silence time.Duration
	// Resume is how long a lossless session lasts without a link (15 min). One in
	// standby, whose peer can be dialled when there is something to send, lasts for ever.
	Resume time.Duration
}

func (m *Messenger) newMsgr2() *msgr2.Wire {
	timeouts := m.cfg.Ceph
	return msgr2.New(host{m}, msgr2.Config{
		Endpoint: m.endpoint, Log: m.log, Auth: m.cfg.Auth, AllowUnauthenticated: m.cfg.AllowUnauthenticated,
		HandshakeTimeout: timeouts.Handshake, PeerTimeout: timeouts.Silence, ResumeWindow: timeouts.Resume,
	})
}
