// Package cephwire is the messenger's wire for Ceph's own protocols, as the dialling and as the
// accepting end: msgr2 in revisions 0 and 1, in crc and secure modes, and its forerunner msgr1.
//
// From the bottom up: a stream is a handle on the endpoint's driver (stream.go); a codec frames
// bytes (frame*.go); a socket runs the banner and authentication (socket.go, auth.go); dial.go
// and accept.go open or resume a session on it, by the rules of verdict.go; and a link then
// carries that session's messages (link.go, receive.go, output.go) until it fails and the
// session finds another (run.go). The session is its exchange's carrier (carrier.go).
//
// msgr1 is one more codec and another handshake (v1_*.go) under the same sessions and links.
// Compression (compress.go) sits between a link and its codec.
package cephwire

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goxio/goxio/internal/backoff"
	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/driver"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
	"github.com/goxio/goxio/xio"
)

// Config configures a Wire. A zero time means its default.
type Config struct {
	// Endpoint has the driver, the transports, the limits and the back-off.
	Endpoint *xio.Endpoint
	// Transport replaces the endpoint's TCP, if it is set.
	Transport transport.Transport
	Log       *trace.Log
	Auth      *cephx.Store
	// AllowUnauthenticated accepts peers without cephx, and dials those that refuse it.
	AllowUnauthenticated bool

	HandshakeTimeout time.Duration
	PeerTimeout      time.Duration
	ResumeWindow     time.Duration

	// Revision0 offers only msgr2.0.
	Revision0 bool
}

// A lossless session keeps at most this many times the send queue's bytes unacknowledged, answers included.
const retainedFactor = 16

func (c *Config) setDefaults() {
	c.HandshakeTimeout = cmp.Or(c.HandshakeTimeout, 5*time.Second)
	// A Ceph daemon whose throttle is full answers no keepalive, so silence proves little.
	c.PeerTimeout = cmp.Or(c.PeerTimeout, 15*time.Minute)
	c.ResumeWindow = cmp.Or(c.ResumeWindow, 15*time.Minute)
}

// A Wire serves a messenger's v2 and v1 addresses.
type Wire struct {
	cfg   Config
	host  wire.Host
	nonce uint32 // Identifies this messenger if it does not listen.

	driver                  *driver.Host
	door                    *core.Door
	backoff                 backoff.Backoff // Unused; sessions copy it.
	maxMessage, maxRetained int64
	window                  int64 // Bounds the small messages of a session that have yet to start.

	ctx        context.Context // Ends with the wire or the endpoint, and with it every listener and socket.
	cancel     context.CancelFunc
	globalSeq  atomic.Uint64
	v1Seq      atomic.Uint32
	rejections atomic.Uint64
	replacing  sync.Mutex // Makes one step of judging a lossy peer's dial and admitting it.

	mu        sync.Mutex // A leaf lock.
	bound     entity.AddrVec
	learned   netip.Addr // Our IP address, as the first peer saw it.
	listeners []transport.Listener
}

// New returns a wire that neither listens nor dials yet.
func New(host wire.Host, cfg Config) *Wire {
	cfg.setDefaults()
	w := &Wire{cfg: cfg, host: host, nonce: uint32(random())}
	shared := core.Unseal(cfg.Endpoint)
	limits := &shared.Config
	w.driver, w.door, w.backoff = shared.Host, shared.Door, backoff.Backoff{Min: limits.MinBackoff, Max: limits.MaxBackoff}
	if cfg.Transport == nil {
		w.cfg.Transport = w.driver.Transports()[transport.TCP]
	}
	w.maxMessage, w.maxRetained, w.window = limits.MaxMessageSize, retainedFactor*limits.SendQueueBytes, limits.MaxWindow
	w.ctx, w.cancel = context.WithCancel(shared.Host.Life())
	context.AfterFunc(w.ctx, func() { _ = w.Close() }) // nobody is left to tell
	// A peer drops dials numbered below the last that it saw from our address.
	// Starting from the clock lets a restarted process outrank its predecessor.
	w.globalSeq.Store(uint64(time.Now().UnixMicro()))
	return w
}

// random is never zero, which as a cookie means none.
func random() uint64 {
	var p [8]byte
	rand.Read(p[:])
	return le.Uint64(p[:]) | 1
}

