package messenger_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

// patience bounds every wait. Only a failing test uses it up.
const patience = 90 * time.Second

// labTransports is where eachTransport runs a test. "memory" is xiotest on virtual time.
var labTransports = []string{"memory", "tcp", "shm"}

// A lab is a set of messengers on one transport. At its end no goroutine or buffer may be left.
type lab struct {
	t         *testing.T
	ctx       context.Context
	transport string
	network   *xiotest.Network // on "memory"
	sockets   *cuttable        // on "tcp"
	dir       string
	addresses int
}

func eachTransport(t *testing.T, test func(*testing.T, *lab)) {
	for _, transport := range labTransports {
		t.Run(transport, func(t *testing.T) { onTransport(t, transport, test) })
	}
}

// eachWire is eachTransport for a test that also holds on msgr2.
func eachWire(t *testing.T, test func(*testing.T, *lab)) {
	eachTransport(t, test)
	if rdmaHost == "" {
		t.Run("v2", func(t *testing.T) { onTransport(t, "v2", test) })
	}
}

func inMemory(t *testing.T, test func(*testing.T, *lab)) { onTransport(t, "memory", test) }

// onVirtualWires runs a test on virtual time, on an xio wire and on msgr2.
func onVirtualWires(t *testing.T, test func(*testing.T, *lab)) {
	for _, transport := range []string{"memory", "memory-v2"} {
		t.Run(transport, func(t *testing.T) { onTransport(t, transport, test) })
	}
}

func (l *lab) onMsgr2() bool { return strings.HasSuffix(l.transport, "v2") }

// host names a node in the network in memory. msgr2 needs an IP address.
func (l *lab) host(name entity.Name) string {
	if l.onMsgr2() {
		return fmt.Sprintf("10.0.%d.%d", name.Type, name.Num+1)
	}
	return name.String()
}

func onTransport(t *testing.T, transport string, test func(*testing.T, *lab)) {
	run := func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*patience)
		defer cancel()
		test(t, &lab{t: t, ctx: ctx, transport: transport, network: xiotest.NewNetwork(1), sockets: new(cuttable)})
	}
	switch {
	case strings.HasPrefix(transport, "memory"):
		synctest.Test(t, run)
	case transport == "shm" && runtime.GOOS != "linux":
		t.Skip("shared memory needs Linux")
	default:
		before := goleak.IgnoreCurrent()
		t.Cleanup(func() { goleak.VerifyNone(t, before) })
		run(t)
	}
}

// rdmaHost is set by the test that has found itself in the guest.
var rdmaHost string

// address returns somewhere for name to listen, which nobody else takes while it is away.
func (l *lab) address(name entity.Name, transport string) string {
	switch transport {
	case "memory":
		return "tcp://" + name.String() + ":7000"
	case "memory-v2":
		return "v2:" + l.host(name) + ":7000"
	case "rdma":
		return "rdma://" + rdmaHost + ":0"
	case "shm":
		if l.dir == "" {
			dir, err := os.MkdirTemp("", "msgr") // t.TempDir is too long for a socket's path
			l.must(err)
			l.dir = dir
			l.t.Cleanup(func() { os.RemoveAll(dir) })
		}
		l.addresses++
		return "shm://" + filepath.Join(l.dir, fmt.Sprint(l.addresses))
	}
	at := "127.0.0.1:0"
	if runtime.GOOS == "linux" { // dials take their ports from 127.0.0.1
		at = fmt.Sprintf("127.%d.%d.1:0", 1+rand.N(250), rand.N(250))
	}
	if transport == "v2" {
		return "v2:" + at
	}
	return "tcp://" + at
}

// nodeSpec describes a node. Callbacks that it leaves out record what they get.
type nodeSpec struct {
	messenger.Config
	policy   *messenger.Policy
	endpoint xio.Config
	pool     mempool.Config
	network  func(xio.Network) xio.Network // wraps the lab's
	bind     []string                      // nil: an address of the lab's transport, unless it is a client
}

type node struct {
	*messenger.Messenger
	lab  *lab
	spec nodeSpec
	peer messenger.Peer
	kill func()

	mu     sync.Mutex
	got    []uint64 // the numbers of the messages dispatched
	events []string
	causes map[string]error
}

