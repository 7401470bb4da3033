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
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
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
	secure := newNode(t, xio.Config{TLS: testca.New(t).Config("server")}).serve(echo, "tls://127.0.0.1:0")
	expect(t, ping(t, "tcp"+secure[len("tls"):]), `link setup failed: .*it may want tls://.*\nstatus 1`)
	picky := xio.ListenConfig{Accept: func(context.Context, *xio.Offer) error { return errors.New("not today") }}
	uri := must(newNode(t, xio.Config{}).ListenWith(t.Context(), picky, loopback)).Addrs()[0]
	expect(t, ping(t, uri), `(?s)link setup +ok.*3 round trips.*session setup failed: .*not today.*status 1`)
}

func bindMessenger(t *testing.T, cfg messenger.Config, address string) string {
	cfg.Dispatcher.Message = func(*messenger.Received) { t.Error("the dispatcher ran") }
	m := must(messenger.New(cfg))
	t.Cleanup(func() { m.Close() })
	if err := m.Bind(t.Context(), address); err != nil {
		t.Fatal(err)
	}
	return m.Addrs()[0].String()
}

var messengerAddresses = []string{loopback, "v2:127.0.0.1:0", "v1:127.0.0.1:0"}

func TestPingReachesAMessenger(t *testing.T) {
	t.Parallel()
	for _, address := range messengerAddresses {
		for _, name := range []entity.Name{entity.OSD(3), entity.MDS(1)} {
			args := []string{bindMessenger(t, messenger.Config{Name: name, AllowUnauthenticated: true}, address)}
			if address[:2] == "v1" && name.Type != entity.TypeOSD {
				expect(t, ping(t, args...), `handshake failed: .*--type.*\nstatus 1`)
				args = append(args, "--type=mds")
			}
			expect(t, ping(t, args...), `(?s)ok, .*messenger +`+name.Type.String()+`\.., over (tcp|v2|v1)\n.*3 round trips: least [1-9].*status 0`)
		}
	}
}

func TestPingShowsAMessengerItsKey(t *testing.T) {
	t.Parallel()
	osd, backup := must(cephx.ParseName("osd.0")), must(cephx.ParseName("client.backup"))
	keys := cephx.Keyring{osd: {Key: cephx.NewKey(cephx.AES256K)}, backup: {Key: cephx.NewKey(cephx.AES256K)}}
	keyring := func(key cephx.Key) string { return writeLog(t, "[client.backup]\nkey = "+key.Base64()+"\n") }
	for _, address := range messengerAddresses {
		auth := must(cephx.NewAuthority(cephx.AuthorityConfig{Keyring: keys}).Store(osd))
		uri := bindMessenger(t, messenger.Config{Name: entity.OSD(0), Auth: auth}, address)
		expect(t, ping(t, uri), `failed: .*give a key with --conf or --keyring.*\nstatus 1`)
		expect(t, ping(t, uri, "-n", "client.backup", "-k", keyring(keys[osd].Key)), `failed: .*denied.*\nstatus 1`)
		expect(t, ping(t, uri, "-n", "client.backup", "-k", keyring(keys[backup].Key)), `(?s)messenger +osd.*3 round trips.*status 0`)
	}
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
	expect(t, text, `^connect +ok.*\nxioctl: TLS handshake failed: .*expired certificate \(the peer refuses this end.*\nstatus 1`)
	awaitStatus(t, server.socket, `links refused: 1, last tls://127.0.0.1:\d+: .*certificate has expired`)
}
