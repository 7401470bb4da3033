package xio_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/goxio/goxio/xio"
)

func wantTransport(t *testing.T, s *xio.Session, scheme string) {
	t.Helper()
	eventually(t, "the session is on "+scheme, func() bool {
		snapshot := s.Snapshot()
		return snapshot.Transport == scheme && snapshot.Nexus != 0
	})
	wantEcho(t, s, bytes.Repeat([]byte(scheme), 50_000))
}

func TestUpgradeToSharedMemory(t *testing.T) {
	var log transcript
	uris := listen(t, endpoint(t, xio.Config{}), echoing, loopback, sharedMemory(t))
	client := endpoint(t, xio.Config{Logger: log.tracer()})
	s := dial(t, client, uris[0])
	wantTransport(t, s, "shm")
	if paths := s.Snapshot().Paths; len(paths) != 2 || paths[0].URI != uris[1] || !paths[0].InUse || !paths[0].Portal || paths[1].InUse {
		t.Errorf("paths: %+v", paths)
	}
	if len(log.lines(t, line{"msg": "connection established", "remote": uris[1]})) != 1 {
		t.Errorf("the log does not name the transport:\n%s", &log)
	}

	stays, err := client.DialWith(t.Context(), xio.DialConfig{NoUpgrade: true}, uris[0])
	must(t, err)
	wantTransport(t, stays, "tcp")
}

func TestUpgradeSaysWhyItPassedOver(t *testing.T) {
	withoutRDMA(t)
	const fabric = "rdma://127.0.0.1:1"
	var log transcript
	server := endpoint(t, xio.Config{})
	private := listen(t, server, xio.Handler{}, sharedMemory(t))[0]
	l, err := server.ListenWith(t.Context(), xio.ListenConfig{Handler: echoing, Accept: func(_ context.Context, offer *xio.Offer) error {
		offer.Portals = append(offer.Portals, fabric, private)
		return nil
	}}, loopback)
	must(t, err)
	// As in a container that lacks the socket's directory.
	socket := strings.TrimPrefix(private, "shm://")
	must(t, os.Rename(socket, socket+".hidden"))

	s := dial(t, endpoint(t, xio.Config{Logger: log.tracer(), MaxBackoff: time.Millisecond}), l.Addrs()...)
	eventually(t, "both were tried", func() bool {
		paths := s.Snapshot().Paths
		return paths[0].Err != nil && paths[1].Err != nil
	})
	wantTransport(t, s, "tcp")
	for i, want := range []struct {
		uri   string
		cause error
	}{{private, syscall.ENOENT}, {fabric, xio.ErrRDMAUnavailable}} {
		path := s.Snapshot().Paths[i]
		if path.URI != want.uri || !errors.Is(path.Err, want.cause) {
			t.Errorf("path %d: %+v", i, path)
		}
		if len(log.lines(t, line{"level": "info", "path": want.uri, "error": path.Err.Error()})) == 0 {
			t.Errorf("the log does not say why %s was passed over:\n%s", want.uri, &log)
		}
	}

	must(t, os.Rename(socket+".hidden", socket))
	wantTransport(t, s, "shm")
}

// A change to the sender's buffer, which no program may make, shows whether the receiver has the same memory.
func TestSessionBufferIsNotCopied(t *testing.T) {
	received := make(chan *xio.Request)
	server, client := endpoint(t, xio.Config{}), endpoint(t, xio.Config{})
	s := dial(t, client, listen(t, server, xio.Handler{Message: func(r *xio.Request) {
		r.Retain()
		received <- r
	}}, sharedMemory(t))...)
	for _, fromSession := range []bool{true, false} {
		get := client.Pool().Get
		if fromSession {
			get = s.Buffer
		}
		b, err := get(t.Context(), 1<<20)
		must(t, err)
		clear(b.Bytes())
		must(t, s.Send(t.Context(), xio.Message{Data: []xio.Segment{b.Segment()}}))
		r := <-received
		b.Bytes()[1<<19] = 1
		if shared := r.Bytes()[1<<19] == 1; shared != fromSession {
			t.Errorf("from the session: %v, same memory: %v", fromSession, shared)
		}
		r.Release()
		b.Release()
	}
	if gets := server.Pool().Stats().Gets; gets != 0 {
		t.Errorf("the receiver took %d buffers to copy into", gets)
	}
}
