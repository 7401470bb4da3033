package cephwire

import (
	"bytes"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
)

// A v1Accept is the accepting end of one msgr1 handshake.
type v1Accept struct {
	wire      *Wire
	socket    *socket
	own, peer entity.Addr

	request *connect // The latest. All have the type of the first.
	policy  wire.Policy
	choices choices

	server        *cephx.Server // It awaits the answer to its challenge.
	proof         *cephx.Result
	proved, reply []byte // The authorizer behind proof, which a repeated connect brings again, and our answer.
	answered      bool   // The session was granted ahead of a login.
}

// handshakeV1 returns nil once a session has taken the socket over.
func (w *Wire) handshakeV1(sock *socket, listener entity.Addr) error {
	a := &v1Accept{wire: w, socket: sock}
	if err := a.greet(listener); err != nil {
		return err
	}
	var refused error // The peer may try another method, and otherwise hangs up.
	for {
		request, err := sock.receiveConnect()
		if err != nil {
			return joinErrors(refused, err)
		}
		if a.request != nil && a.request.from != request.from {
			return protocolError("the peer was a %v, and now is a %v", a.request.from, request.from)
		}
		a.request, sock.peerType, a.policy = request, request.from, w.host.Policy(request.from)
		a.choices = w.credentials(a.policy, false).chooseToAccept(request.from)
		var reply *connect
		if reply, refused = a.check(); reply == nil {
			if reply, err = a.seekSession(); reply == nil {
				return err
			}
		}
		if err := sock.sendConnect(reply); err != nil {
			return joinErrors(refused, err)
		}
	}
}

func (a *v1Accept) greet(listener entity.Addr) (err error) {
	sock := a.socket
	local, remote := addrOf(entity.KindV1, sock.info().Local, 0), addrOf(entity.KindV1, sock.info().Remote, 0)
	// The peer does not say whom it dialled, and hangs up unless this is that address, or has a blank IP.
	told := listener
	if advertised := a.wire.host.Addrs().Only(entity.KindV1); len(advertised) > 0 && !advertised.Contains(listener) {
		samePort := slices.IndexFunc(advertised, func(b entity.Addr) bool { return b.AddrPort().Port() == listener.AddrPort().Port() })
		told = advertised[max(samePort, 0)]
	}
	if isWildcard(told) && local.AddrPort().Addr().Is4() {
		told = withIP(told, netip.IPv4Unspecified())
	} else if isWildcard(told) {
		told = withIP(told, netip.IPv6Unspecified())
	}
	a.own = a.wire.ownV1Addr(local.AddrPort().Addr())
	if err := sock.write(appendV1Addr(appendV1Addr([]byte(v1Banner), told), remote)); err != nil {
		return err
	}
	if err := sock.readV1Banner(); err != nil {
		return err
	}
	if a.peer, err = sock.readV1Addr(); isWildcard(a.peer) {
		a.peer = withIP(a.peer, remote.AddrPort().Addr())
	}
	if a.peer.AddrPort().Port() == 0 { // As msgr2 has it, for a peer that does not listen.
		a.peer = entity.CephAddr(entity.KindAny, a.peer.AddrPort(), a.peer.Nonce())
	}
	return err
}

func (a *v1Accept) logsIn() bool { return logsIn(a.request.from, a.wire.host.Name().Type) }

func (a *v1Accept) newReply(answer v1Answer) *connect {
	r := &connect{answer: answer, features: a.policy.Features | v1Features, protocol: a.request.protocol}
	if own := a.wire.host.Name().Type; own != a.request.from {
		r.protocol = protocolOf(a.request.from, own)
	}
	return r
}

// check returns nil for a connect that may have a session. Otherwise it returns the reply, and why if that refuses.
func (a *v1Accept) check() (*connect, error) {
	r, reply, required := a.request, a.newReply(answerDenied), a.policy.Required
	if r.method == methodCephx {
		required |= v1CephxFeatures
	}
	switch unfit := a.choices.allowV1(); {
	case r.protocol != reply.protocol:
		reply.answer = answerBadProtocol
		return reply, fmt.Errorf("%w: it wants protocol %d, not %d", errWrongPeer, r.protocol, reply.protocol)
	case !r.features.Has(required):
		reply.answer, reply.features = answerFeatures, reply.features&r.features|required
		return reply, missingFeatures("the peer", r.features.Missing(required))
	case unfit != nil:
		return reply, unfit
	case a.logsIn():
		return nil, nil
	case !slices.Contains(a.choices.methods, r.method):
		return reply, fmt.Errorf("%w: the peer offers %v%s", cephx.ErrDenied, spell([]uint32{r.method}, "none", "cephx"), a.choices.source)
	case r.method == methodNone:
		a.proof, a.reply, a.socket.identity = nil, nil, nil
		return nil, nil
	case a.proof != nil && bytes.Equal(r.auth, a.proved):
		return nil, nil
	}
	server := a.server
	if a.server = nil; server == nil {
		server = a.choices.store.Accept(false)
	}
	payload, result, err := a.socket.stepCephx(server, r.auth)
	switch {
	case err != nil:
		return reply, err
	case result == nil:
		a.server, reply.answer, reply.auth = server, answerChallenge, payload
		return reply, nil
	}
	a.proof, a.proved, a.reply, a.socket.identity = result, bytes.Clone(r.auth), payload, result.Peer
	return nil, nil
}