// Bind implements wire.Wire. Each address keeps the nonce that it came with.
func (w *Wire) Bind(ctx context.Context, addrs entity.AddrVec) (entity.AddrVec, error) {
	var listeners []transport.Listener
	var bound entity.AddrVec
	closeAll := func() {
		for _, l := range listeners {
			l.Close()
		}
	}
	for _, a := range addrs {
		l, err := w.cfg.Transport.Listen(ctx, transportAddr(a))
		if err == nil {
			listeners, bound = append(listeners, l), append(bound, addrOf(a.Kind(), l.Addr(), a.Nonce()))
			if bound[len(bound)-1].Host() == "" {
				err = fmt.Errorf("a Ceph address needs an IP address, and the network calls this %v", l.Addr())
			}
		}
		if err != nil {
			closeAll()
			return nil, fmt.Errorf("bind %v: %w", a, err)
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ctx.Err() != nil {
		closeAll()
		return nil, wire.ErrClosed
	}
	w.bound, w.listeners = append(w.bound, bound...), append(w.listeners, listeners...)
	for i, l := range listeners {
		w.driver.Serve(l, w.cfg.Log, func() core.Link { return w.newcomer(bound[i]) })
	}
	return bound, nil
}

// Dial implements wire.Wire.
func (w *Wire) Dial(peer wire.Peer, policy wire.Policy, c wire.Conn) wire.Session {
	peer.Lossy = policy.Lossy
	return w.startSession(peer, policy, c, nil)
}

// Close implements wire.Wire.
func (w *Wire) Close() (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cancel()
	for _, l := range w.listeners {
		err = errors.Join(err, l.Close())
	}
	w.listeners = nil
	return err
}

func transportAddr(a entity.Addr) transport.Address {
	return transport.Address{Scheme: transport.TCP, Host: a.Host(), Port: a.AddrPort().Port()}
}

// addrOf gives a blank address for a network whose addresses are not IP and port.
func addrOf(kind entity.Kind, a transport.Address, nonce uint32) entity.Addr {
	at, _ := netip.ParseAddrPort(a.HostPort())
	return entity.CephAddr(kind, at, nonce)
}

// isWildcard is also true of a host name, which a peer knows only by some IP address.
func isWildcard(a entity.Addr) bool {
	ip := a.AddrPort().Addr()
	return !ip.IsValid() || ip.IsUnspecified()
}

// ownAddrs returns the addresses that identify this messenger to Ceph: never an
// xio address, and never a wildcard, for which the first observed address stands in.
func (w *Wire) ownAddrs(observed netip.Addr) entity.AddrVec {
	return w.complete(slices.Concat(w.host.Addrs().Only(entity.KindV2), w.host.Addrs().Only(entity.KindV1)), observed)
}

// ownV1Addr is ownAddrs for msgr1, which tells one address.
func (w *Wire) ownV1Addr(observed netip.Addr) entity.Addr {
	return w.complete(w.host.Addrs().Only(entity.KindV1), observed)[0]
}

func (w *Wire) complete(own entity.AddrVec, observed netip.Addr) entity.AddrVec {
	if len(own) == 0 {
		own = entity.AddrVec{entity.CephAddr(entity.KindAny, netip.AddrPort{}, w.nonce)}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.learned.IsValid() {
		w.learned = observed
	}
	for i, a := range own {
		if isWildcard(a) {
			own[i] = withIP(a, w.learned)
		}
	}
	return own
}

// answersTo reports whether target is this messenger, nonce included.
func (w *Wire) answersTo(target entity.Addr) bool {
	advertised := w.host.Addrs().Only(entity.KindV2)
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(append(advertised, w.bound.Only(entity.KindV2)...), func(a entity.Addr) bool {
		return a == target || isWildcard(a) && a.AddrPort().Port() == target.AddrPort().Port() && a.Nonce() == target.Nonce()
	})
}

// nextGlobalSeq returns a number above all earlier ones, and above floor.
func (w *Wire) nextGlobalSeq(floor uint64) uint64 {
	// Floor comes from one peer, so it must not move the count that all others see.
	return max(w.globalSeq.Add(1), floor+1)
}

func (w *Wire) credentials(policy wire.Policy, dialling bool) credentials {
	return credentials{w.cfg.Auth, w.cfg.AllowUnauthenticated || dialling && w.cfg.Auth == nil, policy.Secure}
}

// ownIdent returns what both kinds of ident have in common.
func (w *Wire) ownIdent(own entity.AddrVec, policy wire.Policy, cookie uint64) ident {
	return ident{
		addrs: own, number: w.host.Name().Num, globalSeq: w.nextGlobalSeq(0), lossy: policy.Lossy, cookie: cookie,
		supported: policy.Features | entity.FeatureMsgAddr2, required: policy.Required | entity.FeatureMsgAddr2,
	}
}

func missingFeatures(who string, missing entity.Features) error {
	return fmt.Errorf("%w: %s lacks %v", wire.ErrMissingFeatures, who, missing)
}

// hopeless reports whether dialling a peer for the first time again would fail the same way.
func hopeless(err error) bool {
	return errors.Is(err, cephx.ErrDenied) || errors.Is(err, wire.ErrMissingFeatures) ||
		errors.Is(err, errNotMsgr2) || errors.Is(err, errNotMsgr1) || errors.Is(err, errWrongPeer)
}

// joinErrors is errors.Join on one line.
func joinErrors(first, second error) error {
	if first == nil || second == nil {
		return cmp.Or(first, second)
	}
	return fmt.Errorf("%w; %w", first, second)
}
