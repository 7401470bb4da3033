package xio_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/goxio/goxio/internal/testca"
	"github.com/goxio/goxio/xio"
)

const anyTLS = "tls://127.0.0.1:0"

// A tap is the real network, which it records and can cut.
type tap struct {
	net.ListenConfig
	mu    sync.Mutex
	conns []net.Conn
	bytes []byte
}

type tappedConn struct {
	net.Conn
	tap *tap
}

func (t *tap) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.conns = append(t.conns, conn)
	return tappedConn{conn, t}, nil
}

func (t *tap) record(p []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.bytes = append(t.bytes, p...)
}

func (t *tap) saw(secret []byte) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return bytes.Contains(t.bytes, secret)
}

func (t *tap) cut() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, conn := range t.conns {
		conn.Close()
	}
}

func (c tappedConn) Write(p []byte) (int, error) {
	c.tap.record(p)
	return c.Conn.Write(p)
}

func (c tappedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.tap.record(p[:n])
	return n, err
}

func tlsEndpoint(t *testing.T, config *tls.Config, network xio.Network) *xio.Endpoint {
	e, err := xio.New(xio.Config{TLS: config, Network: network, MinBackoff: time.Millisecond})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { e.Close() })
	return e
}

// whoami listens with a handler that answers with the caller's verified name, and the request's data.
func whoami(t *testing.T, e *xio.Endpoint, cfg xio.ListenConfig, uris ...string) []string {
	cfg.Handler.Message = func(r *xio.Request) {
		var name string
		if chain := r.Session().Peer().Certificates; chain != nil {
			name = chain[0].Subject.CommonName
		}
		_ = r.Reply(xio.Message{Header: []byte(name), Data: r.Data})
	}
	l, err := e.ListenWith(t.Context(), cfg, uris...)
	if err != nil {
		t.Fatal(err)
	}
	return l.Addrs()
}

func wantName(t *testing.T, s *xio.Session, want string, data ...[]byte) {
	t.Helper()
	reply, err := s.Call(t.Context(), xio.Message{Data: xio.Plain(data...)})
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Release()
	if string(reply.Header) != want {
		t.Errorf("the server knows us as %q, want %q", reply.Header, want)
	}
}

func dialTLS(t *testing.T, e *xio.Endpoint, cfg xio.DialConfig, uris ...string) *xio.Session {
	t.Helper()
	s, err := e.DialWith(t.Context(), cfg, uris...)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func wantText(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one that says %q", err, text)
	}
}

// clientCall makes a Client's call, which must end before its deadline.
func clientCall(t *testing.T, config *tls.Config, uri string) error {
	client, err := tlsEndpoint(t, config, nil).NewClient(xio.ClientConfig{}, uri)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	reply, err := client.Call(ctx, xio.Message{})
	if reply.Release(); ctx.Err() != nil {
		t.Errorf("the client waited for a server that will not have it: %v", err)
	}
	return err
}

func TestAClientWaitsForAServerThatIsLoadingItsCertificate(t *testing.T) {
	ca, asked := testca.New(t), new(atomic.Int32)
	config := ca.Config("server")
	own := config.Certificates[0]
	config.Certificates, config.GetCertificate = nil, func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		if asked.Add(1) < 3 {
			return nil, errors.New("not loaded yet")
		}
		return &own, nil
	}
	uri := whoami(t, tlsEndpoint(t, config, nil), xio.ListenConfig{}, anyTLS)[0]
	must(t, clientCall(t, ca.Config("member"), uri))
}

