package cephx

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
)

// allServices is what a login asks tickets for. A monitor leaves out those for
// which the entity has no capabilities.
const allServices = entity.TypeAuth | entity.TypeMon | entity.TypeMDS | entity.TypeOSD | entity.TypeMgr

// A Store holds the credentials of one entity: its key, the global id and
// tickets that a monitor gave it, and, for a daemon, its service's rotating
// secrets. It is safe for use from any goroutine, and messengers may share one.
type Store struct {
	name      Name
	authority *Authority // Set if this entity accepts logins.

	mu         sync.Mutex // A leaf lock. The maps are replaced, never changed.
	key        Key        // Zero in a keyless store.
	terms      func(own, peer entity.Type) Terms
	held       credentials
	secrets    secrets
	secretsDue time.Time
}

type credentials struct {
	globalID uint64
	tickets  tickets
}

// NewStore returns a store that holds only the entity's key.
func NewStore(name Name, key Key) (*Store, error) {
	if !name.Type.Valid() {
		return nil, fmt.Errorf("cephx: %v is not an entity's name", name)
	}
	if key.kind == 0 {
		return nil, fmt.Errorf("cephx: no key for %v", name)
	}
	return &Store{name: name, key: key}, nil
}

// NewKeylessStore returns a store for a cluster without cephx. It gives a messenger a
// name and its [Terms], and proves nothing.
func NewKeylessStore(name Name) *Store { return &Store{name: name} }

// HasKey reports whether the store can authenticate. A nil store cannot.
func (s *Store) HasKey() bool { return s != nil && s.ownKey().kind != 0 }

// SetKey replaces the entity's key, as after "ceph auth rotate". The tickets stay, and
// the next login uses the new key.
func (s *Store) SetKey(key Key) error {
	if key.kind == 0 {
		return fmt.Errorf("cephx: no key for %v", s.name)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.key = key
	return nil
}

func (s *Store) ownKey() Key {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.key
}

// Fork returns a copy of the store, for a login that must leave s as it is. Each of
// several logins at once needs its own, since each may be given another global id.
func (s *Store) Fork() *Store {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &Store{name: s.name, authority: s.authority, key: s.key, terms: s.terms, held: s.held, secrets: s.secrets, secretsDue: s.secretsDue}
}

// Adopt takes over a fork's global id, tickets and rotating secrets.
func (s *Store) Adopt(fork *Store) {
	taken := fork.Fork() // A copy needs no lock.
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held, s.secrets, s.secretsDue = taken.held, taken.secrets, taken.secretsDue
}

// Name returns the entity's name.
func (s *Store) Name() Name { return s.name }

// GlobalID returns the number that the monitors gave this process, or 0 before
// its first login. Later logins keep it.
func (s *Store) GlobalID() uint64 { return s.credentials().globalID }

func (s *Store) credentials() credentials {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.held
}

// update merges fresh tickets. Those of another global id are useless, and go.
func (s *Store) update(globalID uint64, fresh tickets) {
	s.mu.Lock()
	defer s.mu.Unlock()
	merged := tickets{}
	if globalID == s.held.globalID {
		maps.Copy(merged, s.held.tickets)
	}
	maps.Copy(merged, fresh)
	s.held = credentials{globalID, merged}
}

// A Due says when each of a Store's credentials should next be renewed.
// A zero time means never.
type Due struct {
	Login   time.Time // The ticket for the monitors, which only a new login renews.
	Tickets time.Time // See [Store.RequestTickets].
	Secrets time.Time // See [Store.RequestSecrets].
}

// Due returns the renewal times. Before the first login they are all zero.
func (s *Store) Due() (due Due) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for service, t := range s.held.tickets {
		if at := t.renewAt(); service == entity.TypeAuth {
			due.Login = at
		} else if due.Tickets.IsZero() || at.Before(due.Tickets) {
			due.Tickets = at
		}
	}
	switch s.name.Type {
	case entity.TypeOSD, entity.TypeMDS, entity.TypeMgr:
		if due.Secrets = s.secretsDue; s.secrets == nil {
			due.Secrets = s.held.tickets[entity.TypeAuth].received
		}
	}
	return due
}

