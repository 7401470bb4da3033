package cephwire

import (
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
)

// An ident is the payload of CLIENT_IDENT and SERVER_IDENT, which open a session.
type ident struct {
	addrs               entity.AddrVec
	target              entity.Addr // In CLIENT_IDENT alone.
	number              int64
	globalSeq           uint64
	supported, required entity.Features
	lossy               bool
	cookie              uint64
}

func (id *ident) send(s *socket) error {
	t := tagServerIdent
	if s.dialled {
		t = tagClientIdent
	}
	return s.send(t, func(e *denc.Encoder) {
		id.addrs.Encode(e)
		if s.dialled {
			id.target.Encode(e)
		}
		e.I64(id.number)
		e.U64(id.globalSeq)
		e.U64(uint64(id.supported))
		e.U64(uint64(id.required))
		e.Bool(id.lossy) // The lowest of 64 flags.
		e.Zeros(7)
		e.U64(id.cookie)
	})
}

func (id *ident) decodeClient(d *denc.Decoder) {
	id.addrs, id.target = entity.DecodeAddrVec(d), entity.DecodeAddr(d)
	id.decodeRest(d)
}

func (id *ident) decodeServer(d *denc.Decoder) {
	id.addrs = entity.DecodeAddrVec(d)
	id.decodeRest(d)
}

func (id *ident) decodeRest(d *denc.Decoder) {
	id.number, id.globalSeq = d.I64(), d.U64()
	id.supported, id.required = entity.Features(d.U64()), entity.Features(d.U64())
	id.lossy, id.cookie = d.U64()&1 != 0, d.U64()
}

// peer describes the sender of id, with the features that both ends have.
func (id *ident) peer(s *socket, policy wire.Policy) wire.Peer {
	p := wire.Peer{
		Name:     entity.Name{Type: s.peerType, Num: id.number},
		Addrs:    id.addrs,
		Features: id.supported & policy.Features,
		Lossy:    policy.Lossy,
	}
	if s.dialled {
		p.Lossy = id.lossy // The accepting end decides.
	}
	if s.identity != nil {
		p.Identity = s.identity
	}
	return p
}

// A reconnect is the payload of RECONNECT, which resumes a session.
type reconnect struct {
	addrs                      entity.AddrVec
	clientCookie, serverCookie uint64
	globalSeq, connectSeq      uint64
	received                   uint64
}

func (r *reconnect) encode(e *denc.Encoder) {
	r.addrs.Encode(e)
	for _, v := range []uint64{r.clientCookie, r.serverCookie, r.globalSeq, r.connectSeq, r.received} {
		e.U64(v)
	}
}

func (r *reconnect) decode(d *denc.Decoder) {
	*r = reconnect{entity.DecodeAddrVec(d), d.U64(), d.U64(), d.U64(), d.U64(), d.U64()}
}

const headerSize = 41

// putHeader writes the first segment of a message. Ack rides along in it.
func putHeader(p *[headerSize]byte, h wire.Header, seq, ack uint64) {
	le.PutUint64(p[0:], seq)
	le.PutUint64(p[8:], h.Tid)
	le.PutUint16(p[16:], h.Type)
	le.PutUint16(p[18:], h.Priority)
	le.PutUint16(p[20:], h.Version)
	le.PutUint16(p[26:], h.DataOffset)
	le.PutUint64(p[28:], ack)
	p[36] = wire.FlagComplete
	le.PutUint16(p[37:], h.CompatVersion)
}

func parseHeader(p *[headerSize]byte) (h wire.Header, seq, ack uint64) {
	return wire.Header{
		Tid: le.Uint64(p[8:]), Type: le.Uint16(p[16:]), Priority: le.Uint16(p[18:]),
		Layout: wire.Layout{Version: le.Uint16(p[20:]), DataOffset: le.Uint16(p[26:]), CompatVersion: le.Uint16(p[37:])},
	}, le.Uint64(p[0:]), le.Uint64(p[28:])
}
