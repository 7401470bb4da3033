package cephx

import (
	"cmp"

	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
)

const connectionSecretSize = 64

// A Server is the accepting end of one handshake.
type Server struct {
	store  *Store
	secret []byte // The connection secret, if one is wanted.

	// next handles the next message. It is nil once the handshake has ended,
	// so that each challenge gets one answer.
	next      func(*denc.Decoder) ([]byte, *Result, error)
	challenge uint64
	name      Name // What a login claims.
	globalID  uint64
	freshID   uint64 // What it gets unless it can keep that.
}

// Accept starts a handshake with a peer that dialled. If encrypted is set, it
// also yields a connection secret.
func (s *Store) Accept(encrypted bool) *Server {
	v := &Server{store: s, challenge: randomU64()}
	if encrypted {
		v.secret = randomBytes(connectionSecretSize)
	}
	return v.expect(v.first)
}

func (v *Server) expect(next func(*denc.Decoder) ([]byte, *Result, error)) *Server {
	v.next = next
	return v
}

// Step takes the peer's next message and returns the reply. With the last reply
// comes the result. Every error matches [ErrDenied].
func (v *Server) Step(request []byte) (reply []byte, result *Result, err error) {
	step := v.next
	if v.next = nil; step == nil {
		return nil, nil, denied("the handshake has ended")
	}
	return step(denc.NewDecoder(request))
}

// ExpectedGlobalID returns, once a login has had its challenge, the global id that the peer claims or
// else will get. It proves nothing. Ceph's clients on msgr1 want to hear it with the challenge.
func (v *Server) ExpectedGlobalID() uint64 { return cmp.Or(v.globalID, v.freshID) }

func (v *Server) first(d *denc.Decoder) ([]byte, *Result, error) {
	if peek := *d; peek.U8() == modeLogin {
		return v.challengeLogin(d)
	}
	// Whatever this authorizer answers, it is not this handshake's challenge.
	_, info, err := verifyAuthorizer(d, v.store.openTicket)
	if err != nil {
		return nil, nil, err
	}
	v.expect(v.checkAuthorizer)
	return info.sessionKey.seal(useChallenge, v.encodeChallenge), nil, nil
}

func (v *Server) encodeChallenge(e *denc.Encoder) {
	e.U8(1)
	e.U64(v.challenge)
}

func (v *Server) checkAuthorizer(d *denc.Decoder) ([]byte, *Result, error) {
	a, info, err := verifyAuthorizer(d, v.store.openTicket)
	if err != nil {
		return nil, nil, err
	}
	if !a.answers || a.answer != v.challenge+1 {
		return nil, nil, denied("authorizer of %v does not answer the challenge: it is a replay", info.Name)
	}
	var e denc.Encoder
	e.Bytes(info.sessionKey.seal(useAuthorizerReply, func(e *denc.Encoder) {
		if v.secret == nil {
			e.U8(1)
			e.U64(a.nonce + 1)
			return
		}
		e.U8(2)
		e.U64(a.nonce + 1)
		e.Bytes(v.secret)
	}))
	return e.Encoded(), &Result{Peer: &info.Identity, SessionKey: info.sessionKey, ConnectionSecret: v.secret}, nil
}

func (v *Server) challengeLogin(d *denc.Decoder) ([]byte, *Result, error) {
	d.Skip(1)
	if v.name, v.globalID = decodeName(d), d.U64(); d.Err() != nil {
		return nil, nil, denied("malformed login: %w", d.Err())
	}
	if v.store.authority == nil {
		return nil, nil, denied("%q has no ticket, and %v takes no logins", v.name, v.store.name)
	}
	v.freshID = v.store.authority.newGlobalID()
	v.expect(v.checkLogin)
	return denc.Encode(v.encodeChallenge), nil, nil
}

func (v *Server) checkLogin(d *denc.Decoder) ([]byte, *Result, error) {
	op, _, challenge, proof, old, wanted := d.U16(), d.U8(), d.U64(), d.U64(), decodeBlob(d), d.U32()
	if d.Err() != nil || op != opLogin {
		return nil, nil, denied("malformed login of %q", v.name)
	}
	authority := v.store.authority
	entry, known := authority.lookup(v.name)
	if !known {
		return nil, nil, denied("%q is not in the keyring, or its key there is unusable", v.name)
	}
	if proof != entry.Key.proof(v.challenge, challenge) {
		return nil, nil, denied("%v has the wrong key", v.name)
	}
	globalID, previous, err := authority.assignGlobalID(v.name, v.globalID, v.freshID, old)
	if err != nil {
		return nil, nil, err
	}
	peer := Identity{Name: v.name, GlobalID: globalID, Caps: entry.Caps[v.store.name.Type.String()]}
	auth := authority.issue(peer, entry, entity.TypeAuth)
	sessionKey := auth[entity.TypeAuth].sessionKey

	var e denc.Encoder
	encodeStatus(&e, opLogin)
	auth.encode(&e, entry.Key, previous)
	e.Nested(func() {
		if v.secret != nil {
			e.Bytes(sessionKey.seal(useConnectionSecret, func(e *denc.Encoder) { e.Bytes(v.secret) }))
		}
	})
	e.Nested(func() {
		if others := authority.issue(peer, entry, entity.Type(wanted)&^entity.TypeAuth); len(others) > 0 {
			others.encode(&e, sessionKey, nil)
		}
	})
	return e.Encoded(), &Result{Peer: &peer, SessionKey: sessionKey, ConnectionSecret: v.secret}, nil
}
