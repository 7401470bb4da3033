package monclient

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/backoff"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/xio"
)

// minPause spaces out logins and renewals, whatever a monitor does.
const minPause = 100 * time.Millisecond

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// A search races the candidates. Each has a goroutine that tries it again and again, and
// starts once the one before it has failed or has had its head start. So no monitor and
// no look-up holds up another.
type search struct {
	client  *Client
	first   bool // The search of Connect, which may give up.
	ctx     context.Context
	end     context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex // It comes before the client's.
	started  []target
	faults   map[target]error // The newest of each.
	untried  int              // Candidates without a first outcome, and lists not yet started in full.
	failures uint64
	deniedAt time.Time
	gaveUp   bool
	winner   *session
}

// findMonitor makes the session that wins a search the client's own.
func (c *Client) findMonitor(ctx context.Context, first bool) (*session, error) {
	candidates := c.candidates()
	if len(candidates) == 0 {
		return nil, errors.New("no monitor has a v2 or v1 address")
	}
	s := &search{client: c, first: first, faults: map[target]error{}, untried: 1}
	s.ctx, s.end = context.WithCancel(ctx)
	defer s.end()
	s.start(candidates)
	s.note(target{}, nil, true)
	s.running.Wait()
	switch {
	case s.winner != nil:
		c.choose(s.winner)
		return s.winner, nil
	case s.gaveUp:
		return nil, s.allFaults()
	}
	return nil, noMonitor(ctx, s.allFaults())
}

func (s *search) start(candidates []candidate) {
	for i, c := range candidates {
		if s.ctx.Err() != nil || !s.claim(c.target) {
			continue
		}
		tried := make(chan struct{})
		s.running.Go(func() { s.pursue(c.target, sync.OnceFunc(func() { close(tried) })) })
		headStart := min(s.client.cfg.Timeout/10, time.Second)
		if i+1 == len(candidates) || candidates[i+1].priority == c.priority {
			headStart /= 4
		}
		select {
		case <-tried:
		case <-time.After(headStart):
		case <-s.ctx.Done():
		}
	}
}

func (s *search) claim(t target) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Contains(s.started, t) {
		return false
	}
	s.started = append(s.started, t)
	s.untried++
	return true
}

func (s *search) pursue(t target, tried func()) {
	pause := backoff.Backoff{Min: minPause, Max: 5 * time.Second}
	for round := 0; s.ctx.Err() == nil; round++ {
		err := s.try(t)
		s.note(t, err, round == 0)
		if tried(); s.first && hopeless(err) {
			return
		}
		sleep(s.ctx, pause.Next(rand.Uint64()))
	}
}

func (s *search) try(t target) error {
	if t.isName() {
		found, err := s.client.lookUp(s.ctx, t)
		s.start(found)
		return err
	}
	opened, err := s.client.open(s.ctx, t.addr)
	if err == nil && !s.win(opened) {
		opened.close()
	}
	return err
}

func (s *search) win(opened *session) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.winner == nil {
		s.winner = opened
		s.end()
	}
	return s.winner == opened
}

// note records an outcome, and ends a first search that has no hope left.
func (s *search) note(t target, err error, firstTry bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if firstTry {
		s.untried--
	}
	if s.ctx.Err() != nil {
		if s.faults[t] == nil { // An earlier fault says more than that time is up.
			s.faults[t] = err
		}
		return
	}
	// That this end will not use msgr1 says nothing about its key.
	declined := t.addr.Kind() == entity.KindV1 && (s.client.cfg.Secure || monitorTerms(s.client.store).Encryption == cephx.Always)
	if s.faults[t] = err; errors.Is(err, cephx.ErrDenied) && !declined && s.deniedAt.IsZero() {
		s.deniedAt = time.Now()
	}
	if err != nil {
		s.client.setSession(nil, s.allFaults())
	}
	if s.untried > 0 {
		return
	}
	if s.gaveUp = s.first && s.isHopeless(); s.gaveUp {
		s.end()
	} else if err != nil {
		if s.failures++; trace.Worth(s.failures) {
			s.client.log.Warn("no monitor found", zap.Uint64("count", s.failures), zap.Error(s.allFaults()))
		}
	}
}

// isHopeless takes a denial for the cluster's answer once the other monitors have had a
// while to come up. Otherwise a wrong key and one dead monitor would never end.
func (s *search) isHopeless() bool {
	if !s.deniedAt.IsZero() && time.Since(s.deniedAt) > s.client.cfg.Timeout/5 {
		return true
	}
	return !slices.ContainsFunc(s.started, func(t target) bool { return s.faults[t] != nil && !hopeless(s.faults[t]) })
}

func hopeless(err error) bool {
	return slices.ContainsFunc([]error{cephx.ErrDenied, errBadMap, errNoService, xio.ErrMissingFeatures, xio.ErrProtocol},
		func(cause error) bool { return errors.Is(err, cause) })
}

func (s *search) allFaults() (all error) {
	for _, t := range s.started {
		switch err := s.faults[t]; {
		case all == nil:
			all = err
		case err != nil:
			all = fmt.Errorf("%w; %w", all, err)
		}
	}
	return all
}
