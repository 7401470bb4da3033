package msgr2

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/goxio/goxio/internal/budget"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	lossy      = wire.Policy{Lossy: true}
	peers      = wire.Policy{Standby: true, ResetCheck: true}
	osdKeyName = cephx.Name{Type: entity.TypeOSD, ID: "0"}
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newKeys() *cephx.Store {
	keyring := cephx.Keyring{osdKeyName: {Key: cephx.NewKey(cephx.AES256K), Caps: map[string]string{"osd": "allow *"}}}
	return must(cephx.NewAuthority(cephx.AuthorityConfig{Keyring: keyring}).Store(osdKeyName))
}

// A node is the least host that a wire can have. It has one peer at a time.
type node struct {
	t       testing.TB
	wire    *Wire
	pool    *mempool.Pool
	policy  wire.Policy
	dials   entity.Type
	deliver func(s wire.Session, h wire.Header, in wire.Inbound)

	mu      sync.Mutex
	addrs   entity.AddrVec
	session wire.Session
	all     []wire.Session
	peer    wire.Peer
	tids    []uint64
	events  []string
	causes  []error
}

func newNode(t testing.TB, policy wire.Policy, cfg Config) *node {
	policy.Features, policy.Throttle = policy.Features|entity.FeatureMsgAddr2, budget.New(0, 0)
	n := &node{t: t, dials: entity.TypeOSD, policy: policy, pool: must(mempool.New(mempool.Config{NoHugePages: true}))}
	cfg.Pool, cfg.MinBackoff, cfg.MaxBackoff = n.pool, time.Millisecond, 50*time.Millisecond
	cfg.AllowUnauthenticated = cfg.AllowUnauthenticated || cfg.Auth == nil
	if cfg.HandshakeTimeout == 0 {
		cfg.HandshakeTimeout = time.Minute
	}
	n.wire = New(n, cfg)
	t.Cleanup(n.stop)
	return n
}

func (n *node) bind(addr string) *node {
	bound := must(n.wire.Bind(n.t.Context(), entity.AddrVec{entity.MustParseAddr(addr)}))
	n.locked(func() { n.addrs = bound })
	return n
}

func (n *node) stop() {
	n.wire.cancel()
	n.mu.Lock()
	all := n.all
	n.mu.Unlock()
	for _, s := range all {
		s.Abort(wire.ErrClosed)
	}
	n.wire.Close()
	if held, charged := n.pool.Stats().Buffers, n.policy.Throttle.Usage().Count; held != 0 || charged != 0 {
		n.t.Errorf("%d buffers and %d places in the throttle are still held", held, charged)
	}
	n.pool.Close()
}

func (n *node) locked(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
}

// waitFor polls a condition on the node's state, under its lock.
func (n *node) waitFor(what string, reached func() bool) {
	n.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		var ok bool
		if n.locked(func() { ok = reached() }); ok {
			return
		}
		if time.Now().After(deadline) {
			n.locked(func() { n.t.Fatalf("no %s after %d messages and %v, %v", what, len(n.tids), n.events, n.causes) })
		}
	}
}

// waitEvent returns the cause of the first event of a kind.
func (n *node) waitEvent(kind string) (cause error) {
	n.t.Helper()
	n.waitFor(kind, func() bool {
		i := slices.Index(n.events, kind)
		if i >= 0 {
			cause = n.causes[i]
		}
		return i >= 0
	})
	return cause
}

func (n *node) dial(addrs entity.AddrVec) wire.Session {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.session == nil {
		n.enter(func(c wire.Conn) wire.Session {
			return n.wire.Dial(wire.Peer{Name: entity.Name{Type: n.dials}, Addrs: addrs}, n.policy, c)
		})
	}
	return n.session
}

func (n *node) enter(create func(wire.Conn) wire.Session) {
	c := &conn{node: n}
	c.session = create(c)
	n.session, n.all = c.session, append(n.all, c.session)
}

func (n *node) Name() entity.Name              { return entity.OSD(0) }
func (n *node) Policy(entity.Type) wire.Policy { return n.policy }

func (n *node) Addrs() (v entity.AddrVec) {
	n.locked(func() { v = n.addrs })
	return v
}

func (n *node) Find(entity.Type, entity.AddrVec) (s wire.Session) {
	n.locked(func() { s = n.session })
	return s
}

func (n *node) Admit(peer wire.Peer, create func(wire.Conn) wire.Session) (wire.Session, bool, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.wire.ctx.Err() != nil {
		return nil, false, wire.ErrClosed
	}
	if n.session != nil && !peer.Lossy {
		return n.session, false, nil
	}
	n.enter(create)
	return n.session, true, nil
}

type conn struct {
	*node
	session wire.Session
}

func (c *conn) note(event string, cause error) {
	c.locked(func() {
		c.events, c.causes = append(c.events, event), append(c.causes, cause)
		if event == "closed" && c.node.session == c.session {
			c.node.session = nil
		}
	})
}

func (c *conn) Up(peer wire.Peer) {
	c.locked(func() { c.peer = peer })
	c.note("up", nil)
}
func (c *conn) Down(cause error)        { c.note("down", cause) }
func (c *conn) RemoteReset(cause error) { c.note("reset", cause) }
func (c *conn) Closed(cause error)      { c.note("closed", cause) }
func (c *conn) Awaits(tid uint64) bool  { return tid == awaitedTid }
func (c *conn) AwaitsAny() bool         { return false }

const awaitedTid = 1 << 40

func (c *conn) Deliver(h wire.Header, in wire.Inbound, _ wire.Call) {
	if c.deliver != nil {
		c.deliver(c.session, h, in)
		return
	}
	c.locked(func() { c.tids = append(c.tids, h.Tid) })
}

func send(ctx context.Context, s wire.Session, m wire.Message) error {
	for {
		if err := s.TrySend(ctx, m); !errors.Is(err, wire.ErrFull) {
			return err
		}
		if err := s.Writable(ctx); err != nil {
			return err
		}
	}
}

func numbered(tid uint64) wire.Message { return wire.Message{Header: wire.Header{Tid: tid}} }

type outcome chan error

func (o outcome) Finish(err error)               { o <- err }
func (outcome) Answer(wire.Header, wire.Inbound) {}

// through makes a wire's dialled connections pass through wrap.
func through(wrap func(net.Conn) net.Conn) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		c, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return wrap(c), nil
	}
}

func payloadOf(in wire.Inbound) (p wire.Payload) {
	p.Front, p.Middle, p.Data = in.Parts()
	return p
}
