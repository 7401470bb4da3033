// Package route finds a session its connection: it tries the paths to the peer in order,
// moves to better ones, and tells a restart from a fault. All of it runs under the session's lock.
package route

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/backoff"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/sessionapi"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
)

const (
	// stagger is a path's head start on the next best, so that one that hangs delays little.
	stagger = 250 * time.Millisecond
	// A portal that has never worked probably never will: it is tried this many times less often.
	portalPatience = 30
)

// A Session is what a Route belongs to.
type Session interface {
	// Dial opens a connection on p.
	Dial(p *Path, key core.LinkKey) Try
	// GiveUp ends the session, for want of a way to its peer.
	GiveUp(cause error, restarted bool)
	Changed(sessionapi.Change)
	// Locked runs f under the lock.
	Locked(f func())
	// Schedule asks for a call of Steer at Deadline.
	Schedule()
}

// A Try is a connection on a path.
type Try interface {
	// Link returns nil until the link is up.
	Link() *core.LinkInfo
	// Waiting reports whether it has yet to join.
	Waiting() bool
	// Join starts its setup or its hello, or else gives it up.
	Join()
	// Deny gives it up, because the listener there has refused the session before.
	Deny(cause error)
	// Drop closes one that is not needed.
	Drop()
}

// A Route is the dialling end's ways to its peer.
type Route struct {
	cfg     *sessionapi.Config
	dial    *sessionapi.Dial
	session Session
	outage  *Outage
	log     *trace.Log

	paths          []*Path // best first
	inUse, joining *Path

	established bool // the session is set up
	staying     bool // it is closing, and so wants nothing better
	stopped     bool
	settled     bool
	redirects   int
	denial      error // the first answer that refused the setup
	suspicion
}

// New returns a route that has dialled nothing yet.
func New(cfg *sessionapi.Config, dial *sessionapi.Dial, session Session, outage *Outage, log *trace.Log) *Route {
	r := &Route{cfg: cfg, dial: dial, session: session, outage: outage, log: log}
	r.setPaths(dial.Paths)
	return r
}

// A Path is one way to the peer.
type Path struct {
	addr      transport.Address
	rank      int // its place in paths
	portal    bool
	unusable  bool
	helloOnly bool // it is not encrypted, and another path is
	worked    bool // the peer was reached here
	try       Try
	retryAt   core.Time
	backoff   backoff.Backoff
	failures  uint64 // since it last worked
	retried   bool   // once already, after a stale link
	denied    bool   // the setup was refused here
	deniedBy  uint64 // by this incarnation
	strangers int    // links that reached another endpoint, since the peer was last met
	failedAt  core.Time
	err       error

	name   *Path // the path whose host name has this address
	lookup lookup
}

// Addr returns where p leads.
func (p *Path) Addr() transport.Address { return p.addr }

func (r *Route) setPaths(addrs []transport.Address) {
	r.stopLookups()
	r.paths, r.denial = nil, nil
	encrypted := slices.ContainsFunc(addrs, func(a transport.Address) bool { return a.Scheme == transport.TLS })
	for _, addr := range addrs {
		r.paths = append(r.paths, &Path{
			addr: addr, helloOnly: encrypted && addr.Scheme != transport.TLS,
			backoff: backoff.Backoff{Min: r.cfg.MinBackoff, Max: r.cfg.MaxBackoff},
		})
	}
	r.rankPaths()
	r.lineUp(r.paths, nil)
}

// rankPaths puts faster transports first, and otherwise keeps the order.
func (r *Route) rankPaths() {
	slowness := func(p *Path) int { return slices.Index([]string{transport.SHM, transport.RDMA}, p.addr.Scheme) & 3 }
	slices.SortStableFunc(r.paths, func(a, b *Path) int { return cmp.Compare(slowness(a), slowness(b)) })
	for i, p := range r.paths {
		if p.rank = i; p.name != nil {
			p.rank = p.name.rank // a name's addresses are as good as each other
		}
	}
}

