package secure_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/goxio/goxio/internal/testca"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/secure"
	"github.com/goxio/goxio/internal/transport/transporttest"
)

// serve returns the server's verdict on a client of crypto/tls.
func serve(t *testing.T, server, peer *tls.Config) error {
	t.Helper()
	raw, h := accept(t, server)
	go func() { _, _ = client(raw, peer).Write([]byte{1}) }()
	_, err := transporttest.Reader(h).Read(make([]byte, 1))
	return err
}

func wantVerdict(t *testing.T, what string, err error, says string) {
	t.Helper()
	if (err == nil) != (says == "") || err != nil && !strings.Contains(err.Error(), says) {
		t.Errorf("%s: got %v, want %q", what, err, says)
	}
}

func changed(c *tls.Config, change func(*tls.Config)) *tls.Config {
	c = c.Clone()
	change(c)
	return c
}

func TestAReloadedConfigKeepsEveryDemand(t *testing.T) {
	ca, other := testca.New(t), testca.New(t)
	full, member := ca.Config("server"), ca.Config("member")
	bare := &tls.Config{Certificates: full.Certificates}
	anonymous := &tls.Config{RootCAs: full.RootCAs}
	old := changed(member, func(c *tls.Config) { c.MaxVersion = tls.VersionTLS12 })
	foreign := changed(other.Config("foreign"), func(c *tls.Config) { c.RootCAs = full.RootCAs })
	banned := errors.New("banned")
	for name, c := range map[string]struct {
		base, chosen, peer *tls.Config
		says               string
	}{
		"a member":                    {full, full, member, ""},
		"no certificate":              {full, full, anonymous, "didn't provide a certificate"},
		"TLS 1.2":                     {full, changed(full, func(c *tls.Config) { c.MinVersion = tls.VersionTLS10 }), old, "unsupported versions"},
		"inherited authorities":       {full, bare, member, ""},
		"new authorities":             {full, changed(bare, func(c *tls.Config) { c.RootCAs = other.Config("x").RootCAs }), foreign, ""},
		"no authorities":              {new(tls.Config), bare, member, "authorities of its clients"},
		"none, and nothing is chosen": {bare, nil, member, "authorities of its clients"},
		"nothing is chosen":           {full, nil, anonymous, "didn't provide a certificate"},
		"leave to be anonymous":       {changed(full, func(c *tls.Config) { c.ClientAuth = tls.VerifyClientCertIfGiven }), full, anonymous, ""},
		"ClientCAs before RootCAs":    {changed(full, func(c *tls.Config) { c.ClientCAs = other.Config("x").RootCAs }), full, member, "unknown authority"},
		"MaxVersion":                  {full, changed(full, func(c *tls.Config) { c.MaxVersion = tls.VersionTLS12 }), member, "MaxVersion"},
		"VerifyConnection": {changed(full, func(c *tls.Config) {
			c.VerifyConnection = func(tls.ConnectionState) error { return banned }
		}), full, member, "banned"},
		"VerifyPeerCertificate": {changed(full, func(c *tls.Config) {
			c.VerifyPeerCertificate = func([][]byte, [][]*x509.Certificate) error { return banned }
		}), full, member, "banned"},
		"CurvePreferences": {
			changed(full, func(c *tls.Config) { c.CurvePreferences = []tls.CurveID{tls.CurveP521} }), full,
			changed(member, func(c *tls.Config) { c.CurvePreferences = []tls.CurveID{tls.X25519} }), "key exchange",
		},
	} {
		server := changed(c.base, func(base *tls.Config) {
			base.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { return c.chosen, nil }
		})
		wantVerdict(t, name, serve(t, server, c.peer), c.says)
	}
	if full.ClientAuth != tls.NoClientCert || full.MinVersion != 0 {
		t.Error("the user's configuration was changed")
	}
}

func TestATicketPassesNoCallback(t *testing.T) {
	ca := testca.New(t)
	for _, revoker := range []string{"server", "client"} {
		var revoked atomic.Bool
		configs := map[string]*tls.Config{"server": ca.Config("server"), "client": ca.Config("client")}
		configs["client"].ClientSessionCache = tls.NewLRUClientSessionCache(1)
		configs[revoker].VerifyPeerCertificate = func([][]byte, [][]*x509.Certificate) error {
			if revoked.Load() {
				return errors.New("revoked")
			}
			return nil
		}
		tr, ln := secure.New(configs["client"], nil), transporttest.Listen(t, secure.New(configs["server"], nil), loopback)
		greeted := func() error {
			go func() {
				if h, err := ln.Accept(); err == nil {
					_ = transporttest.WriteAll(h, []byte{1})
					_, _ = transporttest.Reader(h).Read(make([]byte, 1))
					h.Close()
				}
			}()
			h, err := tr.Dial(t.Context(), ln.Addr(), nil)
			if err == nil {
				defer h.Close()
				_, err = transporttest.Reader(h).Read(make([]byte, 1))
			}
			return err
		}
		must(t, greeted())
		if revoked.Store(true); greeted() == nil {
			t.Errorf("a peer that the %s has revoked came back", revoker)
		}
	}
}

func TestWhatCannotBeHonouredIsRefusedByName(t *testing.T) {
	addr, _ := transport.ParseAddress(loopback)
	config := testca.New(t).Config("node")
	for says, change := range map[string]func(*tls.Config){
		"MaxVersion":   func(c *tls.Config) { c.MaxVersion = tls.VersionTLS12 },
		"CipherSuites": func(c *tls.Config) { c.CipherSuites = []uint16{tls.TLS_AES_256_GCM_SHA384} },
	} {
		tr := secure.New(changed(config, change), nil)
		_, err := tr.Listen(t.Context(), addr)
		wantVerdict(t, "Listen", err, says)
		_, err = tr.Dial(t.Context(), addr, nil)
		wantVerdict(t, "Dial", err, says)
	}
	older := changed(config, func(c *tls.Config) { c.CipherSuites = []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384} })
	wantVerdict(t, "suites of TLS 1.2 alone", serve(t, older, config), "")
}

func TestEveryFormOfHostIsVerified(t *testing.T) {
	ca := testca.New(t)
	for uri, name := range map[string]string{
		"tls://127.0.0.1:1": "127.0.0.1", "tls://[::1]:1": "::1", "tls://[0:0::1]:1": "::1", "tls://[::1%lo]:1": "::1",
		"tls://[::ffff:127.0.0.1]:1": "127.0.0.1", "tls://[fe80::1%eth0]:1": "fe80::1", "TLS://Server.TEST:1": "server.test", "tls://server.test.:1": "server.test",
	} {
		addr, err := transport.ParseAddress(uri)
		must(t, err)
		for certificate, says := range map[string]string{name: "", "other.test": "certificate"} {
			ln := transporttest.Listen(t, secure.New(ca.ConfigOnly(certificate), nil), loopback)
			go func() {
				if h, err := ln.Accept(); err == nil {
					_, _ = transporttest.Reader(h).Read(make([]byte, 1))
					h.Close()
				}
			}()
			h, err := secure.New(ca.Config("client"), onlyTo{address: ln.Addr().HostPort()}).Dial(t.Context(), addr, nil)
			if wantVerdict(t, uri, err, says); err == nil {
				h.Close()
			}
		}
	}
}

// onlyTo is a network in which every address is the one listener's.
type onlyTo struct {
	secure.Network
	address string
}

func (n onlyTo) DialContext(ctx context.Context, network, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network, n.address)
}
