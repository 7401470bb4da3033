package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap/zapcore"

	"github.com/goxio/goxio/internal/inspect"
	"github.com/goxio/goxio/internal/transport"
)

// A step of a dial is complete at an event of the trace.
type step struct{ name, event string }

const (
	socketEvent = "socket connected" // dialWatcher's own
	tlsStep     = "TLS handshake"
)

// steps follows a dial by being the core of its logger. mu guards the fields below it.
type steps struct {
	zapcore.Core // does nothing
	w            io.Writer

	mu    sync.Mutex
	left  []step
	since time.Time
	held  string // a line that a later failure may yet prove wrong
}

func newSteps(w io.Writer, scheme string) *steps {
	left := []step{{"connect", "handle created"}}
	if scheme == transport.TLS {
		left = []step{{"connect", socketEvent}, {tlsStep, "handle created"}}
	}
	left = append(left, step{"link setup", "link established"}, step{"session setup", "session established"})
	return &steps{Core: zapcore.NewNopCore(), w: w, left: left, since: time.Now()}
}

func (*steps) Enabled(zapcore.Level) bool { return true }

func (s *steps) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	s.saw(entry.Message)
	return checked
}

func (s *steps) saw(event string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.left) == 0 || s.left[0].event != event {
		return
	}
	s.flush()
	s.held = fmt.Sprintf("%-14s ok, %s", s.left[0].name, inspect.Span(time.Since(s.since)))
	// In TLS 1.3 the server judges our certificate after our handshake has ended.
	if s.left[0].name != tlsStep {
		s.flush()
	}
	s.left, s.since = s.left[1:], time.Now()
}

func (s *steps) flush() {
	if s.held != "" {
		say(s.w, "%s", s.held)
		s.held = ""
	}
}

// blame names the step at which the dial failed.
func (s *steps) blame(cause error, addr transport.Address) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	name := slices.Concat(s.left, []step{{name: "session setup"}})[0].name
	if op, ok := errors.AsType[*net.OpError](cause); ok && op.Op == "remote error" {
		name, s.held = tlsStep, ""
	} else if errors.As(cause, new(*net.DNSError)) {
		name = "name lookup"
	}
	s.flush()
	s.left = nil
	text := strings.TrimPrefix(cause.Error(), "xio: dial ")
	for _, known := range []string{addr.String(), name} {
		text = strings.TrimPrefix(text, known+": ")
	}
	return fmt.Errorf("%s failed: %s", name, text)
}

// A dialWatcher tells the two steps apart that tls:// takes as one.
type dialWatcher struct {
	net.ListenConfig
	steps *steps
}

func (d *dialWatcher) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err == nil {
		d.steps.saw(socketEvent)
	}
	return conn, err
}
