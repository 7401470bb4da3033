package messenger

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
)

// A Peer is the other end of a connection.
type Peer struct {
	// Name is the peer's. To dial, its type is enough.
	Name entity.Name
	// Addrs are where it listens. xio addresses are preferred to Ceph's, and several of
	// them are paths to fail over between.
	Addrs entity.AddrVec
}

// A Conn is a messenger's relationship with one peer. A lossless one outlives sockets, and
// even the peer's process. Once it has ended, SendTo and Messenger.Conn make a new one.
type Conn struct {
	messenger *Messenger
	session   wire.Session
	policy    Policy
	accepted  bool
	id        uint64
	log       *trace.Log
	ctx       context.Context // ends with the connection
	cancel    context.CancelCauseFunc
	room      [lanes]*budget.Budget
	features  atomic.Uint64
	sessionID atomic.Uint64
	unhandled atomic.Uint64
	// countsHeld is set on msgr2, which cannot tell a call from another message, nor drain.
	countsHeld atomic.Bool
	state      atomic.Pointer[any]

	keys  []peerKey // guarded by Messenger.mu
	inbox inbox     // guarded by dispatchQueue.mu

	// mu comes after Messenger.mu. It is held neither while the session is used nor while
	// user code runs.
	mu        sync.Mutex
	peer      wire.Peer
	up        bool  // the session has come up, and its features are known
	everUp    bool  // some session has
	fault     error // why the link is down
	resets    uint64
	lastReset error
	closing   bool
	local     bool  // this end chose to end the connection
	err       error // why it has ended
	held      int   // messages kept since before Close, if countsHeld
	progress  chan struct{}

	since                 time.Time // when isUp last changed
	firstFault, lastFault error

	queue      priorityQueue[*entry]
	backlog    int   // the queue, and the entry that is being offered
	offered    stamp // of that entry, or zero
	pumping    bool
	flushers   []*flusher
	lost       error
	rejections uint64

	calls       callTable
	lastTid     uint64
	spare       *pending
	watches     map[<-chan struct{}]*watch
	newestWatch *watch
}

func (m *Messenger) newConn(peer wire.Peer, policy Policy, accepted bool) *Conn {
	c := &Conn{
		messenger: m, peer: peer, policy: policy, accepted: accepted,
		id:      rand.Uint64(),
		since:   time.Now(),
		room:    newLanes(m.cfg.SendQueue),
		watches: make(map[<-chan struct{}]*watch),
		// msgr2 does not mark answers, so the two ends must not count through the same tids.
		lastTid: rand.Uint64() >> 1,
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.log = m.log.With(trace.ID("conn", c.id), zap.Stringer("peer", peer.Name))
	return c
}

// Peer returns the other end: as dialled, and once connected with the name that it gave.
func (c *Conn) Peer() Peer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Peer{Name: c.peer.Name, Addrs: slices.Clone(c.peer.Addrs)}
}

// Features returns the features that both ends have, or zero before the first handshake.
func (c *Conn) Features() entity.Features { return entity.Features(c.features.Load()) }

// SetState attaches the application's own state to the connection.
func (c *Conn) SetState(state any) { c.state.Store(&state) }

// State returns what SetState attached, or nil.
func (c *Conn) State() any {
	if state := c.state.Load(); state != nil {
		return *state
	}
	return nil
}

// Buffer returns a buffer that reaches this peer with the fewest copies: none on shared memory.
func (c *Conn) Buffer(ctx context.Context, n int) (*mempool.Buffer, error) {
	return c.session.Buffer(ctx, n)
}

// Ping waits for the peer's messenger to show that it is alive. No dispatcher sees it.
func (c *Conn) Ping(ctx context.Context) error { return c.session.Ping(ctx) }

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.ctx.Done() }

// Err returns why the connection ended, or nil while it has not.
func (c *Conn) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// MarkDown ends the connection at once. Queued messages fail as not sent, those in flight
// as of unknown outcome, and received ones that no handler has started on are dropped.
func (c *Conn) MarkDown() { c.abort(ErrMarkedDown) }

func (c *Conn) abort(cause error) {
	c.end(cause, true)
	// The session goes first, or releasing a dropped message would tell the peer that it was handled.
	c.session.Abort(cause)
	c.messenger.dispatch.discard(&c.inbox, cause, true)
}

// Close takes no more messages, waits for those sent and for calls in both directions, and
// ends the connection. Like Flush it reports losses. When ctx ends first, the rest fail.
// A handler that closes its own connection must do so on another goroutine.
func (c *Conn) Close(ctx context.Context) error {
	c.mu.Lock()
	c.closing, c.local = true, c.local || c.err == nil
	c.mu.Unlock()
	flushErr := c.Flush(ctx)
	c.mu.Lock()
	err := c.await(ctx, func() bool { return c.calls.count+c.held+c.backlog == 0 || c.err != nil })
	c.mu.Unlock()
	if err == nil {
		err = c.session.Close(ctx)
	}
	if ctx.Err() != nil {
		c.abort(ErrClosed)
	} else {
		c.end(ErrClosed, true)
	}
	if flushErr == nil && err != nil {
		return wire.Unknown(err)
	}
	return flushErr
}

// end takes the connection out of the peer table and fails what is queued. The first cause stands.
func (c *Conn) end(cause error, local bool) {
	c.messenger.unregister(c)
	c.mu.Lock()
	if c.err != nil {
		c.mu.Unlock()
		return
	}
	if c.isUp() {
		c.since = time.Now()
	}
	c.err, c.local = cause, c.local || local
	verdicts := c.rejectAll(cause)
	idle := c.newestWatch
	c.newestWatch = nil
	c.retire(idle)
	c.noteProgress()
	c.mu.Unlock()
	c.log.Debug("conn ended", zap.Int("unsent", len(verdicts)), zap.Error(cause))
	c.cancel(cause)
	reportAll(verdicts)
}

// hold makes Close wait for a received message, unless that has begun.
func (c *Conn) hold() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closing {
		c.held++
	}
	return !c.closing
}

func (c *Conn) letGo() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held--
	c.noteProgress()
}

// await waits, with mu released, until done reports true.
func (c *Conn) await(ctx context.Context, done func() bool) error {
	for !done() {
		if ctx.Err() != nil {
			return c.explain(core.ContextError(ctx))
		}
		if c.progress == nil {
			c.progress = make(chan struct{})
		}
		progress := c.progress
		c.mu.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
		}
		c.mu.Lock()
	}
	return nil
}

func (c *Conn) noteProgress() {
	if c.progress != nil {
		close(c.progress)
		c.progress = nil
	}
}

// explain adds to a context's error what the wait was for, if the link is down.
func (c *Conn) explain(err error) error {
	if c.fault == nil || errors.Is(err, c.fault) {
		return err
	}
	return fmt.Errorf("%w while the link was down: %w", err, c.fault)
}