// lineUp has paths tried in order, and returns when the next one's turn would be.
func (r *Route) lineUp(paths []*Path, except *Path) core.Time {
	at := r.cfg.Host.Now()
	for _, p := range paths {
		if p != except && !p.unusable {
			// One that is known to fail does not hold up the others.
			if p.retryAt = at; p.failures == 0 && (r.established || !p.helloOnly) {
				at += stagger
			}
		}
	}
	return at
}

// wants reports whether p would be better than what the session has, or is getting.
func (r *Route) wants(p *Path) bool {
	switch {
	case p.unusable || (p.helloOnly || p.denied) && !r.established || r.exhausted(p):
		return false
	case r.inUse != nil:
		return p.rank < r.inUse.rank && !r.staying
	default:
		return r.joining == nil || p.rank < r.joining.rank
	}
}

// dials reports whether p will be dialled at its retryAt.
func (r *Route) dials(p *Path) bool {
	return p.try == nil && r.wants(p) && (r.established || r.dial.Persist || p.failures == 0)
}

// Steer starts the dials that are due and the handshake that is next.
func (r *Route) Steer() {
	now := r.cfg.Host.Now()
	for _, p := range r.paths {
		if r.stopped {
			return
		}
		if at := p.lookupDue(); at != 0 && now >= at {
			r.lookUp(p)
		}
		switch try := p.try; {
		case r.dials(p) && now >= p.retryAt:
			r.planLookup(p, now+stagger)
			p.try = r.session.Dial(p, core.LinkKey{Addr: p.addr, Credentials: r.dial.Credentials, Own: r.dial.OwnLink, Fresh: r.freshness(p)})
		case try == nil || !try.Waiting():
		case r.inUse != nil && !r.wants(p):
			try.Drop()
		case try.Link() != nil && r.joining == nil:
			r.join(p)
		}
	}
	switch {
	case r.stopped:
		return
	case r.restartIsProven(now):
		r.session.GiveUp(r.outage.Fault.Explain(core.ErrPeerRestarted), true)
	case r.inUse != nil && !r.settled && !slices.ContainsFunc(r.paths, func(p *Path) bool { return r.wants(p) && p.failures == 0 }):
		r.settled = true
		r.session.Changed(sessionapi.Change{Kind: sessionapi.ChangeSettled})
	}
	r.session.Schedule()
}

func (r *Route) join(p *Path) {
	if earlier := r.deniedAlready(p); earlier != nil && !r.established {
		p.try.Deny(earlier)
	} else {
		p.try.Join()
	}
}

// Deadline returns when Steer next has something to do, or 0.
func (r *Route) Deadline() core.Time {
	next := r.verdictAt
	for _, p := range r.paths {
		if next = core.Earlier(next, p.lookupDue()); r.dials(p) {
			next = core.Earlier(next, p.retryAt)
		}
	}
	return next
}

// Joining is for a path whose setup or hello has begun. The session has left the one in use.
func (r *Route) Joining(p *Path) {
	if r.joining = p; r.inUse != nil {
		r.inUse.try, r.inUse = nil, nil
	}
}

// Bound is for the path whose connection is now in use.
func (r *Route) Bound(p *Path) {
	if p.portal && !p.worked {
		p.backoff = backoff.Backoff{Min: r.cfg.MinBackoff, Max: r.cfg.MaxBackoff}
	}
	r.inUse, r.joining, r.established = p, nil, true
	p.worked, p.failures, p.retried, p.err = true, 0, false, nil
	if p.name != nil {
		p.name.worked = true
	}
}

// Closed is for any try that has ended.
func (r *Route) Closed(p *Path, try Try) {
	if p.try != try {
		return
	}
	if p.try = nil; r.joining == p {
		r.joining = nil
	}
	if r.inUse == p {
		r.inUse = nil
	}
}

// Stay stops the search for a better path.
func (r *Route) Stay() { r.staying = true }

// Stop is for a session that has ended.
func (r *Route) Stop() {
	r.stopped = true
	r.stopLookups()
}

// Lost lines up every path after the one in use has failed and closed. That one goes last.
func (r *Route) Lost(p *Path, cause error, progressed bool) {
	p.err, p.retryAt = cause, r.lineUp(r.paths, p)
	p.retryAt += p.backoff.AfterLink(progressed, r.outage.since-r.outage.boundAt, r.cfg.Host.Random())
}

