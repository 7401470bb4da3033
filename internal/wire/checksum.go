package wire

import "hash/crc32"

// ShareOfChecksum returns what a run of bytes adds to the checksum of a whole in which so many
// bytes follow it. The shares of all its runs, in any order, combine by exclusive or.
func ShareOfChecksum(sum uint32, following int) uint32 {
	for i := 0; following > 0; i, following = i+1, following>>1 {
		if following&1 != 0 {
			sum = multiply(sum, byteShifts[i])
		}
	}
	return sum
}

// byteShifts[i] is x to the power of 8 * 2^i. In a CRC the top bit is x to the power of 0.
var byteShifts = func() (powers [63]uint32) {
	powers[0] = 1 << (31 - 8)
	for i := 1; i < len(powers); i++ {
		powers[i] = multiply(powers[i-1], powers[i-1])
	}
	return powers
}()

// multiply multiplies two polynomials, modulo that of CRC-32C.
func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b & -(a >> 31)
		b = b>>1 ^ crc32.Castagnoli&-(b&1)
	}
	return product
}
