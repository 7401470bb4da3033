package xio_test

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/goxio/goxio/internal/testca"
	"github.com/goxio/goxio/internal/testnet"
	"github.com/goxio/goxio/xio"
)

// patient makes whatever waits out a handshake fail the test.
var patient = xio.Config{HandshakeTimeout: time.Hour}

func hostPort(uri string) string { return uri[strings.Index(uri, "//")+2:] }

func portOf(uri string) string { return uri[strings.LastIndex(uri, ":")+1:] }

// A balancer hands each connection to the next of its backends.
type balancer struct {
	net.Listener
	mu       sync.Mutex
	backends []string
	conns    []net.Conn
	links    int
}

func balance(t *testing.T, backends ...string) *balancer {
	t.Helper()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	b := &balancer{Listener: ln, backends: backends}
	t.Cleanup(b.stop)
	go func() {
		for near, err := ln.Accept(); err == nil; near, err = ln.Accept() {
			b.forward(near)
		}
	}()
	return b
}

func (b *balancer) forward(near net.Conn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	far, err := net.Dial("tcp", hostPort(b.backends[b.links%len(b.backends)]))
	if b.links++; err != nil {
		near.Close()
		return
	}
	b.conns = append(b.conns, near, far)
	go func() { _, _ = io.Copy(near, far); near.Close() }()
	go func() { _, _ = io.Copy(far, near); far.Close() }()
}

// cut ends every connection, and returns how many there have been. Backends, if any, replace the old ones.
func (b *balancer) cut(backends ...string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	if backends != nil {
		b.backends = backends
	}
	for _, conn := range b.conns {
		conn.Close()
	}
	return b.links
}

func (b *balancer) stop() {
	b.Close()
	b.cut()
}

func (b *balancer) uri() string { return "tcp://" + b.Addr().String() }

func servers(t *testing.T, n int) (uris []string) {
	for range n {
		uris = append(uris, listen(t, endpoint(t, xio.Config{}), echoing, loopback)...)
	}
	return uris
}

func dialOnly(t *testing.T, e *xio.Endpoint, uris ...string) *xio.Session {
	t.Helper()
	s, err := e.DialWith(t.Context(), xio.DialConfig{NoUpgrade: true}, uris...)
	must(t, err)
	return s
}

func TestResumeFindsItsServerBehindABalancer(t *testing.T) {
	for _, c := range []struct{ backends, tries int }{{2, 0}, {7, 0}, {12, 12}} {
		b := balance(t, servers(t, c.backends)...)
		s := dialOnly(t, endpoint(t, xio.Config{ResumeTries: c.tries}), b.uri())
		for range 3 {
			b.cut()
			wantEcho(t, s, []byte("after the cut"))
		}
	}
}

func TestRestartIsReportedAfterResumeTriesSharedLinks(t *testing.T) {
	all := servers(t, 2)
	b := balance(t, all[0])
	client := endpoint(t, xio.Config{ResumeTries: 3})
	var sessions []*xio.Session
	for range 20 {
		sessions = append(sessions, dialOnly(t, client, b.uri()))
	}
	b.cut(all[1])
	for _, s := range sessions {
		<-s.Done()
		wantCauses(t, s.Err(), xio.ErrPeerRestarted)
	}
	if links := b.cut(); links != 2+3 {
		t.Errorf("20 sessions made %d links, want one to each server and 3 more", links)
	}
}

func TestAStrangerOnOnePathDoesNotHideTheOther(t *testing.T) {
	all := servers(t, 2)
	b := balance(t, all[0])
	s := dialOnly(t, endpoint(t, xio.Config{}), b.uri(), all[0])
	b.cut(all[1])
	wantEcho(t, s, []byte("by the second path"))
}

func silent(t *testing.T, address string) string {
	t.Helper()
	ln, err := net.Listen("tcp", address)
	must(t, err)
	t.Cleanup(func() { ln.Close() })
	return "tcp://" + ln.Addr().String()
}

func TestASilentPathDoesNotHideARestart(t *testing.T) {
	all := servers(t, 2)
	b := balance(t, all[0])
	s := dialOnly(t, endpoint(t, xio.Config{HandshakeTimeout: time.Hour, ResumeWindow: time.Hour}), b.uri(), silent(t, "127.0.0.1:0"))
	b.cut(all[1])
	<-s.Done()
	wantCauses(t, s.Err(), xio.ErrPeerRestarted)
}

