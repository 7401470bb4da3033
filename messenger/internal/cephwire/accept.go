package cephwire

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
)

// An offer is an authenticated socket on which the peer asks to open or resume a session.
type offer struct {
	socket    *socket
	own       entity.AddrVec
	ident     *ident // One of these three is set.
	reconnect *reconnect
	v1        *v1Accept
	restarted bool
}

func (o *offer) globalSeq() uint64 {
	switch {
	case o.ident != nil:
		return o.ident.globalSeq
	case o.v1 != nil:
		return uint64(o.v1.request.globalSeq)
	}
	return o.reconnect.globalSeq
}

// newcomer returns the link for a handle that a peer dialled.
func (w *Wire) newcomer(listener entity.Addr) core.Link {
	sock := newSocket(w.ctx, listener.Kind(), false)
	w.door.Enter(&sock.pass, sock)
	go w.accept(sock, listener)
	return sock
}

func (w *Wire) accept(sock *socket, listener entity.Addr) {
	defer sock.limit(w.cfg.HandshakeTimeout).Stop()
	err := sock.begin(w.cfg.Log)
	if err == nil && sock.v1 {
		err = w.handshakeV1(sock, listener)
	} else if err == nil {
		err = w.handshake(sock)
	}
	if err == nil {
		return
	}
	sock.Fail(err)
	serious := hopeless(err) || errors.Is(err, wire.ErrProtocol)
	if !serious {
		sock.log.Debug(sock.event("handshake ended"), zap.Error(err))
	} else if n := w.rejections.Add(1); trace.Worth(n) {
		sock.log.Warn(sock.event("peer rejected"), zap.Error(err), zap.Uint64("count", n))
	} else {
		sock.log.Debug(sock.event("peer rejected"), zap.Error(err), zap.Uint64("count", n))
	}
}

var errTurnedAway = errors.New("the session prefers another socket")

// handshake returns nil once a session has taken the socket over.
func (w *Wire) handshake(sock *socket) error {
	if err := sock.greet(w, addrOf(entity.KindV2, sock.info().Remote, 0)); err != nil {
		return err
	}
	policy := w.host.Policy(sock.peerType)
	c := w.credentials(policy, false).chooseToAccept(sock.peerType)
	if err := sock.verify(c); err != nil {
		return err
	}
	if err := sock.agreeOnCompression(c.terms); err != nil {
		return err
	}
	for {
		o := &offer{socket: sock}
		_, err := sock.receive(cases{
			tagClientIdent: func(d *denc.Decoder) { o.ident = new(ident); o.ident.decodeClient(d) },
			tagReconnect:   func(d *denc.Decoder) { o.reconnect = new(reconnect); o.reconnect.decode(d) },
		})
		if err != nil {
			return err
		}
		var v verdict
		if o.ident != nil {
			v, err = w.open(o, policy)
		} else {
			v, err = w.resume(o, o.reconnect.addrs)
		}
		if err != nil || v.take {
			return err
		}
		if v.answer == 0 {
			return errTurnedAway
		}
		if err := sock.send(v.answer, v.encode); err != nil {
			return err
		}
	}
}

// resume handles a peer that takes a session for granted.
func (w *Wire) resume(o *offer, addrs entity.AddrVec) (verdict, error) {
	if s, ok := w.host.Find(o.socket.peerType, addrs).(*session); ok {
		if v, err := s.consider(o); !errors.Is(err, errSessionUnfit) {
			return v, err
		}
	}
	return verdict{answer: tagReset, full: true}, nil
}

// open handles CLIENT_IDENT.
func (w *Wire) open(o *offer, policy wire.Policy) (verdict, error) {
	id, sock := o.ident, o.socket
	if len(id.addrs) == 0 || id.addrs[0].IsZero() {
		return verdict{}, protocolError("the peer gives no address of its own")
	}
	if !w.answersTo(id.target) {
		return verdict{}, fmt.Errorf("%w: it dialled %v, and this is %v", errWrongPeer, id.target, w.host.Addrs().Only(entity.KindV2))
	}
	if missing := id.supported.Missing(policy.Required | entity.FeatureMsgAddr2); missing != 0 {
		err := sock.send(tagMissingFeatures, func(e *denc.Encoder) { e.U64(uint64(missing)) })
		return verdict{}, joinErrors(missingFeatures("the peer", missing), err)
	}
	// The peer insists on finding the address that it dialled.
	if o.own = w.ownAddrs(id.target.AddrPort().Addr()); !o.own.Contains(id.target) {
		o.own = append(o.own, id.target)
	}
	sock.noteFeatures(id.supported)
	return w.admit(o, id.peer(sock, policy), policy)
}

