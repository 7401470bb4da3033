//go:build !amd64

package wire

func sumShort(Frame, bool) int { return 0 }