func rejecting(t *testing.T, asked *atomic.Int32, uris ...string) string {
	t.Helper()
	l, err := endpoint(t, xio.Config{}).ListenWith(t.Context(), xio.ListenConfig{Accept: func(context.Context, *xio.Offer) error {
		asked.Add(1)
		return &xio.RejectError{Code: 7, Reason: "not you"}
	}}, uris...)
	must(t, err)
	return l.Addrs()[0]
}

func TestABadPathDoesNotHideAGoodOne(t *testing.T) {
	testnet.Resolve(t, nil)
	listenWith := func(cfg xio.ListenConfig) string {
		l, err := endpoint(t, xio.Config{}).ListenWith(t.Context(), cfg, loopback)
		must(t, err)
		return l.Addrs()[0]
	}
	good := servers(t, 1)[0]
	for name, bad := range map[string]string{
		"rejects":              rejecting(t, new(atomic.Int32), loopback),
		"wants features":       listenWith(xio.ListenConfig{RequiredFeatures: 1}),
		"redirects to nowhere": listenWith(xio.ListenConfig{Accept: func(context.Context, *xio.Offer) error { return xio.Redirect() }}),
		"is silent":            silent(t, "127.0.0.1:0"),
		"hangs in the look-up": "tcp://unanswered.test:1",
	} {
		t.Run(name, func(t *testing.T) {
			s, err := endpoint(t, patient).Open(xio.DialConfig{}, bad, good)
			must(t, err)
			wantEcho(t, s, []byte("by the good path"))
		})
	}
}

func TestTheRejectionIsTheErrorWhenNoPathIsLeft(t *testing.T) {
	closed := balance(t)
	closed.stop()
	var asked atomic.Int32
	s, err := endpoint(t, patient).Open(xio.DialConfig{}, closed.uri(), rejecting(t, &asked, loopback))
	must(t, err)
	<-s.Done()
	if reject, ok := errors.AsType[*xio.RejectError](s.Err()); !ok || reject.Code != 7 || asked.Load() != 1 {
		t.Errorf("got %v after %d offers, want the rejection after one", s.Err(), asked.Load())
	}
}

func TestABadAddressOfANameDoesNotHideAGoodOne(t *testing.T) {
	const bad, good = "127.0.0.2", "127.0.0.3"
	testnet.NeedLoopbackRange(t)
	testnet.Resolve(t, map[string][]string{"two.test": {bad, good}, "no-answer-for-6.test": {good, testnet.SilentIPv6}})
	ca := testca.New(t)
	serve := func(host, uri string) string {
		return listen(t, endpoint(t, xio.Config{TLS: ca.ConfigOnly(host)}), echoing, uri)[0]
	}
	for _, c := range []struct {
		name, uri string
		spoil     func(address string)
	}{
		{"refuses", "tcp://two.test:", func(string) {}},
		{"is silent", "tcp://two.test:", func(address string) { silent(t, address) }},
		{"is silent under TLS", "tls://two.test:", func(address string) { silent(t, address) }},
		{"rejects", "tcp://two.test:", func(address string) { rejecting(t, new(atomic.Int32), "tcp://"+address) }},
		{"has a certificate for its number only", "tls://two.test:", func(address string) { serve(bad, "tls://"+address) }},
		{"is never told", "tcp://no-answer-for-6.test:", func(string) {}},
	} {
		t.Run(c.name, func(t *testing.T) {
			want := serve("two.test", c.uri[:6]+good+":0")
			c.spoil(bad + ":" + portOf(want))
			cfg := xio.Config{TLS: ca.Config("client"), HandshakeTimeout: time.Hour}
			client, err := endpoint(t, cfg).NewClient(xio.ClientConfig{}, c.uri+portOf(want))
			must(t, err)
			chosen, err := client.Session(t.Context())
			must(t, err)
			for _, s := range []*xio.Session{dial(t, endpoint(t, cfg), c.uri+portOf(want)), chosen} {
				wantEcho(t, s, []byte("by the good address"))
				if got := s.Snapshot().Remote; got != want {
					t.Errorf("reached %s, want %s", got, want)
				}
			}
		})
	}
	t.Run("a listener on both is asked once", func(t *testing.T) {
		var asked atomic.Int32
		free := balance(t)
		port := portOf(free.uri())
		rejecting(t, &asked, "tcp://"+bad+":"+port, "tcp://"+good+":"+port)
		_, err := endpoint(t, patient).Dial(t.Context(), "tcp://two.test:"+port)
		if _, ok := errors.AsType[*xio.RejectError](err); !ok || asked.Load() != 1 {
			t.Errorf("got %v after %d offers, want the rejection after one", err, asked.Load())
		}
	})
}
