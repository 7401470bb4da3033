// Package entity says who a peer is and where: Ceph's entity types and names,
// addresses and address vectors, and feature bits.
package entity

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/goxio/goxio/messenger/denc"
)

// A Type is a kind of daemon or client. Each is one bit, so that cephx can use
// types as service ids and combine them into masks.
type Type uint8

// Ceph's entity types.
const (
	TypeMon    Type = 1
	TypeMDS    Type = 2
	TypeOSD    Type = 4
	TypeClient Type = 8
	TypeMgr    Type = 16
	TypeAuth   Type = 32
)

var typeNames = map[Type]string{
	TypeMon: "mon", TypeMDS: "mds", TypeOSD: "osd", TypeClient: "client", TypeMgr: "mgr", TypeAuth: "auth",
}

// ParseType reads a type as Ceph spells it, such as "osd".
func ParseType(s string) (Type, error) {
	for t, name := range typeNames {
		if name == s {
			return t, nil
		}
	}
	return 0, fmt.Errorf("unknown entity type %q: use mon, mds, osd, client, mgr or auth", s)
}

// Valid reports whether t is one of Ceph's types.
func (t Type) Valid() bool { return t != 0 && t <= TypeAuth && t&(t-1) == 0 }

// String returns Ceph's spelling of t.
func (t Type) String() string {
	if name, ok := typeNames[t]; ok {
		return name
	}
	return fmt.Sprintf("type(%d)", uint8(t))
}

// Unnumbered is the number of an entity that has none yet, such as a client
// before its first login. It prints as "?".
const Unnumbered = -1

// A Name is what a messenger calls itself, such as osd.3. A client's number is
// its global id. Names are claims: only the name in a cephx ticket is verified.
type Name struct {
	Type Type
	Num  int64
}

// Mon returns the name of the monitor with the given rank.
func Mon(rank int64) Name { return Name{TypeMon, rank} }

// MDS returns the name mds.n.
func MDS(n int64) Name { return Name{TypeMDS, n} }

// OSD returns the name osd.n.
func OSD(n int64) Name { return Name{TypeOSD, n} }

// Client returns the name client.n.
func Client(n int64) Name { return Name{TypeClient, n} }

// Mgr returns the name mgr.n.
func Mgr(n int64) Name { return Name{TypeMgr, n} }

// ParseName reads a name such as "osd.3" or "client.?".
func ParseName(s string) (Name, error) {
	kind, number, _ := strings.Cut(s, ".")
	t, err := ParseType(kind)
	if err != nil {
		return Name{}, fmt.Errorf("entity name %q: %w", s, err)
	}
	if number == "?" {
		return Name{t, Unnumbered}, nil
	}
	n, err := strconv.ParseUint(number, 10, 63)
	if err != nil {
		return Name{}, fmt.Errorf("entity name %q: want a type and a number, such as osd.3", s)
	}
	return Name{t, int64(n)}, nil
}

// String prints n as Ceph does.
func (n Name) String() string {
	if n.Num < 0 {
		return n.Type.String() + ".?"
	}
	return n.Type.String() + "." + strconv.FormatInt(n.Num, 10)
}

// MarshalText implements [encoding.TextMarshaler]. The zero Name gives no text.
func (n Name) MarshalText() ([]byte, error) {
	if n == (Name{}) {
		return nil, nil
	}
	return []byte(n.String()), nil
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (n *Name) UnmarshalText(text []byte) (err error) {
	if *n = (Name{}); len(text) > 0 {
		*n, err = ParseName(string(text))
	}
	return err
}

// Encode appends n as Ceph's entity_name_t.
func (n Name) Encode(e *denc.Encoder) {
	e.U8(uint8(n.Type))
	e.I64(n.Num)
}

// DecodeName reads Ceph's entity_name_t.
func DecodeName(d *denc.Decoder) Name { return Name{Type(d.U8()), d.I64()} }
