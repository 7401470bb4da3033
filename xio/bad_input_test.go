package xio_test

import (
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/goxio/goxio/xio"
)

func TestMalformedURI(t *testing.T) {
	e := endpoint(t, xio.Config{})
	for uri, text := range map[string]string{
		"": "want SCHEME://", "127.0.0.1:7000": "want SCHEME://", "udp://127.0.0.1:7000": `unknown scheme "udp"`,
		"tcp://127.0.0.1": "want HOST:PORT", "tcp://::1:7000": "in brackets", "tcp://127.0.0.1:70000": "0 to 65535",
		"shm://": "the path of a socket", "tcp://127.0.0.1:1?from=127.0.0.1": "unknown option", "rdma://127.0.0.1:1?from=x": "not an IP address",
	} {
		_, dialErr := e.Dial(t.Context(), uri)
		_, listenErr := e.Listen(t.Context(), echoing, loopback, uri)
		for _, err := range []error{dialErr, listenErr} {
			wantCauses(t, err, xio.ErrBadAddress)
			wantText(t, err, text)
		}
	}
	for _, uris := range [][]string{nil, {loopback}} {
		_, err := e.Dial(t.Context(), uris...)
		wantCauses(t, err, xio.ErrBadAddress)
	}
	if left := e.Snapshot(); len(left.Listeners)+len(left.Sessions)+len(left.Nexuses) > 0 {
		t.Errorf("left behind: %+v", left)
	}
}

func TestSystemErrorsMatch(t *testing.T) {
	e := endpoint(t, xio.Config{})
	l, err := e.Listen(t.Context(), echoing, loopback, sharedMemory(t))
	must(t, err)
	for _, uri := range l.Addrs() {
		_, err = e.Listen(t.Context(), echoing, uri)
		wantCauses(t, err, syscall.EADDRINUSE)
	}
	must(t, l.Close())
	_, err = e.Dial(t.Context(), l.Addrs()...)
	wantCauses(t, err, syscall.ECONNREFUSED, syscall.ENOENT)
}

func TestBinaryOrHostWithoutRDMA(t *testing.T) {
	reason := withoutRDMA(t)
	const fabric = "rdma://127.0.0.1:7000"
	e := endpoint(t, xio.Config{})
	_, dialErr := e.Dial(t.Context(), fabric)
	_, listenErr := e.Listen(t.Context(), echoing, loopback, fabric)
	for _, err := range []error{dialErr, listenErr} {
		wantCauses(t, err, xio.ErrRDMAUnavailable)
		if strings.Count(err.Error(), fabric) != 1 {
			t.Errorf("%q should name the address once", err)
		}
		wantText(t, err, reason)
	}
	wantEcho(t, dial(t, e, fabric, listen(t, e, echoing, loopback)[0]), []byte("over the other path"))

	// A session that keeps trying has the cause meanwhile.
	s, err := e.Open(xio.DialConfig{}, fabric)
	must(t, err)
	eventually(t, "the cause is known", func() bool { return s.Snapshot().LastError != nil })
	wantCauses(t, s.Snapshot().LastError, xio.ErrRDMAUnavailable)
}

func TestNegativeSettingsAreRefused(t *testing.T) {
	for field := range reflect.TypeFor[xio.Config]().Fields() {
		var cfg xio.Config
		if value := reflect.ValueOf(&cfg).Elem().FieldByIndex(field.Index); value.CanInt() && field.Name != "Poll" {
			value.SetInt(-1)
			_, err := xio.New(cfg)
			wantText(t, err, "Config."+field.Name+" is negative")
		}
	}
}

func TestContradictorySettingsAreRefused(t *testing.T) {
	for text, cfg := range map[string]xio.Config{
		"less than 4 GiB":    {MaxMessageSize: 4 << 30},
		"<= MaxWindow":       {Window: 2, MaxWindow: 1},
		"exceeds MaxBackoff": {MinBackoff: time.Second, MaxBackoff: time.Millisecond},
		"one session":        {WindowMemory: 1 << 10},
	} {
		_, err := xio.New(cfg)
		wantText(t, err, text)
	}
	t.Setenv("XIO_LOG", "loud")
	_, err := xio.New(xio.Config{})
	wantText(t, err, `XIO_LOG: unknown log level "loud"`)
}

func TestMisusedMessages(t *testing.T) {
	e := endpoint(t, xio.Config{})
	s := dial(t, e, listen(t, e, echoing, loopback)...)
	b, err := e.Pool().TryGet(100)
	must(t, err)
	defer b.Release()
	err = s.TrySend(xio.Message{Data: []xio.Segment{{Bytes: make([]byte, 10), Buffer: b}}})
	wantCauses(t, err, xio.ErrNotSent)
	wantText(t, err, "outside its buffer")
	err = s.Start(t.Context(), xio.Message{}, xio.Op{OnReply: func(*xio.Reply, error) {}, OnReceipt: func(error) {}})
	wantCauses(t, err, xio.ErrNotSent)

	reply, err := s.Call(t.Context(), xio.Message{})
	must(t, err)
	reply.Release()
	defer func() {
		if recover() == nil {
			t.Error("a second release went unnoticed")
		}
		wantEcho(t, s, []byte("still works"))
	}()
	reply.Release()
}
