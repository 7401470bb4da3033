package session

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/backoff"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
)

const (
	// stagger is a path's head start on the next best, so that one that hangs delays little.
	stagger = 250 * time.Millisecond
	// A portal that has never worked probably never will: it is tried this many times less often.
	portalPatience = 30
)

// A dialler is the part of a session that finds it a connection. Only the dialling end has paths.
type dialler struct {
	dial      *core.Dial
	paths     []*path     // best first
	joining   *connection // the one in setup or hello, at either end
	redirects int
	settled   bool

	denial error // the first answer that refused the setup
	suspicion
}

// A path is one way to the peer.
type path struct {
	addr      transport.Address
	rank      int // its place in paths
	portal    bool
	unusable  bool
	helloOnly bool // it is not encrypted, and another path is
	worked    bool // the peer was reached here
	conn      *connection
	retryAt   core.Time
	backoff   backoff.Backoff
	failures  uint64 // since it last worked
	retried   bool   // once already, after a stale link
	denied    bool   // the setup was refused here
	deniedBy  uint64 // by this incarnation
	strangers int    // links that reached another endpoint, since the peer was last met
	failedAt  core.Time
	err       error

	name   *path // the path whose host name has this address
	lookup lookup
}

func (s *machine) Connect() {
	s.mu.Lock()
	defer s.unlock()
	s.log.Trace("session created", zap.Stringers("paths", s.dial.Paths))
	if s.ended != nil {
		return
	}
	if err := s.chargeWindows(); err != nil {
		s.fail(err)
		return
	}
	s.downSince = s.cfg.Host.Now()
	s.steer()
}

func (s *machine) setPaths(addrs []transport.Address) {
	s.stopLookups()
	s.paths, s.denial = nil, nil
	encrypted := slices.ContainsFunc(addrs, func(a transport.Address) bool { return a.Scheme == transport.TLS })
	for _, addr := range addrs {
		s.paths = append(s.paths, &path{
			addr: addr, helloOnly: encrypted && addr.Scheme != transport.TLS,
			backoff: backoff.Backoff{Min: s.cfg.MinBackoff, Max: s.cfg.MaxBackoff},
		})
	}
	s.rankPaths()
	s.lineUp(s.paths, nil)
}

// rankPaths puts faster transports first, and otherwise keeps the order.
func (s *machine) rankPaths() {
	slowness := func(p *path) int { return slices.Index([]string{transport.SHM, transport.RDMA}, p.addr.Scheme) & 3 }
	slices.SortStableFunc(s.paths, func(a, b *path) int { return cmp.Compare(slowness(a), slowness(b)) })
	for i, p := range s.paths {
		if p.rank = i; p.name != nil {
			p.rank = p.name.rank // a name's addresses are as good as each other
		}
	}
}

// lineUp has paths tried in order, and returns when the next one's turn would be.
func (s *machine) lineUp(paths []*path, except *path) core.Time {
	at := s.cfg.Host.Now()
	for _, p := range paths {
		if p != except && !p.unusable {
			// One that is known to fail does not hold up the others.
			if p.retryAt = at; p.failures == 0 && (s.established || !p.helloOnly) {
				at += stagger
			}
		}
	}
	return at
}

// offered turns an address from the peer into one that reaches the peer from here.
func offered(lead *connection, uri string, portal bool) (transport.Address, error) {
	link := lead.link
	if len(uri) > wire.MaxAddress {
		return transport.Address{}, wire.Violation("an address of %d bytes", len(uri))
	}
	addr, err := transport.ParseAddress(uri)
	if err != nil {
		return addr, err
	}
	sameHost := addr.Wildcard()
	if sameHost {
		addr.Host = cmp.Or(link.Remote.Host, "localhost")
	}
	addr.Names = namesToVerify(addr, lead.path.addr, portal || sameHost)
	ip, _ := netip.ParseAddr(addr.Host)
	switch local := addr.Scheme == transport.SHM || ip.IsLoopback() || addr.Host == "localhost"; {
	case local && !link.SameMachine && addr.Host != link.Remote.Host || addr.Scheme == transport.SHM && !link.SameMachine:
		return addr, errors.New("the peer is on another machine")
	}
	return addr, nil
}

