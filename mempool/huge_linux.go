package mempool

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// mapHuge tries reserved huge pages, then transparent ones, then ordinary pages.
// fallback says why it did not get the first.
func mapHuge(length int) (memory []byte, kind pageKind, fallback, err error) {
	if length%hugePageSize == 0 {
		if memory, err = mapAnonymous(length, unix.MAP_HUGETLB|unix.MAP_HUGE_2MB); err == nil {
			return memory, reservedHugePages, nil, nil
		}
		fallback = fmt.Errorf("no reserved huge pages (raise vm.nr_hugepages): %w", err)
	}
	// The kernel uses a transparent huge page only for an aligned range.
	padded, err := mapOrdinary(length + hugePageSize)
	if err != nil {
		return nil, ordinaryPages, fallback, err
	}
	skip := int(-uintptr(unsafe.Pointer(&padded[0])) & (hugePageSize - 1))
	memory = padded[skip:][:length:length]
	unmap(padded[:skip])
	page := os.Getpagesize()
	unmap(padded[min(len(padded), skip+(length+page-1)/page*page):])
	if err := adviseHuge(memory); err != nil {
		return memory, ordinaryPages, errors.Join(fallback, fmt.Errorf("no transparent huge pages: %w", err)), nil
	}
	return memory, transparentHugePages, fallback, nil
}

func adviseHuge(memory []byte) error {
	const setting = "/sys/kernel/mm/transparent_hugepage/enabled"
	if mode, _ := os.ReadFile(setting); bytes.Contains(mode, []byte("[never]")) {
		return errors.New(setting + " says never")
	}
	return unix.Madvise(memory, unix.MADV_HUGEPAGE)
}
