package cephwire

import (
	"errors"
	"fmt"
	"slices"

	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
)

const (
	methodNone  uint32 = 1
	methodCephx uint32 = 2

	modeCRC    uint32 = 1
	modeSecure uint32 = 2

	// The first byte of a request says which kind it is.
	modeAuthorizer = 1
	modeLogin      = 10

	// Errors on the wire are Linux's numbers, on every system.
	errnoUnsupported  = -95
	errnoDenied       = -13
	errnoNotPermitted = -1
)

// credentials are what the program has given one end.
type credentials struct {
	store           *cephx.Store
	unauthenticated bool // The method none is allowed, whatever the store's terms say.
	secureOnly      bool
}

// choices are what one end will offer to one peer, or accept from it, the preferred first.
type choices struct {
	store             *cephx.Store
	methods, allModes []uint32
	// noneAfterDenial lets a refused key fall back too. Ceph's lists mean that, and AllowUnauthenticated does not.
	noneAfterDenial bool
	source          string
	terms           cephx.Terms
}

func (c credentials) choose(own, peer entity.Type, dialling bool) choices {
	terms := cephx.Terms{Authentication: cephx.Always, Encryption: cephx.IfRequired}
	if c.store != nil {
		terms = c.store.Terms(own, peer)
	}
	if dialling && terms.Authentication != cephx.Never && c.store != nil && c.store.GlobalID() != 0 {
		// The cluster has cephx, so a peer that says it has none is an impostor.
		terms.Authentication = cephx.Always
	}
	if !dialling && own == entity.TypeClient { // A client's list says whom it may dial, and admits nobody.
		terms.Authentication = cephx.Always
	}
	ch := choices{store: c.store, terms: terms, noneAfterDenial: terms.Authentication < cephx.Always}
	if c.unauthenticated {
		terms.Authentication = min(terms.Authentication, cephx.IfPossible)
	}
	if c.secureOnly {
		terms.Encryption = cephx.Always
	}
	ch.allModes = ordered(terms.Encryption, modeSecure, modeCRC)
	ch.methods = slices.DeleteFunc(ordered(terms.Authentication, methodCephx, methodNone), func(method uint32) bool {
		return method == methodCephx && !c.store.HasKey() || len(ch.modes(method)) == 0
	})
	if terms.Source != "" {
		ch.source = " (" + terms.Source + ")"
	}
	return ch
}

func (c credentials) chooseToAccept(peer entity.Type) choices {
	var own entity.Type // Tickets are for the service of the key.
	if c.store != nil {
		own = c.store.Name().Type
	}
	return c.choose(own, peer, false)
}

func ordered(d cephx.Demand, strong, weak uint32) []uint32 {
	switch d {
	case cephx.Never:
		return []uint32{weak}
	case cephx.IfRequired:
		return []uint32{weak, strong}
	case cephx.IfPossible:
		return []uint32{strong, weak}
	}
	return []uint32{strong}
}

// modes leaves secure mode out for the method none: without keys there is no encryption.
func (c choices) modes(method uint32) []uint32 {
	return slices.DeleteFunc(slices.Clone(c.allModes), func(mode uint32) bool { return method == methodNone && mode == modeSecure })
}

// A refusal is the payload of AUTH_BAD_METHOD.
type refusal struct {
	method         uint32
	errno          int32
	methods, modes []uint32
}

func (r *refusal) encode(e *denc.Encoder) {
	e.U32(r.method)
	e.I32(r.errno)
	denc.EncodeList(e, r.methods, (*denc.Encoder).U32)
	denc.EncodeList(e, r.modes, (*denc.Encoder).U32)
}

func (r *refusal) decode(d *denc.Decoder) {
	*r = refusal{d.U32(), d.I32(), denc.DecodeList(d, (*denc.Decoder).U32), denc.DecodeList(d, (*denc.Decoder).U32)}
}

