package secure

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goxio/goxio/internal/transport"
)

const (
	maxPlaintext = 16 << 10 // of one record
	// lingerLimit bounds how long Close waits for written bytes to reach the handle below.
	lingerLimit = 250 * time.Millisecond
)

// A handle encrypts and decrypts on its caller's goroutine. It has one of its own only for a
// listener's handshake, which crypto/tls cannot pause, and while the handle below is full.
//
// Lock order: the locks of conn, then out.mu.
type handle struct {
	info    transport.Info
	under   transport.Handle
	conn    *tls.Conn
	failure transport.Failure

	stopHandshake context.CancelFunc // nil for a dialler
	shaken        chan struct{}      // closed when the handshake has ended, well or badly
	established   atomic.Bool

	in        inbox
	undrained bool // conn may hold plaintext, or an error; it belongs to the reader
	heard     bool // so does this: it has read some
	out       outbox

	closing atomic.Bool
	closed  chan struct{}
}

func newHandle(under transport.Handle, side func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) *handle {
	h := &handle{info: under.Info(), under: under, shaken: make(chan struct{}), closed: make(chan struct{})}
	h.conn = side(records{h}, config)
	h.in.under = under
	h.out.init(under)
	h.info.Local, h.info.Remote = asTLS(h.info.Local), asTLS(h.info.Remote)
	h.info.Intact, h.info.Encrypted = true, true
	h.info.Identity = sync.OnceValue(func() transport.Identity { return transport.IdentityOf(h.conn.ConnectionState()) })
	return h
}

// shakeHands has the reader's side to itself.
func (h *handle) shakeHands(ctx context.Context) error {
	defer close(h.shaken)
	if err := h.conn.HandshakeContext(ctx); err != nil {
		h.out.open(func([]byte) {})
		return h.fail(fmt.Errorf("TLS handshake: %w", diagnose(err)))
	}
	h.out.open(func(early []byte) { _, _ = h.conn.Write(early) }) // a failure shows in the next call
	h.established.Store(true)
	return nil
}

func (h *handle) Info() transport.Info { return h.info }

func (h *handle) Read(direct, buf []byte) (int, error) {
	if err := h.failure.Err(); err != nil || !h.established.Load() {
		return 0, err
	}
	n, err := h.decrypt(direct, buf)
	if n == 0 && err == nil {
		if err = h.in.fill(); err == nil {
			n, err = h.decrypt(direct, buf)
		}
	}
	switch {
	case n > 0: // conn gives any error again
		h.heard = true
	case err != nil && h.heard:
		return 0, h.fail(err)
	case err != nil: // a dialler learns only now that its certificate was refused
		return 0, h.fail(diagnose(err))
	}
	return n, nil
}

// decrypt takes what it can from the bytes that have been read.
func (h *handle) decrypt(direct, buf []byte) (total int, err error) {
	for h.undrained || h.in.ready() {
		if len(direct) == 0 {
			if direct, buf = buf, nil; len(direct) == 0 {
				break
			}
		}
		n, err := h.conn.Read(direct)
		total, direct, h.undrained = total+n, direct[n:], n == len(direct)
		if err != nil && !errors.Is(err, errNothingYet) {
			h.undrained = true
			return total, err
		}
	}
	return total, nil
}

func (h *handle) WaitRead() error {
	if !h.established.Load() {
		<-h.shaken
	} else if h.failure.Err() == nil && !h.undrained && !h.in.ready() {
		if err := h.in.wait(); err != nil {
			return h.fail(err)
		}
	}
	return h.failure.Err()
}

func (h *handle) Write(pieces []transport.Piece) (int, error) {
	if err := h.failure.Err(); err != nil {
		return 0, err
	}
	b, early := h.out.begin(pieces)
	if b == nil {
		return early, nil
	}
	n, err := h.encrypt(pieces, b.plaintext[:0])
	if h.out.end(); err != nil {
		return 0, h.fail(err)
	}
	return n, nil
}

// encrypt makes records as full as it can, and copies only the bytes that must share one.
func (h *handle) encrypt(pieces []transport.Piece, shared []byte) (total int, err error) {
	for i := 0; i < len(pieces) && total < maxBatch && err == nil; i++ {
		p := pieces[i].Bytes
		p = p[:min(len(p), maxBatch-total)]
		total += len(p)
		if len(shared) > 0 {
			n := min(len(p), maxPlaintext-len(shared))
			if shared, p = append(shared, p[:n]...), p[n:]; len(shared) < maxPlaintext {
				continue
			}
			_, err = h.conn.Write(shared)
		}
		alone := len(p)
		if i < len(pieces)-1 {
			alone -= len(p) % maxPlaintext
		}
		if alone > 0 && err == nil {
			_, err = h.conn.Write(p[:alone])
		}
		shared = append(shared[:0], p[alone:]...)
	}
	if len(shared) > 0 && err == nil {
		_, err = h.conn.Write(shared)
	}
	return total, err
}

func (h *handle) WaitWrite() error {
	h.out.awaitRoom()
	return h.failure.Err()
}

func (h *handle) Close() error {
	if h.closing.Swap(true) {
		<-h.closed
		return nil
	}
	defer close(h.closed)
	_ = h.fail(net.ErrClosed)
	abandon := func() {
		if h.stopHandshake != nil {
			h.stopHandshake()
		}
		h.out.abandon()
	}
	limit := time.AfterFunc(lingerLimit, abandon)
	defer limit.Stop()
	h.out.awaitSent()
	if h.established.Load() {
		_ = h.conn.CloseWrite() // a courtesy
		h.out.awaitSent()
	}
	abandon()
	return h.under.Close()
}

// fail ends a wait for writing, and returns the first cause. A wait for reading ends with the handle below.
func (h *handle) fail(cause error) error {
	if h.failure.Set(cause) {
		h.out.refuse()
	}
	return h.failure.Err()
}

// records is the net.Conn that crypto/tls reads and writes. It blocks only during the handshake.
type records struct{ h *handle }

// errNothingYet is temporary, and crypto/tls therefore goes on at the next call.
var errNothingYet net.Error = nothingYet{}

type nothingYet struct{}

func (nothingYet) Error() string   { return "no bytes have arrived" }
func (nothingYet) Timeout() bool   { return true }
func (nothingYet) Temporary() bool { return true }

func (r records) Read(p []byte) (int, error) {
	in := &r.h.in
	for !in.ready() {
		if r.h.established.Load() {
			return 0, errNothingYet
		}
		err := in.wait()
		if err == nil {
			err = in.fill()
		}
		if err != nil {
			return 0, err
		}
	}
	return in.take(p), nil
}

func (r records) Write(p []byte) (int, error) {
	if err := r.h.out.add(p); err != nil {
		return 0, r.h.fail(err)
	}
	return len(p), nil
}

// Close is how crypto/tls interrupts a handshake.
func (r records) Close() error { return r.h.under.Close() }

func (r records) LocalAddr() net.Addr  { return netAddr(r.h.info.Local) }
func (r records) RemoteAddr() net.Addr { return netAddr(r.h.info.Remote) }

func (records) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (records) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (records) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }

// netAddr is what the user's callbacks see.
func netAddr(addr transport.Address) net.Addr {
	if ip, err := netip.ParseAddr(addr.Host); err == nil {
		return net.TCPAddrFromAddrPort(netip.AddrPortFrom(ip, addr.Port))
	}
	return namedAddr(addr.HostPort())
}

type namedAddr string

func (namedAddr) Network() string  { return "tcp" }
func (a namedAddr) String() string { return string(a) }
