package cephwire

import (
	"fmt"
	"slices"

	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
)

// A v1Dial is the dialling end of one msgr1 handshake.
type v1Dial struct {
	session *session
	socket  *socket
	choices choices
	own     entity.Addr
	request connect
	client  *cephx.Client // Nil without an authorizer.
	logsIn  bool
}

func (s *session) handshakeV1(sock *socket, target entity.Addr) error {
	w, ownType := s.wire, s.wire.host.Name().Type
	sock.peerType = s.peer.Name.Type // msgr1 does not tell.
	d := &v1Dial{
		session: s, socket: sock, logsIn: logsIn(ownType, sock.peerType),
		choices: w.credentials(s.policy, true).choose(ownType, sock.peerType, true),
		request: connect{from: ownType, features: s.policy.Features | v1Features, protocol: protocolOf(ownType, sock.peerType), lossy: s.policy.Lossy},
	}
	if err := d.choices.allowV1(); err != nil {
		return err
	}
	if err := d.greet(target); err != nil {
		return err
	}
	reply, err := d.negotiate()
	if err != nil {
		return err
	}
	return d.finish(reply)
}

func (d *v1Dial) greet(target entity.Addr) error {
	sock := d.socket
	if err := sock.write([]byte(v1Banner)); err != nil { // On iWARP the peer cannot greet until we have.
		return err
	}
	if err := sock.readV1Banner(); err != nil {
		return err
	}
	peer, err := sock.readV1Addr()
	if err != nil {
		return err
	}
	if peer != target && (!isWildcard(peer) || withIP(peer, target.AddrPort().Addr()) != target) {
		return fmt.Errorf("%w: it calls itself %v, and the nonce counts", errWrongPeer, peer)
	}
	observed, err := sock.readV1Addr()
	if err != nil {
		return err
	}
	d.own = d.session.wire.ownV1Addr(observed.AddrPort().Addr())
	return sock.write(appendV1Addr(nil, d.own))
}

// useMethod prepares the request for the first of the methods that are left.
func (d *v1Dial) useMethod() (err error) {
	c, r := &d.choices, &d.request
	switch d.client = nil; {
	case d.logsIn:
	case c.methods[0] == methodNone:
		r.method, r.auth = methodNone, unauthenticatedRequest(c.store, d.session.wire.host.Name(), d.socket.peerType)
	default:
		if d.client, err = c.store.Dial(d.socket.peerType); err == nil {
			r.method, r.auth = methodCephx, d.client.Request()
		}
	}
	return err
}

// negotiate repeats the connect until the peer takes it. The socket's allowance bounds the rounds.
func (d *v1Dial) negotiate() (*connect, error) {
	s, r := d.session, &d.request
	err := d.useMethod()
	for r.globalSeq = s.nextV1Seq(0); err == nil; {
		if err := s.unlessReplaced(func() { r.connectSeq = uint32(s.connectSeq) }); err != nil {
			return nil, err
		}
		if err := d.socket.sendConnect(r); err != nil {
			return nil, err
		}
		var reply *connect
		if reply, err = d.socket.receiveConnect(); err != nil || reply.answer == answerReady || reply.answer == answerSeq {
			return reply, err
		}
		err = d.obey(reply)
	}
	return nil, err
}

