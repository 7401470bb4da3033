package monclient

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
)

// errNewLogin is why the client leaves a monitor that still works.
var errNewLogin = errors.New("a new login is due")

// follow is the client's goroutine. It keeps s, and then each of its successors.
func (c *Client) follow(s *session) {
	defer close(c.stopped)
	for {
		started := time.Now()
		err := c.keep(s)
		if c.ctx.Err() != nil {
			s.close()
			return
		}
		c.setSession(nil, err)
		c.log.Info("monitor left", zap.Stringer("addr", s.addr), zap.Error(err))
		if errors.Is(err, errNewLogin) {
			ctx, cancel := context.WithTimeout(c.ctx, c.cfg.Timeout)
			_ = s.conn.Close(ctx) // Lets the commands in flight finish. Each learns its own outcome.
			cancel()
		}
		s.conn.MarkDown()
		s.close()
		sleep(c.ctx, minPause-time.Since(started))
		if s, err = c.findMonitor(c.ctx, false); err != nil {
			return
		}
	}
}

// keep probes the monitor and renews credentials, until it is time to leave.
func (c *Client) keep(s *session) error {
	for known := s.firstMap; ; {
		select {
		case <-time.After(c.untilNextCheck()):
		case <-s.news:
		case <-s.conn.Done():
			return s.cause()
		case <-c.ctx.Done():
			return context.Cause(c.ctx)
		}
		previous := known
		switch known = c.MonMap(); {
		case previous.lists(s.addr) && !known.lists(s.addr):
			return fmt.Errorf("%w: the monitor at %v has left the map", errNewLogin, s.addr)
		case monitorTerms(c.store) != s.terms:
			return fmt.Errorf("%w: the options for monitors have changed", errNewLogin)
		case reached(c.store.Due().Login):
			return fmt.Errorf("%w: half the ticket's life is over", errNewLogin)
		}
		ctx, cancel := context.WithTimeout(c.ctx, c.cfg.Timeout)
		err := s.conn.Ping(ctx)
		if err == nil {
			// A new map may announce that all keys were replaced.
			err = s.renew(ctx, c.store, known.Epoch != previous.Epoch)
		}
		if cancel(); err != nil {
			return fmt.Errorf("monitor at %v: %w", s.addr, err)
		}
	}
}

func (m MonMap) lists(addr entity.Addr) bool {
	return slices.ContainsFunc(m.Monitors, func(mon Monitor) bool { return mon.Addrs.Contains(addr) })
}

func (c *Client) untilNextCheck() time.Duration {
	wait, due := c.cfg.Timeout/3, c.store.Due()
	for _, at := range []time.Time{due.Login, due.Tickets, due.Secrets} {
		if !at.IsZero() {
			wait = min(wait, time.Until(at))
		}
	}
	return max(wait, minPause)
}

func reached(at time.Time) bool { return !at.IsZero() && !time.Now().Before(at) }

// renew fetches the tickets and secrets that are due, or all of them.
func (s *session) renew(ctx context.Context, store *cephx.Store, all bool) error {
	due := store.Due()
	wanted := func(at time.Time) bool { return reached(at) || all && !at.IsZero() }
	if wanted(due.Secrets) {
		if err := s.askAuth(ctx, store, store.RequestSecrets()); err != nil {
			return fmt.Errorf("fetch the rotating secrets: %w", err)
		}
	}
	if wanted(due.Tickets) {
		request, err := store.RequestTickets()
		if err == nil {
			err = s.askAuth(ctx, store, request)
		}
		if err != nil {
			return fmt.Errorf("renew the tickets: %w", err)
		}
	}
	return nil
}

func (s *session) askAuth(ctx context.Context, store *cephx.Store, request []byte) error {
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
		return store.HandleReply(reply)
	case <-s.conn.Done():
		return s.cause()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
