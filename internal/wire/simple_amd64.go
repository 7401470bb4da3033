package wire

import "golang.org/x/sys/cpu"

// sumShort checks, or fills in, the checksums of the frames under 256 bytes with which frames
// starts, and returns the size of those that are intact. For them a call costs as much as the sum.
// All of frames must be whole, simple messages: nothing here checks a bound.
func sumShort(frames Frame, fill bool) (size int) {
	if !cpu.X86.HasSSE42 {
		return 0
	}
	return sumShortFrames(frames, fill)
}

//go:noescape
func sumShortFrames(frames Frame, fill bool) (size int)
