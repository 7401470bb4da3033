package rdmalab

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/rdma"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/mempool"
)

// These are facts of the wire format.
const (
	packetSize = 8 << 10
	viaSide    = 1 << 63
)

// reads reports whether the adapters can READ without opening the target to the peer.
func (l *Lab) reads() bool { return !l.Profile.IWARP || l.Profile.Vendor == verbs.VendorSoftIWARP }

// accessError is what the maker of a forbidden access is told. On iWARP its connection just ends.
func (l *Lab) accessError() string {
	if l.Profile.IWARP {
		return ""
	}
	return "remote access error"
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, w := range words {
		if err == nil || !strings.Contains(err.Error(), w) {
			t.Fatalf("got error %v, want one with %q", err, w)
		}
	}
}

func patience(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// failOnAbandoned reports lost packet buffers, which no device can see: it has only their chunks.
func failOnAbandoned(t *testing.T, watchers ...func(line string)) *trace.Log {
	core, _ := observer.New(zap.InfoLevel)
	return must(trace.New(zap.New(core, zap.Hooks(func(line zapcore.Entry) error {
		if strings.HasSuffix(line.Message, "abandoned") {
			t.Error(line.Message)
		}
		for _, watch := range watchers {
			watch(line.Message)
		}
		return nil
	}))))
}

func (l *Lab) transport(t *testing.T, cfg rdma.Config) transport.Transport {
	if cfg.Log == nil {
		cfg.Log = failOnAbandoned(t)
	}
	if cfg.Provider == nil {
		cfg.Provider = l.Provider
	}
	tr := rdma.New(cfg)
	t.Cleanup(func() { tr.Close() })
	return tr
}

func listen(t *testing.T, tr transport.Transport, addr transport.Address) transport.Listener {
	t.Helper()
	ln, err := tr.Listen(t.Context(), addr)
	check(t, err)
	t.Cleanup(func() { ln.Close() })
	return ln
}

// A pair is a client on adapter 0 and a listener on adapter 1.
type pair struct {
	client transport.Transport
	ln     transport.Listener
	target transport.Address
}

func (l *Lab) pair(t *testing.T, cfg rdma.Config) pair {
	ln := listen(t, l.transport(t, cfg), l.Addr(1))
	return pair{l.transport(t, cfg), ln, l.Across(1, ln.Addr().Port)}
}

// connect returns both ends of a connection on which the dialler has spoken.
func (p pair) connect(t *testing.T) (dialler, acceptor end) {
	t.Helper()
	dialled, err := p.client.Dial(patience(t), p.target, nil)
	check(t, err)
	t.Cleanup(func() { dialled.Close() })
	accepted, err := p.ln.Accept()
	check(t, err)
	t.Cleanup(func() { accepted.Close() })
	dialler, acceptor = newEnd(dialled), newEnd(accepted)
	check(t, exchange(dialler, acceptor, 1))
	return dialler, acceptor
}

// An end adds blocking calls to a handle.
type end struct {
	transport.Handle
	transport.Placer
	transport.Accessor
	hopeless func() bool // a side connection has failed
}

func newEnd(h transport.Handle) end { return end{h, h.(transport.Placer), h.(transport.Accessor), nil} }

func (e end) send(pieces ...transport.Piece) error {
	for len(pieces) > 0 {
		n, err := e.Write(pieces)
		if err == nil && n == 0 {
			err = e.WaitWrite()
		}
		if err != nil {
			return err
		}
		for len(pieces) > 0 && n >= len(pieces[0].Bytes) {
			n, pieces = n-len(pieces[0].Bytes), pieces[1:]
		}
		if n > 0 {
			pieces[0].Bytes = pieces[0].Bytes[n:]
			pieces[0].Target.Addr += uint64(n)
		}
	}
	return nil
}

func (e end) write(p []byte) error { return e.send(transport.Piece{Bytes: p}) }

func (e end) expect(want []byte) error {
	got := make([]byte, len(want))
	for rest := got; len(rest) > 0; {
		n, err := e.Read(rest[:len(rest)/3], rest[len(rest)/3:])
		if err == nil && n == 0 {
			err = e.WaitRead()
		}
		if err != nil {
			return err
		}
		rest = rest[n:]
	}
	if !bytes.Equal(got, want) {
		return errors.New("the stream was damaged")
	}
	return nil
}

// failure reads until the handle fails.
func (e end) failure() error {
	buf := make([]byte, 64<<10)
	for {
		n, err := e.Read(nil, buf)
		if err == nil && n == 0 {
			err = e.WaitRead()
		}
		if err != nil {
			return err
		}
	}
}

// fill writes until there is no room.
func (e end) fill(p []byte) (total int, err error) {
	for n := 1; n > 0 && err == nil; total += n {
		n, err = e.Write([]transport.Piece{{Bytes: p[total:]}})
	}
	return total, err
}

// revoke waits for the end of a grant.
func (e end) revoke(target transport.Target) {
	done := make(chan struct{})
	if e.Revoke(target, func() { close(done) }) {
		<-done
	}
}

func noise(n int) []byte {
	p := make([]byte, n)
	_, _ = io.ReadFull(rand.NewChaCha8([32]byte{byte(n), byte(n >> 8), byte(rand.Int())}), p)
	return p
}

// together runs the functions at once and joins their errors.
func together(functions ...func() error) (err error) {
	results := make(chan error)
	for _, f := range functions {
		go func() { results <- f() }()
	}
	for range functions {
		err = errors.Join(err, <-results)
	}
	return err
}

func exchange(from, to end, n int) error { return deliver(from, to, noise(n)) }

// deliver sends placed pieces, and then p. A failure closes both ends, so that neither waits for ever.
func deliver(from, to end, p []byte, placed ...transport.Piece) error {
	guard := func(err error) error {
		if err != nil {
			from.Close()
			to.Close()
		}
		return err
	}
	return together(func() error { return guard(from.send(append(placed, transport.Piece{Bytes: p})...)) }, func() error { return guard(to.expect(p)) })
}

// newPool returns a pool that must get all its buffers back. Make it before the handles
// that use it: they may hold buffers until they close, and cleanups run in reverse.
func newPool(t *testing.T) *mempool.Pool {
	pool := must(mempool.New(mempool.Config{}))
	t.Cleanup(func() {
		if n := pool.Stats().Buffers; n != 0 {
			t.Errorf("%d pool buffers are still held", n)
		}
		pool.Close()
	})
	return pool
}

var errNoGrant = errors.New("no grant")

// converse has both ends talk until a side connection, if one is needed, lets done come true.
func converse(a, b end, done func() bool) error {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		if done() {
			return nil
		}
		if err := errors.Join(exchange(a, b, 1), exchange(b, a, 1)); err != nil {
			return err
		}
		if time.Now().After(deadline) || a.hopeless != nil && a.hopeless() {
			return errNoGrant
		}
	}
}

