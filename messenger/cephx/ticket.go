package cephx

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
)

// The requests that a monitor serves.
const (
	opLogin   = 0x100
	opTickets = 0x200
	opSecrets = 0x400
)

// ownKeyID in place of a secret's id marks a ticket that a monitor made for
// itself, with the key that all monitors share.
const ownKeyID = math.MaxUint64

// A blob is the part of a ticket that only its service can open.
type blob struct {
	secretID uint64
	sealed   []byte
}

func (b blob) encode(e *denc.Encoder) {
	e.U8(1)
	e.U64(b.secretID)
	e.Bytes(b.sealed)
}

func decodeBlob(d *denc.Decoder) blob {
	d.Skip(1)
	return blob{d.U64(), slices.Clone(d.Bytes())}
}

// ticketInfo is what a blob holds.
type ticketInfo struct {
	Identity
	created, expires time.Time
	sessionKey       Key
}

func (t ticketInfo) seal(secretID uint64, secret Key) blob {
	return blob{secretID, secret.seal(useTicketInfo, func(e *denc.Encoder) {
		e.U8(1)
		e.U8(2)
		t.Name.Encode(e)
		e.U64(t.GlobalID)
		e.U64(math.MaxUint64) // Once an owner's id.
		e.Time(t.created)
		e.Time(t.expires)
		e.U8(1)
		e.Bool(t.AllowAll)
		e.Nested(func() {
			if t.Caps != "" {
				e.Text(t.Caps)
			}
		})
		e.U32(0)
		t.sessionKey.encode(e)
	})}
}

func (b blob) open(secret Key) (t ticketInfo, err error) {
	err = secret.open(useTicketInfo, b.sealed, func(d *denc.Decoder) {
		d.Skip(1)
		version := d.U8()
		t.Name, t.GlobalID = decodeName(d), d.U64()
		if version >= 2 {
			d.Skip(8)
		}
		t.created, t.expires = d.Time(), d.Time()
		d.Skip(1)
		t.AllowAll = d.Bool()
		d.Nested(func() {
			if d.Remaining() > 0 {
				t.Caps = d.Text()
			}
		})
		d.Skip(4)
		t.sessionKey = decodeKey(d)
	})
	return t, err
}

// A ticket is what its holder knows: a blob, and the session key inside it.
type ticket struct {
	blob       blob
	sessionKey Key
	validity   time.Duration
	received   time.Time
}

// wallClock dates tickets. They expire while the machine is suspended, and Go's
// monotonic clock does not count that time.
func wallClock() time.Time { return time.Now().Round(0) }

func (t ticket) validAt(now time.Time) bool { return now.Before(t.received.Add(t.validity)) }

// renewAt leaves half the ticket's life for a failover between monitors.
func (t ticket) renewAt() time.Time { return t.received.Add(t.validity / 2) }

type tickets map[entity.Type]ticket

// encode seals the session keys with key. A blob travels sealed with the
// previous session key of its service, where there is one.
func (ts tickets) encode(e *denc.Encoder, key Key, previous tickets) {
	e.U8(1)
	e.U32(uint32(len(ts)))
	for service, t := range ts {
		e.U32(uint32(service))
		e.U8(1)
		e.Bytes(key.seal(useSessionKey, func(e *denc.Encoder) {
			e.U8(1)
			t.sessionKey.encode(e)
			e.Duration(t.validity)
		}))
		nested := func(e *denc.Encoder) { e.Nested(func() { t.blob.encode(e) }) }
		old, sealed := previous[service]
		if e.Bool(sealed); sealed {
			e.Bytes(old.sessionKey.seal(useTicketBlob, nested))
		} else {
			nested(e)
		}
	}
}

func decodeTickets(d *denc.Decoder, key Key, previous tickets, now time.Time) tickets {
	d.Skip(1)
	ts := tickets{}
	for range d.Count() {
		service, t := decodeType(d), ticket{received: now}
		d.Skip(1)
		d.Fail(key.open(useSessionKey, d.Bytes(), func(d *denc.Decoder) {
			d.Skip(1)
			t.sessionKey, t.validity = decodeKey(d), d.Duration()
		}))
		nested := func(d *denc.Decoder) { d.Nested(func() { t.blob = decodeBlob(d) }) }
		if d.Bool() {
			d.Fail(previous[service].sessionKey.open(useTicketBlob, d.Bytes(), nested))
		} else {
			nested(d)
		}
		if d.Err() != nil {
			return nil
		}
		ts[service] = t
	}
	return ts
}

// A secret seals the tickets of one service until the next takes over.
type secret struct {
	key     Key
	expires time.Time
}

// secrets holds a service's previous, current and next secret, by id.
type secrets map[uint64]secret

func (ss secrets) encode(e *denc.Encoder) {
	var newest uint64
	e.U8(1)
	denc.EncodeMap(e, ss, func(e *denc.Encoder, id uint64) {
		newest = id
		e.U64(id)
	}, func(e *denc.Encoder, s secret) {
		e.U8(1)
		s.key.encode(e)
		e.Time(s.expires)
	})
	e.U64(newest)
}

func decodeSecrets(d *denc.Decoder) secrets {
	d.Skip(1)
	return denc.DecodeMap(d, (*denc.Decoder).U64, func(d *denc.Decoder) secret {
		d.Skip(1)
		return secret{decodeKey(d), d.Time()}
	})
}

// open returns the contents of a ticket that one of ss sealed.
func (ss secrets) open(b blob) (ticketInfo, error) {
	s, ok := ss[b.secretID]
	if !ok {
		return ticketInfo{}, fmt.Errorf("its secret %d is not among the %d that this service holds", b.secretID, len(ss))
	}
	return b.open(s.key)
}

func encodeStatus(e *denc.Encoder, op uint16) {
	e.U16(op)
	e.I32(0)
}

// decodeStatus reads the start of a monitor's reply, and returns the request that it answers.
func decodeStatus(d *denc.Decoder) (op uint16) {
	op = d.U16()
	if status := d.I32(); status != 0 {
		d.Fail(denied("the monitor answered with error %d", status))
	}
	return op
}
