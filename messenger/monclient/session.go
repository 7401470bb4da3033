package monclient

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/messenger"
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
	typeMgrMap     = 0x704
)

var errLoginDue = errors.New("the login is due for renewal")

// A session is one connection to one monitor.
type session struct {
	addr         entity.Addr
	conn         *messenger.Conn
	mapped       chan error  // The outcome of a monitor map's arrival.
	authReplies  chan []byte // Fronts.
	osdMapsAsked atomic.Bool
}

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
	if in.Type == typeAuthReply {
		offer(s.authReplies, bytes.Clone(in.Front))
		return true
	}
	if in.Type == typeMonMap {
		err := c.takeMonMap(in.Front)
		if offer(s.mapped, err); err != nil {
			s.conn.MarkDown()
			return true
		}
	}
	c.feed(s, in)
	return true
}

// takeMonMap decodes into a fresh value, and replaces the map whole or not at all.
func (c *Client) takeMonMap(front []byte) error {
	m, err := decodeMonMap(denc.NewDecoder(front).Bytes())
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if want := c.monMap.FSID; want != (denc.UUID{}) && m.FSID != want {
		return fmt.Errorf("%w: it is that of the cluster %v, not %v", errBadMap, m.FSID, want)
	}
	if m.Epoch >= c.monMap.Epoch {
		c.monMap = m
	}
	return nil
}

// open logs in to one monitor.
func (c *Client) open(ctx context.Context, addr entity.Addr, patience time.Duration) (*session, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	before := c.globalID()
	s, err := c.dial(ctx, addr)
	if err == nil && c.globalID() != before {
		// By default a monitor cuts a new global id's first session at its first real
		// request, to see the client reclaim the id. Better now than under a command.
		s.conn.MarkDown()
		s, err = c.dial(ctx, addr)
	}
	if err != nil {
		return nil, err
	}
	// Only a monitor in quorum answers.
	if err = c.subscribe(ctx, s, MonMaps, 0); err == nil {
		err = s.awaitMap(ctx)
	}
	if err == nil {
		err = c.renew(ctx, s, false)
	}
	if err != nil {
		s.conn.MarkDown()
		return nil, fmt.Errorf("monitor at %v: %w", addr, err)
	}
	c.log.Debug("monitor chosen", zap.Stringer("addr", addr), zap.Uint64("global_id", c.globalID()))
	return s, nil
}

func (c *Client) globalID() uint64 {
	if c.cfg.Auth == nil {
		return 0
	}
	return c.cfg.Auth.GlobalID()
}

func (c *Client) dial(ctx context.Context, addr entity.Addr) (*session, error) {
	peer := messenger.Peer{Name: entity.Mon(entity.Unnumbered), Addrs: entity.AddrVec{addr}}
	conn, err := c.messenger.Connect(ctx, peer)
	if err != nil {
		c.messenger.MarkDown(peer)
		return nil, err
	}
	s := &session{addr: addr, conn: conn, mapped: make(chan error, 1), authReplies: make(chan []byte, 1)}
	conn.SetState(s)
	return s, nil
}

func (s *session) awaitMap(ctx context.Context) error {
	select {
	case err := <-s.mapped:
		return err
	case <-s.conn.Done():
		return s.cause()
	case <-ctx.Done():
		return fmt.Errorf("it sends no map, as when there is no quorum: %w", context.Cause(ctx))
	}
}

// cause prefers the bad map, if that is why the session was marked down.
func (s *session) cause() error {
	select {
	case err := <-s.mapped:
		if err != nil {
			return err
		}
	default:
	}
	return s.conn.Err()
}

// keep probes the monitor and renews credentials, until it is time to leave.
func (c *Client) keep(s *session) error {
	for epoch := c.MonMap().Epoch; ; {
		select {
		case <-time.After(c.untilNextCheck()):
		case err := <-s.mapped:
			if err != nil {
				return err
			}
		case <-s.conn.Done():
			return s.cause()
		}
		if c.cfg.Auth != nil && reached(c.cfg.Auth.Due().Login) {
			return errLoginDue
		}
		// A new map may announce that all keys were replaced.
		previous := epoch
		epoch = c.MonMap().Epoch
		ctx, cancel := context.WithTimeout(c.ctx, c.cfg.Timeout)
		err := s.conn.Ping(ctx)
		if err == nil {
			err = c.renew(ctx, s, epoch != previous)
		}
		if cancel(); err != nil {
			return fmt.Errorf("monitor at %v: %w", s.addr, err)
		}
	}
}

func (c *Client) untilNextCheck() time.Duration {
	wait := c.cfg.Timeout / 3
	if c.cfg.Auth != nil {
		due := c.cfg.Auth.Due()
		for _, at := range []time.Time{due.Login, due.Tickets, due.Secrets} {
			if !at.IsZero() {
				wait = min(wait, time.Until(at))
			}
		}
	}
	return max(wait, minPause)
}

func reached(at time.Time) bool { return !at.IsZero() && !time.Now().Before(at) }

// renew fetches the tickets and secrets that are due, or all of them.
func (c *Client) renew(ctx context.Context, s *session, all bool) error {
	store := c.cfg.Auth
	if store == nil {
		return nil
	}
	due := store.Due()
	wanted := func(at time.Time) bool { return reached(at) || all && !at.IsZero() }
	if wanted(due.Secrets) {
		if err := c.askAuth(ctx, s, store.RequestSecrets()); err != nil {
			return fmt.Errorf("fetch the rotating secrets: %w", err)
		}
	}
	if wanted(due.Tickets) {
		request, err := store.RequestTickets()
		if err == nil {
			err = c.askAuth(ctx, s, request)
		}
		if err != nil {
			return fmt.Errorf("renew the tickets: %w", err)
		}
	}
	return nil
}

func (c *Client) askAuth(ctx context.Context, s *session, request []byte) error {
	const methodCephx = 2
	err := s.conn.Send(ctx, messenger.Message{Type: typeAuth, Version: 1, CompatVersion: 1, Front: denc.Encode(func(e *denc.Encoder) {
		encodePaxos(e)
		e.U32(methodCephx)
		e.Bytes(request)
		e.U32(0) // With a map's epoch here, the monitor would send any newer one.
	})})
	if err != nil {
		return err
	}
	select {
	case front := <-s.authReplies:
		d := denc.NewDecoder(front)
		_, errno, _, reply, status := d.U32(), d.I32(), d.U64(), d.Bytes(), d.Text()
		if errno != 0 {
			return fmt.Errorf("the monitor answers with error %d %s", errno, status)
		}
		return c.cfg.Auth.HandleReply(reply)
	case <-s.conn.Done():
		return s.cause()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
