package messenger

import (
	"context"
	"crypto/hmac"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
	"github.com/goxio/goxio/xio"
)

// This file runs cephx over an xio authenticator, in the same steps as msgr2 does:
//
//	dialler:  request    answer              signature
//	acceptor:    challenge    done, signature
//
// The signatures cover all messages before them, and show that each end holds the
// session key now. In place of its turn the acceptor can send denied or unsupported.

// Identity returns who the peer has proved to be with cephx. It is nil for an
// unauthenticated peer, and as long as only this end has dialled.
func (c *Conn) Identity() *cephx.Identity {
	if id, ok := c.standing.get().peer.Identity.(*cephx.Identity); ok {
		return new(*id)
	}
	return nil
}

const authVersion = 1

type authStep uint8

const (
	authContinue authStep = iota
	authDone
	authSignature
	authDenied
	authUnsupported
)

// An authExchange records what both ends have said.
type authExchange struct {
	ctx        context.Context
	exchange   *xio.Exchange
	transcript denc.Encoder
}

func (a *authExchange) send(step authStep, payload []byte) error {
	message := append([]byte{authVersion, byte(step)}, payload...)
	a.transcript.Bytes(message)
	return a.exchange.Send(message)
}

func (a *authExchange) receive() (authStep, []byte, error) {
	message, err := a.exchange.Receive(a.ctx)
	if err != nil {
		return 0, nil, err
	}
	if len(message) < 2 || message[0] != authVersion {
		return 0, nil, fmt.Errorf("%w: want cephx messages of version %d", xio.ErrVersion, authVersion)
	}
	a.transcript.Bytes(message)
	return authStep(message[1]), message[2:], nil
}

func (a *authExchange) sign(key cephx.Key) error {
	return a.send(authSignature, key.Sign(a.transcript.Encoded()))
}

// verify cannot be met by an echo: the second signature covers the first.
func (a *authExchange) verify(key cephx.Key) error {
	want := key.Sign(a.transcript.Encoded())
	step, got, err := a.receive()
	if err == nil && (step != authSignature || !hmac.Equal(got, want)) {
		return fmt.Errorf("%w: the peer's signature does not match the handshake", cephx.ErrDenied)
	}
	return err
}

// authenticator is for dialling a peer of the given type or, given zero, for accepting.
func (m *Messenger) authenticator(dialled entity.Type) xio.Authenticator {
	if dialled != 0 && !m.cfg.Auth.HasKey() && m.mayDialUnproved(dialled) {
		return nil
	}
	return func(ctx context.Context, x *xio.Exchange) (any, error) {
		a := &authExchange{ctx: ctx, exchange: x}
		if dialled != 0 {
			return nil, m.proveIdentity(a, dialled)
		}
		return m.checkIdentity(a)
	}
}

func (m *Messenger) proveIdentity(a *authExchange, peer entity.Type) error {
	client, err := m.cfg.Auth.Dial(peer)
	if err != nil {
		return err
	}
	// One challenge is all that cephx has.
	for request, round := client.Request(), 0; round < 2; round++ {
		if err := a.send(authContinue, request); err != nil {
			return err
		}
		switch step, payload, err := a.receive(); {
		case err != nil:
			return err
		case step == authDone:
			return finishProof(a, client, payload)
		case step == authUnsupported && m.mayDialUnproved(peer):
			return nil
		case step == authUnsupported:
			return fmt.Errorf("%w: the %v has no cephx", cephx.ErrDenied, peer)
		case step != authContinue:
			return fmt.Errorf("%w: the %v does not accept the credentials of %v", cephx.ErrDenied, peer, m.cfg.Auth.Name())
		default:
			if request, err = client.Answer(payload); err != nil {
				return err
			}
		}
	}
	return fmt.Errorf("%w: a second cephx challenge", xio.ErrProtocol)
}

func finishProof(a *authExchange, client *cephx.Client, done []byte) error {
	d := denc.NewDecoder(done)
	result, err := client.Finish(d.U64(), d.Bytes())
	if err != nil {
		return err
	}
	if err := a.verify(result.SessionKey); err != nil {
		return err
	}
	client.Commit()
	return a.sign(result.SessionKey)
}