func TestAListenerWarnsOfFailedHandshakes(t *testing.T) {
	ca := testca.New(t)
	core, logs := observer.New(zap.WarnLevel)
	server := endpoint(t, xio.Config{TLS: ca.Config("server"), Logger: zap.New(core)})
	uri := listen(t, server, xio.Handler{}, anyTLS)[0]
	refused := func(want uint64) {
		t.Helper()
		eventually(t, "the link has ended", func() bool { return server.Snapshot().Totals.LinksRefused.Count == want })
	}
	probe, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(uri, "tls://"))
	must(t, err)
	must(t, probe.Close()) // as a health check would
	refused(1)
	stranger := tlsEndpoint(t, testca.New(t).Config("stranger"), nil)
	for i := range uint64(5) {
		_, err := stranger.Dial(t.Context(), uri)
		wantText(t, err, "unknown authority")
		refused(2 + i)
	}
	var counts []any
	for _, line := range logs.FilterMessage("handshake failed").FilterFieldKey("remote").All() {
		if counts = append(counts, line.ContextMap()["failures"]); !strings.Contains(fmt.Sprint(line.ContextMap()["error"]), "bad certificate") {
			t.Errorf("it logged %v", line.ContextMap())
		}
	}
	if got := fmt.Sprint(counts); got != "[1 2 4]" {
		t.Errorf("it warned at the failures %s", got)
	}
}

func TestTLSRefusesStrangers(t *testing.T) {
	ca := testca.New(t)
	uri := whoami(t, tlsEndpoint(t, ca.Config("server"), nil), xio.ListenConfig{Accept: func(_ context.Context, o *xio.Offer) error {
		if o.Session.Peer().Certificates[0].Subject.CommonName == "banned" {
			return errors.New("not welcome")
		}
		return nil
	}}, anyTLS)[0]
	member := dialTLS(t, tlsEndpoint(t, ca.Config("member"), nil), xio.DialConfig{}, uri)
	if peer := member.Peer(); !peer.Encrypted || peer.Certificates[0].Subject.CommonName != "server" {
		t.Errorf("the dialler's view of the server is %+v", peer)
	}

	anonymous, forged, old := ca.Config("x"), ca.Config("x"), ca.Config("x")
	anonymous.Certificates = nil
	forged.Certificates = testca.New(t).Config("member").Certificates
	old.MaxVersion = tls.VersionTLS12
	for name, c := range map[string]struct {
		config *tls.Config
		says   string
	}{
		"no certificate":       {anonymous, "certificate required"},
		"a wrong authority":    {forged, "unknown certificate authority (the peer refuses this end's certificate"},
		"an unknown server":    {testca.New(t).Config("member"), "unknown authority"},
		"an expired one":       {ca.ConfigUntil("member", time.Now().Add(-time.Hour)), "expired certificate"},
		"refused by the hook":  {ca.Config("banned"), "not welcome"},
		"TLS 1.2":              {old, "version"},
		"no TLS configuration": {nil, "set Config.TLS"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := tlsEndpoint(t, c.config, nil).Dial(t.Context(), uri)
			wantText(t, err, c.says)
			wantText(t, clientCall(t, c.config, uri), c.says)
		})
	}
	plain := listen(t, tlsEndpoint(t, nil, nil), xio.Handler{}, "tcp://127.0.0.1:0")[0]
	wantText(t, clientCall(t, ca.Config("member"), strings.Replace(plain, "tcp", "tls", 1)), "the peer may be using tcp://")
	if _, err := tlsEndpoint(t, nil, nil).Dial(t.Context(), strings.Replace(uri, "tls", "tcp", 1)); err == nil {
		t.Error("a plain dial to a TLS listener succeeded")
	}
	wantName(t, member, "member")
}

func TestTLSListenerNeedsCertificateAndAuthority(t *testing.T) {
	config := testca.New(t).Config("server")
	for says, config := range map[string]*tls.Config{
		"needs a certificate": {RootCAs: config.RootCAs}, "authorities of its clients": {Certificates: config.Certificates},
	} {
		_, err := tlsEndpoint(t, config, nil).Listen(t.Context(), xio.Handler{}, anyTLS)
		wantText(t, err, says)
	}
}

