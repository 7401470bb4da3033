package messenger

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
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
	x         *engine.Exchange
	session   wire.Session
	standing  standing
	policy    Policy
	accepted  bool
	id        uint64
	log       *trace.Log
	ctx       context.Context // ends with the connection
	cancel    context.CancelCauseFunc
	keys      []peerKey // guarded by Messenger.mu

	features   atomic.Uint64
	encodeFor  atomic.Uint64 // features, while a session takes messages
	lastTid    atomic.Uint64
	connecting atomic.Int32 // callers of Connect
	state      atomic.Pointer[any]
}

// queueBytes is the room in the send queue, beyond what a session keeps unacknowledged.
const queueBytes = 64 << 20

func (m *Messenger) newConn(peer wire.Peer, policy Policy, accepted bool) *Conn {
	c := &Conn{messenger: m, standing: standing{now: condition{peer: peer, since: time.Now()}}, policy: policy, accepted: accepted, id: rand.Uint64()}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.log = m.log.With(trace.ID("conn", c.id), zap.Stringer("peer", peer.Name))
	c.encodeFor.Store(engine.Unencoded)
	// msgr2 does not mark answers, so the two ends must not count through the same tids.
	c.lastTid.Store(rand.Uint64() >> 1)
	shared := core.Unseal(m.endpoint)
	c.x = shared.Engine.New((*owner)(c), engine.Options{
		Inline: m.cfg.Dispatcher.Fast != nil || m.cfg.Dispatcher.Message == nil, Align: m.cfg.AlignData,
		Throttle: m.policies.throttle(peer.Name.Type), Handlers: (m.cfg.Workers + 1) / 2, Workers: m.workers,
		SendQueue: m.cfg.SendQueue, SendQueueBytes: queueBytes + shared.Config.SendQueueBytes, Envelope: envelope{c: c},
	})
	return c
}

// Peer returns the other end: as dialled, and once connected with the name that it gave.
func (c *Conn) Peer() Peer {
	peer := c.standing.get().peer
	return Peer{Name: peer.Name, Addrs: slices.Clone(peer.Addrs)}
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
	return c.x.Out.Buffer(ctx, n)
}

// Ping waits for the peer to show that it is alive. No dispatcher sees it, and on xio wires
// it waits for no queue and no throttle.
func (c *Conn) Ping(ctx context.Context) error { return c.x.Out.Ping(ctx) }

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.ctx.Done() }

// Err returns why the connection ended, or nil while it has not.
func (c *Conn) Err() error { return c.standing.get().err }

// MarkDown ends the connection at once. Queued messages fail as not sent, those in flight
// as of unknown outcome, and received ones that no handler has started on are dropped.
func (c *Conn) MarkDown() { c.abort(ErrMarkedDown) }

func (c *Conn) abort(cause error) {
	c.end(cause, true)
	// The session goes first, or releasing a dropped message would tell the peer that it was handled.
	c.session.Abort(cause)
	c.x.In.Discard(cause, true)
}

// Close takes no more messages, waits for those sent and for calls in both directions, and
// ends the connection. Like Flush it reports losses. When ctx ends first, the rest fail.
// A handler that closes its own connection must do so on another goroutine.
func (c *Conn) Close(ctx context.Context) error { return c.close(ctx, false) }

// In a hurry, close leaves the answers to the session, which waits only briefly for a vanished peer.
func (c *Conn) close(ctx context.Context, hurry bool) error {
	c.standing.beginClose()
	out := &c.x.Out
	c.x.Lock()
	out.Refuse(ErrClosed)
	c.x.Unlock()
	flush := engine.NewWaiter()
	out.StartFlush(flush) // so that the peer says as soon as it has handled all
	err := c.await(ctx, func(*condition) bool { return out.Settled(hurry) })
	if out.Cancel(flush, ErrClosed); err == nil {
		err = c.session.Close(ctx, hurry)
	}
	c.x.Lock()
	lost := out.TakeLoss()
	if c.x.Unlock(); ctx.Err() != nil {
		c.abort(ErrClosed)
	} else {
		c.end(ErrClosed, true)
	}
	if lost == nil && err != nil {
		return core.Unknown(err)
	}
	return lost
}

// end takes the connection out of the peer table and fails what is queued. The first cause stands.
func (c *Conn) end(cause error, local bool) {
	c.messenger.unregister(c)
	if c.standing.end(cause, local) {
		c.log.Debug("conn ended", zap.Error(cause))
		c.x.Out.End(cause)
		c.cancel(cause)
	}
}

// await waits until done reports true or the connection has ended. done runs under the
// exchange's lock, after each change.
func (c *Conn) await(ctx context.Context, done func(*condition) bool) error {
	for {
		c.x.Lock()
		now, changed, fault := c.standing.get(), c.x.Changed(), c.x.Out.Fault()
		over := now.err != nil || done(&now)
		if c.x.Unlock(); over {
			return nil
		}
		if ctx.Err() != nil {
			return fault.Explain(core.ContextError(ctx))
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}
