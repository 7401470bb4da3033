package xio_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

// An eavesdropper keeps what its host writes on the connections that it dials.
type eavesdropper struct {
	*xiotest.Host
	heard transcript
}

type overheard struct {
	net.Conn
	heard *transcript
}

func (e *eavesdropper) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := e.Host.DialContext(ctx, network, address)
	return overheard{conn, &e.heard}, err
}

func (c overheard) Write(p []byte) (int, error) {
	_, _ = c.heard.Write(p)
	return c.Conn.Write(p)
}

func (e *eavesdropper) token(t *testing.T) wire.Token {
	for frames := []byte(e.heard.String())[len(wire.Magic):]; ; {
		f := wire.Frame(frames)
		if frames = frames[f.Size():]; f.Type() == wire.TypeSetup {
			var setup wire.Setup
			must(t, f.Decode(&setup))
			return setup.Token
		}
	}
}

const secret = "open sesame!"

// A story is a session's whole life as both ends logged it: a call is queued before any
// link exists, the server names a portal, the link is cut, and the session closes.
type story struct {
	near, far transcript
	token     wire.Token
	session   string
}

func tell(t *testing.T) *story {
	story, network := new(story), xiotest.NewNetwork(1)
	server := endpoint(t, xio.Config{Name: "osd", Network: network.Host("osd"), Logger: story.far.tracer()})
	portals := listen(t, server, xio.Handler{}, "tcp://osd:6800")
	prove := func(ctx context.Context, x *xio.Exchange) (any, error) {
		_ = x.Send([]byte(secret))
		return x.Receive(ctx)
	}
	_, err := server.ListenWith(t.Context(), xio.ListenConfig{
		Handler: echoing, Features: 0b110, Authenticate: prove,
		Accept: func(_ context.Context, offer *xio.Offer) error {
			offer.Portals, offer.Data = portals, []byte(secret)
			return nil
		},
	}, "tcp://osd:6789")
	must(t, err)

	spy := &eavesdropper{Host: network.Host("client")}
	client := endpoint(t, xio.Config{Network: spy, Logger: story.near.tracer(), Linger: time.Hour})
	network.SetFaults("client", "osd", xiotest.Faults{Stall: true})
	s, err := client.Open(xio.DialConfig{Features: 0b011, Data: []byte(secret), Authenticate: prove}, "tcp://osd:6789")
	must(t, err)
	must(t, s.Start(t.Context(), xio.Message{Header: []byte(secret), Data: xio.Plain([]byte(secret))}, xio.Op{OnReply: func(*xio.Reply, error) {}}))
	network.SetFaults("client", "osd", xiotest.Faults{})
	eventually(t, "the lead is closed", func() bool { return strings.Contains(story.near.String(), "delayed close armed") })
	network.Cut("client", "osd")
	wantEcho(t, s, bytes.Repeat([]byte(secret), 10_000))
	must(t, s.Close(t.Context()))
	must(t, server.Shutdown(t.Context()))
	story.token, story.session = spy.token(t), fmt.Sprintf("%016x", s.ID())
	return story
}

