package entity

import (
	"fmt"
	"slices"
	"strings"
)

// An AddrVec lists the addresses of one entity, the preferred one first.
type AddrVec []Addr

// ParseAddrVec reads one address, or several with commas between them, with or
// without brackets around the list.
func ParseAddrVec(s string) (AddrVec, error) {
	list := strings.TrimSpace(s)
	if inner, ok := strings.CutPrefix(list, "["); ok {
		if list, ok = strings.CutSuffix(inner, "]"); !ok {
			return nil, fmt.Errorf("address list %q: the closing bracket is missing", s)
		}
		if list == "" {
			return nil, nil
		}
	}
	var v AddrVec
	for item := range strings.SplitSeq(list, ",") {
		a, err := ParseAddr(strings.TrimSpace(item))
		if err != nil {
			return nil, err
		}
		v = append(v, a)
	}
	return v, nil
}

// String prints the addresses in brackets, or a single address by itself.
func (v AddrVec) String() string {
	if len(v) == 1 {
		return v[0].String()
	}
	return "[" + strings.Join(v.Strings(), ",") + "]"
}

// Strings returns each address in the form that [ParseAddr] reads.
func (v AddrVec) Strings() []string {
	items := make([]string, len(v))
	for i, a := range v {
		items[i] = a.String()
	}
	return items
}

// Contains reports whether a, with its nonce, is in v.
func (v AddrVec) Contains(a Addr) bool { return slices.Contains(v, a) }

// Only returns the addresses of one kind.
func (v AddrVec) Only(kind Kind) AddrVec {
	return slices.DeleteFunc(slices.Clone(v), func(a Addr) bool { return a.kind != kind })
}

// Ceph returns the addresses at which Ceph's protocols reach the entity: those of msgr2 or,
// if there are none, those of msgr1.
func (v AddrVec) Ceph() AddrVec {
	if v2 := v.Only(KindV2); len(v2) > 0 {
		return v2
	}
	return v.Only(KindV1)
}

// Compare orders vectors address by address, as [Addr.Compare] does.
func (v AddrVec) Compare(w AddrVec) int { return slices.CompareFunc(v, w, Addr.Compare) }