func (s *machine) learnPortals(lead *connection, uris []string, move bool) {
	var portals []*path
	for _, uri := range uris {
		addr, err := offered(lead, uri, true)
		known := slices.ContainsFunc(s.paths, func(p *path) bool {
			given := p.addr
			given.From, given.Names = addr.From, addr.Names
			return given == addr && p.name == nil
		})
		if err != nil {
			lead.log.Info("portal passed over", zap.String("path", wire.Text(uri)), zap.Error(err))
		}
		if !known && addr.Scheme != "" {
			slow := backoff.Backoff{Min: s.cfg.MaxBackoff, Max: portalPatience * s.cfg.MaxBackoff}
			portals = append(portals, &path{addr: addr, portal: true, unusable: err != nil, err: err, backoff: slow})
		}
	}
	if move {
		s.paths = append(portals, s.paths...)
	} else {
		s.paths = append(s.paths, portals...)
	}
	s.rankPaths()
	s.lineUp(slices.DeleteFunc(slices.Clone(s.paths), func(p *path) bool { return !p.portal }), nil)
}

// wants reports whether p would be better than what the session has, or is getting.
func (s *machine) wants(p *path) bool {
	switch {
	case p.unusable || (p.helloOnly || p.denied) && !s.established || s.exhausted(p):
		return false
	case s.conn != nil:
		return p.rank < s.conn.path.rank && s.refusal == nil
	default:
		return s.joining == nil || p.rank < s.joining.path.rank
	}
}

// dials reports whether p will be dialled at its retryAt.
func (s *machine) dials(p *path) bool {
	return p.conn == nil && s.wants(p) && (s.established || s.dial.Persist || p.failures == 0)
}

// steer starts the dials that are due and the handshake that is next.
func (s *machine) steer() {
	if s.ended != nil {
		return
	}
	now := s.cfg.Host.Now()
	for _, p := range s.paths {
		if at := p.lookupDue(); at != 0 && now >= at {
			s.lookUp(p)
		}
		switch c := p.conn; {
		case s.dials(p) && now >= p.retryAt:
			p.conn = s.newConnection(p)
			key := core.LinkKey{Addr: p.addr, Credentials: s.dial.Credentials, Own: s.dial.OwnLink, Fresh: s.freshness(p)}
			s.planLookup(p, now+stagger)
			p.conn.ch = s.cfg.Links.Open(key, p.conn)
		case c == nil || c.state != Connecting:
		case s.conn != nil && !s.wants(p):
			c.close(wire.Farewell{})
		case c.link != nil && s.joining == nil:
			if s.join(c); s.ended != nil {
				return
			}
		}
	}
	if s.restartIsProven(now) {
		s.peerRestarted = true
		s.fail(s.explain(core.ErrPeerRestarted))
		return
	}
	if s.dial != nil && s.conn != nil && !s.settled &&
		!slices.ContainsFunc(s.paths, func(p *path) bool { return s.wants(p) && p.failures == 0 }) {
		s.settled = true
		s.owner.Changed(core.Change{Kind: core.ChangeSettled})
	}
	s.schedule()
}

func (s *machine) join(c *connection) {
	if !s.established {
		if earlier := s.deniedAlready(c); earlier != nil {
			s.deny(c, earlier, wire.Farewell{})
			return
		}
		s.joining = c
		s.beginSetup(c)
		return
	}
	switch err := s.mayResume(c.link); {
	case err == nil:
		s.joining = c
		s.metPeer(c.link)
		s.beginHello(c)
	case errors.Is(err, errOtherEndpoint) && s.conn == nil:
		s.metStranger(c)
	default:
		s.lose(c, err)
	}
}

