// Package prefetch has the processor load all of a value at once. Among thousands of sessions, each
// one's state is out of the cache when its turn comes, and would otherwise miss line after line.
package prefetch

import "unsafe"

// All starts to load *p. It is a hint, which reads nothing and needs no lock.
func All[T any](p *T) { lines(unsafe.Pointer(p), unsafe.Sizeof(*p)) }
