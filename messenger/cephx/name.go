// Package cephx is Ceph's authentication protocol, in both roles and free of I/O.
//
// An entity logs in to a monitor with its [Key], and gets a global id and a
// ticket for each service. To another daemon it shows an authorizer made from
// such a ticket. The daemon opens the ticket with its service's rotating
// secrets, and so learns the peer's [Identity].
//
// A [Store] holds all of that for one entity. Give it to a messenger, which runs
// the handshakes, and to a monclient, which keeps tickets and secrets fresh. An
// [Authority] plays the monitor's part, also for daemons that have no monitor.
package cephx

import (
	"errors"
	"fmt"
	"strings"

	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
)

var (
	// ErrDenied means that one end did not accept the other's credentials.
	ErrDenied = errors.New("permission denied")
	// ErrNoTicket means that a Store has no ticket for a service, or an expired one.
	ErrNoTicket = errors.New("no valid cephx ticket")
)

func denied(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrDenied, fmt.Errorf(format, args...))
}

// A Name is the owner of a key, such as client.admin, osd.0 or "mon.".
type Name struct {
	Type entity.Type
	ID   string
}

// ParseName reads a name of the form TYPE.ID.
func ParseName(s string) (Name, error) {
	kind, id, dotted := strings.Cut(s, ".")
	if !dotted {
		return Name{}, fmt.Errorf("entity name %q: want TYPE.ID, such as client.admin", s)
	}
	t, err := entity.ParseType(kind)
	if err != nil {
		return Name{}, fmt.Errorf("entity name %q: %w", s, err)
	}
	return Name{t, id}, nil
}

// String returns TYPE.ID.
func (n Name) String() string { return n.Type.String() + "." + n.ID }

// Encode appends n as Ceph's EntityName.
func (n Name) Encode(e *denc.Encoder) {
	e.U32(uint32(n.Type))
	e.Text(n.ID)
}

func decodeName(d *denc.Decoder) Name { return Name{decodeType(d), d.Text()} }

func decodeType(d *denc.Decoder) entity.Type {
	t := d.U32()
	if t > 0xff || !entity.Type(t).Valid() {
		d.Fail(fmt.Errorf("unknown entity type %d", t))
	}
	return entity.Type(t)
}

// An Identity is who a peer has proved to be.
type Identity struct {
	Name     Name
	GlobalID uint64
	// Caps is what the peer may do at this service, such as "allow rw pool=rbd".
	// It is for the daemon to interpret.
	Caps string
	// AllowAll is set for a peer that holds the service's own key.
	AllowAll bool
}

// MayActAs reports whether the peer may call itself an entity of type t. Daemons
// also act as clients, so anybody may claim that type.
func (id *Identity) MayActAs(t entity.Type) bool { return t == id.Name.Type || t == entity.TypeClient }

// An Entry is what a keyring says of one entity.
type Entry struct {
	Key Key
	// Caps holds the capabilities by service name, such as "osd".
	Caps map[string]string
}

// A Keyring holds the keys of entities.
type Keyring map[Name]Entry
