package cephwire

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/transport"
)

// handshakeRead is the most that is read at once from a peer that is not yet known.
const handshakeRead = 1 << 10

var errPeerClosed = fmt.Errorf("the peer closed the connection: %w", io.EOF)

// A stream is one transport handle as the driver sees it: the core.Link. At first it serves a
// goroutine that runs the handshake, and reads no more than that asks for. Then a link takes over.
type stream struct {
	life context.Context // its cause is why the stream failed
	fail context.CancelCauseFunc
	pass core.Pass
	link atomic.Pointer[link]

	started chan struct{} // closed once port is set
	port    core.Port
	arrived signal

	mu     sync.Mutex // a leaf
	input  []byte
	wanted int // the length that input must reach
	output []byte
}

// init makes a stream that fails when ctx ends.
func (s *stream) init(ctx context.Context) {
	s.life, s.fail = context.WithCancelCause(ctx)
	s.started, s.arrived = make(chan struct{}), make(signal, 1)
}

func (s *stream) Start(port core.Port) {
	s.port = port
	close(s.started)
	context.AfterFunc(s.life, func() {
		s.pass.Leave(context.Cause(s.life), port.Info().Remote)
		port.Close()
	})
}

// awaitStart returns nil once there is a handle.
func (s *stream) awaitStart() error {
	select {
	case <-s.started:
		return nil
	case <-s.life.Done():
		return context.Cause(s.life)
	}
}

func (s *stream) info() transport.Info { return s.port.Info() }

func (s *stream) Fail(cause error) {
	if errors.Is(cause, io.EOF) {
		cause = errPeerClosed
	}
	s.fail(cause)
}

func (s *stream) Next() (direct []byte, limit int) {
	if l := s.link.Load(); l != nil {
		return l.in.next()
	}
	return nil, handshakeRead
}

func (s *stream) Input(direct int, data []byte, turn *core.Turn) (used int) {
	if l := s.link.Load(); l != nil {
		return l.in.input(direct, data, turn)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	used = min(max(s.wanted-len(s.input), 0), len(data))
	if s.input = append(s.input, data[:used]...); len(s.input) >= s.wanted {
		turn.Paused = true
		s.arrived.raise()
	}
	return used
}

func (s *stream) Output(b *core.Batch) (more bool) {
	l := s.link.Load() // first, so that the handshake's last bytes go ahead of its own
	s.mu.Lock()
	b.Frames, s.output = append(b.Frames, s.output...), nil
	s.mu.Unlock()
	return l != nil && l.output(b)
}

func (s *stream) Stopped() {
	if l := s.link.Load(); l != nil {
		l.in.stopped()
	}
}

// peek waits for the next n bytes of the handshake, which stay valid until the next peek.
func (s *stream) peek(n int) ([]byte, error) {
	for failed := false; ; {
		s.mu.Lock()
		input := s.input
		s.wanted = n
		if s.mu.Unlock(); len(input) >= n {
			return input[:n], nil
		}
		if failed {
			return nil, context.Cause(s.life)
		}
		s.port.Resume()
		select {
		case <-s.arrived:
		case <-s.life.Done():
			failed = true
		}
	}
}

// take is peek that also consumes the bytes.
func (s *stream) take(n int) ([]byte, error) {
	p, err := s.peek(n)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.input, s.wanted = s.input[len(p):], 0
	return p, err
}

// write queues bytes of the handshake, whose allowance bounds them.
func (s *stream) write(p []byte) error {
	s.mu.Lock()
	s.output = append(s.output, p...)
	s.mu.Unlock()
	s.port.Flush()
	return context.Cause(s.life)
}

// handOver ends the handshake.
func (s *stream) handOver(l *link) {
	s.mu.Lock()
	s.input = nil
	s.mu.Unlock()
	s.link.Store(l)
	s.port.Resume()
}
