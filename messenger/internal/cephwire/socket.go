package cephwire

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/squeeze"
	"github.com/goxio/goxio/messenger/internal/wire"
)

const (
	banner       = "ceph v2\n"
	bannerMsgr1  = "ceph v02"
	bannerLength = 16
	// The features of a banner.
	bannerRev1        = 1
	bannerCompression = 2

	// How many bytes a whole handshake may bring, from a peer that dialled us and from one we dialled.
	acceptAllowance = 8 << 10
	dialAllowance   = 256 << 10
)

// A socket is a stream and its framing. The goroutine that runs its
// handshake owns it, and then hands it to a link.
type socket struct {
	stream
	log    *trace.Log
	rx, tx codec
	frame  frame
	rev1   bool
	secure bool
	v1     bool // The protocol is msgr1.
	deaf   bool // The peer drops a link that brings it a keepalive.

	mayCompress bool           // Both banners offer it.
	method      squeeze.Method // Zero without compression.
	loginSent   uint64         // The messages of a msgr1 login.

	dialled  bool
	peerType entity.Type
	observed netip.Addr      // Our IP address, as the peer sees it.
	identity *cephx.Identity // Of a peer that dialled us and authenticated.
	globalID uint64          // Ours, as a peer that we dialled knows it.

	allowance      int
	signed         bool   // The transcripts are complete.
	sent, received []byte // Every byte up to the signatures.
}

// newSocket returns one that fails when ctx ends.
func newSocket(ctx context.Context, kind entity.Kind, dialled bool) *socket {
	v1 := kind == entity.KindV1 // It keeps no transcripts.
	s := &socket{v1: v1, signed: v1, dialled: dialled, allowance: acceptAllowance}
	if s.init(ctx); dialled {
		s.allowance = dialAllowance
	}
	return s
}

// event names one for the log.
func (s *socket) event(what string) string {
	if s.v1 {
		return "msgr1 " + what
	}
	return "msgr2 " + what
}

// featureUID is had by every program of Ceph's, and by no Linux kernel.
const featureUID entity.Features = 1

// noteFeatures recognises the kernel's client, which sends keepalives but cannot receive them.
func (s *socket) noteFeatures(theirs entity.Features) {
	s.deaf = !s.dialled && s.peerType == entity.TypeClient && !theirs.Has(featureUID)
}

// limit fails the socket after d, unless the timer is stopped.
func (s *socket) limit(d time.Duration) *time.Timer {
	return time.AfterFunc(d, func() { s.Fail(fmt.Errorf("%w within %v, in its handshake", wire.ErrPeerTimeout, d)) })
}

// begin waits for the socket's handle.
func (s *socket) begin(log *trace.Log) error {
	s.log = log
	err := s.awaitStart()
	if err == nil {
		s.log = log.With(zap.String("local", s.info().Local.HostPort()), zap.String("remote", s.info().Remote.HostPort()))
	}
	return err
}

// greet exchanges banners and HELLOs. Peer is the other end's address as this end sees it.
func (s *socket) greet(w *Wire, peer entity.Addr) error {
	// The peer's type is not yet known. Only an OSD's terms can have compression.
	own := w.host.Name().Type
	terms := w.credentials(wire.Policy{}, s.dialled).choose(own, entity.TypeOSD, s.dialled).terms
	var offered uint64
	if !w.cfg.Revision0 {
		offered = bannerRev1
	}
	if terms.Compression != "" {
		offered |= bannerCompression
	}
	err := s.sendRaw(denc.Encode(func(e *denc.Encoder) {
		e.Raw([]byte(banner))
		e.U16(bannerLength)
		e.U64(offered)
		e.U64(0)
	}))
	if err != nil {
		return err
	}
	supported, required, err := s.readBanner()
	if err != nil {
		return err
	}
	if missing := required &^ offered; missing != 0 {
		return fmt.Errorf("%w: the peer requires the msgr2 features %#x (2 is compression)", wire.ErrMissingFeatures, missing)
	}
	s.rev1, s.mayCompress = supported&offered&bannerRev1 != 0, supported&offered&bannerCompression != 0
	s.rx, s.tx = crcCodec{rev1: s.rev1, trusting: terms.NoDataCRC}, crcCodec{rev1: s.rev1}

	if err := s.send(tagHello, func(e *denc.Encoder) {
		e.U8(uint8(own))
		peer.Encode(e)
	}); err != nil {
		return err
	}
	return s.expect(tagHello, func(d *denc.Decoder) {
		s.peerType, s.observed = entity.Type(d.U8()), entity.DecodeAddr(d).AddrPort().Addr()
		if !s.peerType.Valid() {
			d.Fail(fmt.Errorf("unknown entity %v", s.peerType))
		}
	})
}

var errNotMsgr2 = errors.New("the peer does not speak msgr2")

// takeBanner explains how a peer on Ceph's RDMA stack looks to one on TCP.
func (s *socket) takeBanner(n int) ([]byte, error) {
	start, err := s.takeRaw(n)
	switch {
	case (errors.Is(err, errPeerClosed) || errors.Is(err, wire.ErrPeerTimeout)) && s.dialled && !s.onRDMA():
		err = fmt.Errorf("%w (no banner came, as from a peer with ms_type = async+rdma)", err)
	case err == nil && start[4] == ':' && strings.Trim(string(start[:4]), "0123456789abcdef") == "":
		err = protocolError("the peer speaks async+rdma, and this end plain TCP: give both the same ms_type")
	}
	return start, err
}

