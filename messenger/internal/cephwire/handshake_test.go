package cephwire

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
	"github.com/goxio/goxio/xio"
)

func TestRefusalsNameTheCause(t *testing.T) {
	keys := newKeys()
	secure, picky := wire.Policy{Secure: true}, wire.Policy{Features: 4, Required: 4}
	for name, c := range map[string]struct {
		clientPolicy, serverPolicy wire.Policy
		client, server             Config
		is                         error
		text                       string
	}{
		"no key":               {server: Config{Auth: keys}, is: cephx.ErrDenied, text: "allows the methods [cephx]"},
		"wrong key":            {client: Config{Auth: newKeys()}, server: Config{Auth: keys}, is: cephx.ErrDenied, text: "key of osd.0"},
		"server has no key":    {client: Config{Auth: keys}, is: cephx.ErrDenied, text: "allows the methods [none]"},
		"server wants secure":  {serverPolicy: secure, server: Config{Auth: keys, AllowUnauthenticated: true}, is: cephx.ErrDenied, text: "modes [secure]"},
		"secure without a key": {clientPolicy: secure, is: cephx.ErrDenied, text: "secure mode needs cephx"},
		"secure, no downgrade": {clientPolicy: secure, client: Config{Auth: keys, AllowUnauthenticated: true}, is: cephx.ErrDenied, text: "[none]"},
		"server needs a bit":   {serverPolicy: picky, is: wire.ErrMissingFeatures, text: "this end lacks 0x4"},
		"client needs a bit":   {clientPolicy: picky, is: wire.ErrMissingFeatures, text: "the peer lacks 0x4"},
	} {
		t.Run(name, func(t *testing.T) {
			server := newNode(t, c.serverPolicy, c.server).bind(loopback)
			err := newNode(t, c.clientPolicy, c.client).dial(server.Addrs()).Ping(t.Context())
			if !errors.Is(err, c.is) || !strings.Contains(err.Error(), c.text) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestFallsBackToNoAuthenticationWhenAllowed(t *testing.T) {
	client := newNode(t, lossy, Config{Auth: newKeys(), AllowUnauthenticated: true})
	if err := client.dial(newNode(t, lossy, Config{}).bind(loopback).Addrs()).Ping(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestWrongNonceAndClosedPort(t *testing.T) {
	server := newNode(t, lossy, Config{}).bind(loopback + "/7")
	other := entity.AddrVec{entity.CephAddr(entity.KindV2, server.Addrs()[0].AddrPort(), 8)}
	if err := newNode(t, lossy, Config{}).dial(other).Ping(t.Context()); err == nil || !strings.Contains(err.Error(), "nonce") {
		t.Errorf("wrong nonce: %v", err)
	}
	server.stop()
	if err := newNode(t, lossy, Config{}).dial(server.Addrs()).Ping(t.Context()); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("closed port: %v", err)
	}
}

// A script is a connection that reads fixed bytes and discards what is written.
type script struct {
	net.Conn
	input io.Reader
}

func (s script) Read(p []byte) (int, error)     { return s.input.Read(p) }
func (script) Write(p []byte) (int, error)      { return len(p), nil }
func (script) Close() error                     { return nil }
func (script) SetDeadline(time.Time) error      { return nil }
func (script) SetWriteDeadline(time.Time) error { return nil }
func (script) LocalAddr() net.Addr              { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1} }
func (s script) RemoteAddr() net.Addr           { return s.LocalAddr() }

var (
	scripted    = entity.MustParseAddr("v2:127.0.0.1:1")
	rev1Banner  = []byte(banner + "\x10\x00\x01" + strings.Repeat("\x00", 15))
	osdHello    = append([]byte{byte(entity.TypeOSD)}, denc.Encode(scripted.Encode)...)
	noneRequest = []byte{1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0}
)

func identBytes(withTarget bool) []byte {
	return denc.Encode(func(e *denc.Encoder) {
		if (entity.AddrVec{scripted}).Encode(e); withTarget {
			scripted.Encode(e)
		}
		for _, v := range []uint64{0, 1, uint64(entity.FeaturesCeph), 0, 1, 5} {
			e.U64(v)
		}
	})
}

func control(t tag, payload []byte) []byte { return encodeFrame(crcCodec{rev1: true}, t, payload) }

// scriptedNode returns one whose every connection reads the next of inputs, or else nothing.
func scriptedNode(t testing.TB, cfg Config, inputs ...io.Reader) *node {
	next := make(chan io.Reader, len(inputs))
	for _, input := range inputs {
		next <- input
	}
	close(next)
	n := newNodeOn(t, lossy, cfg, xio.Config{Network: dialler(func(context.Context, string, string) (net.Conn, error) {
		return script{input: cmp.Or[io.Reader](<-next, strings.NewReader(""))}, nil
	})})
	n.addrs = entity.AddrVec{scripted}
	return n
}

// acceptScript takes a connection as if the peer had dialled it.
func (n *node) acceptScript() (*socket, error) {
	sock := newSocket(n.wire.ctx, entity.KindV2, false)
	defer n.wire.driver.Dial(transportAddr(scripted), nil, sock)()
	err := sock.begin(nil)
	if err == nil {
		err = n.wire.handshake(sock)
	}
	if err != nil {
		sock.Fail(err)
	}
	return sock, err
}

func TestAbortedAndRepeatedMessagesAreSkipped(t *testing.T) {
	message := func(seq uint64, aborted bool) []byte {
		var header [headerSize]byte
		putHeader(&header, wire.Header{Tid: seq}, seq, 0)
		raw := encodeFrame(crcCodec{rev1: true}, tagMessage, header[:], []byte("front"))
		if aborted {
			copy(raw[len(raw)-18:], "\x00\x00\x00\x00\x00\x01") // Ceph zeroes what it withdraws.
		}
		return raw
	}
	input, peer := io.Pipe()
	n := scriptedNode(t, Config{}, io.MultiReader(bytes.NewReader(slices.Concat(rev1Banner, control(tagHello, osdHello), control(tagAuthRequest, noneRequest),
		control(tagAuthSignature, make([]byte, 32)), control(tagClientIdent, identBytes(true)),
		message(1, false), message(2, true), message(1, false), message(3, false))), input))
	defer peer.Close()
	must(n.acceptScript())
	n.waitFor("last message", func() bool { return slices.Contains(n.tids, 3) })
	peer.Close()
	if err := n.waitEvent("closed"); !errors.Is(err, io.EOF) || !slices.Equal(n.tids, []uint64{1, 3}) {
		t.Errorf("got %v, then %v", n.tids, err)
	}
}

// lingering gives a handshake time to answer raw, before the connection ends.
func lingering(raw []byte) io.Reader {
	end, peer := io.Pipe()
	time.AfterFunc(5*time.Millisecond, func() { peer.Close() })
	return io.MultiReader(bytes.NewReader(raw), end)
}

func TestUnauthenticatedPeerHoldsAFewKiB(t *testing.T) {
	greeting := slices.Concat(rev1Banner, control(tagHello, osdHello))
	huge := preamble{tag: tagAuthRequest, count: 1, length: [4]int{1 << 31}}
	for name, c := range map[string]struct{ start, rest []byte }{
		"huge banner":      {[]byte(banner), []byte{0xff}},
		"huge frame":       {huge.append(slices.Clone(greeting)), []byte{0}},
		"endless attempts": {greeting, control(tagAuthRequest, noneRequest)},
	} {
		n := scriptedNode(t, Config{Auth: newKeys()}, lingering(append(c.start, bytes.Repeat(c.rest, 1<<20/len(c.rest))...)))
		sock, err := n.acceptScript()
		n.stop()
		held := len(sock.input) + len(sock.received) + len(sock.sent)
		if !errors.Is(err, wire.ErrProtocol) || held > 20<<10 {
			t.Errorf("%s: held %d bytes: %v", name, held, err)
		}
	}
}

func TestSlowHandshakeIsCutOff(t *testing.T) {
	server := newNode(t, lossy, Config{HandshakeTimeout: 50 * time.Millisecond}).bind(loopback)
	c := must(net.Dial("tcp", server.Addrs()[0].AddrPort().String()))
	defer c.Close()
	_ = c.SetDeadline(time.Now().Add(time.Minute))
	if _, err := io.ReadAll(c); err != nil {
		t.Errorf("the server did not hang up: %v", err)
	}
}

func TestMsgr1OnAV2AddressIsNamed(t *testing.T) {
	input, peer := io.Pipe()
	defer peer.Close()
	_, err := scriptedNode(t, Config{}, io.MultiReader(strings.NewReader("ceph v027"), input)).acceptScript()
	if !hopeless(err) || !strings.Contains(err.Error(), "msgr1") {
		t.Errorf("got %v", err)
	}
}

// FuzzHandshake reads its input as a list of tag, length and payload, and frames
// each properly, for both ends. The end with a key must let nobody in.
func FuzzHandshake(f *testing.F) {
	item := func(t tag, p []byte) []byte { return append([]byte{byte(t), byte(len(p))}, p...) }
	signature, message := item(tagAuthSignature, make([]byte, 32)), item(tagMessage, bytes.Repeat([]byte{1}, headerSize))
	accepted := slices.Concat(item(tagHello, osdHello), item(tagAuthRequest, noneRequest), signature)
	f.Add(slices.Concat(accepted, item(tagClientIdent, identBytes(true)), message, item(tagAck, make([]byte, 8))))
	f.Add(slices.Concat(accepted, item(tagReconnect, denc.Encode((&reconnect{addrs: entity.AddrVec{scripted}}).encode))))
	f.Add(slices.Concat(item(tagHello, osdHello), item(tagAuthDone, []byte{8: 1, 15: 0}), signature, item(tagServerIdent, identBytes(false)), message))
	keys := newKeys()
	f.Fuzz(func(t *testing.T, items []byte) {
		stream := slices.Clone(rev1Banner)
		for len(items) >= 2 {
			payload := items[2:min(len(items), 2+int(items[1]))]
			stream, items = append(stream, control(tag(items[0]), payload)...), items[2+len(payload):]
		}
		for _, auth := range []*cephx.Store{nil, keys} {
			// A lossless session dials again, until its window closes.
			cfg := Config{Auth: auth, ResumeWindow: 5 * time.Millisecond}
			server, client := scriptedNode(t, cfg, lingering(stream)), scriptedNode(t, cfg, lingering(stream))
			dialled := client.dial(client.addrs)
			sock, _ := server.acceptScript()
			<-sock.life.Done()
			<-dialled.done
			if server.stop(); auth != nil && slices.Contains(slices.Concat(server.events, client.events), "up") {
				t.Fatal("a session came up without cephx")
			}
		}
	})
}
