package nexus

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/ring"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/wire"
)

var errIdle = fmt.Errorf("%w: no session uses the link", core.ErrClosed)

// A nexus is one link. The reading goroutine owns in; mu guards the fields below it and
// those of every channel. No Stream is called under mu.
type nexus struct {
	cache *cache
	cfg   *core.LinkConfig
	key   core.LinkKey
	serve core.Acceptor // nil on the dialling end
	pass  core.Pass

	in       reader
	landings atomic.Uint32

	mu         sync.Mutex
	log        *trace.Log
	state      State
	since      core.Time
	deadline   core.Time // of Connecting and Setup together, or of Idle
	timer      core.Timer
	cancelDial func()
	info       core.LinkInfo // fixed from Up on
	roundTrip  time.Duration
	cause      error
	channels   map[uint32]*channel
	retired    bool // it takes no new session
	stopped    bool // nothing more is read
	lastID     uint32
	peak       int // the most channels at once
	severed    *severance
	closing    int // channels whose farewell is unanswered

	control                   []byte // frames that go ahead of all data
	ready                     ring.Ring[*channel]
	reminders, spareReminders []*channel
	ackTimer                  core.Timer
	liveness
}

func (n *nexus) setState(to State) {
	n.log.Trace("nexus state", zap.Stringer("from", n.state), zap.Stringer("to", to))
	n.state, n.since = to, n.cfg.Host.Now()
}

func (n *nexus) Start(port core.Port) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.info.Port, n.info.Info = port, port.Info()
	n.info.Placer, n.info.Lender = port.Placer(), port.Lender()
	n.log.SetPeer(n.info.Remote.String())
	n.log.Trace("handle created", zap.Stringer("local", n.info.Local), zap.Stringer("remote", n.info.Remote))
	if n.state == Closed {
		n.hangUp()
		return
	}
	n.setState(Setup)
	if n.serve == nil {
		n.sendSetup()
	}
}

func (n *nexus) Fail(cause error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.fail(cause)
}

func (n *nexus) fail(cause error) {
	if n.state == Closed {
		return
	}
	if n.serve != nil && n.state <= Setup {
		n.warnOfHandshake(cause)
	}
	if errors.Is(cause, io.EOF) {
		cause = fmt.Errorf("the peer closed the link: %w", cause)
		if n.state == Setup && n.serve == nil && n.info.Remote.Scheme == transport.TCP {
			cause = fmt.Errorf("%w (during setup: it may want tls://, or not be goxio)", cause)
		}
	}
	n.cause = cause
	n.log.Debug("link closed", zap.Stringer("remote", n.info.Remote), zap.Error(cause))
	n.setState(Closed)
	n.timer.Stop()
	if n.ackTimer != nil {
		n.ackTimer.Stop()
	}
	if n.info.Port != nil {
		n.hangUp()
	} else if n.cancelDial != nil {
		n.cancelDial()
	}
	lost := n.sortedChannels()
	for _, ch := range lost {
		ch.gone = true
		ch.revoke()
	}
	clear(n.channels)
	n.ready.Reset(0)
	n.reminders = nil
	// The caller may hold a session's lock.
	peer := n.info.Remote
	n.cfg.Host.Go(func() {
		n.cache.remove(n, cause, peer)
		for _, ch := range lost {
			ch.lose(cause, nil)
		}
	})
}

// warnOfHandshake passes over a peer that merely hung up, as a health check does.
func (n *nexus) warnOfHandshake(cause error) {
	if errors.Is(cause, io.EOF) || errors.Is(cause, syscall.ECONNRESET) || errors.Is(cause, core.ErrClosed) {
		return
	}
	if count := n.cache.failedHandshakes.Add(1); trace.Worth(count) {
		n.log.Warn("handshake failed", zap.Stringer("remote", n.info.Remote), zap.Uint64("failures", count), zap.Error(cause))
	}
}

// hangUp tells the peer why the link ends, as far as the link still works.
func (n *nexus) hangUp() {
	n.send(0, wire.TypeLinkClose, 0, wire.Marshal(core.Farewell(n.cause)))
	n.info.Port.Close()
}

// sortedChannels gives the channels in an order that a simulation can replay.
func (n *nexus) sortedChannels() []*channel {
	channels := make([]*channel, 0, len(n.channels))
	for _, id := range slices.Sorted(maps.Keys(n.channels)) {
		channels = append(channels, n.channels[id])
	}
	return channels
}

// open adds a reference, unless the nexus can take no more.
func (n *nexus) open(stream core.Stream) *channel {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.state == Closed || n.retired || n.lastID == 1<<32-1 || len(n.channels) >= n.cfg.MaxChannels {
		return nil
	}
	n.lastID++
	ch := &channel{n: n, id: n.lastID, stream: stream, reused: n.state >= Up}
	n.add(ch)
	if ch.reused {
		n.log.Trace("nexus reused", zap.String("cache", "hit"), zap.Int("references", len(n.channels)))
		n.cfg.Host.Go(stream.Ready)
	}
	return ch
}

func (n *nexus) add(ch *channel) {
	n.channels[ch.id] = ch
	n.peak = max(n.peak, len(n.channels))
	if n.state == Idle {
		n.deadline = 0
		n.setState(Up)
	}
}

// drop removes a reference. After the last, the nexus waits a while for another session.
func (n *nexus) drop(ch *channel) {
	ch.gone = true
	delete(n.channels, ch.id)
	n.log.Trace("nexus reference dropped", zap.Uint32("connection", ch.id), zap.Int("references", len(n.channels)))
	switch {
	case len(n.channels) > 0:
	case n.state < Up || n.key.Own || n.retired:
		n.fail(errIdle)
	default:
		n.idle()
	}
}

func (n *nexus) idle() {
	delay := n.cfg.Linger
	if n.serve != nil {
		// The dialler should be the one to close, as only it knows whether a session is on its way.
		delay = 2*delay + n.cfg.HandshakeTimeout
	}
	n.setState(Idle)
	n.deadline = n.since + delay
	n.log.Trace("nexus delayed close armed", zap.Duration("delay", delay))
	n.arm(n.since)
}