func (r *refusal) explain(c choices, peer entity.Type) error {
	switch {
	case r.passing():
		return fmt.Errorf("the %v cannot authenticate this end now: error %d", peer, r.errno)
	case r.concernsKey() && peer != entity.TypeMon && c.store.GlobalID() == 0:
		return fmt.Errorf("%w: the %v does not accept the key of %v, which has no ticket from a monitor", cephx.ErrDenied, peer, c.store.Name())
	case r.concernsKey():
		return fmt.Errorf("%w: the %v does not accept the credentials of %v", cephx.ErrDenied, peer, c.store.Name())
	}
	return fmt.Errorf("%w: the %v allows the methods %v in the modes %v; this end offered %v in %v%s", cephx.ErrDenied, peer,
		spell(r.methods, "none", "cephx"), spell(r.modes, "crc", "secure"),
		spell([]uint32{r.method}, "none", "cephx"), spell(c.modes(r.method), "crc", "secure"), c.source)
}

// passing is true of a peer that is busy, or has no quorum.
func (r *refusal) passing() bool {
	return r.errno != errnoUnsupported && r.errno != errnoDenied && r.errno != errnoNotPermitted
}

// concernsKey tells a wrong key from a method that the peer does not have. Ceph's
// daemons answer both with "denied".
func (r *refusal) concernsKey() bool {
	return r.errno != errnoUnsupported && r.method == methodCephx && slices.Contains(r.methods, methodCephx)
}

// spell names the numbers from 1 on.
func spell(numbers []uint32, names ...string) (spelled []string) {
	for _, n := range numbers[:min(len(numbers), 8)] {
		if n >= 1 && int(n) <= len(names) {
			spelled = append(spelled, names[n-1])
		} else {
			spelled = append(spelled, fmt.Sprint(n))
		}
	}
	return spelled
}

// authenticate is the dialling end's part.
func (s *socket) authenticate(c choices, own entity.Name) error {
	need := "cephx is required"
	if len(c.modes(methodNone)) == 0 {
		need = "secure mode needs cephx"
	}
	err := fmt.Errorf("%w: %s, and this end does not have it%s", cephx.ErrDenied, need, c.source)
	var refused *refusal
	for _, method := range c.methods {
		if refused != nil && !slices.Contains(refused.methods, method) {
			continue
		}
		if refused, err = s.tryMethod(c, method, own); refused == nil {
			return err
		}
		if err = refused.explain(c, s.peerType); refused.passing() || refused.concernsKey() && !c.noneAfterDenial {
			break
		}
	}
	return err
}

func (s *socket) tryMethod(c choices, method uint32, own entity.Name) (_ *refusal, err error) {
	var client *cephx.Client
	var payload []byte
	if method == methodCephx {
		if client, err = c.store.Dial(s.peerType); err != nil {
			return nil, err
		}
		payload = client.Request()
	} else {
		payload = unauthenticatedRequest(c.store, own, s.peerType)
	}
	if err := s.send(tagAuthRequest, func(e *denc.Encoder) {
		e.U32(method)
		denc.EncodeList(e, c.modes(method), (*denc.Encoder).U32)
		e.Bytes(payload)
	}); err != nil {
		return nil, err
	}
	for {
		var refused refusal
		var mode uint32
		got, err := s.receive(cases{
			tagAuthBadMethod: refused.decode,
			tagAuthReplyMore: func(d *denc.Decoder) { payload = d.Bytes() },
			tagAuthDone:      func(d *denc.Decoder) { s.globalID, mode, payload = d.U64(), d.U32(), d.Bytes() },
		})
		switch {
		case err != nil:
			return nil, err
		case got == tagAuthBadMethod:
			return &refused, nil
		case got == tagAuthDone && !slices.Contains(c.modes(method), mode):
			return nil, protocolError("the peer chose mode %d, which was not offered", mode)
		case got == tagAuthDone:
			return nil, s.finishDial(client, payload, mode)
		case client == nil:
			return nil, protocolError("a challenge without authentication")
		}
		if payload, err = client.Answer(payload); err != nil {
			return nil, err
		}
		if err := s.send(tagAuthRequestMore, func(e *denc.Encoder) { e.Bytes(payload) }); err != nil {
			return nil, err
		}
	}
}

