package entity

import "fmt"

// Features is a set of feature bits. The bits that two peers have in common
// select how the payloads between them are encoded.
type Features uint64

const (
	// FeatureMsgAddr2 stands for typed addresses and address vectors. msgr2 needs it.
	FeatureMsgAddr2 Features = 1 << 59

	// FeaturesCeph is what Ceph 16 supports. Releases 16 to 20 accept it from
	// clients and from servers. It includes CRUSH features, which a cluster
	// demands even of peers that never place an object.
	FeaturesCeph Features = 0x3f01cfbdfffdffff
)

// Has reports whether f holds every bit of want.
func (f Features) Has(want Features) bool { return f&want == want }

// Missing returns the bits of required that f lacks.
func (f Features) Missing(required Features) Features { return required &^ f }

// String prints f in hexadecimal.
func (f Features) String() string { return fmt.Sprintf("%#x", uint64(f)) }
