package messenger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
	"github.com/goxio/goxio/messenger/internal/xiowire"
	"github.com/goxio/goxio/xio"
)

// A peerKey finds a connection in the peer table. The type is part of it, so that a client
// cannot draw a daemon's messages by claiming its address.
type peerKey struct {
	peerType entity.Type
	addr     entity.Addr
	// looped marks the accepting end of a connection that the messenger made to itself.
	looped bool
}

func (m *Messenger) key(t entity.Type, addr entity.Addr, accepted bool) peerKey {
	return peerKey{t, addr, accepted && m.Addrs().Contains(addr)}
}

var errReplaced = errors.New("replaced by a newer connection from the same address")

// SendTo is Conn followed by Conn.Send.
func (m *Messenger) SendTo(ctx context.Context, peer Peer, msg Message) error {
	c, err := m.Conn(peer)
	if err != nil {
		return err
	}
	return c.Send(ctx, msg)
}

// Connect is Conn that waits until the connection is up. If ctx ends first, dialling goes on.
func (m *Messenger) Connect(ctx context.Context, peer Peer) (*Conn, error) {
	c, err := m.Conn(peer)
	if err != nil {
		return nil, err
	}
	c.connecting.Add(1)
	defer c.connecting.Add(-1)
	c.session.Wanted()
	ready := false
	err = c.await(ctx, func(now *condition) bool {
		ready = now.isUp() && c.x.Out.IsOpen()
		return ready
	})
	if !ready {
		return nil, core.NotSent(fmt.Errorf("connect to %v at %v: %w", peer.Name, peer.Addrs, cmp.Or(err, c.Err())))
	}
	return c, nil
}

// Conn returns the connection to peer, whichever end dialled it. If there is none it starts
// one, which queues messages while it dials.
func (m *Messenger) Conn(peer Peer) (*Conn, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, addr := range peer.Addrs {
		// A socket's path means another process on every host, so it counts only alone.
		if c := m.table[m.key(peer.Name.Type, addr, false)]; c != nil &&
			(addr.Scheme() != "shm" || xiowire.Identifying(peer.Addrs).Contains(addr)) {
			return c, nil
		}
	}
	c, err := m.dial(peer)
	if err != nil {
		return nil, core.NotSent(fmt.Errorf("connect to %v at %v: %w", peer.Name, peer.Addrs, err))
	}
	return c, nil
}

func (m *Messenger) dial(peer Peer) (*Conn, error) {
	policy := m.policies.get(peer.Name.Type)
	addrs := m.toDial(peer, policy)
	switch {
	case m.stopping:
		return nil, ErrClosed
	case !peer.Name.Type.Valid():
		return nil, errors.New("the peer's name needs an entity type, which picks the policy")
	case policy.Server:
		return nil, ErrNotConnected
	case len(addrs) == 0:
		return nil, fmt.Errorf("%w: there is no xio, v2 or v1 address to dial", xio.ErrBadAddress)
	}
	c := m.newConn(wire.Peer{Name: peer.Name, Addrs: slices.Clone(peer.Addrs)}, policy, false)
	c.log.Trace("peer resolved", zap.Stringer("addrs", addrs), zap.Bool("lossy", policy.Lossy))
	m.add(c, addrs, func(side wire.Conn) wire.Session {
		return m.wires[addrs[0].Kind()].Dial(wire.Peer{Name: peer.Name, Addrs: addrs}, m.wirePolicy(peer.Name.Type, policy), side)
	})
	return c, nil
}

// toDial returns the peer's addresses of the best kind.
func (m *Messenger) toDial(peer Peer, policy Policy) entity.AddrVec {
	if addrs := peer.Addrs.Only(entity.KindXio); len(addrs) > 0 {
		return addrs
	}
	// A session keeps its protocol, and the peer can dial back only with one that we listen for.
	own, v1 := m.Addrs().Ceph(), peer.Addrs.Only(entity.KindV1)
	if len(own) > 0 && own[0].Kind() == entity.KindV1 && len(v1) > 0 && !policy.Lossy && !m.wirePolicy(peer.Name.Type, policy).Secure {
		return v1
	}
	return peer.Addrs.Ceph()
}