func (m *Messenger) checkIdentity(a *authExchange) (any, error) {
	_, request, err := a.receive()
	skipped := err != nil && a.ctx.Err() == nil && !errors.Is(err, xio.ErrVersion)
	switch {
	case skipped && m.admitsAnyUnproved():
		return nil, nil
	case skipped:
		return nil, errCephxRequired
	case err != nil:
		return nil, err
	case !m.cfg.Auth.HasKey() || m.cephxIsOff(): // verifyClaim decides whether such a peer is allowed.
		return nil, a.send(authUnsupported, nil)
	}
	server := m.cfg.Auth.Accept(false)
	for {
		reply, result, err := server.Step(request)
		if err != nil {
			return nil, m.deny(a, err)
		}
		if result != nil {
			return result.Peer, finishCheck(a, result, reply)
		}
		if err := a.send(authContinue, reply); err != nil {
			return nil, err
		}
		if _, request, err = a.receive(); err != nil {
			return nil, err
		}
	}
}

// deny keeps the cause for the log, since the text of the error that it returns reaches the peer.
func (m *Messenger) deny(a *authExchange, cause error) error {
	if n := m.denials.Add(1); trace.Worth(n) {
		m.log.Warn("peer denied", zap.Error(cause), zap.Uint64("count", n))
	}
	if a.send(authDenied, nil) == nil {
		_, _, _ = a.receive() // Waits for the peer to hang up, so that it reads this before the rejection.
	}
	return cephx.ErrDenied
}

func finishCheck(a *authExchange, result *cephx.Result, reply []byte) error {
	if err := a.send(authDone, denc.Encode(func(e *denc.Encoder) {
		e.U64(result.Peer.GlobalID)
		e.Bytes(reply)
	})); err != nil {
		return err
	}
	if err := a.sign(result.SessionKey); err != nil {
		return err
	}
	return a.verify(result.SessionKey)
}

// verifyClaim keeps a peer from choosing its policy by calling itself what it is not.
func (m *Messenger) verifyClaim(peer wire.Peer) error {
	switch id, proved := peer.Identity.(*cephx.Identity); {
	case proved && !id.MayActAs(peer.Name.Type):
		return fmt.Errorf("%w: %v calls itself %v", cephx.ErrDenied, id.Name, peer.Name)
	case !proved && !m.admitsUnproved(peer.Name.Type):
		return errCephxRequired
	}
	return nil
}

var errCephxRequired = fmt.Errorf("%w: cephx is required", cephx.ErrDenied)

// mustEncrypt reports whether Ceph's options allow only secure mode with such a peer.
// On xio addresses that means TLS.
func (m *Messenger) mustEncrypt(peer entity.Type) bool {
	return m.cfg.Auth != nil && m.cfg.Auth.Terms(m.cfg.Name.Type, peer).Encryption == cephx.Always
}

func (m *Messenger) cephxDemand(peer entity.Type) cephx.Demand {
	if m.cfg.Auth == nil {
		return cephx.Never
	}
	return m.cfg.Auth.Terms(m.cfg.Name.Type, peer).Authentication
}

// mayDialUnproved follows a list's fallback only in a cluster that has issued no tickets.
func (m *Messenger) mayDialUnproved(peer entity.Type) bool {
	demand := m.cephxDemand(peer)
	return m.cfg.AllowUnauthenticated || demand == cephx.Never || demand < cephx.Always && m.cfg.Auth.GlobalID() == 0
}

// admitsUnproved goes by a daemon's lists only. A client's says whom it may dial.
func (m *Messenger) admitsUnproved(peer entity.Type) bool {
	return m.cfg.AllowUnauthenticated || m.cfg.Name.Type != entity.TypeClient && m.cephxDemand(peer) < cephx.Always
}

// A peer names its type only after this exchange. Ceph has one list of methods for
// monitors and one for clients, and every other type shares one of the two.

func (m *Messenger) admitsAnyUnproved() bool {
	return m.admitsUnproved(entity.TypeMon) || m.admitsUnproved(entity.TypeClient)
}

func (m *Messenger) cephxIsOff() bool {
	return max(m.cephxDemand(entity.TypeMon), m.cephxDemand(entity.TypeClient)) == cephx.Never
}
