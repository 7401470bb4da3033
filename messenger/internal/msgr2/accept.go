package msgr2

import (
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
	ident     *ident     // Either this,
	reconnect *reconnect // or this.
	restarted bool
}

// newcomer returns the link for a handle that a peer dialled.
func (w *Wire) newcomer() core.Link {
	sock := newSocket(w.ctx, false)
	w.door.Enter(&sock.pass, sock)
	go w.accept(sock)
	return sock
}

func (w *Wire) accept(sock *socket) {
	defer sock.limit(w.cfg.HandshakeTimeout).Stop()
	err := sock.begin(w.cfg.Log)
	if err == nil {
		err = w.handshake(sock)
	}
	if err == nil {
		return
	}
	sock.Fail(err)
	serious := hopeless(err) || errors.Is(err, wire.ErrProtocol)
	if !serious {
		sock.log.Debug("msgr2 handshake ended", zap.Error(err))
	} else if n := w.rejections.Add(1); trace.Worth(n) {
		sock.log.Warn("msgr2 peer rejected", zap.Error(err), zap.Uint64("count", n))
	} else {
		sock.log.Debug("msgr2 peer rejected", zap.Error(err), zap.Uint64("count", n))
	}
}

var errTurnedAway = errors.New("the session prefers another socket")

// handshake returns nil once a session has taken the socket over.
func (w *Wire) handshake(sock *socket) error {
	if err := sock.greet(w.host.Name().Type, addrOf(sock.info().Remote, 0), !w.cfg.Revision0); err != nil {
		return err
	}
	policy := w.host.Policy(sock.peerType)
	if err := sock.verify(w.credentials(policy, false)); err != nil {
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
		v := verdict{answer: tagReset, full: true}
		if o.ident != nil {
			v, err = w.open(o, policy)
		} else if s, ok := w.host.Find(sock.peerType, o.reconnect.addrs).(*session); ok {
			v, err = s.consider(o)
			if errors.Is(err, errSessionUnfit) {
				v, err = verdict{answer: tagReset, full: true}, nil
			}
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
	peer := id.peer(sock, policy)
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

// consider judges an offer. If it takes it, it interrupts what the session is doing.
func (s *session) consider(o *offer) (verdict, error) {
	own := s.wire.ownAddrs(o.socket.observed)
	s.x.Lock()
	defer s.x.Unlock()
	// Addresses are only claims: another entity must not inherit the session's messages.
	known, _ := s.peer.Identity.(*cephx.Identity)
	sameEntity := known == nil || o.socket.identity != nil && o.socket.identity.Name == known.Name
	sameType := s.peer.Name.Type == 0 || s.peer.Name.Type == o.socket.peerType
	if s.cause != nil || s.closing || s.peer.Lossy || !sameEntity || !sameType {
		return verdict{}, errSessionUnfit
	}
	if s.policy.Secure && !o.socket.secure {
		return verdict{}, fmt.Errorf("%w: the session needs secure mode", cephx.ErrDenied)
	}
	now := standing{
		numbers: s.numbers, replacing: s.offer != nil, dialling: s.dialling,
		server: s.policy.Server, resetCheck: s.policy.ResetCheck,
	}
	var v verdict
	if o.ident != nil {
		now.callerLower = sortsFirst(o.ident.addrs, own)
		v = now.judgeIdent(o.ident)
	} else {
		now.callerLower = sortsFirst(o.reconnect.addrs, own)
		v = now.judgeReconnect(o.reconnect)
	}
	o.socket.log.Trace("msgr2 dial judged", zap.Bool("taken", v.take), zap.Bool("crossed", s.dialling), zap.Stringer("answer", v.answer))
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
func (s *session) answer(o *offer) error {
	o.socket.pass.Establish()
	if o.reconnect != nil {
		s.x.Lock()
		s.connectSeq, s.peerGlobalSeq, s.offer = o.reconnect.connectSeq, o.reconnect.globalSeq, nil
		s.resumeAfter(o.reconnect.received)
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
	s.offer = nil
	s.begin(o.ident.peer(o.socket, s.policy), o.own)
	s.x.Unlock()
	return reply.send(o.socket)
}
