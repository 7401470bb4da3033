package cephwire

import (
	"bytes"
	"context"
	"errors"
	"hash/crc32"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

const loopbackV1 = "v1:127.0.0.1:0"

func v1Message(c codec, seq uint64, segments ...[]byte) []byte {
	var header [headerSize]byte
	putHeader(&header, wire.Header{Tid: seq, Type: typeAuth}, seq, 0)
	return encodeFrame(c, tagMessage, append([][]byte{header[:]}, segments...)...)
}

func readV1(c codec, raw []byte) (*frame, error) {
	s := socketReading(format{}, raw)
	s.rx = c
	return &s.frame, readFrame(s)
}

func TestV1ReportsStandardCRCs(t *testing.T) {
	c := &v1Codec{}
	raw := v1Message(c, 1, []byte("123456789"), nil, []byte("some data"))
	if sent := le.Uint32(raw[len(raw)-13:]); sent != 0x58e3fa20 {
		t.Errorf("the front's CRC is %#x", sent)
	}
	f := must(readV1(c, raw))
	for _, i := range []int{segFront, segData} {
		if f.crc[i] != crc32.Checksum(f.segment[i], crc32.MakeTable(crc32.Castagnoli)) {
			t.Errorf("segment %d has %#x", i, f.crc[i])
		}
	}
}

func TestV1RefusesForgeries(t *testing.T) {
	for _, kind := range []cephx.KeyType{cephx.AES, cephx.AES256K} {
		signing := func(key cephx.Key) codec { return &v1Codec{hasSignature: true, sign: key.MessageSigner()} }
		key := cephx.NewKey(kind)
		good := v1Message(signing(key), 1, []byte("front"), nil, []byte("data"))
		must(readV1(signing(key), good))

		// Other data, with the right CRC and the genuine message's signature.
		changed := v1Message(signing(key), 1, []byte("front"), nil, []byte("evil"))
		copy(changed[len(changed)-9:], good[len(good)-9:])
		// Other data, and a flag that says not to look.
		unchecked := bytes.Replace(good, []byte("data"), []byte("evil"), 1)
		unchecked[len(unchecked)-1] |= wire.FlagNoCRC
		for name, raw := range map[string][]byte{
			"changed": changed, "unchecked": unchecked,
			"unsigned":  v1Message(&v1Codec{hasSignature: true}, 1, []byte("front")),
			"other key": v1Message(signing(cephx.NewKey(kind)), 1, []byte("front")),
		} {
			if _, err := readV1(signing(key), raw); !errors.Is(err, wire.ErrChecksum) {
				t.Errorf("%v, %s: got %v", kind, name, err)
			}
		}
	}
}

// A tampering connection changes the signature of the messages that have its mark.
type tampering struct{ net.Conn }

func (c tampering) Write(p []byte) (int, error) {
	if i := bytes.Index(p, []byte("mark")); i >= 0 {
		p = slices.Clone(p)
		p[i+len("mark")+v1CRCsSize] ^= 1
	}
	return c.Conn.Write(p)
}

func TestForgedSignatureEndsTheLinkUnlessSigningIsOff(t *testing.T) {
	for _, off := range []bool{false, true} {
		keys := newKeys()
		keys.SetTerms(func(_, _ entity.Type) cephx.Terms { return cephx.Terms{NoSignatures: off} })
		server := newNode(t, lossy, Config{Auth: keys}).bind(loopbackV1)
		client := newNodeOn(t, lossy, Config{Auth: keys}, xio.Config{Network: through(func(c net.Conn) net.Conn { return tampering{c} })})
		if err := send(t.Context(), client.dial(server.Addrs()), message{front: []byte("mark")}); err != nil {
			t.Fatal(err)
		}
		if off {
			server.waitFor("message", func() bool { return len(server.tids) == 1 })
		} else if err := server.waitEvent("closed"); !errors.Is(err, errForged) || len(server.tids) > 0 {
			t.Errorf("got %v after %d messages", err, len(server.tids))
		}
	}
}

func TestV1RefusalsNameTheCause(t *testing.T) {
	keys := newKeys()
	secure, picky := wire.Policy{Secure: true}, wire.Policy{Features: 4, Required: 4}
	for name, c := range map[string]struct {
		clientPolicy, serverPolicy wire.Policy
		client, server             Config
		is                         error
		text                       string
	}{
		"no key":              {server: Config{Auth: keys}, is: cephx.ErrDenied, text: "wants cephx"},
		"wrong key":           {client: Config{Auth: newKeys()}, server: Config{Auth: keys}, is: cephx.ErrDenied, text: "key of osd.0"},
		"server has no key":   {client: Config{Auth: keys}, is: cephx.ErrDenied, text: "key of osd.0"},
		"server wants secure": {serverPolicy: secure, client: Config{Auth: keys}, server: Config{Auth: keys}, is: cephx.ErrDenied, text: "osd"},
		"client wants secure": {clientPolicy: secure, client: Config{Auth: keys}, server: Config{Auth: keys}, is: cephx.ErrDenied, text: "msgr1 has none"},
		"server needs a bit":  {serverPolicy: picky, is: wire.ErrMissingFeatures, text: "this end lacks 0x4"},
		"client needs a bit":  {clientPolicy: picky, is: wire.ErrMissingFeatures, text: "the peer lacks 0x4"},
	} {
		server := newNode(t, c.serverPolicy, c.server).bind(loopbackV1)
		if err := newNode(t, c.clientPolicy, c.client).dial(server.Addrs()).Ping(t.Context()); !errors.Is(err, c.is) || !strings.Contains(err.Error(), c.text) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	at := newNode(t, lossy, Config{}).bind(loopbackV1 + "/7").Addrs()[0]
	if err := newNode(t, lossy, Config{}).dial(entity.AddrVec{entity.CephAddr(entity.KindV1, at.AddrPort(), 8)}).Ping(t.Context()); !errors.Is(err, errWrongPeer) {
		t.Errorf("wrong nonce: %v", err)
	}
	if err := newNode(t, lossy, Config{Auth: keys, AllowUnauthenticated: true}).dial(entity.AddrVec{at}).Ping(t.Context()); err != nil {
		t.Errorf("falling back to none: %v", err)
	}
}

func TestJudgeConnect(t *testing.T) {
	for name, c := range map[string]struct {
		now                   standing
		globalSeq, connectSeq uint32
		want                  verdict
	}{
		"being replaced":       {standing{numbers: held, replacing: true}, 11, 6, verdict{answer: tagRetryGlobal, seq: 10}},
		"old dial":             {standing{numbers: held}, 9, 0, verdict{answer: tagRetryGlobal, seq: 10}},
		"restarted":            {standing{numbers: held}, 11, 0, verdict{take: true, restarted: true}},
		"answer was lost":      {standing{numbers: numbers{connectSeq: 1}}, 11, 0, verdict{take: true}},
		"we have restarted":    {standing{dialling: true}, 11, 6, verdict{answer: tagReset}},
		"old attempt":          {standing{numbers: held}, 11, 4, verdict{answer: tagRetry, seq: 6}},
		"out of standby":       {standing{numbers: held}, 11, 5, verdict{answer: tagRetry, seq: 6}},
		"crossed, from above":  {standing{numbers: held, dialling: true}, 11, 5, verdict{answer: tagWait}},
		"crossed, from below":  {standing{numbers: held, dialling: true, callerLower: true}, 11, 5, verdict{take: true}},
		"crossed, at a server": {standing{numbers: held, dialling: true, server: true}, 11, 5, verdict{take: true}},
		"next attempt":         {standing{numbers: held}, 11, 6, verdict{take: true}},
	} {
		if got := c.now.judgeConnect(&connect{globalSeq: c.globalSeq, connectSeq: c.connectSeq}); got != c.want {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

// A listening connection counts the keepalives that arrive on it.
type listening struct {
	net.Conn
	keepalives *atomic.Int32
}

func (c listening) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n == 9 && p[0] == itemKeepalive || n > preambleSize && p[0] == byte(tagKeepalive) {
		c.keepalives.Add(1)
	}
	return n, err
}

// keepalivesTo returns how many a client gets, that is pinged and then falls silent for good.
func keepalivesTo(t *testing.T, scheme string, features entity.Features) int32 {
	var keepalives atomic.Int32
	network := xiotest.NewNetwork(1)
	server := newNodeOn(t, lossy, Config{}, xio.Config{Network: network.Host(serverIP)}).bind(scheme + serverIP + ":6800")
	client := newNodeOn(t, wire.Policy{Lossy: true, Features: features}, Config{}, xio.Config{
		Network: dialler(func(ctx context.Context, kind, address string) (net.Conn, error) {
			return listening{must(network.Host(clientIP).DialContext(ctx, kind, address)), &keepalives}, nil
		}),
	})
	client.name = entity.Client(1)
	if err := client.dial(server.Addrs()).Ping(t.Context()); err != nil {
		t.Fatal(err)
	}
	time.Sleep(time.Minute)
	back := server.dial(nil)
	if err := back.Ping(t.Context()); err != nil {
		t.Fatal(err)
	}
	network.SetFaults(clientIP, serverIP, xiotest.Faults{Stall: true})
	<-back.done
	if err := server.waitEvent("closed"); !errors.Is(err, wire.ErrPeerTimeout) {
		t.Errorf("a silent client ends with %v", err)
	}
	return keepalives.Load()
}

func TestKernelGetsNoKeepaliveAndIsStillWatched(t *testing.T) {
	const kernel = 0x2f018fb87aa4aafe
	for _, scheme := range []string{"v2:", "v1:"} {
		for features, want := range map[entity.Features]bool{kernel: false, entity.FeaturesCeph: true} {
			synctest.Test(t, func(t *testing.T) {
				if got := keepalivesTo(t, scheme, features); got > 0 != want {
					t.Errorf("%s a client with the features %v got %d keepalives", scheme, features, got)
				}
			})
		}
	}
}

func TestLateDialLeavesALossySessionAlone(t *testing.T) {
	input, peer := io.Pipe()
	defer peer.Close()
	dial := func(globalSeq uint64) io.Reader {
		id := identBytes(true)
		le.PutUint64(id[len(id)-40:], globalSeq)
		return io.MultiReader(bytes.NewReader(slices.Concat(rev1Banner, control(tagHello, osdHello), control(tagAuthRequest, noneRequest),
			control(tagAuthSignature, make([]byte, 32)), control(tagClientIdent, id))), input)
	}
	n := scriptedNode(t, Config{}, dial(5), dial(4), dial(6))
	for i, want := range []error{nil, errTurnedAway, nil} {
		if _, err := n.acceptScript(); !errors.Is(err, want) {
			t.Errorf("dial %d: got %v, want %v", i, err, want)
		}
	}
}

// FuzzV1Frames repairs the header's CRC, which would otherwise stop nearly every input.
func FuzzV1Frames(f *testing.F) {
	f.Add(false, append(v1Message(&v1Codec{}, 1, []byte("f"), nil, []byte("d")), itemNudge, itemAck, 1, 0, 0, 0, 0, 0, 0, 0))
	f.Fuzz(func(t *testing.T, hasSignature bool, raw []byte) {
		if raw = slices.Clone(raw); len(raw) >= v1HeadSize {
			le.PutUint32(raw[50:], v1CRC(0, raw[1:50]))
		}
		s := socketReading(format{}, raw)
		for s.rx = (&v1Codec{hasSignature: hasSignature}); readFrame(s) == nil; {
			for i, segment := range s.frame.segment {
				if !s.frame.aborted && len(segment) != s.frame.length[i] {
					t.Fatalf("segment %d has %d bytes, not %d", i, len(segment), s.frame.length[i])
				}
			}
		}
	})
}

// FuzzV1Handshake gives its input to both ends, and then a message with the given front, as of a
// login. The end with a key must let nobody in.
func FuzzV1Handshake(f *testing.F) {
	at := entity.CephAddr(entity.KindV1, scripted.AddrPort(), 0)
	greeting := appendV1Addr([]byte(v1Banner), at)
	record := func(c connect, request bool) []byte {
		c.features, c.protocol, c.lossy = entity.FeaturesCeph, 15, true
		return append(denc.Encode(func(e *denc.Encoder) { c.encode(e, request) }), make([]byte, 8)...)
	}
	login := slices.Concat(make([]byte, paxosSize+4), []byte{9, 0, 0, 0, 1, 1, 0, 0, 0, 1, 0, 0, 0})
	f.Add(record(connect{from: entity.TypeClient}, true), login)
	f.Add(record(connect{from: entity.TypeMon, method: methodNone}, true), []byte{})
	f.Add(append(appendV1Addr(nil, at), record(connect{answer: answerSeq, connectSeq: 1}, false)...), denc.Encode((&loginReply{method: methodNone}).encode))
	keys := newKeys()
	f.Fuzz(func(t *testing.T, records, front []byte) {
		stream := slices.Concat(greeting, records)
		for i, messageType := range []uint16{typeAuth, typeAuthReply} {
			var header [headerSize]byte
			putHeader(&header, wire.Header{Type: messageType}, uint64(i+1), 0)
			stream = append(stream, encodeFrame(&v1Codec{hasSignature: true}, tagMessage, header[:], front)...)
		}
		for _, auth := range []*cephx.Store{nil, keys} {
			cfg := Config{Auth: auth, ResumeWindow: 5 * time.Millisecond}
			server, client := scriptedNode(t, cfg, lingering(stream)), scriptedNode(t, cfg, lingering(stream))
			server.name, client.dials = entity.Mon(0), entity.TypeMon
			dialled := client.dial(entity.AddrVec{at})
			sock := newSocket(server.wire.ctx, entity.KindV1, false)
			stop := server.wire.driver.Dial(transportAddr(at), nil, sock)
			server.wire.accept(sock, at)
			<-sock.life.Done()
			stop()
			<-dialled.done
			if server.stop(); auth != nil && slices.Contains(slices.Concat(server.events, client.events), "up") {
				t.Fatal("a session came up without cephx")
			}
		}
	})
}
