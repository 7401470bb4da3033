package monclient

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/backoff"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/xio"
)

// follow is the client's goroutine. It keeps s, and then each of its successors.
func (c *Client) follow(s *session) {
	defer close(c.stopped)
	for {
		started := time.Now()
		err := c.keep(s)
		if c.ctx.Err() != nil {
			return
		}
		c.setSession(nil, err)
		c.log.Info("monitor left", zap.Stringer("addr", s.addr), zap.Error(err))
		if errors.Is(err, errLoginDue) {
			ctx, cancel := context.WithTimeout(c.ctx, c.cfg.Timeout)
			_ = s.conn.Close(ctx) // Lets the commands in flight finish. Each learns its own outcome.
			cancel()
		}
		s.conn.MarkDown()
		sleep(c.ctx, minPause-time.Since(started))
		if s, err = c.search(c.ctx, false); err != nil {
			return
		}
		c.setSession(s, nil)
	}
}

// minPause spaces out logins and renewals, whatever a monitor does.
const minPause = 100 * time.Millisecond

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// search tries one monitor at a time, since parallel logins would each be given a
// global id. A silent one gets little time at first, so that it cannot hold up the rest.
func (c *Client) search(ctx context.Context, first bool) (*session, error) {
	pause := backoff.Backoff{Min: minPause, Max: 5 * time.Second}
	var fault error
	for round, patience := uint64(1), c.cfg.Timeout/5; ; round, patience = round+1, min(2*patience, c.cfg.Timeout) {
		addrs, err := c.candidates(ctx)
		if len(addrs) == 0 {
			fault = err
		}
		allUnusable := len(addrs) > 0
		for _, addr := range addrs {
			s, err := c.open(ctx, addr, patience)
			switch {
			case err == nil:
				return s, nil
			case ctx.Err() != nil && fault == nil:
				return nil, fmt.Errorf("no monitor answered: %w", err)
			case ctx.Err() != nil:
				return nil, noMonitor(ctx, fault)
			case first && errors.Is(err, cephx.ErrDenied):
				return nil, err
			}
			fault, allUnusable = err, allUnusable && unusable(err)
			c.setSession(nil, fault)
		}
		if first && allUnusable {
			return nil, fault
		}
		if trace.Worth(round) {
			c.log.Warn("no monitor found", zap.Uint64("count", round), zap.Error(fault))
		}
		if sleep(ctx, pause.Next(rand.Uint64())); ctx.Err() != nil {
			return nil, noMonitor(ctx, fault)
		}
	}
}

func unusable(err error) bool {
	return errors.Is(err, errBadMap) || errors.Is(err, xio.ErrMissingFeatures) || errors.Is(err, xio.ErrProtocol)
}

// candidates lists the map's monitors in random order, and after them the configured
// ones: a map in an old encoding has no msgr2 address. The error is a failed look-up.
func (c *Client) candidates(ctx context.Context) (resolved entity.AddrVec, err error) {
	var all entity.AddrVec
	for _, m := range []MonMap{c.MonMap(), bootstrapMap(c.cfg)} {
		rand.Shuffle(len(m.Monitors), func(i, j int) { m.Monitors[i], m.Monitors[j] = m.Monitors[j], m.Monitors[i] })
		for _, mon := range m.Monitors {
			all = append(all, mon.Addrs.Only(entity.KindV2)...)
		}
	}
	err = errors.New("no monitor has a v2 address")
	for i, a := range all {
		if slices.Contains(all[:i], a) {
			continue
		}
		ips := []netip.Addr{a.AddrPort().Addr()}
		if !ips[0].IsValid() {
			var lookupErr error
			if ips, lookupErr = net.DefaultResolver.LookupNetIP(ctx, "ip", a.Host()); lookupErr != nil {
				err = lookupErr
			}
		}
		for _, ip := range ips {
			if at := entity.CephAddr(entity.KindV2, netip.AddrPortFrom(ip, a.AddrPort().Port()), a.Nonce()); !resolved.Contains(at) {
				resolved = append(resolved, at)
			}
		}
	}
	return resolved, err
}
