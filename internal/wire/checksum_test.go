package wire

import (
	"math/rand/v2"
	"testing"
)

func TestSharesOfAChecksumCombine(t *testing.T) {
	whole := make([]byte, 3<<20+5)
	source := rand.NewChaCha8([32]byte{})
	_, _ = source.Read(whole) // it never fails
	var sum uint32
	for rest, random := whole, rand.New(source); len(rest) > 0; {
		n := min(len(rest), random.IntN(1<<random.IntN(20)))
		sum ^= ShareOfChecksum(Checksum(0, rest[:n]), len(rest)-n)
		rest = rest[n:]
	}
	if want := Checksum(0, whole); sum != want {
		t.Errorf("the shares add up to %#x, want %#x", sum, want)
	}
}