func (l *lab) start(name entity.Name, spec nodeSpec) *node {
	l.t.Helper()
	n := &node{lab: l, spec: spec, causes: make(map[string]error)}
	pool, err := mempool.New(spec.pool)
	l.must(err)
	spec.endpoint.Pool, spec.endpoint.Logger = pool, spec.Logger
	switch l.transport {
	case "memory", "memory-v2":
		spec.endpoint.Network = l.network.Host(l.host(name))
	case "tcp":
		if l.sockets.wanted {
			spec.endpoint.Network = l.sockets
		}
	}
	if spec.network != nil {
		spec.endpoint.Network = spec.network(spec.endpoint.Network)
	}
	spec.Endpoint, err = xio.New(spec.endpoint)
	l.must(err)
	spec.Name, spec.AllowUnauthenticated = name, true
	n.record(&spec.Dispatcher)
	n.Messenger, err = messenger.New(spec.Config)
	l.must(err)
	n.kill = sync.OnceFunc(func() {
		if err := errors.Join(n.Close(), spec.Endpoint.Close()); err != nil {
			l.t.Errorf("close %v: %v", name, err)
		}
	})
	l.t.Cleanup(func() {
		n.kill()
		l.eventually("every buffer of "+name.String()+" is released", func() bool { return pool.Stats().Buffers == 0 })
		l.must(pool.Close())
	})
	if spec.policy != nil {
		n.SetDefaultPolicy(*spec.policy)
	}
	if spec.bind == nil && name.Type != entity.TypeClient {
		spec.bind = []string{l.address(name, l.transport)}
	}
	if len(spec.bind) > 0 {
		l.must(n.Bind(l.ctx, spec.bind...))
	}
	n.peer = messenger.Peer{Name: name, Addrs: n.Addrs()}
	return n
}

// restart replaces n with a new endpoint and messenger at the same address.
func (n *node) restart() *node {
	n.kill()
	n.spec.bind = n.peer.Addrs.Strings()
	return n.lab.start(n.peer.Name, n.spec)
}

func (n *node) record(d *messenger.Dispatcher) {
	note := func(event string) func(*messenger.Conn, error) {
		return func(_ *messenger.Conn, cause error) {
			n.mu.Lock()
			defer n.mu.Unlock()
			n.events, n.causes[event] = append(n.events, event), cause
		}
	}
	d.Refused, d.RemoteReset = note("refused"), note("remote reset")
	if d.Reset == nil {
		d.Reset = note("reset")
	}
	d.Connect = func(c *messenger.Conn) { note("connect")(c, nil) }
	if d.Accept == nil {
		d.Accept = func(c *messenger.Conn) { note("accept")(c, nil) }
	}
	if d.Message == nil {
		d.Message = n.take
	}
}

// take records a message, and echoes it if it is a call.
func (n *node) take(in *messenger.Received) {
	n.mu.Lock()
	n.got = append(n.got, numberOf(in))
	n.mu.Unlock()
	if in.Tid != 0 {
		_ = in.Reply(in.Message) // the caller checks
	}
}

func (n *node) received() []uint64 {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.got)
}

func (n *node) count(event string) (times int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, e := range n.events {
		if e == event {
			times++
		}
	}
	return times
}

// await waits for an event and returns its latest cause.
func (n *node) await(event string) error {
	n.lab.t.Helper()
	n.lab.eventually(fmt.Sprintf("%v gets the callback %q", n.peer.Name, event), func() bool { return n.count(event) > 0 })
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.causes[event]
}

func (n *node) wantEvents(want ...string) {
	n.lab.t.Helper()
	n.mu.Lock()
	defer n.mu.Unlock()
	if !slices.Equal(n.events, want) {
		n.lab.t.Errorf("%v got the callbacks %q (%v), want %q", n.peer.Name, n.events, n.causes, want)
	}
}

func (n *node) wantReceived(want ...uint64) {
	n.lab.t.Helper()
	if got := n.received(); !slices.Equal(got, want) {
		n.lab.t.Errorf("%v received %v, want %v", n.peer.Name, got, want)
	}
}

func (n *node) conn(to *node) *messenger.Conn {
	n.lab.t.Helper()
	c, err := n.Conn(to.peer)
	n.lab.must(err)
	return c
}

func (n *node) connect(to *node) *messenger.Conn {
	n.lab.t.Helper()
	c, err := n.Connect(n.lab.ctx, to.peer)
	n.lab.must(err)
	return c
}

// send sends numbered messages from first to last.
func (n *node) send(to *node, first, last uint64) {
	n.lab.t.Helper()
	for _, i := range numbers(first, last) {
		n.lab.must(n.SendTo(n.lab.ctx, to.peer, numbered(i, 0)))
	}
}

func (n *node) throttle(t entity.Type) messenger.ThrottleSnapshot {
	for _, s := range n.Snapshot().Throttles {
		if s.Type == t {
			return s
		}
	}
	return messenger.ThrottleSnapshot{}
}

func numbered(n uint64, dataLen int) messenger.Message {
	return messenger.Message{Type: 1, Front: binary.LittleEndian.AppendUint64(nil, n), Data: xio.Plain(make([]byte, dataLen))}
}

