package xio_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/goxio/goxio/internal/testca"
	"github.com/goxio/goxio/xio"
)

func TestStripesKeepEncryption(t *testing.T) {
	ca, network := testca.New(t), new(tap)
	trusting := xio.ListenConfig{TrustedFabric: true}
	uris := whoami(t, tlsEndpoint(t, ca.Config("server"), nil), trusting, anyTLS, "tcp://127.0.0.1:0", anyTLS)
	s := dialTLS(t, tlsEndpoint(t, ca.Config("member"), network), xio.DialConfig{Stripe: true, TrustedFabric: true}, uris[0])
	if stripes := s.Snapshot().Stripes; len(stripes) != 2 || !strings.HasPrefix(stripes[1].Remote, "tls://") {
		t.Fatalf("want a stripe on the other TLS address alone, got %+v", stripes)
	}
	secret := []byte("a secret of some length")
	for s.Snapshot().Stripes[1].BytesOut == 0 {
		wantName(t, s, "member", bytes.Repeat(secret, 30_000))
	}
	if network.saw(secret) {
		t.Error("the data crossed the network in the clear")
	}
}

func TestTCPIsStripedOnlyOnRequest(t *testing.T) {
	uri, client := listen(t, endpoint(t, xio.Config{}), xio.Handler{}, "tcp://127.0.0.1:0")[0], endpoint(t, xio.Config{})
	if stripes := dial(t, client, uri, uri).Snapshot().Stripes; len(stripes) != 0 {
		t.Errorf("stripes that nobody asked for: %+v", stripes)
	}
	_, err := client.DialWith(t.Context(), xio.DialConfig{Stripe: true, NoStripe: true}, uri)
	wantText(t, err, "both Stripe and NoStripe")

	// Each further mention of an address is a connection, which sessions share.
	for range 2 {
		s, err := client.DialWith(t.Context(), xio.DialConfig{Stripe: true}, uri, uri, uri)
		must(t, err)
		eventually(t, "the stripes are up", func() bool { all := s.Snapshot().Stripes; return all[1].Up && all[2].Up })
	}
	if links := client.Snapshot().Nexuses; len(links) != 3 {
		t.Errorf("want three links, got %+v", links)
	}
}
