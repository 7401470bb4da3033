package cephx

import (
	"cmp"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
)

// AuthorityConfig configures an [Authority].
type AuthorityConfig struct {
	// Keyring holds the entities that may log in.
	Keyring Keyring
	// LoginLifetime is how long a login can reclaim its global id. The default is 72 hours.
	LoginLifetime time.Duration
	// TicketLifetime is how long service tickets last, and how often their secrets rotate.
	// The default is one hour.
	TicketLifetime time.Duration
}

// An Authority does a monitor's part: it checks logins against a keyring, issues
// tickets and rotates the services' secrets. It keeps them in memory alone, so
// after a restart every entity logs in afresh. It is safe for use from any goroutine.
type Authority struct {
	loginLifetime, ticketLifetime time.Duration

	mu       sync.Mutex // A leaf lock. The inner maps are replaced, never changed.
	keyring  Keyring
	rotating map[entity.Type]secrets
	lastID   uint64
}

// NewAuthority returns an authority with new secrets.
func NewAuthority(cfg AuthorityConfig) *Authority {
	return &Authority{
		loginLifetime:  cmp.Or(max(cfg.LoginLifetime, 0), 72*time.Hour),
		ticketLifetime: cmp.Or(max(cfg.TicketLifetime, 0), time.Hour),
		keyring:        maps.Clone(cfg.Keyring),
		rotating:       map[entity.Type]secrets{},
		lastID:         uint64(time.Now().UnixMicro()), // Above the ids of any earlier run.
	}
}

// SetKeyring replaces the keyring. Tickets already issued last until they expire.
func (a *Authority) SetKeyring(keyring Keyring) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.keyring = maps.Clone(keyring)
}

// Store returns the store of a daemon in the keyring. It accepts the logins of
// every entity in the keyring, and this authority's tickets for its service.
func (a *Authority) Store(name Name) (*Store, error) {
	entry, _ := a.lookup(name)
	s, err := NewStore(name, entry.Key)
	if err == nil {
		s.authority = a
	}
	return s, err
}

// HandleRequest answers the payload of an auth message from a peer that has logged
// in: a request for tickets, or for the rotating secrets of the peer's own service.
func (a *Authority) HandleRequest(peer Identity, request []byte) ([]byte, error) {
	entry, known := a.lookup(peer.Name)
	if !known {
		return nil, denied("%v is not in the keyring", peer.Name)
	}
	var e denc.Encoder
	d := denc.NewDecoder(request)
	op := d.U16()
	encodeStatus(&e, op)
	switch {
	case op == opSecrets && peer.Name.Type != entity.TypeClient && peer.Name.Type != entity.TypeAuth:
		e.Bytes(entry.Key.seal(useRotatingSecrets, a.secretsOf(peer.Name.Type).encode))
	case op == opTickets:
		_, info, err := verifyAuthorizer(d, func(_ entity.Type, b blob) (ticketInfo, error) {
			return a.secretsOf(entity.TypeAuth).open(b)
		})
		if err != nil {
			return nil, err
		}
		if info.Name != peer.Name {
			return nil, denied("%v shows the ticket of %v", peer.Name, info.Name)
		}
		d.Skip(1)
		a.issue(info.Identity, entry, entity.Type(d.U32())&^entity.TypeAuth).encode(&e, info.sessionKey, nil)
	default:
		d.Fail(fmt.Errorf("request %#x is not served", op))
	}
	if d.Err() != nil {
		return nil, denied("%v: %w", peer.Name, d.Err())
	}
	return e.Encoded(), nil
}

func (a *Authority) lookup(name Name) (Entry, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	entry := a.keyring[name]
	return entry, entry.Key.kind != 0
}

// assignGlobalID lets an entity keep the id that its old ticket proves. With a
// ticket that has expired, or is from before a restart, it gets the fresh one.
func (a *Authority) assignGlobalID(name Name, claimed, fresh uint64, old blob) (id uint64, previous tickets, err error) {
	if claimed != 0 {
		if len(old.sealed) == 0 {
			return 0, nil, denied("%v claims global id %d without a ticket", name, claimed)
		}
		if info, err := a.secretsOf(entity.TypeAuth).open(old); err == nil && time.Now().Before(info.expires) {
			if info.Name != name || info.GlobalID != claimed {
				return 0, nil, denied("%v claims global id %d with the ticket of %v, id %d", name, claimed, info.Name, info.GlobalID)
			}
			return claimed, tickets{entity.TypeAuth: {sessionKey: info.sessionKey}}, nil
		}
	}
	return fresh, nil, nil
}

func (a *Authority) newGlobalID() uint64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.lastID++
	return a.lastID
}

// issue makes a ticket for each wanted service. Ceph's clients wait for all that
// they asked for, so a service without capabilities gets a ticket that has none.
func (a *Authority) issue(holder Identity, entry Entry, wanted entity.Type) tickets {
	issued, now := tickets{}, time.Now()
	for service := entity.TypeMon; service <= entity.TypeAuth; service <<= 1 {
		if wanted&allServices&service == 0 {
			continue
		}
		holder.Caps = entry.Caps[service.String()]
		lifetime, held := a.lifetime(service), a.secretsOf(service)
		current := newest(held) - 1
		info := ticketInfo{holder, now, now.Add(lifetime), NewKey(entry.Key.kind)}
		issued[service] = ticket{blob: info.seal(current, held[current].key), sessionKey: info.sessionKey, validity: lifetime}
	}
	return issued
}

func (a *Authority) lifetime(service entity.Type) time.Duration {
	if service == entity.TypeAuth {
		return a.loginLifetime
	}
	return a.ticketLifetime
}

// secretsOf returns a service's three secrets, rotating them once the middle one
// has expired. A ticket therefore always expires before its secret is dropped.
func (a *Authority) secretsOf(service entity.Type) secrets {
	a.mu.Lock()
	defer a.mu.Unlock()
	held, now, lifetime := a.rotating[service], time.Now(), a.lifetime(service)
	last := newest(held)
	if now.Before(held[last-1].expires) {
		return held
	}
	held = maps.Collect(maps.All(held))
	for !now.Before(held[last-1].expires) || len(held) < 3 {
		expires := held[last].expires.Add(lifetime)
		if expires.Before(now) {
			expires = now
		}
		last++
		held[last] = secret{NewKey(a.secretType()), expires}
		delete(held, last-3)
	}
	a.rotating[service] = held
	return held
}

// secretType is AES only while some daemon's own key is, since that daemon may know no other.
func (a *Authority) secretType() KeyType {
	for name, entry := range a.keyring {
		if name.Type != entity.TypeClient && entry.Key.kind == AES {
			return AES
		}
	}
	return AES256K
}

func newest(held secrets) (id uint64) {
	for candidate := range held {
		id = max(id, candidate)
	}
	return id
}