// add gives c its session and enters it under those of addrs that are free.
func (m *Messenger) add(c *Conn, addrs entity.AddrVec, create func(wire.Conn) wire.Session) {
	m.conns[c] = struct{}{}
	m.background.Add(1)
	for _, addr := range addrs {
		key := m.key(c.Peer().Name.Type, addr, c.accepted)
		if m.table[key] == nil && (addr.Scheme() != "shm" || xiowire.Identifying(addrs).Contains(addr)) {
			m.table[key] = c
			c.keys = append(c.keys, key)
		}
	}
	c.session = create(wireSide{c})
}

func (m *Messenger) unregister(c *Conn) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.removeKeys(c)
}

func (m *Messenger) removeKeys(c *Conn) {
	for _, key := range c.keys {
		delete(m.table, key)
	}
	c.keys = nil
}

func (m *Messenger) forget(c *Conn) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.conns, c)
	m.background.Done()
}

func (m *Messenger) allConns() []*Conn {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.conns))
}

// MarkDown marks down every connection with the peer, in either direction. See Conn.MarkDown.
func (m *Messenger) MarkDown(peer Peer) {
	addrs := slices.Concat(xiowire.Identifying(peer.Addrs), peer.Addrs.Only(entity.KindV2), peer.Addrs.Only(entity.KindV1))
	for _, c := range m.allConns() {
		if p := c.Peer(); p.Name.Type == peer.Name.Type && slices.ContainsFunc(p.Addrs, addrs.Contains) {
			c.MarkDown()
		}
	}
}

// MarkDownAll marks every connection down. New ones can still be made.
func (m *Messenger) MarkDownAll() { m.abortAll(ErrMarkedDown) }

func (m *Messenger) abortAll(cause error) {
	for _, c := range m.allConns() {
		c.abort(cause)
	}
}

func (m *Messenger) wirePolicy(t entity.Type, p Policy) wire.Policy {
	return wire.Policy{
		Lossy: p.Lossy, Server: p.Server, Standby: p.Standby, ResetCheck: p.ResetCheck, Secure: p.Secure || m.mustEncrypt(t),
		Features: m.cfg.Features | p.Required, Required: p.Required,
	}
}

// host is a Messenger as its wires see it. It implements wire.Host.
type host struct{ *Messenger }

func (h host) Policy(t entity.Type) wire.Policy { return h.wirePolicy(t, h.policies.get(t)) }

func (h host) Find(t entity.Type, addrs entity.AddrVec) wire.Session {
	h.mu.Lock()
	defer h.mu.Unlock()
	if c := h.lookup(t, addrs); c != nil {
		return c.session
	}
	return nil
}

func (h host) lookup(t entity.Type, addrs entity.AddrVec) *Conn {
	if len(addrs) == 0 {
		return nil
	}
	return h.table[h.key(t, addrs[0], true)]
}

func (h host) Admit(peer wire.Peer, create func(wire.Conn) wire.Session) (wire.Session, bool, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	policy, addrs := h.policies.get(peer.Name.Type), peer.Addrs
	switch old := h.lookup(peer.Name.Type, addrs); {
	case h.stopping:
		return nil, false, ErrClosed
	case peer.Lossy && !policy.Register:
		addrs = nil
	case old != nil && !peer.Lossy:
		return old.session, false, nil
	case old != nil:
		h.removeKeys(old)
		h.background.Go(func() { old.session.Abort(errReplaced) })
	}
	c := h.newConn(peer, policy, true)
	c.log.Trace("peer admitted", zap.Stringer("addrs", peer.Addrs), zap.Bool("lossy", peer.Lossy))
	h.add(c, addrs, create)
	return c.session, true, nil
}
