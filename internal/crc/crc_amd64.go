package crc

import (
	"hash/crc32"

	"golang.org/x/sys/cpu"
)

// foldFrom is the size from which folding pays for its set-up. It is at least one round, 256 bytes.
const foldFrom = 256

var (
	canFold = cpu.X86.HasSSE42 && cpu.X86.HasAVX512F && cpu.X86.HasAVX512VPCLMULQDQ

	// Multiplying the halves of 16 bytes by a pair of these carries them 256, or 64, bytes forward.
	factors = [4]uint64{power(2048 + 32), power(2048 - 32), power(512 + 32), power(512 - 32)}
)

// power returns x^n modulo the polynomial, bit-reflected and aligned for PCLMULQDQ.
func power(n int) uint64 {
	r := uint32(1 << 31)
	for range n {
		r = r>>1 ^ r&1*crc32.Castagnoli
	}
	return uint64(r) << 1
}

// Update continues a checksum over p, as crc32.Update does. Frame heads are short and many, so
// it does those itself, with a plain run of CRC32 instructions, and jumps to long for the rest.
//
//go:noescape
func Update(sum uint32, p []byte) uint32

// longFrom is the length from which Update's assembly jumps to long. Without SSE 4.2 it always does.
var longFrom int

var _, _ = long, longFrom

func init() {
	if cpu.X86.HasSSE42 {
		longFrom = foldFrom
	}
}

func long(sum uint32, p []byte) uint32 {
	if !canFold {
		return crc32.Update(sum, castagnoli, p)
	}
	whole := len(p) &^ 63
	return Update(fold(sum, p[:whole], &factors), p[whole:])
}

// fold needs at least 256 bytes, and a multiple of 64.
//
//go:noescape
func fold(sum uint32, p []byte, factors *[4]uint64) uint32
