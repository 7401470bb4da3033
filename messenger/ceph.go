package messenger

import (
	"fmt"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/cephrdma"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/cephwire"
	"github.com/goxio/goxio/messenger/internal/wire"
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

func (m *Messenger) newCephWire() (wire.Wire, error) {
	timeouts := m.cfg.Ceph
	cfg := cephwire.Config{
		Endpoint: m.endpoint, Log: m.log, Auth: m.cfg.Auth, AllowUnauthenticated: m.cfg.AllowUnauthenticated,
		HandshakeTimeout: timeouts.Handshake, PeerTimeout: timeouts.Silence, ResumeWindow: timeouts.Resume,
	}
	if options := m.cfg.cephRDMA(); options != nil {
		shared := core.Unseal(m.endpoint)
		stack, err := cephrdma.New(cephrdma.Config{
			Options: cephrdma.Options(*options), TCP: shared.Host.Transports()[transport.TCP], Log: m.log, MaxPinned: shared.Config.MaxPinnedMemory,
		})
		if err != nil {
			return nil, fmt.Errorf("async+rdma: %w", err)
		}
		cfg.Transport = stack
	}
	return cephwire.New(host{m}, cfg), nil
}

// cephRDMA returns nil for TCP.
func (c Config) cephRDMA() *cephx.RDMA {
	switch {
	case c.CephRDMA != nil || c.Auth == nil:
		return c.CephRDMA
	case c.ClusterNetwork:
		return c.Auth.Terms(c.Name.Type, entity.TypeOSD).RDMA
	}
	return c.Auth.Terms(c.Name.Type, entity.TypeClient).RDMA
}
