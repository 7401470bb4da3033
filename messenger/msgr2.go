package messenger

import (
	"time"

	"github.com/goxio/goxio/messenger/internal/msgr2"
)

// CephTimeouts apply on v2 addresses in place of the endpoint's. Zero is the default in parentheses.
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

// newMsgr2 shares the endpoint's pool, network, message limit and back-off.
func (m *Messenger) newMsgr2() *msgr2.Wire {
	shared, timeouts := &m.shared, m.cfg.Ceph
	cfg := msgr2.Config{
		Pool: shared.Pool, MaxMessageSize: shared.MaxMessageSize, MinBackoff: shared.MinBackoff, MaxBackoff: shared.MaxBackoff,
		Log: m.log, Auth: m.cfg.Auth, AllowUnauthenticated: m.cfg.AllowUnauthenticated, AlignData: m.cfg.AlignData,
		HandshakeTimeout: timeouts.Handshake, PeerTimeout: timeouts.Silence, ResumeWindow: timeouts.Resume,
	}
	if shared.Network != nil {
		cfg.Dial, cfg.Listen = shared.Network.DialContext, shared.Network.Listen
	}
	return msgr2.New(host{m}, cfg)
}