// obey returns nil if the connect should be sent again.
func (d *v1Dial) obey(reply *connect) (err error) {
	s, r, peer := d.session, &d.request, d.socket.peerType
	switch answer := reply.answer; {
	case answer == answerChallenge && d.client != nil:
		r.auth, err = d.client.Answer(reply.auth)
	case answer == answerReset:
		err = s.reopen(s.serverCookie != 0)
	case answer == answerRetry:
		err = s.unlessReplaced(func() { s.connectSeq = uint64(reply.connectSeq) })
	case answer == answerRetryGlobal:
		r.globalSeq = s.nextV1Seq(reply.globalSeq)
	case answer == answerWait:
		err = errToldToWait
	case answer == answerFeatures:
		err = missingFeatures("this end", r.features.Missing(reply.features))
	case answer == answerBadProtocol && r.from == peer && r.protocol != reply.protocol:
		r.protocol = reply.protocol
	case answer == answerBadProtocol:
		err = fmt.Errorf("%w: it wants protocol %d, and a %v has %d", errWrongPeer, reply.protocol, peer, r.protocol)
	case answer == answerDenied && !d.logsIn && len(d.choices.methods) > 1:
		d.choices.methods = d.choices.methods[1:] // The answer does not say whether key or method was wrong.
		err = d.useMethod()
	case answer == answerDenied && d.client != nil:
		err = (&refusal{methodCephx, errnoDenied, []uint32{methodCephx}, nil}).explain(d.choices, peer)
	case answer == answerDenied:
		err = fmt.Errorf("%w: the %v wants cephx, or msgr2's secure mode%s", cephx.ErrDenied, peer, d.choices.source)
	default:
		err = protocolError("unexpected answer %d to a connect", answer)
	}
	return err
}

func (d *v1Dial) finish(reply *connect) (err error) {
	s, sock, required := d.session, d.socket, d.session.policy.Required
	var proof *cephx.Result
	if d.client != nil {
		result, err := d.client.Finish(0, reply.auth)
		if err != nil {
			return err
		}
		proof, required = &result, required|v1CephxFeatures
	}
	switch {
	case !reply.features.Has(required):
		return missingFeatures("the peer", reply.features.Missing(required))
	case reply.connectSeq != d.request.connectSeq+1:
		return protocolError("connect_seq %d answers %d", reply.connectSeq, d.request.connectSeq)
	case d.logsIn && !reply.lossy:
		return protocolError("a monitor offers a lossless session, which could not log in again")
	}
	var theirs uint64
	if reply.answer == answerSeq {
		if theirs, err = sock.readSeq(); err != nil {
			return err
		}
	}
	sock.startV1(s.wire.host.Name(), reply.features, proof, d.choices.terms)
	if d.logsIn {
		if err := d.logIn(reply.answer == answerSeq); err != nil {
			return err
		}
	}
	peer := wire.Peer{Name: s.peer.Name, Addrs: s.peer.Addrs, Features: reply.features & s.policy.Features, Lossy: reply.lossy}
	if err := s.unlessReplaced(func() {
		if s.serverCookie == 0 {
			s.begin(peer, entity.AddrVec{d.own})
		}
		s.connectSeq, s.peerGlobalSeq = uint64(reply.connectSeq), uint64(reply.globalSeq)
		s.confirmV1(sock, theirs, d.own.Nonce()+d.request.globalSeq)
	}); err != nil || reply.answer != answerSeq || d.logsIn {
		return err
	}
	return sock.sendSeq(s.received)
}

// confirmV1 completes a handshake in which the peer said that it has received theirs.
// msgr1 has no cookies, so they only name the session and mark it as open. The caller holds the lock.
func (s *session) confirmV1(sock *socket, theirs uint64, id uint32) {
	if s.redialled, s.dialling = false, false; s.serverCookie != 0 {
		s.resumeAfter(theirs)
		return
	}
	s.clientCookie, s.serverCookie = uint64(id)<<32, 1
	// The peer may count on from a login's messages, or from our predecessor's.
	s.renumber(max(theirs, sock.loginSent))
}

// nextV1Seq is nextGlobalSeq in 32 bits. That is too few for the clock, so a restarted process
// learns from each peer where to go on.
func (s *session) nextV1Seq(floor uint32) uint32 {
	s.lastV1Seq = max(s.wire.v1Seq.Add(1), s.lastV1Seq+1, floor+1)
	return s.lastV1Seq
}

// allowV1 fails unless some method works without encryption.
func (c choices) allowV1() error {
	if !slices.Contains(c.allModes, modeCRC) {
		return fmt.Errorf("%w: secure mode is demanded, and msgr1 has none%s", cephx.ErrDenied, c.source)
	}
	if len(c.methods) == 0 {
		return fmt.Errorf("%w: cephx is required, and this end does not have it%s", cephx.ErrDenied, c.source)
	}
	return nil
}
