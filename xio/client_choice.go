package xio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/internal/transport/secure"
)

// This file chooses a Client's server. Client.mu guards all of it.

type server struct {
	uri     string
	session *Session
	changes uint64
	up      bool
	fault   error // why it is not up; nil during the first try
	refused bool  // it answered, and one end would not have the other
	load    load
}

func (v *server) change(change sessionapi.Change) {
	v.changes++
	v.up, v.fault = change.Kind == sessionapi.ChangeUp, change.Err
	_, rejected := errors.AsType[*RejectError](v.fault)
	refusal := rejected || errors.Is(v.fault, ErrMissingFeatures) || errors.Is(v.fault, ErrVersion) || secure.IsRefusal(v.fault)
	v.refused = refusal && change.Kind == sessionapi.ChangeEnded // until then, another address of its name may do
}

const (
	// halfLife is how fast a server's slowness is forgotten, so that it gets a call now and then.
	halfLife = time.Second
	// quick is a latency below which differences are noise, and only the number of calls counts.
	quick = 100 * time.Microsecond
)

// A load estimates how long a server would take over one more call.
type load struct {
	calls   int
	latency time.Duration
	heard   core.Time // when a call last ended, or the first of a run began
}

func (l *load) expected(now core.Time) time.Duration {
	latency, quiet := l.latency, now-l.heard
	if l.calls > 0 {
		return max(latency, quiet) // a server that hangs gives no samples
	}
	if quiet > halfLife/16 {
		latency = time.Duration(float64(latency) * math.Exp2(-float64(quiet)/float64(halfLife)))
	}
	return latency
}

func (l *load) cost(now core.Time) float64 {
	return float64(l.expected(now)+quick) * float64(l.calls+1)
}

// begin keeps the old latency, so that a slow server is tried with one call and not with many.
func (l *load) begin(now core.Time) {
	if l.calls++; l.calls == 1 {
		l.heard = now
	}
}

// end believes bad news at once. A call without an answer shows only that the server takes at least so long.
func (l *load) end(now core.Time, took time.Duration, answered bool) {
	if took > l.latency {
		l.latency = took
	} else if answered {
		l.latency = (l.latency + took) / 2
	}
	l.calls, l.heard = l.calls-1, now
}

// A turn is one try of a call, on one server.
type turn struct {
	server  *server
	session *Session
	changes uint64
	began   core.Time
}

// now spares a client that has no choice the clock.
func (c *Client) now() core.Time {
	if len(c.servers) == 1 {
		return 0
	}
	return c.endpoint.parts.Host.Now()
}

// choose begins a turn on the best server that is up, and that the other half of a hedged call is not on.
func (c *Client) choose(r *runner) (t turn, ok bool) {
	now, least := c.now(), math.Inf(1)
	for i := range c.servers {
		v := c.servers[(c.first+i)%len(c.servers)]
		if cost := v.load.cost(now); v.up && cost < least && (r == nil || r.rival.on != v) {
			t, least = turn{v, v.session, v.changes, now}, cost
		}
	}
	if t.server == nil {
		return t, false
	}
	if t.server.load.begin(now); r != nil {
		r.on = t.server
	}
	return t, true
}

// finish ends a turn. A server whose session could not take the call is passed over until that changes.
func (c *Client) finish(t *turn, r *runner, answered bool, fault error) {
	now := c.now()
	c.mu.Lock()
	defer c.mu.Unlock()
	v := t.server
	if v.load.end(now, now-t.began, answered); fault != nil && v.changes == t.changes {
		v.up, v.fault = false, fault
	}
	if r != nil {
		r.on = nil
		c.wake()
	}
}

// await is choose that waits for a server, as long as a session would for its link.
func (c *Client) await(ctx context.Context, r *runner, failFast bool) (turn, error) {
	var timeout <-chan time.Time
	for {
		if c.closing.Err() != nil {
			return turn{}, context.Cause(c.closing)
		}
		c.mu.Lock()
		if t, ok := c.choose(r); ok {
			c.mu.Unlock()
			return t, nil
		}
		if c.changed == nil {
			c.changed = make(chan struct{})
		}
		changed, outage := c.changed, c.outage()
		c.mu.Unlock()
		if outage.refused || outage.tried && failFast {
			return turn{}, outage.explain(ErrUnreachable)
		}
		if cfg := &c.endpoint.parts.Config; timeout == nil {
			timeout = time.After(cmp.Or(cfg.FailFastAfter, cfg.ResumeWindow))
		}
		select {
		case <-changed:
		case <-c.closing.Done():
		case <-timeout:
			return turn{}, outage.explain(ErrUnreachable)
		case <-ctx.Done():
			return turn{}, outage.explain(core.ContextError(ctx))
		}
	}
}

// An outage says why no server can be chosen.
type outage struct {
	tried, refused bool // all of them
	faults         []error
}

func (c *Client) outage() outage {
	o := outage{tried: true, refused: true}
	for _, v := range c.servers {
		if o.tried, o.refused = o.tried && v.fault != nil, o.refused && v.refused; v.fault != nil {
			o.faults = append(o.faults, dialError([]string{v.uri}, core.Hearsay(v.fault)))
		}
	}
	return o
}

func (o *outage) explain(cause error) error {
	for _, fault := range o.faults {
		cause = fmt.Errorf("%w; %w", cause, fault)
	}
	return cause
}