// RetryStale reports whether p may be dialled again at once, after its cached link, or the
// listener behind that, turned out to have died.
func (p *Path) RetryStale() bool {
	retry := !p.retried
	p.retried = true
	return retry
}

// Failed is for a try that has failed and closed.
func (r *Route) Failed(p *Path, cause error) {
	now := r.cfg.Host.Now()
	cause = fmt.Errorf("%v: %w", p.addr, cause)
	news := p.failures == 0 || p.err.Error() != cause.Error()
	p.err, p.retryAt = cause, now+p.backoff.Next(r.cfg.Host.Random())
	p.failures, p.failedAt = p.failures+1, now
	r.lookUp(p)
	// The next in line need not wait out this one's head start.
	for _, next := range r.paths {
		if r.dials(next) && next.failures == 0 && (!next.worked || next.err == nil || next.retryAt-now <= stagger) {
			next.retryAt = min(next.retryAt, now)
			break
		}
	}
	write, change := r.log.Warn, sessionapi.Change{Kind: sessionapi.ChangeDown, Err: cause}
	if r.inUse != nil {
		write, change.Kind = r.log.Info, sessionapi.ChangePaths
	} else {
		// What ails a portal that never worked is not why the session is down.
		r.outage.tryFailed(cause, !p.portal || p.worked)
	}
	if trace.Worth(p.failures) {
		write("path failed", zap.Stringer("path", p.addr), zap.Uint64("failures", p.failures), zap.Error(cause))
	}
	if !r.giveUpSetup() && news {
		r.session.Changed(change)
	}
}

// giveUpSetup ends a session that is not set up and has no path left to try, and reports whether it did.
func (r *Route) giveUpSetup() bool {
	untried := func(p *Path) bool { return p.failures == 0 && !p.helloOnly || p.lookup.cancel != nil }
	switch {
	case r.established || r.joining != nil || slices.ContainsFunc(r.paths, untried):
		return false
	case r.denial != nil:
		r.session.GiveUp(r.denial, false)
	case r.dial.Persist && slices.ContainsFunc(r.paths, r.promising):
		return false
	default:
		r.session.GiveUp(r.everyPathError(), false)
	}
	return true
}

func (r *Route) promising(p *Path) bool {
	return r.dial.Hopeless == nil || !p.helloOnly && !r.dial.Hopeless(p.err)
}

// Denied is for a closed try on which one end refused the other. Another path may lead to
// another listener, so the session ends with cause only once none is left.
func (r *Route) Denied(p *Path, by uint64, cause error) {
	p.denied, p.deniedBy, r.denial = true, by, cmp.Or(r.denial, cause)
	if len(r.paths) == 1 && p.lookup.at == 0 && p.lookup.cancel == nil {
		r.session.GiveUp(cause, false)
		return
	}
	r.Failed(p, cause)
	r.Steer()
}

func (r *Route) everyPathError() (err error) {
	for _, p := range r.paths {
		if err == nil {
			err = p.err
		} else if p.err != nil {
			err = fmt.Errorf("%w; %w", err, p.err)
		}
	}
	return err
}

// Status describes one path.
type Status struct {
	URI      string
	InUse    bool
	Portal   bool
	Err      error
	Failures uint64
}

// Status returns the paths, best first, and why the one in use is the one.
func (r *Route) Status() (paths []Status, reason string) {
	for _, p := range r.paths {
		paths = append(paths, Status{URI: p.addr.String(), InUse: p == r.inUse, Portal: p.portal, Err: p.err, Failures: p.failures})
	}
	switch p := r.inUse; {
	case p == nil:
	case p.rank > 0 && r.paths[0].err != nil:
		reason = "a better path failed"
	case p.rank > 0:
		reason = "a better path has not answered yet"
	case p.portal:
		reason = "the best that the peer offered"
	case r.dial.NoUpgrade:
		reason = "dialled, with upgrades off"
	default:
		reason = "dialled, and the peer offered nothing better"
	}
	return paths, reason
}
