package mempool

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

func mapOrdinary(length int) ([]byte, error) { return mapAnonymous(length, 0) }

func mapAnonymous(length, flags int) ([]byte, error) {
	p, err := unix.MmapPtr(-1, 0, nil, uintptr(length), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|flags)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(p), length), nil
}

// unmap takes any page-aligned part of a mapping. It can fail only for a range that is not one.
func unmap(memory []byte) {
	if len(memory) > 0 {
		_ = unix.MunmapPtr(unsafe.Pointer(&memory[0]), uintptr(len(memory)))
	}
}