func numberOf(in *messenger.Received) uint64 {
	if len(in.Front) < 8 {
		return 0
	}
	return binary.LittleEndian.Uint64(in.Front)
}

func numbers(first, last uint64) (all []uint64) {
	for n := first; n <= last; n++ {
		all = append(all, n)
	}
	return all
}

func (l *lab) must(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

// wantError checks that err matches all of targets, and never both outcomes. Given nil, it
// is must for goroutines other than the test's.
func (l *lab) wantError(err error, targets ...error) {
	l.t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			l.t.Errorf("got the error %q, want one that matches %q", fmt.Sprint(err), fmt.Sprint(target))
		}
	}
	if errors.Is(err, messenger.ErrNotSent) && errors.Is(err, messenger.ErrOutcomeUnknown) {
		l.t.Errorf("the error %q matches both outcomes", err)
	}
}

func (l *lab) wantText(err error, text string) {
	l.t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		l.t.Errorf("got the error %q, want one that says %q", fmt.Sprint(err), text)
	}
}

func (l *lab) eventually(what string, holds func() bool) {
	l.t.Helper()
	pause := 100 * time.Microsecond
	for start := time.Now(); !holds(); pause = min(2*pause, 20*time.Millisecond) {
		if time.Since(start) > patience {
			l.t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(pause)
	}
}

// receipt sends a message and returns where its outcome will be.
func (l *lab) receipt(c *messenger.Conn, msg messenger.Message) <-chan error {
	l.t.Helper()
	outcome := make(chan error, 1)
	l.must(c.Start(l.ctx, msg, messenger.Op{OnReceipt: func(err error) { outcome <- err }}))
	return outcome
}

// call fails the test unless it is answered in time.
func (l *lab) call(c *messenger.Conn, msg messenger.Message, limit time.Duration) {
	l.t.Helper()
	ctx, cancel := context.WithTimeout(l.ctx, limit)
	defer cancel()
	reply, err := c.Call(ctx, msg)
	if reply.Release(); err != nil {
		l.t.Errorf("%v\n%+v", err, c.Snapshot())
	}
}

// together runs f on n goroutines, and waits for them.
func together(n int, f func(i int)) {
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { f(i) })
	}
	all.Wait()
}

// cut breaks the connections between two nodes; on real TCP, all of the lab's.
func (l *lab) cut(a, b *node) {
	l.network.Cut(l.host(a.peer.Name), l.host(b.peer.Name))
	l.sockets.cut()
}

func (l *lab) faults(from, to *node, faults xiotest.Faults) {
	l.network.Link(l.host(from.peer.Name), l.host(to.peer.Name)).SetFaults(faults)
}

// whereCutsWork runs a test on the transports whose connections the lab can cut.
func whereCutsWork(t *testing.T, test func(*testing.T, *lab)) {
	for _, transport := range []string{"memory", "tcp"} {
		t.Run(transport, func(t *testing.T) {
			onTransport(t, transport, func(t *testing.T, l *lab) {
				l.sockets.wanted = true
				test(t, l)
			})
		})
	}
}

// cuttable is the real network, with the means to reset what was dialled through it.
type cuttable struct {
	net.ListenConfig
	wanted bool

	mu    sync.Mutex
	conns []*net.TCPConn
}

func (c *cuttable) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conns = append(c.conns, conn.(*net.TCPConn))
	return conn, nil
}

func (c *cuttable) cut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.conns {
		_, _ = conn.CloseRead(), conn.CloseWrite() // it may have ended already
	}
	c.conns = nil
}

// A keeper is a dispatcher that keeps its messages until it is opened.
type keeper struct {
	mu    sync.Mutex
	held  []*messenger.Received
	open  bool
	total int
}

func (k *keeper) take(in *messenger.Received) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.total++; !k.open {
		in.Retain()
		k.held = append(k.held, in)
	}
}

func (k *keeper) spec(policy messenger.Policy) nodeSpec {
	return nodeSpec{Config: messenger.Config{Dispatcher: messenger.Dispatcher{Message: k.take}}, policy: &policy}
}

func (k *keeper) seen() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.total
}

func (k *keeper) release() {
	k.mu.Lock()
	held := k.held
	k.held, k.open = nil, true
	k.mu.Unlock()
	for _, in := range held {
		in.Release()
	}
}

func dispatching(d messenger.Dispatcher) nodeSpec {
	return nodeSpec{Config: messenger.Config{Dispatcher: d}}
}

func withPolicy(p messenger.Policy) nodeSpec { return nodeSpec{policy: &p} }

// wrapped returns a buffer whose last release closes freed.
func wrapped(size int, freed chan struct{}) *mempool.Buffer {
	return mempool.Wrap(make([]byte, size), func() { close(freed) })
}
