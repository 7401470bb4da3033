package msgr2

import (
	"errors"
	"io"
	"os"
	"syscall"
)

// A source reads a socket with sysRead, and waits in the netpoller.
type source struct {
	raw     syscall.RawConn
	attempt func(fd uintptr) bool // s.tryRead, bound once.

	buf []byte
	n   int
	err error
}

func newSource(raw syscall.RawConn) *source {
	s := &source{raw: raw}
	s.attempt = s.tryRead
	return s
}

func (s *source) Read(p []byte) (int, error) {
	s.buf = p
	err := s.raw.Read(s.attempt)
	s.buf = nil
	switch {
	case err != nil:
		return 0, err
	case s.err != nil:
		return 0, os.NewSyscallError("read", s.err)
	case s.n == 0:
		return 0, io.EOF
	}
	return s.n, nil
}

func (s *source) tryRead(fd uintptr) bool {
	for {
		if s.n, s.err = sysRead(fd, s.buf); s.err == nil || !errors.Is(s.err, syscall.EINTR) {
			return s.err == nil || !errors.Is(s.err, syscall.EAGAIN)
		}
	}
}
