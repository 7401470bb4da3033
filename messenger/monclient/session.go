package monclient

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
)

// Ceph's message types.
const (
	typeMonMap     = 4
	typeSubscribe  = 15
	typeAuth       = 17
	typeAuthReply  = 18
	typeOSDMap     = 41
	typeFSMap      = 45
	typeCommand    = 50
	typeCommandAck = 51
	typeLog        = 52
	typeConfig     = 62
	typeTell       = 97
	typeTellReply  = 98
	typeMgrMap     = 0x704
)

// A session is one connection to one monitor. It logs in with a fork of the client's
// store, and changes nothing in the client unless it is chosen.
type session struct {
	addr         entity.Addr
	messenger    *messenger.Messenger
	fork         *cephx.Store
	terms        cephx.Terms // Those that it was opened on.
	conn         *messenger.Conn
	firstMap     MonMap
	mapped       chan struct{} // A monitor map has arrived.
	news         chan struct{} // So has a map, or options.
	authReplies  chan []byte   // Fronts.
	osdMapsAsked atomic.Bool

	mu      sync.Mutex // It comes before the client's.
	chosen  bool
	roster  roster
	central map[string]string
	fault   error // A message that made the client mark the session down.
}

// close cannot fail: the messenger's endpoint is not its own.
func (s *session) close() { _ = s.messenger.Close() }

// encodePaxos starts a request to one of a monitor's services.
func encodePaxos(e *denc.Encoder) {
	e.U64(0)
	e.I16(-1)
	e.U64(0)
}

func offer[T any](c chan T, v T) (taken bool) {
	select {
	case c <- v:
		return true
	default:
		return false
	}
}

// receive runs on the messenger's reading goroutine.
func (c *Client) receive(in *messenger.Received) bool {
	s, ok := in.Conn().State().(*session)
	if !ok {
		return true
	}
	if chosen, err := c.take(s, in); err != nil {
		s.conn.MarkDown()
	} else if chosen {
		c.feed(s, in)
	}
	return true
}

func (c *Client) take(s *session, in *messenger.Received) (chosen bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch in.Type {
	case typeAuthReply:
		offer(s.authReplies, bytes.Clone(in.Front))
	case typeMonMap:
		var r roster
		if r, err = c.readMonMap(in.Front); err != nil {
			break
		}
		if s.roster = r; s.chosen {
			c.takeMonMap(r)
		}
		offer(s.mapped, struct{}{})
		offer(s.news, struct{}{})
	case typeConfig:
		var options map[string]string
		if options, err = decodeOptions(in.Front); err != nil {
			break
		}
		if s.central = options; s.chosen {
			c.takeOptions(options)
		}
		offer(s.news, struct{}{})
	}
	s.fault = cmp.Or(s.fault, err)
	return s.chosen, err
}

// readMonMap decodes into a fresh value, so that the map is replaced whole or not at all.
func (c *Client) readMonMap(front []byte) (roster, error) {
	r, err := decodeMonMap(denc.NewDecoder(front).Bytes())
	if want := c.MonMap().FSID; err == nil && want != (denc.UUID{}) && r.FSID != want {
		return roster{}, fmt.Errorf("%w: it is that of the cluster %v, not %v", errBadMap, r.FSID, want)
	}
	return r, err
}

func (c *Client) takeMonMap(r roster) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.Epoch >= c.monMap.Epoch {
		c.monMap, c.preferences = r.MonMap, r.preferences
	}
}

// choose makes s the client's session.
func (c *Client) choose(s *session) {
	c.store.Adopt(s.fork)
	s.mu.Lock()
	s.chosen = true
	c.takeMonMap(s.roster)
	c.takeOptions(s.central)
	s.firstMap = c.MonMap()
	s.mu.Unlock()
	c.log.Debug("monitor chosen", zap.Stringer("addr", s.addr), zap.Uint64("global_id", c.store.GlobalID()))
	if s.terms.Authentication == cephx.IfPossible && c.store.GlobalID() == 0 {
		c.log.Warn("logged in without cephx, as auth_client_required allows", zap.Stringer("addr", s.addr), zap.NamedError("no_key", c.cfg.noKey))
	}
	c.setSession(s, nil)
}

// open logs in to one monitor.
func (c *Client) open(ctx context.Context, addr entity.Addr) (*session, error) {
	ctx, cancel := context.WithTimeout(ctx, c.cfg.Timeout)
	defer cancel()
	fork := c.store.Fork()
	m, err := c.newMessenger(fork, c.messenger.Endpoint())
	if err != nil {
		return nil, err
	}
	s, err := c.logIn(ctx, m, fork, addr)
	if err == nil && monitorTerms(fork) != s.terms { // The monitor's own options ask for other terms.
		s.conn.MarkDown()
		s, err = c.logIn(ctx, m, fork, addr)
	}
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return s, nil
}

func (c *Client) logIn(ctx context.Context, m *messenger.Messenger, fork *cephx.Store, addr entity.Addr) (*session, error) {
	peer, before := messenger.Peer{Name: entity.Mon(entity.Unnumbered), Addrs: entity.AddrVec{addr}}, fork.GlobalID()
	conn, err := m.Connect(ctx, peer)
	if err == nil && fork.GlobalID() != before {
		// By default a monitor cuts a new global id's first session at its first real
		// request, to see the client reclaim the id. Better now than under a command.
		conn.MarkDown()
		conn, err = m.Connect(ctx, peer)
	}
	if err != nil {
		return nil, err
	}
	s := &session{
		addr: addr, messenger: m, fork: fork, terms: monitorTerms(fork), conn: conn,
		mapped: make(chan struct{}, 1), news: make(chan struct{}, 1), authReplies: make(chan []byte, 1),
	}
	conn.SetState(s)
	// Only a monitor in quorum answers. It does so in the order of the names, so its
	// options are here once its map is, and one that has no options costs no wait.
	if err = s.subscribe(ctx, wish{what: "config"}, wish{what: MonMaps}); err == nil {
		err = s.awaitMap(ctx)
	}
	if err == nil {
		err = s.renew(ctx, fork, false)
	}
	if err != nil {
		return nil, fmt.Errorf("monitor at %v: %w", addr, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c.setTerms(fork, s.central)
	return s, nil
}

func (s *session) awaitMap(ctx context.Context) error {
	select {
	case <-s.mapped:
		return nil
	case <-s.conn.Done():
		return s.cause()
	case <-ctx.Done():
		return fmt.Errorf("it sends no map, as when there is no quorum: %w", context.Cause(ctx))
	}
}

// cause prefers the bad message, if that is why the session was marked down.
func (s *session) cause() error {
	err := s.conn.Err()
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.fault, err)
}
