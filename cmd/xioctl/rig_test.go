package main

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/goxio/goxio/observe/admin"
	"github.com/goxio/goxio/xio"
)

const (
	loopback = "tcp://127.0.0.1:0"
	patience = time.Minute
)

var echo = xio.Handler{Message: func(r *xio.Request) { _ = r.Reply(xio.Message{Data: r.Data}) }}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// xioctl returns a command's exit status and all that it printed.
func xioctl(t *testing.T, args ...string) (int, string) {
	var out lockedBuffer
	return run(t.Context(), args, console{nil, &out, &out}), out.String()
}

func missing(text string, patterns []string) string {
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			return pattern
		}
	}
	return ""
}

func expect(t *testing.T, text string, patterns ...string) {
	t.Helper()
	if pattern := missing(text, patterns); pattern != "" {
		t.Errorf("no match for %s in:\n%s", pattern, text)
	}
}

// await repeats look until its text has every pattern.
func await(t *testing.T, look func() string, patterns ...string) string {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		text := look()
		if pattern := missing(text, patterns); pattern == "" {
			t.Log("\n" + text)
			return text
		} else if time.Now().After(deadline) {
			t.Fatalf("no match for %s in:\n%s", pattern, text)
		}
	}
}

func awaitStatus(t *testing.T, socket string, patterns ...string) string {
	t.Helper()
	return await(t, func() string {
		_, text := xioctl(t, "status", socket)
		return text
	}, patterns...)
}

// socketPath is short enough for a Unix socket, which one in t.TempDir may not be.
func socketPath(t *testing.T) string {
	dir := must(os.MkdirTemp("", "xioctl")) //nolint:usetesting // see above
	t.Cleanup(func() { os.RemoveAll(dir) })
	return filepath.Join(dir, "s")
}

// A node is an endpoint with an admin socket.
type node struct {
	*xio.Endpoint
	t      *testing.T
	socket string
}

func newNode(t *testing.T, cfg xio.Config) *node {
	n := &node{must(xio.New(cfg)), t, socketPath(t)}
	server := must(admin.Listen(n.socket, admin.Config{Endpoints: []*xio.Endpoint{n.Endpoint}}))
	t.Cleanup(func() {
		server.Close()
		n.Close()
	})
	return n
}

func (n *node) serve(h xio.Handler, uris ...string) string {
	return must(n.Listen(n.t.Context(), h, uris...)).Addrs()[0]
}

func (n *node) dial(uri string) *xio.Session { return must(n.Dial(n.t.Context(), uri)) }

func payload(size int) xio.Message { return xio.Message{Data: xio.Plain(make([]byte, size))} }

func call(t *testing.T, s *xio.Session, size int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	reply, err := s.Call(ctx, payload(size))
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Release()
	if reply.Len() != size {
		t.Fatalf("%d bytes came back as %d", size, reply.Len())
	}
}

// callLater makes a call that may never return before the test ends.
func callLater(t *testing.T, s *xio.Session) {
	go func() {
		if reply, err := s.Call(t.Context(), payload(64)); err == nil {
			reply.Release()
		}
	}()
}

type lockedBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
