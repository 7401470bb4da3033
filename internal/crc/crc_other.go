//go:build !amd64

package crc

import "hash/crc32"

// Update continues a checksum over p, as crc32.Update does.
func Update(sum uint32, p []byte) uint32 { return crc32.Update(sum, castagnoli, p) }