// unauthenticatedRequest names the entity, which a monitor wants even without a key.
func unauthenticatedRequest(store *cephx.Store, own entity.Name, peer entity.Type) []byte {
	name := cephx.Name{Type: own.Type, ID: "admin"}
	if store != nil {
		name = store.Name()
	} else if own.Type != entity.TypeClient {
		name.ID = fmt.Sprint(own.Num)
	}
	return denc.Encode(func(e *denc.Encoder) {
		if logsIn(own.Type, peer) {
			e.U8(modeLogin)
		} else {
			e.U8(modeAuthorizer)
		}
		name.Encode(e)
		e.U64(0)
	})
}

func (s *socket) finishDial(client *cephx.Client, reply []byte, mode uint32) error {
	if client == nil {
		return s.sign(nil, false)
	}
	result, err := client.Finish(s.globalID, reply)
	if err != nil {
		return err
	}
	if err := s.sign(&result, mode == modeSecure); err != nil {
		return err
	}
	client.Commit()
	return nil
}

// verify is the accepting end's part. A refused peer may try another method.
func (s *socket) verify(c choices) error {
	var refused error
	for {
		var method uint32
		var offered []uint32
		var payload []byte
		if err := s.expect(tagAuthRequest, func(d *denc.Decoder) {
			method, offered, payload = d.U32(), denc.DecodeList(d, (*denc.Decoder).U32), d.Bytes()
		}); err != nil {
			return joinErrors(refused, err)
		}
		answer := refusal{method, errnoUnsupported, c.methods, c.modes(method)}
		if len(answer.modes) == 0 { // The method is not among the choices, and the peer should learn why.
			answer.modes = c.allModes
		}
		choice := slices.IndexFunc(offered, func(mode uint32) bool { return slices.Contains(answer.modes, mode) })
		switch {
		case choice < 0 || !slices.Contains(answer.methods, method):
			refused = fmt.Errorf("%w: the peer offers %v in the modes %v%s", cephx.ErrDenied,
				spell([]uint32{method}, "none", "cephx"), spell(offered, "crc", "secure"), c.source)
		case method == methodNone:
			return s.finishAccept(nil, nil, modeCRC)
		default:
			if refused = s.verifyCephx(c.store, payload, offered[choice]); !errors.Is(refused, cephx.ErrDenied) {
				return refused
			}
			answer.errno = errnoDenied
		}
		if err := s.send(tagAuthBadMethod, answer.encode); err != nil {
			return joinErrors(refused, err)
		}
	}
}

func (s *socket) verifyCephx(store *cephx.Store, request []byte, mode uint32) error {
	server := store.Accept(mode == modeSecure)
	for {
		reply, result, err := s.stepCephx(server, request)
		switch {
		case err != nil:
			return err
		case result != nil:
			return s.finishAccept(result, reply, mode)
		}
		if err := s.send(tagAuthReplyMore, func(e *denc.Encoder) { e.Bytes(reply) }); err != nil {
			return err
		}
		if err := s.expect(tagAuthRequestMore, func(d *denc.Decoder) { request = d.Bytes() }); err != nil {
			return err
		}
	}
}

// stepCephx also holds the peer's ticket against the type that it has claimed.
func (s *socket) stepCephx(server *cephx.Server, request []byte) ([]byte, *cephx.Result, error) {
	reply, result, err := server.Step(request)
	if result != nil && !result.Peer.MayActAs(s.peerType) {
		return nil, nil, fmt.Errorf("%w: %v calls itself a %v", cephx.ErrDenied, result.Peer.Name, s.peerType)
	}
	return reply, result, err
}

func (s *socket) finishAccept(result *cephx.Result, reply []byte, mode uint32) error {
	var globalID uint64
	if result != nil {
		s.identity, globalID = result.Peer, result.Peer.GlobalID
	}
	if err := s.send(tagAuthDone, func(e *denc.Encoder) {
		e.U64(globalID)
		e.U32(mode)
		e.Bytes(reply)
	}); err != nil {
		return err
	}
	return s.sign(result, mode == modeSecure)
}
