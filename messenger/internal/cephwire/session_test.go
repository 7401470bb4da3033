package cephwire

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/goxio/goxio/internal/engine"
	"github.com/goxio/goxio/internal/race"
	frames "github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/mempool"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
	"github.com/goxio/goxio/xio"
)

const loopback = "v2:127.0.0.1:0"

// A protocol is a format, with an address to bind.
type protocol struct {
	format
	addr string
}

var protocols = []protocol{{formats[0], loopback}, {formats[1], loopback}, {formats[2], loopback}, {formats[3], loopback}, {addr: loopbackV1}}

func (p protocol) String() string { return p.addr[:3] + p.format.String() }

func onBoth(t *testing.T, test func(t *testing.T, loopback string)) {
	for _, addr := range []string{loopback, loopbackV1} {
		t.Run(addr[:2], func(t *testing.T) { test(t, addr) })
	}
}

func TestEveryFormatCarriesEverySize(t *testing.T) {
	for _, f := range protocols {
		t.Run(f.String(), func(t *testing.T) {
			policy, keys := peers, newKeys()
			policy.Secure = f.secure
			server, client := newNode(t, peers, Config{Auth: keys}), newNode(t, policy, Config{Auth: keys, Revision0: !f.rev1})
			arrivals := make(chan *engine.Incoming, 16)
			server.deliver = func(_ *conn, in *engine.Incoming) {
				in.Ref().Retain()
				arrivals <- in
			}
			s := client.dial(server.bind(f.addr).Addrs())
			sizes := []int{0, 1, 4096, maxInPlace - 200, maxInPlace, 3<<20 + 1, 64}
			header := wire.Header{Tid: 1, Type: 2, Priority: 3, Layout: wire.Layout{Version: 4, CompatVersion: 5, DataOffset: 6}}
			content := func(n int) []byte { return bytes.Repeat([]byte{1, 2, byte(n)}, n)[:n] }
			for _, n := range sizes {
				plain, pooled := content(n), must(client.endpoint.Pool().TryGet(n/2))
				copy(pooled.Bytes(), plain)
				data := []mempool.Segment{pooled.Segment(), {}, {Bytes: plain[n/2:]}}
				if err := send(t.Context(), s, message{header, []byte("front"), plain[:n%7], data}); err != nil {
					t.Fatal(err)
				}
				clear(plain)
				pooled.Release()
			}
			if err := s.Flush(t.Context()); err != nil {
				t.Fatal(err)
			}
			for i, n := range sizes {
				got := <-arrivals
				p, data := messageOf(got), []byte(nil)
				if n > 0 {
					data = p.data[0].Bytes
				}
				if got.Seq != uint64(i+1) || p.Header != header || string(p.front) != "front" || !bytes.Equal(p.middle, content(n)[:n%7]) || !bytes.Equal(data, content(n)) {
					t.Errorf("%d bytes: got %+v and %d bytes", n, p.Header, len(data))
				}
				if n >= maxInPlace && uintptr(unsafe.Pointer(&data[0]))%pageSize != 0 {
					t.Errorf("%d bytes of data are not aligned", n)
				}
				if encrypted := wire.FooterOf(got).Flags&wire.FlagNoCRC != 0; encrypted != f.secure {
					t.Errorf("footer %+v", wire.FooterOf(got))
				}
				got.Ref().Release()
			}
			server.locked(func() {
				if id := server.peer.Identity.(*cephx.Identity); id.Name != osdKeyName || id.Caps != "allow *" {
					t.Errorf("the server sees %+v", id)
				}
			})
		})
	}
}

func TestIPv6AndHostName(t *testing.T) {
	if !hasIPv6() {
		t.Skip("there is no IPv6 loopback")
	}
	server := newNode(t, lossy, Config{}).bind("v2:[::1]:0/7")
	if err := newNode(t, lossy, Config{}).dial(server.Addrs()).Ping(t.Context()); err != nil {
		t.Error(err)
	}
	server = newNode(t, lossy, Config{}).bind(loopback)

	named := must(entity.ParseAddrVec(fmt.Sprintf("v2:localhost:%d", server.Addrs()[0].AddrPort().Port())))
	if err := newNode(t, lossy, Config{}).dial(named).Ping(t.Context()); err != nil {
		t.Error(err)
	}
}

// A brittle connection breaks after so many bytes, in the handshake as well as after it.
type brittle struct {
	net.Conn
	left *atomic.Int64
}

func (b brittle) Read(p []byte) (int, error) {
	n, err := b.Conn.Read(p)
	if left := b.left.Add(-int64(n)); left < 0 {
		b.Close()
		return max(0, n+int(left)), net.ErrClosed
	}
	return n, err
}

func (b brittle) Write(p []byte) (int, error) {
	if left := b.left.Add(-int64(len(p))); left < 0 {
		defer b.Close()
		n, _ := b.Conn.Write(p[:max(0, len(p)+int(left))])
		return n, net.ErrClosed
	}
	return b.Conn.Write(p)
}

