package cephwire

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
)

var (
	errWrongPeer  = errors.New("wrong peer")
	errToldToWait = errors.New("the peer is dialling us, and its dial wins")
)

// dialable returns the peer's addresses that can be dialled. The caller holds the lock.
func (s *session) dialable() entity.AddrVec {
	return slices.DeleteFunc(s.peer.Addrs.Only(s.kind), func(a entity.Addr) bool { return a.AddrPort().Port() == 0 })
}

// dial tries the peer's addresses in turn, and opens or resumes the session on the first that answers.
func (s *session) dial(ctx context.Context) (*socket, error) {
	s.x.Lock()
	targets := s.dialable()
	if s.serverCookie != 0 && !s.redialled {
		s.connectSeq++
		s.redialled = s.kind == entity.KindV1
	}
	s.x.Unlock()
	var failures error
	for _, target := range targets {
		sock, err := s.dialOne(ctx, target)
		if err == nil {
			return sock, nil
		}
		if failures = joinErrors(failures, fmt.Errorf("dial %v: %w", target, err)); errors.Is(err, errToldToWait) {
			break
		}
	}
	return nil, failures
}

func (s *session) dialOne(ctx context.Context, target entity.Addr) (*socket, error) {
	sock := newSocket(s.wire.ctx, s.kind, true)
	defer context.AfterFunc(ctx, func() { sock.Fail(context.Cause(ctx)) })()
	// The peer's own limit starts later than ours, and should be the one that ends a slow handshake.
	defer sock.limit(2 * s.wire.cfg.HandshakeTimeout).Stop()
	defer s.wire.driver.DialOn(s.wire.cfg.Transport, transportAddr(target), s.log, sock)()
	err := sock.begin(s.log)
	if err == nil {
		if isWildcard(target) {
			target = addrOf(s.kind, sock.info().Remote, target.Nonce())
		}
		if sock.v1 {
			err = s.handshakeV1(sock, target)
		} else {
			err = s.handshake(sock, target)
		}
	}
	if err != nil {
		sock.Fail(err)
		return nil, err
	}
	return sock, nil
}

func (s *session) handshake(sock *socket, target entity.Addr) error {
	w, own := s.wire, s.wire.host.Name()
	if err := sock.greet(w, target); err != nil {
		return err
	}
	if want := s.peer.Name.Type; want != 0 && want != sock.peerType {
		return fmt.Errorf("%w: it is of type %v, not %v", errWrongPeer, sock.peerType, want)
	}
	c := w.credentials(s.policy, true).choose(own.Type, sock.peerType, true)
	if err := sock.authenticate(c, own); err != nil {
		return err
	}
	if err := sock.agreeOnCompression(c.terms); err != nil {
		return err
	}
	if s.serverCookie != 0 {
		if resumed, err := s.sendReconnect(sock); resumed || err != nil {
			return err
		}
	}
	return s.sendIdent(sock, target)
}

// unlessReplaced changes the session's numbers, unless a socket from the peer
// was taken meanwhile: that verdict rests on the numbers as they were.
func (s *session) unlessReplaced(change func()) error {
	s.x.Lock()
	defer s.x.Unlock()
	if s.offer != nil {
		return errReplaced
	}
	change()
	return nil
}

// sendReconnect returns false and no error if the peer wants the session opened anew.
func (s *session) sendReconnect(sock *socket) (resumed bool, err error) {
	globalSeq := s.wire.nextGlobalSeq(0)
	for {
		request := reconnect{s.own, s.clientCookie, s.serverCookie, globalSeq, s.connectSeq, s.received}
		if err := sock.send(tagReconnect, request.encode); err != nil {
			return false, err
		}
		var seq uint64
		var full bool
		readSeq := func(d *denc.Decoder) { seq = d.U64() }
		got, err := sock.receive(cases{
			tagReconnectOK: readSeq, tagRetry: readSeq, tagRetryGlobal: readSeq,
			tagReset: func(d *denc.Decoder) { full = d.Bool() },
			tagWait:  func(*denc.Decoder) {},
		})
		switch got {
		case tagReconnectOK:
			return true, s.unlessReplaced(func() { s.resumeAfter(seq) })
		case tagRetry:
			err = s.unlessReplaced(func() { s.connectSeq = seq + 1 })
		case tagRetryGlobal:
			globalSeq = s.wire.nextGlobalSeq(seq)
		case tagWait:
			err = errToldToWait
		case tagReset:
			return false, s.reopen(full)
		}
		if err != nil {
			return false, err
		}
	}
}

// reopen obeys RESET. Unless it is full, retained messages go to the new session.
func (s *session) reopen(full bool) error {
	err := s.unlessReplaced(func() {
		// A peer that has taken part in the session has forgotten it, whichever kind it sends.
		full = full || s.retained.First() > 1 || s.received > 0
		s.serverCookie, s.connectSeq = 0, 0
		if full {
			s.numbers = numbers{}
		}
	})
	if err == nil && full {
		s.forget(wire.ErrReset)
	}
	return err
}

func (s *session) sendIdent(sock *socket, target entity.Addr) error {
	if err := s.unlessReplaced(func() {
		if s.clientCookie == 0 {
			s.clientCookie = random()
		}
	}); err != nil {
		return err
	}
	request := s.wire.ownIdent(s.wire.ownAddrs(sock.observed), s.policy, s.clientCookie)
	request.target = target
	if request.number == entity.Unnumbered && sock.globalID != 0 && s.wire.host.Name().Type == entity.TypeClient {
		request.number = int64(sock.globalID)
	}
	if err := request.send(sock); err != nil {
		return err
	}
	var reply ident
	var missing entity.Features
	got, err := sock.receive(cases{
		tagServerIdent:     reply.decodeServer,
		tagMissingFeatures: func(d *denc.Decoder) { missing = entity.Features(d.U64()) },
		tagWait:            func(*denc.Decoder) {},
	})
	switch {
	case errors.Is(err, errPeerClosed):
		return fmt.Errorf("%w (as it does when the dialled address, with its nonce, is not its own)", err)
	case err != nil:
		return err
	case got == tagWait:
		return errToldToWait
	case got == tagMissingFeatures:
		return missingFeatures("this end", missing)
	case !reply.addrs.Contains(target):
		return fmt.Errorf("%w: it calls itself %v", errWrongPeer, reply.addrs)
	case !reply.supported.Has(request.required):
		return missingFeatures("the peer", reply.supported.Missing(request.required))
	case !request.supported.Has(reply.required):
		return missingFeatures("this end", request.supported.Missing(reply.required))
	case !reply.lossy && reply.cookie == 0:
		return protocolError("a lossless session without a cookie")
	}
	return s.unlessReplaced(func() {
		s.serverCookie, s.peerGlobalSeq, s.connectSeq = reply.cookie, reply.globalSeq, 0
		s.begin(reply.peer(sock, s.policy), request.addrs)
	})
}
