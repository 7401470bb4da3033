package msgr2

import (
	"bytes"
	"context"
	"net"
	"testing"
	"time"

	"github.com/goxio/goxio/messenger/cephconf"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/internal/wire"
	"github.com/goxio/goxio/test/cephlab"
)

func hasIPv6() bool {
	l, err := net.Listen("tcp", "[::1]:0")
	if err == nil {
		l.Close()
	}
	return err == nil
}

// A messenger always offers revision 1, so revision 0 meets Ceph only here.
func TestEveryFormatWithARealMonitor(t *testing.T) {
	t.Logf("over IPv6: %t", hasIPv6())
	lab := cephlab.Start(t, cephlab.Options{NoOSD: true, IPv6: hasIPv6()})
	conf := must(cephconf.Load(lab.Conf, osdKeyName))
	keys := must(cephx.NewStore(osdKeyName, must(conf.Key())))
	for _, f := range formats {
		t.Run(f.String(), func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			n := newNode(t, wire.Policy{Lossy: true, Secure: f.secure, Features: entity.FeaturesCeph}, Config{Auth: keys, Revision0: !f.rev1})
			n.dials = entity.TypeMon
			var reply []byte
			n.deliver = func(_ wire.Session, _ wire.Header, in wire.Inbound) {
				n.locked(func() { reply = bytes.Clone(payloadOf(in).Front) })
			}
			s := n.dial(must(conf.Monitors())[0])
			const typePing = 2
			ping := wire.Message{Header: wire.Header{Type: typePing, Version: 1, Priority: 127}, Payload: wire.Payload{Middle: []byte("padding")}}
			if err := chain(s.Ping(ctx), send(ctx, s, ping)); err != nil {
				t.Fatal(err)
			}
			n.waitFor("reply", func() bool { return bytes.Contains(reply, []byte(lab.FSID)) })
			s.(*session).mu.Lock()
			defer s.(*session).mu.Unlock()
			if l := s.(*session).link; (format{l.rev1, l.secure}) != f {
				t.Errorf("the link has rev1=%t, secure=%t", l.rev1, l.secure)
			}
		})
	}
}