func TestCutsAndCrossedDialsLoseNothing(t *testing.T) {
	const count = 1500
	for seed, f := range protocols {
		t.Run(f.String(), func(t *testing.T) {
			var mu sync.Mutex
			random, cuts := rand.New(rand.NewPCG(uint64(seed), 1)), 0
			cfg, limits := Config{Auth: newKeys(), Revision0: !f.rev1}, xio.Config{Network: through(func(c net.Conn) net.Conn {
				mu.Lock()
				defer mu.Unlock()
				b := brittle{c, new(atomic.Int64)}
				b.left.Store(random.Int64N(1500 << random.IntN(5)))
				cuts++
				return b
			})}
			policy := peers
			policy.Secure = f.secure
			a, b := newNodeOn(t, policy, cfg, limits).bind(f.addr), newNodeOn(t, policy, cfg, limits).bind(f.addr)
			var senders sync.WaitGroup
			for from, to := range map[*node]*node{a: b, b: a} {
				senders.Go(func() {
					s := from.dial(to.Addrs())
					for tid := range uint64(count) {
						err := send(t.Context(), s, numbered(tid))
						if err == nil && (tid%10 == 9) {
							err = s.Flush(t.Context())
						}
						if err != nil {
							t.Errorf("message %d: %v", tid, err)
							return
						}
					}
				})
			}
			senders.Wait()
			for _, n := range []*node{a, b} {
				n.waitFor("last message", func() bool { return len(n.tids) >= count })
				n.locked(func() {
					for i, tid := range n.tids {
						if tid != uint64(i) {
							t.Fatalf("message %d came in place %d", tid, i)
						}
					}
					if len(n.all) != 1 || slices.Contains(n.events, "reset") {
						t.Errorf("%d sessions, with the events %v", len(n.all), n.events)
					}
				})
			}
			mu.Lock()
			defer mu.Unlock()
			if cuts < 20 {
				t.Errorf("only %d cuts", cuts)
			}
		})
	}
}

// stall has a node keep its next message, which fills its throttle, so that it reads no more.
func stall(t *testing.T, n *node, from *conn) (resume func()) {
	kept := make(chan engine.Ref, 1)
	n.throttle.SetLimits(1, 0)
	n.locked(func() { n.keep = kept })
	if err := send(t.Context(), from, numbered(0)); err != nil {
		t.Fatal(err)
	}
	resume = sync.OnceFunc((<-kept).Release)
	t.Cleanup(resume)
	return resume
}

func TestRestartedPeerIsReportedWithWhatWasLost(t *testing.T) {
	onBoth(t, restartedPeerIsReportedWithWhatWasLost)
}

func restartedPeerIsReportedWithWhatWasLost(t *testing.T, loopback string) {
	client, server := newNode(t, peers, Config{}), newNode(t, peers, Config{}).bind(loopback)
	s, fate := client.dial(server.Addrs()), make(chan error, 1)
	resume := stall(t, server, s)
	if err := send(t.Context(), s, numbered(1)); err != nil {
		t.Fatal(err)
	}
	server.waitFor("full throttle", func() bool { return server.throttle.Usage().Waiting == 1 })
	if err := errors.Join(s.submit(t.Context(), numbered(1), engine.Op{Type: frames.TypeReceipt, Callback: fate}, true), send(t.Context(), s, numbered(1))); err != nil {
		t.Fatal(err)
	}
	client.waitFor("write", func() bool { return s.Status().Sent == 4 })
	server.wire.cancel()
	server.dial(nil).Abort(wire.ErrClosed)
	server.wire.Close()
	resume()

	restarted := newNode(t, peers, Config{}).bind(server.Addrs()[0].String())
	for _, err := range []error{<-fate, s.Flush(t.Context())} {
		if !errors.Is(err, xio.ErrOutcomeUnknown) || !errors.Is(err, wire.ErrReset) {
			t.Errorf("got %v", err)
		}
	}
	_ = client.waitEvent("reset")
	if err := send(t.Context(), s, numbered(2)); err != nil {
		t.Fatal(err)
	}
	restarted.waitFor("message", func() bool { return slices.Equal(restarted.tids, []uint64{2}) })
}

func TestRestartedCallerResetsTheSession(t *testing.T) {
	onBoth(t, restartedCallerResetsTheSession)
}

func restartedCallerResetsTheSession(t *testing.T, loopback string) {
	server, first := newNode(t, peers, Config{}).bind(loopback), newNode(t, peers, Config{}).bind(loopback)
	deliver := func(from *node, tid uint64) {
		s := from.dial(server.Addrs())
		if err := errors.Join(send(t.Context(), s, numbered(tid)), s.Flush(t.Context())); err != nil {
			t.Fatal(err)
		}
	}
	deliver(first, 1)
	first.stop()
	deliver(newNode(t, peers, Config{}).bind(first.Addrs()[0].String()), 2)
	if err := server.waitEvent("reset"); !errors.Is(err, wire.ErrPeerRestarted) {
		t.Errorf("got %v", err)
	}
	server.waitFor("both messages", func() bool { return slices.Equal(server.tids, []uint64{1, 2}) })
}

