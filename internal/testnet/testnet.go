// Package testnet gives tests host names of their own, which no name server hears of.
package testnet

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

// SilentIPv6 among a name's addresses leaves the question for its IPv6 addresses unanswered.
const SilentIPv6 = "silent"

var (
	current atomic.Pointer[map[string][]string]
	install = sync.OnceFunc(func() {
		net.DefaultResolver.PreferGo = true
		net.DefaultResolver.Dial = func(context.Context, string, string) (net.Conn, error) {
			near, far := net.Pipe()
			go serve(far)
			return near, nil
		}
	})
)

// Resolve has the process look names up in a table of IPv4 addresses, for the length of a
// test that is not parallel. A question about any other name is never answered.
func Resolve(t testing.TB, table map[string][]string) {
	install()
	current.Store(&table)
	t.Cleanup(func() { current.Store(nil) })
}

// NeedLoopbackRange skips the test where 127.0.0.1 is the only IPv4 loopback address.
func NeedLoopbackRange(t testing.TB) {
	ln, err := net.Listen("tcp", "127.0.0.2:0")
	if err != nil {
		t.Skip("this host has one loopback address")
	}
	ln.Close()
}

func serve(conn net.Conn) {
	defer conn.Close()
	for {
		var size uint16
		if binary.Read(conn, binary.BigEndian, &size) != nil {
			return
		}
		packet := make([]byte, size)
		var m dnsmessage.Message
		if _, err := io.ReadFull(conn, packet); err != nil || m.Unpack(packet) != nil {
			return
		}
		if answer(&m) {
			packet, _ = m.Pack()
			_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(packet))), packet...))
		}
	}
}

// answer turns a question into its answer, and reports whether to send it.
func answer(m *dnsmessage.Message) bool {
	question, table := m.Questions[0], current.Load()
	m.Response, m.Authoritative = true, true
	if table == nil {
		m.RCode = dnsmessage.RCodeNameError
		return true
	}
	ips, known := (*table)[strings.ToLower(strings.TrimSuffix(question.Name.String(), "."))]
	if question.Type != dnsmessage.TypeA {
		return known && !slices.Contains(ips, SilentIPv6)
	}
	for _, text := range ips {
		if ip, err := netip.ParseAddr(text); err == nil {
			m.Answers = append(m.Answers, dnsmessage.Resource{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
				Body:   &dnsmessage.AResource{A: ip.As4()},
			})
		}
	}
	return known
}