func TestResumeIsBoundToTheIdentity(t *testing.T) {
	ca, network := testca.New(t), new(tap)
	server := tlsEndpoint(t, ca.Config("server"), nil)
	var certificate atomic.Pointer[tls.Certificate]
	become := func(name string) { certificate.Store(&ca.Config(name).Certificates[0]) }
	config := ca.Config("unused")
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate.Load(), nil }
	become("alice")
	s := dialTLS(t, tlsEndpoint(t, config, network), xio.DialConfig{}, whoami(t, server, xio.ListenConfig{}, anyTLS)...)

	become("alice") // a renewal, with a new key
	network.cut()
	wantName(t, s, "alice")

	become("mallory") // a member too, who has alice's token
	network.cut()
	if _, err := s.Call(t.Context(), xio.Message{}); !errors.Is(err, xio.ErrReset) {
		t.Fatalf("a call under another identity: got %v, want ErrReset", err)
	}
	if left := server.Snapshot().Sessions; len(left) != 1 || left[0].Requests.Received != 1 {
		t.Errorf("alice's session should wait for her, with her one request; the server has %+v", left)
	}
}

func TestEncryptedLinkHoldsNoPayload(t *testing.T) {
	ca, secret := testca.New(t), []byte("a secret of some length")
	uris := whoami(t, tlsEndpoint(t, ca.Config("server"), nil), xio.ListenConfig{}, anyTLS, "tcp://127.0.0.1:0")
	for i, name := range []string{"client", ""} {
		network := new(tap)
		s := dialTLS(t, tlsEndpoint(t, ca.Config("client"), network), xio.DialConfig{Data: secret}, uris[i])
		wantName(t, s, name, secret)
		network.cut() // the other address is a portal, and tempting now
		wantName(t, s, name, bytes.Repeat(secret, 10000))
		if plain := i == 1; network.saw(secret) != plain {
			t.Errorf("%s: the tap saw the payload: %v", uris[i], !plain)
		}
	}
}

func TestEncryptionIsDroppedOnlyByConsent(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("shared memory needs Linux")
	}
	ca := testca.New(t)
	for _, consent := range [][2]bool{{false, false}, {true, false}, {false, true}, {true, true}} {
		server, client := tlsEndpoint(t, ca.Config("server"), nil), tlsEndpoint(t, ca.Config("client"), nil)
		uris := whoami(t, server, xio.ListenConfig{TrustedFabric: consent[0]}, anyTLS, "shm://"+filepath.Join(t.TempDir(), "s"))
		s := dialTLS(t, client, xio.DialConfig{TrustedFabric: consent[1]}, uris[0])
		both := consent[0] && consent[1]
		if s.Peer().Encrypted == both {
			t.Errorf("consent %v: Encrypted is %v", consent, both)
		}
		if both {
			for update := range client.Watch(t.Context()) {
				if update.Events[0].Path == uris[1] {
					break
				}
			}
		} else {
			wantText(t, s.Snapshot().Paths[0].Err, "would drop encryption")
		}
		wantName(t, s, "client")
		if got := s.Snapshot().Transport; (got == "shm") != both {
			t.Errorf("consent %v: the session runs on %s", consent, got)
		}
		if _, err := client.Dial(t.Context(), uris[1]); consent[0] {
			wantText(t, err, "only continues sessions")
		} else if err != nil {
			t.Error(err)
		}
		// Given both paths, a dialler still sets up over TLS.
		if s, err := client.DialWith(t.Context(), xio.DialConfig{TrustedFabric: consent[1]}, uris...); !consent[1] {
			wantText(t, err, "would drop encryption")
		} else if err != nil {
			t.Error(err)
		} else {
			wantName(t, s, "client")
		}
	}
}

func TestRedirectKeepsEncryption(t *testing.T) {
	ca := testca.New(t)
	server, client := tlsEndpoint(t, ca.Config("server"), nil), tlsEndpoint(t, ca.Config("client"), nil)
	targets := whoami(t, server, xio.ListenConfig{}, anyTLS, "tcp://127.0.0.1:0")
	redirectTo := func(uri string) string {
		return whoami(t, server, xio.ListenConfig{Accept: func(context.Context, *xio.Offer) error { return xio.Redirect(uri) }}, anyTLS)[0]
	}
	wantName(t, dialTLS(t, client, xio.DialConfig{}, redirectTo(targets[0])), "client")
	_, err := client.DialWith(t.Context(), xio.DialConfig{TrustedFabric: true}, redirectTo(targets[1]))
	wantText(t, err, "would drop encryption")
}