// admit gives a peer that opens a session a new one, or else the verdict of the one that it has.
func (w *Wire) admit(o *offer, peer wire.Peer, policy wire.Policy) (verdict, error) {
	if peer.Lossy { // The host replaces such a session unasked.
		w.replacing.Lock()
		defer w.replacing.Unlock()
		if s, ok := w.host.Find(peer.Name.Type, peer.Addrs).(*session); ok {
			if v, late := s.isLate(o); late {
				return v, nil
			}
		}
	}
	timeout := time.After(w.cfg.HandshakeTimeout)
	for {
		found, created, err := w.host.Admit(peer, func(c wire.Conn) wire.Session { return w.startSession(peer, policy, c, o) })
		if err != nil || created {
			return verdict{take: created}, err
		}
		s, ok := found.(*session)
		if !ok {
			return verdict{}, fmt.Errorf("%v already has a session on another wire", peer.Addrs)
		}
		v, err := s.consider(o)
		if !errors.Is(err, errSessionUnfit) {
			return v, err
		}
		s.Abort(wire.ErrPeerRestarted)
		select {
		case <-s.done:
		case <-timeout:
			return verdict{}, errTurnedAway
		}
	}
}

var errSessionUnfit = errors.New("the session cannot be this peer's")

// isLate reports whether the peer began o before the dial that s rests on, and so has given it up.
func (s *session) isLate(o *offer) (verdict, bool) {
	s.x.Lock()
	defer s.x.Unlock()
	v := verdict{}
	if o.v1 != nil { // It may also be a new process, which counts from 1.
		v = verdict{answer: tagRetryGlobal, seq: s.peerGlobalSeq}
	}
	return v, s.fits(o) && o.globalSeq() < s.peerGlobalSeq
}

// fits reports whether o can belong to s. The caller holds the lock.
func (s *session) fits(o *offer) bool {
	// Addresses are only claims: another entity must not inherit the session's messages.
	known, _ := s.peer.Identity.(*cephx.Identity)
	sameEntity := known == nil || o.socket.identity != nil && o.socket.identity.Name == known.Name
	sameType := s.peer.Name.Type == 0 || s.peer.Name.Type == o.socket.peerType
	return s.cause == nil && !s.closing && sameEntity && sameType && o.socket.v1 == (s.kind == entity.KindV1)
}

// consider judges an offer. If it takes it, it interrupts what the session is doing.
func (s *session) consider(o *offer) (verdict, error) {
	own := s.wire.ownAddrs(o.socket.observed)
	s.x.Lock()
	defer s.x.Unlock()
	if s.peer.Lossy || !s.fits(o) {
		return verdict{}, errSessionUnfit
	}
	if s.policy.Secure && !o.socket.secure {
		return verdict{}, fmt.Errorf("%w: the session needs secure mode", cephx.ErrDenied)
	}
	now := standing{
		numbers: s.numbers, replacing: s.offer != nil, dialling: s.dialling, seeking: s.seeking && s.link == nil,
		server: s.policy.Server, resetCheck: s.policy.ResetCheck,
	}
	var v verdict
	switch {
	case o.v1 != nil:
		now.callerLower = o.v1.peer.Compare(o.v1.own) < 0
		v = now.judgeConnect(o.v1.request)
	case o.ident != nil:
		now.callerLower = sortsFirst(o.ident.addrs, own)
		v = now.judgeIdent(o.ident)
	default:
		now.callerLower = sortsFirst(o.reconnect.addrs, own)
		v = now.judgeReconnect(o.reconnect)
	}
	o.socket.log.Trace(o.socket.event("dial judged"), zap.Bool("taken", v.take), zap.Bool("crossed", s.dialling), zap.Stringer("answer", v.answer))
	if v.take {
		o.restarted, s.offer = v.restarted, o
		s.interrupt(errReplaced)
	}
	return v, nil
}

// sortsFirst compares the first msgr2 address of each, as Ceph does to settle crossed dials.
func sortsFirst(a, b entity.AddrVec) bool {
	first := func(v entity.AddrVec) entity.Addr {
		i := slices.IndexFunc(v, func(a entity.Addr) bool { return a.Kind() == entity.KindV2 || a.Kind() == entity.KindAny })
		if i < 0 {
			return entity.Addr{}
		}
		return v[i]
	}
	return first(a).Compare(first(b)) < 0
}

// answer completes the handshake of an offer that was taken.
func (s *session) answer(ctx context.Context, o *offer) error {
	if o.socket.pass.Establish(); o.v1 != nil {
		return s.answerV1(ctx, o)
	}
	if o.reconnect != nil {
		s.x.Lock()
		s.connectSeq, s.peerGlobalSeq, s.offer = o.reconnect.connectSeq, o.reconnect.globalSeq, nil
		s.resumeAfter(o.reconnect.received)
		o.socket.deaf = s.deaf
		if id := o.socket.identity; id != nil {
			s.peer.Identity = id // Its capabilities may have changed.
		}
		received := s.received
		s.x.Unlock()
		return o.socket.send(tagReconnectOK, func(e *denc.Encoder) { e.U64(received) })
	}
	if o.restarted {
		s.forget(wire.ErrPeerRestarted)
	}
	reply := s.wire.ownIdent(o.own, s.policy, 0)
	if !s.policy.Lossy {
		reply.cookie = random()
	}
	s.x.Lock()
	s.numbers = numbers{clientCookie: o.ident.cookie, serverCookie: reply.cookie, peerGlobalSeq: o.ident.globalSeq}
	s.offer, s.deaf = nil, o.socket.deaf
	s.begin(o.ident.peer(o.socket, s.policy), o.own)
	s.x.Unlock()
	return reply.send(o.socket)
}