func TestTraceShowsEveryStep(t *testing.T) {
	story := tell(t)
	lead := func(from, to string) line {
		return line{"msg": "connection state", "handle": 1.0, "from": from, "to": to}
	}
	for log, sequences := range map[*transcript][][]line{
		&story.near: {{
			{"msg": "pool created", "allocator": "mmap"},
			{"msg": "session created"},
			{"msg": "nexus created", "cache": "miss", "remote": "tcp://osd:6789"},
			{"msg": "handle created", "handle": 1.0},
			{"msg": "link setup sent", "version": 1.0},
			{"msg": "link setup received", "buffer_size": 16384.0},
			{"msg": "link established", "checksums": true},
			{"msg": "connection created", "handle": 1.0},
			{"msg": "auth sent", "bytes": 12.0},
			{"msg": "setup sent", "features": 3.0, "private_bytes": 12.0},
			{"msg": "accept received", "features": 6.0},
			{"msg": "session established", "features": 2.0},
			{"msg": "session state", "from": "SETUP", "to": "ONLINE"},
			{"msg": "nexus created", "remote": "tcp://osd:6800"},
			{"msg": "link established", "handle": 2.0},
			{"msg": "hello sent", "handle": 2.0},
			{"msg": "welcome received", "handle": 2.0},
			{"msg": "connection established", "remote": "tcp://osd:6800"},
			{"msg": "fin sent", "handle": 1.0},
			lead("ONLINE", "FIN_WAIT_1"),
			{"msg": "fin ack received", "handle": 1.0},
			lead("FIN_WAIT_1", "FIN_WAIT_2"),
			{"msg": "fin received", "handle": 1.0},
			{"msg": "fin ack sent", "handle": 1.0},
			lead("FIN_WAIT_2", "TIME_WAIT"),
			{"msg": "nexus reference dropped", "handle": 1.0, "references": 0.0},
			{"msg": "nexus delayed close armed", "handle": 1.0},
		}, {
			lead("TIME_WAIT", "CLOSED"),
		}, {
			{"msg": "link lost", "level": "warn"},
			{"msg": "session resumed", "reconnects": 1.0},
			{"msg": "message sent", "kind": "call", "seq": 2.0, "announced": true, "eager": true},
			{"msg": "session closed"},
		}, {
			{"msg": "message queued", "kind": "call", "seq": 1.0, "header_bytes": 12.0, "segments": 1.0, "data_bytes": 12.0},
			{"msg": "message sent", "kind": "call", "seq": 1.0, "replay": false},
			{"msg": "message acknowledged", "kind": "call", "seq": 1.0},
		}},
		&story.far: {{
			{"msg": "listening", "name": "osd"},
			{"msg": "setup received", "features": 3.0},
			{"msg": "accept sent"},
			{"msg": "hello received"},
			{"msg": "welcome sent"},
			lead("ONLINE", "CLOSE_WAIT"),
			lead("CLOSE_WAIT", "LAST_ACK"),
			lead("LAST_ACK", "CLOSED"),
		}, {
			{"msg": "message received", "kind": "call", "seq": 1.0, "header_bytes": 12.0},
			{"msg": "message dispatched", "kind": "call", "seq": 1.0},
			{"msg": "message sent", "kind": "reply", "seq": 1.0},
		}},
	} {
		for _, steps := range sequences {
			rest := log.lines(t, nil)
			for _, step := range steps {
				i := slices.IndexFunc(rest, func(l line) bool { return l.has(step) })
				if i < 0 {
					t.Fatalf("step %v is missing, or out of order, in:\n%s", step, log)
				}
				rest = rest[i+1:]
			}
		}
	}
}

func TestTraceIDsAreSharedByBothEnds(t *testing.T) {
	story := tell(t)
	for sent, received := range map[string]string{"setup sent": "setup received", "hello sent": "hello received", "fin sent": "fin received"} {
		near := story.near.lines(t, line{"msg": sent})[0]
		ids := line{"msg": received, "session": story.session, "nexus": near["nexus"], "connection": near["connection"]}
		if near["session"] != story.session || near["nexus"] == nil || near["connection"] == nil || len(story.far.lines(t, ids)) != 1 {
			t.Errorf("no line of the server's matches %v", near)
		}
	}
	for own, peer := range map[*transcript]*transcript{&story.near: &story.far, &story.far: &story.near} {
		id := peer.lines(t, line{"msg": "link setup received"})[0]["incarnation"]
		if all, named := own.lines(t, nil), own.lines(t, line{"endpoint": id, "xio": 1.0}); len(all) != len(named) {
			t.Errorf("%d lines of %d name endpoint %v", len(named), len(all), id)
		}
	}
}

func TestTraceHoldsNoPayloadOrSecret(t *testing.T) {
	story := tell(t)
	log := story.near.String() + story.far.String()
	forms := []string{secret[:6], hex.EncodeToString([]byte(secret))[:12], base64.StdEncoding.EncodeToString([]byte(secret))[:8], fmt.Sprint(secret[0], secret[1], secret[2])}
	for _, half := range story.token {
		forms = append(forms, fmt.Sprint(half), fmt.Sprintf("%x", half))
	}
	for _, form := range forms {
		if strings.Contains(log, form) {
			t.Errorf("the log holds %q", form)
		}
	}
}

func TestLogLevelFromTheEnvironment(t *testing.T) {
	for level, want := range map[string][2]bool{"": {false, false}, "debug": {true, false}, "trace": {true, true}} {
		t.Setenv("XIO_LOG", level)
		file, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
		must(t, err)
		stderr := os.Stderr
		os.Stderr = file
		e, err := xio.New(xio.Config{})
		os.Stderr = stderr
		must(t, err)
		wantEcho(t, dial(t, e, listen(t, e, echoing, loopback)...), nil)
		must(t, e.Close())
		must(t, file.Close())
		log, err := os.ReadFile(file.Name())
		must(t, err)
		if got := [2]bool{bytes.Contains(log, []byte(`"level":"debug"`)), bytes.Contains(log, []byte(`"level":"trace"`))}; got != want {
			t.Errorf("XIO_LOG=%s: debug and trace lines: %v", level, got)
		}
	}
}
