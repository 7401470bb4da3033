package xio_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/xio"
)

// What holds on every transport is tested in test/conformance. The tests here need
// particular transports, or none.

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantCauses(t *testing.T, err error, causes ...error) {
	t.Helper()
	for _, cause := range causes {
		if !errors.Is(err, cause) {
			t.Errorf("got error %v, want one that matches %q", err, cause)
		}
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func endpoint(t *testing.T, cfg xio.Config) *xio.Endpoint {
	t.Helper()
	e, err := xio.New(cfg)
	must(t, err)
	t.Cleanup(func() { must(t, e.Close()) })
	return e
}

func listen(t *testing.T, e *xio.Endpoint, h xio.Handler, uris ...string) []string {
	t.Helper()
	l, err := e.Listen(t.Context(), h, uris...)
	must(t, err)
	return l.Addrs()
}

func dial(t *testing.T, e *xio.Endpoint, uris ...string) *xio.Session {
	t.Helper()
	s, err := e.Dial(t.Context(), uris...)
	must(t, err)
	return s
}

var echoing = xio.Handler{Message: func(r *xio.Request) { _ = r.Reply(r.Message) }}

func wantEcho(t *testing.T, s *xio.Session, data []byte) {
	t.Helper()
	reply, err := s.Call(t.Context(), xio.Message{Data: xio.Plain(data)})
	must(t, err)
	defer reply.Release()
	if !bytes.Equal(reply.Bytes(), data) {
		t.Errorf("%d bytes came back changed", len(data))
	}
}

const loopback = "tcp://127.0.0.1:0"

func sharedMemory(t *testing.T) string {
	if runtime.GOOS != "linux" {
		t.Skip("shared memory needs Linux")
	}
	dir, err := os.MkdirTemp("", "xio") //nolint:usetesting // t.TempDir can be too long for a socket's path
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return "shm://" + dir + "/socket"
}

// withoutRDMA returns what the error of an rdma:// address must say here.
func withoutRDMA(t *testing.T) string {
	if !verbs.Built {
		return map[bool]string{true: "built without RDMA", false: "needs Linux"}[runtime.GOOS == "linux"]
	}
	if devices, _ := os.ReadDir("/sys/class/infiniband"); len(devices) > 0 {
		t.Skip("this host has RDMA devices")
	}
	return "device"
}

// A transcript collects what is written to it, from any goroutine.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *transcript) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *transcript) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *transcript) tracer() *zap.Logger { return xio.NewLogger(l, xio.TraceLevel) }

type line map[string]any

// lines returns those that have all the fields of like.
func (l *transcript) lines(t *testing.T, like line) (found []line) {
	t.Helper()
	for text := range strings.Lines(l.String()) {
		var got line
		must(t, json.Unmarshal([]byte(text), &got))
		if got.has(like) {
			found = append(found, got)
		}
	}
	return found
}

func (l line) has(fields line) bool {
	for key, want := range fields {
		if l[key] != want {
			return false
		}
	}
	return true
}
