package denc

import (
	"encoding/hex"
	"fmt"
	"strings"
)

// A UUID is an identifier of 16 bytes, such as a cluster's fsid.
type UUID [16]byte

// ParseUUID reads the form that String prints, in either case. As in Ceph, all the
// dashes may be left out, and the whole may stand in braces.
func ParseUUID(s string) (UUID, error) {
	var id UUID
	text := s
	if strings.HasPrefix(s, "{") && strings.HasSuffix(s, "}") {
		text = s[1 : len(s)-1]
	}
	raw, err := hex.DecodeString(strings.ReplaceAll(text, "-", ""))
	copy(id[:], raw)
	if err != nil || !strings.EqualFold(id.String(), text) && !strings.EqualFold(hex.EncodeToString(id[:]), text) {
		return UUID{}, fmt.Errorf("%q is not a UUID of the form 01234567-89ab-cdef-0123-456789abcdef", s)
	}
	return id, nil
}

// String prints id in five groups of hexadecimal digits.
func (id UUID) String() string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}