// A successor that is dialling us has a session, and so without ResetCheck its RESET is not a full one.
func TestRestartIsReportedThoughTheSuccessorIsDialling(t *testing.T) {
	onBoth(t, restartIsReportedThoughTheSuccessorIsDialling)
}

func restartIsReportedThoughTheSuccessorIsDialling(t *testing.T, loopback string) {
	standby := wire.Policy{Standby: true}
	survivor, first := newNode(t, standby, Config{}).bind(loopback), newNode(t, standby, Config{}).bind(loopback)
	s := survivor.dial(first.Addrs())
	if err := errors.Join(send(t.Context(), s, numbered(1)), s.Flush(t.Context())); err != nil {
		t.Fatal(err)
	}
	first.stop()
	_ = survivor.waitEvent("down")
	newNodeOn(t, standby, Config{}, xio.Config{Network: dialler(func(ctx context.Context, _, _ string) (net.Conn, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	})}).bind(first.Addrs()[0].String()).dial(survivor.Addrs())
	go func() { _ = s.Ping(t.Context()) }() // ends standby
	if err := survivor.waitEvent("reset"); !errors.Is(err, wire.ErrReset) {
		t.Errorf("got %v", err)
	}
}

func TestFullThrottleStopsTheSenderButNotAnAnswer(t *testing.T) {
	onBoth(t, fullThrottleStopsTheSenderButNotAnAnswer)
}

func fullThrottleStopsTheSenderButNotAnAnswer(t *testing.T, loopback string) {
	client, server := newNode(t, lossy, Config{}), newNode(t, lossy, Config{}).bind(loopback)
	s, answered := client.dial(server.Addrs()), make(chan error, 1)
	resume := stall(t, server, s)
	if err := server.dial(nil).submit(t.Context(), numbered(7), engine.Op{Type: frames.TypeCall, Callback: answered}, true); err != nil {
		t.Fatal(err)
	}
	client.waitFor("call", func() bool { return len(client.tids) == 1 })
	if err := errors.Join(send(t.Context(), s, numbered(1)), send(t.Context(), s, numbered(7)), <-answered); err != nil {
		t.Fatal(err)
	}

	m, sent := message{front: make([]byte, 1<<20)}, 0
	for ; s.submit(t.Context(), m, engine.Op{Type: frames.TypeSend}, false) == nil; sent++ {
		if sent > 100 {
			t.Fatal("the sender is never stopped")
		}
	}
	resume()
	if err := s.Close(t.Context(), false); err != nil {
		t.Error(err)
	}
	server.waitFor("everything sent before Close", func() bool { return len(server.tids) == 1+sent })
}

func TestOversizedMessages(t *testing.T) {
	onBoth(t, oversizedMessages)
}

func oversizedMessages(t *testing.T, loopback string) {
	client, server := newNodeOn(t, peers, Config{}, xio.Config{MaxMessageSize: 200}), newNodeOn(t, peers, Config{}, xio.Config{MaxMessageSize: 100}).bind(loopback)
	s := client.dial(server.Addrs())
	if err := send(t.Context(), s, message{front: make([]byte, 201)}); !errors.Is(err, wire.ErrTooLarge) {
		t.Errorf("sending: %v", err)
	}
	if err := send(t.Context(), s, message{front: make([]byte, 101)}); err != nil {
		t.Fatal(err)
	}
	if err := server.waitEvent("closed"); !errors.Is(err, wire.ErrTooLarge) {
		t.Errorf("receiving: %v", err)
	}
	if err := s.Flush(t.Context()); !errors.Is(err, xio.ErrOutcomeUnknown) {
		t.Errorf("the sender learns %v", err)
	}
}

func TestNoAllocationPerMessage(t *testing.T) {
	onBoth(t, noAllocationPerMessage)
}

func noAllocationPerMessage(t *testing.T, loopback string) {
	if race.Enabled {
		t.Skip("the race detector makes sync.Pool drop objects")
	}
	for _, secure := range []bool{false, true} {
		policy, keys := peers, newKeys()
		policy.Secure = secure && loopback != loopbackV1
		client, server := newNode(t, policy, Config{Auth: keys}), newNode(t, policy, Config{Auth: keys})
		replies := make(chan struct{}, 1)
		client.deliver = func(*conn, *engine.Incoming) { replies <- struct{}{} }
		server.deliver = func(s *conn, in *engine.Incoming) {
			if err := send(context.Background(), s, message{front: messageOf(in).front}); err != nil {
				t.Error(err)
			}
		}
		s := client.dial(server.bind(loopback).Addrs())
		for _, size := range []int{64, 4096, 1 << 20} {
			m := message{front: []byte("op"), data: xio.Plain(make([]byte, size))}
			if allocs := testing.AllocsPerRun(100, func() {
				if err := send(t.Context(), s, m); err != nil {
					t.Fatal(err)
				}
				<-replies
			}); allocs != 0 {
				t.Errorf("secure=%t, %d bytes: %v allocations per round trip", secure, size, allocs)
			}
		}
	}
}