// RequestTickets returns the payload of an auth message that asks a monitor for
// new service tickets. Pass the answer to [Store.HandleReply].
func (s *Store) RequestTickets() ([]byte, error) {
	held := s.credentials()
	t, ok := held.tickets[entity.TypeAuth]
	if !ok {
		return nil, fmt.Errorf("%w: %v has not logged in", ErrNoTicket, s.name)
	}
	var e denc.Encoder
	e.U16(opTickets)
	authorizer{globalID: held.globalID, service: entity.TypeAuth, nonce: randomU64()}.encode(&e, t)
	e.U8(1)
	e.U32(uint32(allServices &^ entity.TypeAuth))
	return e.Encoded(), nil
}

// RequestSecrets returns the payload of an auth message that asks a monitor for
// the rotating secrets of this daemon's service. Pass the answer to [Store.HandleReply].
func (s *Store) RequestSecrets() []byte {
	return denc.Encode(func(e *denc.Encoder) { e.U16(opSecrets) })
}

// HandleReply takes in the payload of a monitor's auth reply. After an error the
// store is unchanged.
func (s *Store) HandleReply(reply []byte) error {
	d := denc.NewDecoder(reply)
	switch op := decodeStatus(d); {
	case d.Err() != nil:
	case op == opTickets:
		d.Fail(s.takeTickets(d))
	case op == opSecrets:
		d.Fail(s.takeSecrets(d.Bytes()))
	default:
		d.Fail(fmt.Errorf("it answers the unknown request %#x", op))
	}
	if d.Err() != nil {
		return fmt.Errorf("cephx reply for %v: %w", s.name, d.Err())
	}
	return nil
}

func (s *Store) takeTickets(d *denc.Decoder) error {
	held := s.credentials()
	auth := held.tickets[entity.TypeAuth]
	fresh := decodeTickets(d, auth.sessionKey, held.tickets, wallClock())
	if d.Err() != nil {
		return d.Err()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held.globalID == held.globalID {
		// A ticket that was not renewed is revoked. Keeping it would leave it due for ever.
		fresh[entity.TypeAuth] = s.held.tickets[entity.TypeAuth]
		s.held.tickets = fresh
	}
	return nil
}

func (s *Store) takeSecrets(sealed []byte) error {
	var fresh secrets
	if err := s.ownKey().open(useRotatingSecrets, sealed, func(d *denc.Decoder) { fresh = decodeSecrets(d) }); err != nil {
		return err
	}
	ids := slices.Sorted(maps.Keys(fresh))
	if len(ids) < 2 {
		return errors.New("it holds fewer than two rotating secrets")
	}
	// The newest secret is not in use yet, and takes over within one lifetime.
	// Asking four times as often is cheap, and needs no agreement between clocks.
	lifetime := fresh[ids[len(ids)-1]].expires.Sub(fresh[ids[len(ids)-2]].expires)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.secrets, s.secretsDue = fresh, wallClock().Add(min(lifetime/4, 15*time.Minute))
	return nil
}

// openTicket returns the contents of a ticket for this entity's service.
func (s *Store) openTicket(service entity.Type, b blob) (ticketInfo, error) {
	switch {
	case service != s.name.Type:
		return ticketInfo{}, fmt.Errorf("it is for the service %v, and this is %v", service, s.name)
	case b.secretID == ownKeyID && service == entity.TypeMon:
		return b.open(s.ownKey())
	case s.authority != nil:
		return s.authority.secretsOf(service).open(b)
	}
	s.mu.Lock()
	held := s.secrets
	s.mu.Unlock()
	return held.open(b)
}