func (s *socket) onRDMA() bool { return s.info().Local.Scheme == transport.RDMA }

func (s *socket) readBanner() (supported, required uint64, err error) {
	start, err := s.takeBanner(len(banner))
	switch {
	case err != nil:
		return 0, 0, err
	case string(start) == bannerMsgr1:
		return 0, 0, protocolError("%w: it speaks msgr1, so its address must start with v1", errNotMsgr2)
	case string(start) != banner:
		return 0, 0, protocolError("%w: it begins with %q", errNotMsgr2, start)
	}
	length, err := s.takeRaw(2)
	if err != nil {
		return 0, 0, err
	}
	payload, err := s.takeRaw(int(le.Uint16(length)))
	if err != nil {
		return 0, 0, err
	}
	if len(payload) < bannerLength {
		return 0, 0, protocolError("a banner of %d bytes", len(payload))
	}
	return le.Uint64(payload), le.Uint64(payload[8:]), nil
}

// takeRaw reads handshake bytes, within the allowance.
func (s *socket) takeRaw(n int) ([]byte, error) {
	if n > s.allowance {
		return nil, protocolError("%d more bytes are too many for a handshake", n)
	}
	s.allowance -= n
	raw, err := s.take(n)
	if !s.signed {
		s.received = append(s.received, raw...)
	}
	return raw, err
}

// readHead starts s.frame.
func (s *socket) readHead() error {
	head, err := s.peek(s.rx.headSize(nil))
	if err == nil {
		head, err = s.peek(s.rx.headSize(head))
	}
	if err != nil {
		return err
	}
	return s.openHead(head)
}

func (s *socket) openHead(head []byte) error {
	err := s.rx.openHead(&s.frame, head)
	if err == nil && s.frame.compressed && s.method == 0 {
		return protocolError("%v is compressed, which was not agreed", s.frame.tag)
	}
	return err
}

// readFrame fills s.frame with the handshake's next.
func (s *socket) readFrame() error {
	f := &s.frame
	for f.aborted = true; f.aborted; {
		if err := s.readHead(); err != nil {
			return err
		}
		raw, err := s.takeRaw(f.size)
		if err != nil {
			return err
		}
		if err := s.rx.openBody(f, raw); err != nil {
			return err
		}
	}
	if !f.compressed {
		return nil
	}
	if err := f.measure(s.method, s.allowance); err != nil {
		return err
	}
	return f.expand(s.method, make([]byte, f.size))
}

// A cases value says how to read each frame that may come next.
type cases map[tag]func(*denc.Decoder)

// receive reads one handshake frame. Decoded byte slices are valid until the next read.
func (s *socket) receive(expected cases) (tag, error) {
	f := &s.frame
	if err := s.readFrame(); err != nil {
		return 0, err
	}
	s.log.Trace("msgr2 frame received", zap.Stringer("tag", f.tag))
	decode, ok := expected[f.tag]
	if !ok {
		return 0, protocolError("unexpected %v", f.tag)
	}
	d := denc.NewDecoder(f.segment[0])
	if decode(d); d.Err() != nil {
		return 0, protocolError("%v: %w", f.tag, d.Err())
	}
	return f.tag, nil
}

func (s *socket) expect(t tag, decode func(*denc.Decoder)) error {
	_, err := s.receive(cases{t: decode})
	return err
}

func (s *socket) send(t tag, fields func(*denc.Encoder)) error {
	s.log.Trace("msgr2 frame sent", zap.Stringer("tag", t))
	return s.sendFrame(t, parts{{Bytes: denc.Encode(fields)}})
}

func (s *socket) sendFrame(t tag, p parts) error {
	var b core.Batch
	if err := s.tx.appendFrame(&b, t, p); err != nil {
		return err
	}
	return s.sendRaw(b.Frames)
}

func (s *socket) sendRaw(p []byte) error {
	if !s.signed {
		s.sent = append(s.sent, p...)
	}
	return s.write(p)
}

// sign switches to the agreed mode and exchanges signatures of the handshake so
// far. Without authentication result is nil, and the signatures are zeros.
func (s *socket) sign(result *cephx.Result, secure bool) error {
	ours, theirs := make([]byte, sha256.Size), make([]byte, sha256.Size)
	if result != nil {
		ours, theirs = result.SessionKey.Sign(s.received), result.SessionKey.Sign(s.sent)
	}
	s.signed, s.sent, s.received = true, nil, nil
	if s.secure = secure; secure {
		var err error
		if s.tx, s.rx, err = newSecureCodecs(result.ConnectionSecret, s.rev1); err != nil {
			return err
		}
		if s.dialled {
			s.tx, s.rx = s.rx, s.tx
		}
	}
	if err := s.send(tagAuthSignature, func(e *denc.Encoder) { e.Raw(ours) }); err != nil {
		return err
	}
	var got []byte
	if err := s.expect(tagAuthSignature, func(d *denc.Decoder) { got = bytes.Clone(d.Raw(sha256.Size)) }); err != nil {
		return err
	}
	if !hmac.Equal(got, theirs) {
		return protocolError("the peer's signature does not match the handshake: it was changed on the way")
	}
	s.log.Trace("msgr2 authenticated", zap.Bool("cephx", result != nil), zap.Bool("secure", secure), zap.Bool("rev1", s.rev1))
	return nil
}
