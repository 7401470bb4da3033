package race

import "sync/atomic"

var clock atomic.Uint64

// Order tells the race detector of an ordering that passes through the kernel or shared
// memory, where it cannot look. Call it before sending and after receiving, as package
// syscall does for read and write.
func Order() {
	if Enabled {
		clock.Add(1)
	}
}
