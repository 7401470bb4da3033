//go:build !race

// Package race tells code that it runs in the race build, where extra checks are affordable.
package race

// Enabled reports whether the race detector is compiled in.
const Enabled = false