func (s *machine) pathWorks(p *path) {
	if p.portal && !p.worked {
		p.backoff = backoff.Backoff{Min: s.cfg.MinBackoff, Max: s.cfg.MaxBackoff}
	}
	p.worked, p.failures, p.retried, p.err = true, 0, false, nil
	if p.name != nil {
		p.name.worked = true
	}
}

// pathLost lines up every path after the one in use failed. That one goes last.
func (s *machine) pathLost(p *path, cause error) {
	p.err, p.retryAt = cause, s.lineUp(s.paths, p)
	if s.mark() != s.boundMark || s.downSince-s.boundAt > s.cfg.MaxBackoff {
		p.backoff.Reset()
	} else {
		p.retryAt += p.backoff.Next(s.cfg.Host.Random())
	}
}

// retryStale dials again at once if c failed only because its cached link, or the listener behind it, had died.
func (s *machine) retryStale(c *connection) bool {
	if c.path == nil || !c.ch.Reused() || c.path.retried {
		return false
	}
	c.path.retried = true
	c.close(wire.Farewell{})
	s.steer()
	return true
}

func (s *machine) pathFailed(p *path, cause error) {
	now := s.cfg.Host.Now()
	cause = fmt.Errorf("%v: %w", p.addr, cause)
	news := p.failures == 0 || p.err.Error() != cause.Error()
	p.err, p.retryAt = cause, now+p.backoff.Next(s.cfg.Host.Random())
	p.failures, p.failedAt = p.failures+1, now
	s.lookUp(p)
	// The next in line need not wait out this one's head start.
	for _, next := range s.paths {
		if s.dials(next) && next.failures == 0 && (!next.worked || next.err == nil || next.retryAt-now <= stagger) {
			next.retryAt = min(next.retryAt, now)
			break
		}
	}
	write, change := s.log.Warn, core.Change{Kind: core.ChangeDown, Err: cause}
	switch {
	case s.conn != nil:
		write, change.Kind = s.log.Info, core.ChangePaths
	case s.firstCause == nil:
		s.firstCause = cause
		fallthrough
	default:
		s.tries++
		// What ails a portal that never worked is not why the session is down.
		if s.lastCause == nil || !p.portal || p.worked {
			s.lastCause = cause
		}
	}
	if trace.Worth(p.failures) {
		write("path failed", zap.Stringer("path", p.addr), zap.Uint64("failures", p.failures), zap.Error(cause))
	}
	if !s.giveUpSetup() && news {
		s.owner.Changed(change)
	}
}

// giveUpSetup ends a session that is not set up and has no path left to try, and reports whether it did.
func (s *machine) giveUpSetup() bool {
	untried := func(p *path) bool { return p.failures == 0 && !p.helloOnly || p.lookup.cancel != nil }
	switch {
	case s.established || s.joining != nil || slices.ContainsFunc(s.paths, untried):
		return false
	case s.denial != nil:
		s.end(s.denial, wire.Farewell{}, false)
	case s.dial.Persist:
		return false
	default:
		s.fail(s.everyPathError())
	}
	return true
}

// deny gives up a path on which one end refused the other. Another path may lead to another
// listener, so the session ends with cause only once none is left.
func (s *machine) deny(c *connection, cause error, farewell wire.Farewell) {
	p := c.path
	p.denied, p.deniedBy, s.denial = true, c.link.Incarnation, cmp.Or(s.denial, cause)
	c.stopGreeting(cause)
	c.close(farewell)
	if len(s.paths) == 1 && p.lookup.at == 0 && p.lookup.cancel == nil {
		s.end(cause, farewell, false)
		return
	}
	s.pathFailed(p, cause)
	s.steer()
}

func (s *machine) everyPathError() (err error) {
	for _, p := range s.paths {
		if err == nil {
			err = p.err
		} else if p.err != nil {
			err = fmt.Errorf("%w; %w", err, p.err)
		}
	}
	return err
}
