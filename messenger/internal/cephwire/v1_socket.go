package cephwire

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"go.uber.org/zap"

	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
)

// This file has the records of msgr1's handshake.

const (
	v1Banner   = "ceph v027"
	v1AddrSize = 136

	featureReconnectSeq entity.Features = 1 << 6
	featureMessageAuth  entity.Features = 1 << 23
	featureKeepalive2   entity.Features = 1 << 42
	featureCephxV2      entity.Features = 1 << 61

	// v1Features are the protocol's own, and are offered whatever the program says.
	v1Features = featureReconnectSeq | v1CephxFeatures | featureKeepalive2
	// v1CephxFeatures are demanded with cephx. The handshake is not signed, so anybody on the way could strip an optional one.
	v1CephxFeatures = featureMessageAuth | featureCephxV2
)

var errNotMsgr1 = errors.New("the peer does not speak msgr1")

// A v1Answer is the first byte of the reply to a connect.
type v1Answer uint8

const (
	answerReady       v1Answer = 1
	answerReset       v1Answer = 2
	answerWait        v1Answer = 3
	answerRetry       v1Answer = 4
	answerRetryGlobal v1Answer = 5
	answerBadProtocol v1Answer = 10
	answerDenied      v1Answer = 11
	answerFeatures    v1Answer = 12
	answerSeq         v1Answer = 13 // Ready, and both ends say what they have received.
	answerChallenge   v1Answer = 16
)

// v1Answers are the forms of the verdicts, which msgr2 names.
var v1Answers = map[tag]v1Answer{tagReset: answerReset, tagWait: answerWait, tagRetry: answerRetry, tagRetryGlobal: answerRetryGlobal}

// A connect opens or resumes a msgr1 session. Its reply has nearly the same fields.
type connect struct {
	answer                v1Answer // In a reply.
	from                  entity.Type
	method                uint32 // In a request, like from.
	features              entity.Features
	globalSeq, connectSeq uint32
	protocol              uint32
	lossy                 bool
	auth                  []byte
}

func (s *socket) sendConnect(c *connect) error {
	s.log.Trace("msgr1 frame sent", zap.String("tag", connectName(s.dialled)), zap.Uint8("answer", uint8(c.answer)))
	return s.write(denc.Encode(func(e *denc.Encoder) { c.encode(e, s.dialled) }))
}

func (c *connect) encode(e *denc.Encoder, request bool) {
	if !request {
		e.U8(uint8(c.answer))
	}
	if e.U64(uint64(c.features)); request {
		e.U32(uint32(c.from))
	}
	e.U32(c.globalSeq)
	e.U32(c.connectSeq)
	if e.U32(c.protocol); request {
		e.U32(c.method)
	}
	e.U32(uint32(len(c.auth)))
	e.Bool(c.lossy)
	e.Raw(c.auth)
}

func (s *socket) receiveConnect() (*connect, error) {
	request, size := !s.dialled, 26
	if request {
		size = 33
	}
	raw, err := s.takeRaw(size)
	if err != nil {
		return nil, err
	}
	c, d := new(connect), denc.NewDecoder(raw)
	if !request {
		c.answer = v1Answer(d.U8())
	}
	if c.features = entity.Features(d.U64()); request {
		from := d.U32()
		if c.from = entity.Type(from); uint32(c.from) != from || !c.from.Valid() {
			return nil, protocolError("unknown entity type %d", from)
		}
	}
	if c.globalSeq, c.connectSeq, c.protocol = d.U32(), d.U32(), d.U32(); request {
		c.method = d.U32()
	}
	length := d.U32()
	c.lossy = d.U8()&1 != 0
	c.auth, err = s.takeRaw(int(length))
	s.log.Trace("msgr1 frame received", zap.String("tag", connectName(request)), zap.Uint8("answer", uint8(c.answer)))
	return c, err
}

func connectName(request bool) string {
	if request {
		return "CONNECT"
	}
	return "CONNECT_REPLY"
}

// protocolOf returns the version of the messages between two types. Between daemons of one type
// it changes with Ceph's releases, and the accepting end's counts.
func protocolOf(client, server entity.Type) uint32 {
	if client == server {
		return 0
	}
	return map[entity.Type]uint32{entity.TypeMon: 15, entity.TypeOSD: 24, entity.TypeMDS: 32}[server]
}

func (s *socket) readV1Banner() error {
	switch start, err := s.takeBanner(len(v1Banner)); {
	case err != nil:
		return err
	case string(start[:len(banner)]) == banner:
		return protocolError("%w: it speaks msgr2, so its address must start with v2", errNotMsgr1)
	case string(start) != v1Banner:
		return protocolError("%w: it begins with %q", errNotMsgr1, start)
	}
	return nil
}

func appendV1Addr(p []byte, a entity.Addr) []byte {
	var raw [v1AddrSize]byte
	le.PutUint32(raw[4:], a.Nonce())
	binary.BigEndian.PutUint16(raw[10:], a.AddrPort().Port())
	if ip := a.AddrPort().Addr(); ip.Is4() {
		raw[9], *(*[4]byte)(raw[12:]) = 2, ip.As4()
	} else if ip.IsValid() {
		raw[9], *(*[16]byte)(raw[16:]) = 10, ip.As16()
	}
	return append(p, raw[:]...)
}

func (s *socket) readV1Addr() (entity.Addr, error) {
	raw, err := s.takeRaw(v1AddrSize)
	if err != nil {
		return entity.Addr{}, err
	}
	d := denc.NewDecoder(append(make([]byte, 4), raw[4:]...)) // Some put a type in the first word.
	at := entity.DecodeAddr(d).AddrPort()
	if d.Err() != nil {
		return entity.Addr{}, protocolError("%w", d.Err())
	}
	return entity.CephAddr(entity.KindV1, at, le.Uint32(raw[4:])), nil
}

func withIP(a entity.Addr, ip netip.Addr) entity.Addr {
	return entity.CephAddr(a.Kind(), netip.AddrPortFrom(ip, a.AddrPort().Port()), a.Nonce())
}

func (s *socket) sendSeq(seq uint64) error { return s.write(le.AppendUint64(nil, seq)) }

// readSeq returns the last seq that the peer has received.
func (s *socket) readSeq() (uint64, error) {
	raw, err := s.takeRaw(8)
	if err != nil {
		return 0, err
	}
	if seq := le.Uint64(raw); seq >= 1<<62 { // Our numbers go on from it.
		return 0, protocolError("the peer claims to have received %d messages", seq)
	}
	return le.Uint64(raw), nil
}

// startV1 ends the handshake's records. Proof is nil without cephx.
func (s *socket) startV1(own entity.Name, theirs entity.Features, proof *cephx.Result, terms cephx.Terms) {
	codec := func() codec {
		c := &v1Codec{source: own, hasSignature: theirs.Has(featureMessageAuth), skipDataCRC: terms.NoDataCRC}
		if proof != nil && !terms.NoSignatures {
			c.sign = proof.SessionKey.MessageSigner()
		}
		return c
	}
	s.rx, s.tx = codec(), codec()
	s.noteFeatures(theirs)
	s.deaf = s.deaf || !theirs.Has(featureKeepalive2)
}
