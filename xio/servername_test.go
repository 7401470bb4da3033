package xio_test

import (
	"context"
	"crypto/x509"
	"errors"
	"testing"

	"github.com/goxio/goxio/internal/testca"
	"github.com/goxio/goxio/internal/testnet"
	"github.com/goxio/goxio/xio"
)

var twoNames = map[string][]string{"server.test": {"127.0.0.1"}, "other.test": {"127.0.0.1"}}

func TestAPortalIsVerifiedUnderTheDialledName(t *testing.T) {
	testnet.Resolve(t, twoNames)
	ca := testca.New(t)
	for _, c := range []struct{ certificate, dialled, portal string }{
		{"server.test", "server.test", "127.0.0.1"},
		{"server.test", "server.test", ""},
		{"server.test", "server.test", "other.test"},
		{"127.0.0.1", "127.0.0.1", "other.test"},
	} {
		l, err := endpoint(t, xio.Config{TLS: ca.ConfigOnly(c.certificate)}).ListenWith(t.Context(), xio.ListenConfig{
			Handler: echoing,
			Accept: func(_ context.Context, o *xio.Offer) error {
				o.Portals[1] = "tls://" + c.portal + ":" + portOf(o.Portals[1])
				return nil
			},
		}, anyTLS, anyTLS)
		must(t, err)
		b := balance(t, l.Addrs()[0])
		s := dial(t, endpoint(t, xio.Config{TLS: ca.Config("client")}), "tls://"+c.dialled+":"+portOf(b.uri()))
		b.stop()
		wantEcho(t, s, []byte("by the portal"))
	}
}

func TestTheNameThatARedirectVerifies(t *testing.T) {
	testnet.Resolve(t, twoNames)
	ca := testca.New(t)
	for _, c := range []struct {
		target, certificate string
		works               bool
	}{
		{"other.test", "other.test", true},
		{"other.test", "server.test", false},
		{"127.0.0.1", "127.0.0.1", true},
		{"127.0.0.1", "server.test", true},
		{"127.0.0.1", "other.test", false},
		{"", "server.test", true},
		{"", "other.test", false},
	} {
		second := listen(t, endpoint(t, xio.Config{TLS: ca.ConfigOnly(c.certificate)}), echoing, anyTLS)[0]
		first, err := endpoint(t, xio.Config{TLS: ca.ConfigOnly("server.test")}).ListenWith(t.Context(), xio.ListenConfig{
			Accept: func(context.Context, *xio.Offer) error {
				return xio.Redirect("tls://" + c.target + ":" + portOf(second))
			},
		}, anyTLS)
		must(t, err)
		_, err = endpoint(t, xio.Config{TLS: ca.Config("client")}).Dial(t.Context(), "tls://server.test:"+portOf(first.Addrs()[0]))
		if _, wrongName := errors.AsType[x509.HostnameError](err); c.works && err != nil || !c.works && !wrongName {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
