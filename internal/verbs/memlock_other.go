//go:build !linux

package verbs

func memlock() (int64, bool) { return 0, false }
