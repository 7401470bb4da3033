package cephwire

import (
	"bytes"
	"context"
	"net"
	"testing"
	"time"

	"github.com/goxio/goxio/internal/engine"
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
			n.deliver = func(_ *conn, in *engine.Incoming) {
				n.locked(func() { reply = bytes.Clone(messageOf(in).front) })
			}
			s := n.dial(must(conf.Monitors())[0])
			const typePing = 2
			ping := message{Header: wire.Header{Type: typePing, Priority: 127, Layout: wire.Layout{Version: 1}}, middle: []byte("padding")}
			if err := joinErrors(s.Ping(ctx), send(ctx, s, ping)); err != nil {
				t.Fatal(err)
			}
			n.waitFor("reply", func() bool { return bytes.Contains(reply, []byte(lab.FSID)) })
			s.x.Lock()
			defer s.x.Unlock()
			if l := s.Session.(*session).link; (format{l.rev1, l.secure}) != f {
				t.Errorf("the link has rev1=%t, secure=%t", l.rev1, l.secure)
			}
		})
	}
}
