package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/goxio/goxio/internal/testca"
	"github.com/goxio/goxio/xio"
)

func ping(t *testing.T, args ...string) string {
	status, text := xioctl(t, append([]string{"ping", "--count=3", "--interval=0s", "--timeout=1m"}, args...)...)
	t.Log("\n" + text)
	return fmt.Sprintf("%sstatus %d", text, status)
}

func TestPingTimesRoundTripsThatNoHandlerSees(t *testing.T) {
	server := newNode(t, xio.Config{})
	uri := server.serve(xio.Handler{Message: func(*xio.Request) { t.Error("the handler ran") }}, loopback)
	expect(t, ping(t, uri), `(?s)^connect +ok.*link setup +ok.*session setup +ok.*round trip 3 +[\d.]+.?s\n3 round trips: least [1-9].*status 0`)
	awaitStatus(t, server.socket, `out 0 \(0B\), in 0 \(0B\)`)
}

func TestPingNamesTheStepThatFailed(t *testing.T) {
	t.Parallel()
	mute := must(net.Listen("tcp", "127.0.0.1:0"))
	defer mute.Close()
	expect(t, ping(t, "tcp://"+mute.Addr().String(), "--timeout=1s"), `(?s)^connect +ok.*link setup failed: .*the peer did not answer within 1s.*status 1`)
	expect(t, ping(t, "tls://"+mute.Addr().String(), "--timeout=1s"), `(?s)^connect +ok.*TLS handshake failed: .*did not answer.*status 1`)
	expect(t, ping(t, "shm://"+socketPath(t)), `(?s)^xioctl: connect failed: .*status 1`)
	picky := xio.ListenConfig{Accept: func(context.Context, *xio.Offer) error { return errors.New("not today") }}
	uri := must(newNode(t, xio.Config{}).ListenWith(t.Context(), picky, loopback)).Addrs()[0]
	expect(t, ping(t, uri), `(?s)link setup +ok.*3 round trips.*session setup failed: .*not today.*status 1`)
}

func writePEM(t *testing.T, kind string, der []byte) string {
	name := filepath.Join(t.TempDir(), "file.pem")
	if err := os.WriteFile(name, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600); err != nil {
		t.Fatal(err)
	}
	return name
}

func TestPingAndStatusNameAnExpiredCertificate(t *testing.T) {
	t.Parallel()
	ca := testca.New(t)
	valid, expired := ca.Config("good"), ca.ConfigUntil("old", time.Now().Add(-time.Hour))
	leaf := valid.Certificates[0].Leaf
	root := must(leaf.Verify(x509.VerifyOptions{Roots: valid.RootCAs}))[0][1]
	try := func(server, client *tls.Config) (*node, string) {
		n, own := newNode(t, xio.Config{TLS: server}), client.Certificates[0]
		return n, ping(t, n.serve(echo, "tls://127.0.0.1:0"), "--ca", writePEM(t, "CERTIFICATE", root.Raw),
			"--cert", writePEM(t, "CERTIFICATE", own.Leaf.Raw), "--key", writePEM(t, "PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(own.PrivateKey))))
	}
	_, text := try(valid, valid)
	expect(t, text, `(?s)TLS handshake +ok.*status 0`)
	_, text = try(expired, valid)
	expect(t, text, `^connect +ok.*\nxioctl: TLS handshake failed: .*certificate has expired.*\nstatus 1`)
	server, text := try(valid, expired)
	expect(t, text, `^connect +ok.*\nxioctl: TLS handshake failed: .*expired certificate\nstatus 1`)
	awaitStatus(t, server.socket, `links refused: 1, last tls://127.0.0.1:\d+: .*certificate has expired`)
}