// seekSession returns the reply to a connect that no session has taken.
func (a *v1Accept) seekSession() (*connect, error) {
	sock, r := a.socket, a.request
	sock.startV1(a.wire.host.Name(), r.features, a.proof, a.choices.terms)
	if a.logsIn() {
		a.policy.Lossy, a.answered = true, true
		if _, err := a.grant(a.wire.v1Seq.Add(1), 0); err != nil {
			return nil, err
		}
		if err := a.takeLogin(); err != nil {
			return nil, err
		}
	}
	o := &offer{socket: sock, own: entity.AddrVec{a.own}, v1: a}
	var v verdict
	var err error
	if a.policy.Lossy || r.connectSeq == 0 {
		v, err = a.wire.admit(o, a.describe(), a.policy)
	} else {
		v, err = a.wire.resume(o, entity.AddrVec{a.peer})
	}
	switch {
	case err != nil || v.take:
		return nil, err
	case a.answered:
		return nil, errTurnedAway
	}
	reply := a.newReply(v1Answers[v.answer])
	if v.answer == tagRetry {
		reply.connectSeq = uint32(v.seq)
	} else {
		reply.globalSeq = uint32(v.seq)
	}
	return reply, nil
}

// describe takes the peer's number from its ticket, since the handshake has none.
func (a *v1Accept) describe() wire.Peer {
	r := a.request
	p := wire.Peer{
		Name: entity.Name{Type: r.from, Num: entity.Unnumbered}, Addrs: entity.AddrVec{a.peer},
		Features: r.features & a.policy.Features, Lossy: a.policy.Lossy,
	}
	if id := a.socket.identity; id != nil {
		if n, err := strconv.ParseUint(id.Name.ID, 10, 31); err == nil && r.from == entity.TypeOSD {
			p.Name.Num = int64(n)
		} else if r.from != entity.TypeMon {
			p.Name.Num = int64(id.GlobalID)
		}
		p.Identity = id
	}
	return p
}

// grant accepts the connect, and returns the last seq that the peer has received.
func (a *v1Accept) grant(globalSeq uint32, received uint64) (uint64, error) {
	reply := a.newReply(answerReady)
	reply.globalSeq, reply.connectSeq, reply.lossy, reply.auth = globalSeq, a.request.connectSeq+1, a.policy.Lossy, a.reply
	if !a.request.features.Has(featureReconnectSeq) {
		return 0, a.socket.sendConnect(reply)
	}
	reply.answer = answerSeq
	if err := joinErrors(a.socket.sendConnect(reply), a.socket.sendSeq(received)); err != nil {
		return 0, err
	}
	return a.socket.readSeq()
}

// answerV1 completes the handshake of an offer that was taken. The session counts as open only
// once the peer has confirmed: until then its connect_seq of 0 is no sign of a restart.
func (s *session) answerV1(ctx context.Context, o *offer) (err error) {
	a, sock := o.v1, o.socket
	defer context.AfterFunc(ctx, func() { sock.Fail(context.Cause(ctx)) })()
	defer sock.limit(s.wire.cfg.HandshakeTimeout).Stop()
	if o.restarted {
		s.forget(wire.ErrPeerRestarted)
	}
	s.x.Lock()
	if o.restarted || s.serverCookie == 0 {
		s.numbers = numbers{}
		s.begin(a.describe(), o.own)
	} else if sock.identity != nil {
		s.peer.Identity = sock.identity // Its capabilities may have changed.
	}
	s.connectSeq, s.peerGlobalSeq, s.offer = uint64(a.request.connectSeq+1), uint64(a.request.globalSeq), nil
	s.redialled = false
	s.x.Unlock()
	var theirs uint64
	if !a.answered {
		if theirs, err = a.grant(s.nextV1Seq(0), s.received); err != nil {
			return err
		}
	}
	return s.unlessReplaced(func() { s.confirmV1(sock, theirs, a.peer.Nonce()+a.request.globalSeq) })
}
