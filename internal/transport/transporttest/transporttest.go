// Package transporttest checks that a transport keeps the contract of package transport.
package transporttest

import (
	"io"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/goxio/goxio/internal/transport"
)

// Listen listens at uri until the test ends.
func Listen(t testing.TB, tr transport.Transport, uri string) transport.Listener {
	t.Helper()
	addr, err := transport.ParseAddress(uri)
	if err != nil {
		t.Fatal(err)
	}
	ln, err := tr.Listen(t.Context(), addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ln.Close() })
	return ln
}

// Connect returns both ends of a new connection to ln, which the end of the test closes.
func Connect(t testing.TB, tr transport.Transport, ln transport.Listener) (dialled, accepted transport.Handle) {
	t.Helper()
	acceptErr := make(chan error, 1)
	go func() {
		var err error
		accepted, err = ln.Accept()
		acceptErr <- err
	}()
	h, err := tr.Dial(t.Context(), ln.Addr(), nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { h.Close() })
	if err := <-acceptErr; err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { accepted.Close() })
	return h, accepted
}

// WriteAll writes parts as one piece each, waiting for room as needed.
func WriteAll(h transport.Handle, parts ...[]byte) error {
	pieces := make([]transport.Piece, len(parts))
	for i, p := range parts {
		pieces[i].Bytes = p
	}
	for {
		n, err := h.Write(pieces)
		if err != nil {
			return err
		}
		for ; len(pieces) > 0 && n >= len(pieces[0].Bytes); pieces = pieces[1:] {
			n -= len(pieces[0].Bytes)
		}
		if len(pieces) == 0 {
			return nil
		}
		pieces[0].Bytes = pieces[0].Bytes[n:]
		if err := h.WaitWrite(); err != nil {
			return err
		}
	}
}

// Reader makes a blocking reader of h.
func Reader(h transport.Handle) io.Reader { return reader{h} }

type reader struct{ h transport.Handle }

func (r reader) Read(p []byte) (int, error) {
	for {
		if n, err := r.h.Read(nil, p); n > 0 || err != nil {
			return n, err
		}
		if err := r.h.WaitRead(); err != nil {
			return 0, err
		}
	}
}

// Noise returns n random bytes, the same for the same n.
func Noise(n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8), byte(n >> 16)}).Read(p)
	return p
}

// Descriptors counts the process's open descriptors.
func Descriptors(t testing.TB) int {
	t.Helper()
	entries, err := os.ReadDir("/dev/fd")
	if err != nil {
		t.Fatal(err)
	}
	return len(entries)
}
