package cephx

import (
	"time"

	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
)

// The first byte of a handshake says which kind it is.
const (
	modeAuthorizer = 1
	modeLogin      = 10
)

// An authorizer shows a ticket, and that its sender knows the session key inside.
type authorizer struct {
	globalID uint64
	service  entity.Type
	nonce    uint64
	answers  bool   // It answers a challenge,
	answer   uint64 // with the challenge plus one.
}

func (a authorizer) encode(e *denc.Encoder, t ticket) {
	e.U8(modeAuthorizer)
	e.U64(a.globalID)
	e.U32(uint32(a.service))
	t.blob.encode(e)
	e.Bytes(t.sessionKey.seal(useAuthorizer, func(e *denc.Encoder) {
		e.U8(2)
		e.U64(a.nonce)
		e.Bool(a.answers)
		e.U64(a.answer)
	}))
}

// verifyAuthorizer checks all but the answer to the challenge.
func verifyAuthorizer(d *denc.Decoder, open func(entity.Type, blob) (ticketInfo, error)) (authorizer, ticketInfo, error) {
	d.Skip(1)
	a := authorizer{globalID: d.U64(), service: decodeType(d)}
	b, sealed := decodeBlob(d), d.Bytes()
	if d.Err() != nil {
		return a, ticketInfo{}, denied("malformed authorizer: %w", d.Err())
	}
	info, err := open(a.service, b)
	switch {
	case err != nil:
		return a, info, denied("ticket of global id %d: %w", a.globalID, err)
	case info.GlobalID != a.globalID:
		return a, info, denied("%v claims global id %d, and its ticket has %d", info.Name, a.globalID, info.GlobalID)
	case b.secretID != ownKeyID && time.Now().After(info.expires): // A monitor's own ticket has no dates.
		return a, info, denied("ticket of %v expired at %s", info.Name, info.expires.UTC().Format(time.RFC3339))
	}
	err = info.sessionKey.open(useAuthorizer, sealed, func(d *denc.Decoder) {
		version := d.U8()
		if a.nonce = d.U64(); version >= 2 {
			a.answers, a.answer = d.Bool(), d.U64()
		}
	})
	if err != nil {
		return a, info, denied("authorizer of %v: %w", info.Name, err)
	}
	return a, info, nil
}
