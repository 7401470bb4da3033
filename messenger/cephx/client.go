package cephx

import (
	"errors"
	"fmt"
	"slices"

	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
)

// A Result is what a finished handshake yields at either end.
type Result struct {
	// Peer is set at the accepting end.
	Peer *Identity
	// SessionKey is known to both ends and to the monitors.
	SessionKey Key
	// ConnectionSecret keys an encrypted connection, if the accepting end made one.
	ConnectionSecret []byte
}

// A Client is the dialling end of one handshake: Request, then Answer to the
// peer's challenge, then Finish.
type Client struct {
	store *Store
	key   Key
	held  credentials // As they were when the handshake began.
	keep  bool        // The peer is a monitor: what the login yields goes into the store.

	ticket     *ticket // Nil for a login.
	authorizer authorizer
}

// Dial starts a handshake with a peer of the given type. To a monitor it logs
// in, and to another daemon it shows a ticket. A store that has never seen a
// monitor logs in to the daemon itself, which works if that has an [Authority].
func (s *Store) Dial(peer entity.Type) (*Client, error) {
	c := &Client{store: s, key: s.ownKey(), held: s.credentials()}
	t, now := c.held.tickets[peer], wallClock()
	switch {
	case c.key.kind == 0:
		return nil, denied("%v has no key", s.name)
	case peer == entity.TypeMon && s.name.Type == entity.TypeMon:
		info := ticketInfo{Identity: Identity{Name: Name{Type: entity.TypeMon}, AllowAll: true}, sessionKey: NewKey(c.key.kind)}
		c.ticket = &ticket{blob: info.seal(ownKeyID, c.key), sessionKey: info.sessionKey}
		c.held = credentials{}
	case peer == entity.TypeMon:
		c.keep = true
		if !c.held.tickets[entity.TypeAuth].validAt(now) {
			c.held = credentials{} // An expired ticket cannot reclaim the global id.
		}
	case t.validAt(now):
		c.ticket = &t
	case c.held.globalID != 0:
		return nil, fmt.Errorf("%w: %v has no %v capabilities, or has lost its monitors", ErrNoTicket, s.name, peer)
	}
	c.authorizer = authorizer{globalID: c.held.globalID, service: peer, nonce: randomU64()}
	return c, nil
}

// Request returns the first message.
func (c *Client) Request() []byte {
	var e denc.Encoder
	if c.ticket != nil {
		c.authorizer.encode(&e, *c.ticket)
	} else {
		e.U8(modeLogin)
		c.store.name.Encode(&e)
		e.U64(c.held.globalID)
	}
	return e.Encoded()
}

// Answer returns the message that answers the peer's challenge.
func (c *Client) Answer(challenge []byte) ([]byte, error) {
	if c.ticket == nil {
		return c.answerLogin(challenge)
	}
	err := c.ticket.sessionKey.open(useChallenge, challenge, func(d *denc.Decoder) {
		d.Skip(1)
		c.authorizer.answers, c.authorizer.answer = true, d.U64()+1
	})
	if err != nil {
		return nil, denied("the peer's challenge: %w", err)
	}
	return c.Request(), nil
}

func (c *Client) answerLogin(challenge []byte) ([]byte, error) {
	d := denc.NewDecoder(challenge)
	d.Skip(1)
	theirs, ours := d.U64(), randomU64()
	if d.Err() != nil {
		return nil, denied("the peer's challenge: %w", d.Err())
	}
	wanted := entity.TypeAuth
	if c.keep {
		wanted = allServices
	}
	var e denc.Encoder
	e.U16(opLogin)
	e.U8(3)
	e.U64(ours)
	e.U64(c.key.proof(theirs, ours))
	c.held.tickets[entity.TypeAuth].blob.encode(&e)
	e.U32(uint32(wanted))
	return e.Encoded(), nil
}

// Finish checks the peer's last message, which comes with the global id that
// the peer knows this entity by. The peer is proved live only once it has signed
// the handshake with the session key. Call Commit then.
func (c *Client) Finish(globalID uint64, reply []byte) (r Result, err error) {
	d := denc.NewDecoder(reply)
	if c.ticket == nil {
		r = c.finishLogin(globalID, d)
	} else {
		r = c.finishAuthorizer(d)
	}
	if d.Err() != nil {
		c.keep = false
		return Result{}, denied("the peer's reply to %v: %w", c.store.name, d.Err())
	}
	r.ConnectionSecret = slices.Clone(r.ConnectionSecret)
	return r, nil
}

// Commit puts the global id and tickets of a finished login into the store.
func (c *Client) Commit() {
	if c.keep {
		c.store.update(c.held.globalID, c.held.tickets)
	}
}

func (c *Client) finishAuthorizer(d *denc.Decoder) Result {
	r := Result{SessionKey: c.ticket.sessionKey}
	d.Fail(r.SessionKey.open(useAuthorizerReply, d.Bytes(), func(d *denc.Decoder) {
		version := d.U8()
		if d.U64() != c.authorizer.nonce+1 {
			d.Fail(errors.New("it answers another handshake"))
		}
		if version >= 2 {
			r.ConnectionSecret = d.Bytes()
		}
	}))
	return r
}

func (c *Client) finishLogin(globalID uint64, d *denc.Decoder) (r Result) {
	now := wallClock()
	decodeStatus(d)
	fresh := decodeTickets(d, c.key, c.held.tickets, now)
	auth, ok := fresh[entity.TypeAuth]
	if !ok {
		d.Fail(errors.New("it holds no auth ticket"))
		return r
	}
	r.SessionKey = auth.sessionKey
	d.Nested(func() {
		if d.Remaining() > 0 {
			d.Fail(r.SessionKey.open(useConnectionSecret, d.Bytes(), func(d *denc.Decoder) { r.ConnectionSecret = d.Bytes() }))
		}
	})
	d.Nested(func() {
		if d.Remaining() > 0 {
			for service, t := range decodeTickets(d, r.SessionKey, c.held.tickets, now) {
				fresh[service] = t
			}
		}
	})
	c.held = credentials{globalID, fresh}
	return r
}