// grant lets from write p, which lies in b, and tells it so.
func grant(from, to end, b *mempool.Buffer, p []byte) (target transport.Target, err error) {
	if err = converse(from, to, func() (ok bool) { target, ok = to.Grant(b, p); return ok }); err == nil {
		err = exchange(to, from, 1)
	}
	return target, err
}

// reach waits until accessor can use local on what owner has exposed.
func reach(accessor, owner end, local *mempool.Buffer) error {
	if err := exchange(owner, accessor, 1); err != nil {
		return err
	}
	return converse(accessor, owner, func() bool { return accessor.CanPlace(local) })
}

// place moves a payload of n bytes as the layers above would.
func place(pool *mempool.Pool, from, to end, n int) error {
	source, sink := must(pool.TryGet(n)), must(pool.TryGet(n))
	defer source.Release()
	defer sink.Release()
	copy(source.Bytes(), noise(n))
	target, err := grant(from, to, sink, sink.Bytes())
	if err != nil {
		return err
	} else if !from.CanPlace(source) {
		return errNoGrant
	}
	if err := deliver(from, to, []byte{1}, transport.Piece{Bytes: source.Bytes(), Buffer: source, Placed: true, Target: target}); err != nil {
		return err
	}
	if !bytes.Equal(source.Bytes(), sink.Bytes()) {
		return fmt.Errorf("a payload of %d bytes was damaged", n)
	}
	revoked := make(chan error, 1)
	if !to.Revoke(target, func() { revoked <- nil }) {
		return nil
	}
	return to.outcome(revoked)
}

// cause returns why the handle has ended, if it has. It is safe beside a reader and a writer.
func (e end) cause() error { return e.Access(true, nil, func(error) {}) }

// outcome waits for a callback, which a failed handle makes only when it is closed.
func (e end) outcome(result chan error) error {
	for {
		select {
		case err := <-result:
			return err
		case <-time.After(5 * time.Millisecond):
		}
		if failure := e.cause(); failure != nil {
			e.Close()
			return cmp.Or(<-result, failure)
		}
	}
}

func (e end) access(write bool, pieces ...transport.Piece) error {
	result := make(chan error, 1)
	if err := e.Access(write, pieces, func(err error) { result <- err }); err != nil {
		return err
	}
	return e.outcome(result)
}
