package wire

import "hash/crc32"

// JoinCRC returns the CRC-32C of two runs of bytes from that of each, and the length of the
// second. Appending n bytes multiplies the first CRC by x to the 8n, modulo the polynomial.
func JoinCRC(first, second uint32, n int) uint32 {
	const xToThe8 = 1 << (31 - 8) // the bits are reflected: bit 31 is x to the 0
	for power := uint32(xToThe8); n > 0 && first != 0; n >>= 1 {
		if n&1 != 0 {
			first = multiply(first, power)
		}
		power = multiply(power, power)
	}
	return first ^ second
}

func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b * (a >> 31)
		b = b>>1 ^ crc32.Castagnoli*(b&1)
	}
	return product
}
