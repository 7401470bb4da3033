package cephwire

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/goxio/goxio/internal/admission"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/engine"
	frames "github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
	"github.com/goxio/goxio/xio"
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
	t        testing.TB
	wire     *Wire
	endpoint *xio.Endpoint
	throttle admission.Throttle
	policy   wire.Policy
	name     entity.Name
	dials    entity.Type
	deliver  func(*conn, *engine.Incoming)

	mu     sync.Mutex
	addrs  entity.AddrVec
	conn   *conn
	all    []*conn
	peer   wire.Peer
	tids   []uint64
	keep   chan engine.Ref // takes the next message
	events []string
	causes []error
}

func newNode(t testing.TB, policy wire.Policy, cfg Config) *node {
	return newNodeOn(t, policy, cfg, xio.Config{})
}

func newNodeOn(t testing.TB, policy wire.Policy, cfg Config, limits xio.Config) *node {
	policy.Features |= entity.FeatureMsgAddr2
	limits.Pool, limits.MinBackoff, limits.MaxBackoff = must(mempool.New(mempool.Config{NoHugePages: true})), time.Millisecond, 50*time.Millisecond
	n := &node{t: t, name: entity.OSD(0), dials: entity.TypeOSD, policy: policy, endpoint: must(xio.New(limits))}
	cfg.Endpoint = n.endpoint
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
	for _, c := range all {
		c.Abort(wire.ErrClosed)
		c.x.In.Discard(wire.ErrClosed, true)
		<-c.done
	}
	n.wire.Close()
	n.endpoint.Close()
	if held, charged := n.endpoint.Pool().Stats().Buffers, n.throttle.Usage().Count; held != 0 || charged != 0 {
		n.t.Errorf("%d buffers and %d places in the throttle are still held", held, charged)
	}
	n.endpoint.Pool().Close()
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

func (n *node) dial(addrs entity.AddrVec) *conn {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.conn == nil {
		n.enter(func(c wire.Conn) wire.Session {
			return n.wire.Dial(wire.Peer{Name: entity.Name{Type: n.dials}, Addrs: addrs}, n.policy, c)
		})
	}
	return n.conn
}

func (n *node) enter(create func(wire.Conn) wire.Session) {
	c := &conn{node: n, done: make(chan struct{})}
	c.x = core.Unseal(n.endpoint).Engine.New(c, engine.Options{
		Inline: true, Handlers: 1, Throttle: &n.throttle, SendQueue: 16, SendQueueBytes: 8 << 20, Envelope: envelope{c: c},
	})
	c.Session = create(side{c})
	n.conn, n.all = c, append(n.all, c)
}

func (n *node) Name() entity.Name              { return n.name }
func (n *node) Policy(entity.Type) wire.Policy { return n.policy }

func (n *node) Addrs() (v entity.AddrVec) {
	n.locked(func() { v = n.addrs })
	return v
}

func (n *node) Find(entity.Type, entity.AddrVec) (s wire.Session) {
	n.locked(func() {
		if n.conn != nil {
			s = n.conn.Session
		}
	})
	return s
}

func (n *node) Admit(peer wire.Peer, create func(wire.Conn) wire.Session) (wire.Session, bool, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.wire.ctx.Err() != nil {
		return nil, false, wire.ErrClosed
	}
	if n.conn != nil && !peer.Lossy {
		return n.conn.Session, false, nil
	}
	n.enter(create)
	return n.conn.Session, true, nil
}

// A conn owns the exchange of one session.
type conn struct {
	node *node
	wire.Session
	x    *engine.Exchange
	done chan struct{}
}

func (c *conn) Inline(in *engine.Incoming) bool {
	if n := c.node; n.deliver != nil {
		n.deliver(c, in)
	} else {
		n.locked(func() {
			if n.keep == nil {
				n.tids = append(n.tids, in.Tid)
				return
			}
			in.Ref().Retain()
			n.keep <- in.Ref()
			n.keep = nil
		})
	}
	return true
}

func (*conn) Handle(*engine.Incoming)                              { panic("Inline takes all") }
func (*conn) Complete(callback any, _ *engine.Incoming, err error) { callback.(chan error) <- err }
func (*conn) Place([]byte, int) *mempool.Buffer                    { return nil }
func (*conn) RemoteError(v core.Verdict) error                     { return errors.New(v.Text) }

func (c *conn) Ping(ctx context.Context) error  { return c.x.Out.Ping(ctx) }
func (c *conn) Flush(ctx context.Context) error { return c.x.Out.Flush(ctx) }

type envelope struct {
	wire.Envelope
	c *conn
}

func (e envelope) Wanted()                     { e.c.Wanted() }
func (envelope) Queued(*engine.Outgoing, bool) {}
func (envelope) Taken(*engine.Outgoing)        {}

// side is a conn as the wire sees it.
type side struct{ *conn }

func (c side) note(event string, cause error) {
	n := c.node
	n.locked(func() {
		n.events, n.causes = append(n.events, event), append(n.causes, cause)
		if event == "closed" && n.conn == c.conn {
			n.conn = nil
		}
	})
}

func (c side) Exchange() *engine.Exchange { return c.x }
func (c side) Down(cause error)           { c.note("down", cause) }
func (c side) RemoteReset(cause error)    { c.note("reset", cause) }

func (c side) Wanted() bool {
	c.x.Lock()
	defer c.x.Unlock()
	return c.x.Out.Wanted()
}

func (c side) Up(peer wire.Peer) {
	c.node.locked(func() { c.node.peer = peer })
	c.note("up", nil)
}

func (c side) Open(carrier engine.Carrier) {
	c.x.Lock()
	defer c.x.UnlockAndFlush()
	if c.x.Carries(carrier) {
		c.x.Out.Open(0)
	}
}

func (c side) Closed(cause error) {
	c.x.Out.End(cause)
	c.x.Dispatch.WhenDrained(func() {
		c.note("closed", cause)
		close(c.done)
	})
}

type message struct {
	wire.Header
	front, middle []byte
	data          []mempool.Segment
}

func numbered(tid uint64) message { return message{Header: wire.Header{Tid: tid}} }

func messageOf(in *engine.Incoming) (m message) {
	front, middle, data := wire.Unpack(in.Header, in.Data)
	m.Header = wire.HeaderOf(in.Header)
	m.front, m.middle, m.data = front.Bytes, middle.Bytes, data
	return m
}

func send(ctx context.Context, c *conn, m message) error {
	return c.submit(ctx, m, engine.Op{Type: frames.TypeSend}, true)
}

func (c *conn) submit(ctx context.Context, m message, op engine.Op, wait bool) error {
	var header [wire.HeaderSize]byte
	segments, has := wire.Pack(make([]mempool.Segment, 0, 5), m.front, m.middle, m.data)
	m.Put(&header, wire.KindMessage, has)
	op.Tid = m.Tid
	return c.x.Out.Send(ctx, header[:], segments, &op, wait)
}

// A dialler is the real network, with dials of its own.
type dialler func(ctx context.Context, network, address string) (net.Conn, error)

func (d dialler) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return d(ctx, network, address)
}

func (dialler) Listen(ctx context.Context, network, address string) (net.Listener, error) {
	return new(net.ListenConfig).Listen(ctx, network, address)
}

// through makes dialled connections pass through wrap.
func through(wrap func(net.Conn) net.Conn) dialler {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		c, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return wrap(c), nil
	}
}
