package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/goxio/goxio/internal/wire"
	"github.com/goxio/goxio/xio"
)

// lastWords returns all that the server says on conn before it hangs up.
func lastWords(conn net.Conn) error {
	_ = conn.SetReadDeadline(time.Now().Add(patience))
	said, err := io.ReadAll(conn)
	return errors.Join(fmt.Errorf("%q", bytes.ToValidUTF8(said, nil)), err)
}

// No timeout here is shorter than the test's patience, so each refusal comes from its limit.
func TestEachLimitRefusesAtOnceAndSaysWhich(t *testing.T) {
	t.Parallel()
	type scene struct {
		client *node
		first  *xio.Session
		uri    string
		raw    func() net.Conn
	}
	dial := func(cfg xio.DialConfig) func(scene) error {
		return func(s scene) error {
			_, err := s.client.DialWith(s.client.t.Context(), cfg, s.uri)
			return err
		}
	}
	for name, c := range map[string]struct {
		server, client xio.Config
		exceed         func(scene) error
		says           string
	}{
		"handshakes": {server: xio.Config{MaxHandshakes: 2}, says: "limit reached: 2 handshakes in progress", exceed: func(s scene) error {
			oldest, _, _ := s.raw(), s.raw(), s.raw()
			return lastWords(oldest)
		}},
		"handshake time": {server: xio.Config{HandshakeTimeout: 3 * time.Second}, says: "did not answer within 3s, in link state SETUP",
			exceed: func(s scene) error { return lastWords(s.raw()) }},
		"connections":       {server: xio.Config{MaxConnections: 1}, says: "limit reached: 1 connections", exceed: dial(xio.DialConfig{OwnLink: true})},
		"sessions per link": {server: xio.Config{MaxSessionsPerLink: 1}, says: "limit reached: 1 sessions on one link", exceed: dial(xio.DialConfig{})},
		"memory":            {server: xio.Config{WindowMemory: 128 << 10}, says: "limit reached: 131072 bytes of window memory", exceed: dial(xio.DialConfig{})},
		"message size": {server: xio.Config{MaxMessageSize: 1000}, says: "message too large: 1001 bytes, and the session's maximum is 1000",
			exceed: func(s scene) error { return s.first.TrySend(payload(1001)) }},
		"control frame size": {says: "a frame of 8020 bytes before link setup", exceed: func(s scene) error {
			conn := s.raw()
			must(conn.Write(wire.Prefix{Type: wire.TypeLinkSetup}.Append([]byte(wire.Magic), make([]byte, 8000), true)[:len(wire.Magic)+wire.PrefixSize]))
			return lastWords(conn)
		}},
		"calls in flight": {client: xio.Config{MaxCalls: 2}, says: "MaxCalls", exceed: func(s scene) (err error) {
			deaf := s.client.dial(newNode(s.client.t, xio.Config{}).serve(xio.Handler{Message: func(r *xio.Request) { r.Retain() }}, loopback))
			for i := 0; i < 3 && err == nil; i++ {
				err = deaf.Start(s.client.t.Context(), payload(1), xio.Op{NoWait: true, OnReply: func(*xio.Reply, error) {}})
			}
			return err
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if c.client.HandshakeTimeout = time.Hour; c.server.HandshakeTimeout == 0 {
				c.server.HandshakeTimeout = time.Hour
			}
			s := scene{client: newNode(t, c.client), uri: newNode(t, c.server).serve(echo, loopback)}
			s.first, s.raw = s.client.dial(s.uri), func() net.Conn {
				conn := must(net.Dial("tcp", strings.TrimPrefix(s.uri, "tcp://")))
				t.Cleanup(func() { conn.Close() })
				return conn
			}
			expect(t, fmt.Sprint(c.exceed(s)), c.says)
			if call(t, s.first, 64); s.first.Snapshot().Reconnects > 0 {
				t.Error("the established session lost its link")
			}
		})
	}
}
