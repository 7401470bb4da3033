package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/xio"
)

// A workload is all that determines one measurement, but for the server.
type workload struct {
	plan
	Connections int     `json:"connections"`
	Rate        float64 `json:"rate"` // operations a second over all sessions; zero for a closed loop
}

// A span says how long a measurement lasts: count operations if set, or else the duration.
type span struct {
	count            uint64
	duration, warmup time.Duration
}

// A trial is one measurement, on sessions of its own.
type trial struct {
	workload
	progress *progressLine
	sessions []*trialSession
	lanes    []*lane
}

type trialSession struct {
	channel
	request payload
	lanes   []*lane

	// In a bidirectional run.
	responder *responder
	reverse   reversePass
}

// measure returns a result, unless the sessions could not be set up, and the first error.
// When ctx ends, it returns what it has.
func measure(ctx context.Context, endpoint *xio.Endpoint, r route, w workload, length span, progress *progressLine) (*result, error) {
	t := &trial{workload: w, progress: progress}
	defer t.close()
	for range w.Connections {
		if err := t.join(ctx, endpoint, r); err != nil {
			return nil, err
		}
	}
	// The server's figures are still wanted after an interrupt.
	after, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(2*closeGrace, cancel) })()

	res := newResult(w)
	var err error
	if length.warmup > 0 {
		_, err = t.runBothWays(ctx, after, newPass(), span{duration: length.warmup})
	}
	if err == nil {
		err = t.timePass(ctx, after, length, res)
	}
	res.Interrupted = ctx.Err() != nil
	if auditErr := t.audit(after, res); err == nil {
		err = auditErr
	}
	return res, err
}

func (t *trial) join(ctx context.Context, endpoint *xio.Endpoint, r route) error {
	if t.Bidirectional {
		r.responder = &responder{mode: t.mode}
	}
	ch, err := r.dial(ctx, endpoint, t.API)
	if err != nil {
		return err
	}
	s := &trialSession{channel: ch, responder: r.responder}
	t.sessions = append(t.sessions, s)

	// On shm nothing would read the payload unless the server did.
	transport, _ := ch.status()
	touch := transport == "shm"
	resp, err := ask(ctx, ch, request{Plan: &t.plan, Touch: touch})
	var remote xio.Handle
	if err == nil && t.isRemote() {
		err = remote.UnmarshalBinary(resp.Handle)
	}
	if err != nil {
		return err
	}
	get := endpoint.Pool().TryGet
	if t.ZeroCopy {
		get = func(n int) (*mempool.Buffer, error) { return ch.buffer(ctx, n) }
	}
	if s.request, err = t.localMemory(t.Op == opRead, get); err != nil {
		return err
	}
	if s.responder != nil {
		j, err := newJob(t.plan, touch, get)
		if err != nil {
			return err
		}
		s.responder.job.Store(j)
	}
	s.lanes = newLanes(t.plan, ch, &s.request, remote)
	t.lanes = append(t.lanes, s.lanes...)
	return nil
}

// timePass makes the measured pass, between two readings of what both ends have spent.
func (t *trial) timePass(ctx, after context.Context, length span, res *result) error {
	p := newPass()
	serverBefore, err := ask(after, t.sessions[0], request{})
	if err != nil {
		return err
	}
	p.before = t.completed()
	before := readUsage()
	elapsed, err := t.runBothWays(ctx, after, p, length)
	spent := readUsage()
	res.setPace(t.completed()-p.before, elapsed, p.latencies)
	res.Reverse = t.reversePace()
	if err != nil {
		return err
	}
	serverAfter, err := ask(after, t.sessions[0], request{})
	if err != nil {
		return err
	}
	res.setCost(
		usage{spent.CPU - before.CPU, spent.Allocs - before.Allocs},
		usage{serverAfter.Usage.CPU - serverBefore.Usage.CPU, serverAfter.Usage.Allocs - serverBefore.Usage.Allocs})
	return nil
}

func (t *trial) completed() uint64 { return progressOf(t.lanes) }

// runBothWays is runPass, while the server sends too if the plan says so.
func (t *trial) runBothWays(ctx, after context.Context, p *pass, length span) (time.Duration, error) {
	if err := t.steerReverse(after, reverseStart); err != nil {
		return 0, err
	}
	elapsed, err := t.runPass(ctx, p, length)
	return elapsed, cmp.Or(err, t.steerReverse(after, reverseStop))
}

func (t *trial) runPass(ctx context.Context, p *pass, length span) (time.Duration, error) {
	if length.count == 0 {
		defer time.AfterFunc(length.duration, func() { p.stop.Store(true) }).Stop()
	}
	done := make(chan struct{})
	defer close(done)
	defer context.AfterFunc(ctx, func() {
		p.stop.Store(true)
		select {
		case <-done:
		case <-time.After(closeGrace):
			t.closeSessions(ctx)
		}
	})()
	defer t.progress.show(t.workload, t.completed)()

	p.epoch = time.Now()
	n := uint64(len(t.lanes))
	for i, l := range t.lanes {
		quota := uint64(math.MaxUint64)
		if length.count > 0 {
			quota = length.count / n
			if uint64(i) < length.count%n {
				quota++
			}
		}
		var due schedule
		if t.Rate > 0 {
			gap := float64(time.Second) / t.Rate
			due = schedule{first: time.Duration(gap * float64(i)), interval: time.Duration(gap * float64(n))}
		}
		l.run(p, quota, due)
	}
	p.running.Wait()
	return time.Since(p.epoch), p.failure
}

// audit sets what the client did, warm-up included, against what the server saw.
func (t *trial) audit(ctx context.Context, res *result) (err error) {
	for _, s := range t.sessions {
		sent := tallyOf(s.lanes)
		res.Errors += sent.Errors + s.reverse.Errors
		res.Corrupt += sent.Corrupt + s.reverse.Corrupt
		transport, reconnects := s.status()
		res.Transport, res.Reconnects = transport, res.Reconnects+reconnects
		if resp, askErr := ask(ctx, s, request{Last: true}); askErr != nil {
			err = cmp.Or(err, fmt.Errorf("fetching the server's counts: %w", askErr))
		} else if t.reachesHandler() {
			res.reconcile(sent.Started, sent.Completed, resp.Counts)
		}
		if s.responder != nil && err == nil {
			if j := s.responder.job.Load(); j != nil {
				res.reconcile(s.reverse.Started, s.reverse.Completed, j.counts())
			}
		}
	}
	return errors.Join(err, res.damage())
}

func (t *trial) closeSessions(ctx context.Context) {
	var closing sync.WaitGroup
	for _, s := range t.sessions {
		closing.Go(func() { s.close(ctx) })
	}
	closing.Wait()
}

func (t *trial) close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	t.closeSessions(ctx)
	for _, s := range t.sessions {
		s.request.release()
		if s.responder != nil && t.API == apiMessenger { // On the xio API, the session's last event does this.
			s.responder.close()
		}
	}
}
