package xio_test

import (
	"bytes"
	"testing"

	"github.com/goxio/goxio/xio"
)

func FuzzHandle(f *testing.F) {
	f.Add([]byte("\x01abcdefgh\x00\x10\x00\x00\x00\x00\x00\x00"))
	f.Add(make([]byte, xio.HandleSize))
	f.Fuzz(func(t *testing.T, p []byte) {
		var h xio.Handle
		if h.UnmarshalBinary(p) != nil {
			return
		}
		if again, _ := h.MarshalBinary(); !bytes.Equal(again, p) || h.Len() <= 0 {
			t.Errorf("%x came back as %x, of length %d", p, again, h.Len())
		}
	})
}
