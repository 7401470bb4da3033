package transport

import (
	"errors"
	"net/netip"
	"strings"
	"testing"
)

var goodAddresses = map[string]Address{
	"tcp://osd1:7000":                   {Scheme: TCP, Host: "osd1", Port: 7000},
	"TCP://:0":                          {Scheme: TCP},
	"tls://[fe80::1%eth0]:65535":        {Scheme: TLS, Host: "fe80::1%eth0", Port: 65535},
	"shm:///run/osd.sock":               {Scheme: SHM, Path: "/run/osd.sock"},
	"rdma://a:1?tos=0":                  {Scheme: RDMA, Host: "a", Port: 1, Class: TrafficClass{Set: true}},
	"rdma://a:1?from=::1&tos=106":       {Scheme: RDMA, Host: "a", Port: 1, From: netip.IPv6Loopback(), Class: TrafficClass{106, true}},
	"rdma://192.0.2.1:1?from=192.0.2.2": {Scheme: RDMA, Host: "192.0.2.1", Port: 1, From: netip.MustParseAddr("192.0.2.2")},
}

var badAddresses = map[string]string{
	"":                        "SCHEME://",
	"udp://a:1":               "unknown scheme",
	"shm://":                  "path of a socket",
	"shm:///a\x00":            "control character",
	"tcp://a":                 "HOST:PORT",
	"tcp://::1:1":             "brackets",
	"tcp://me@a:1":            "not a host name",
	"tcp://a:65536":           "0 to 65535",
	"tcp://a:1?from=::1":      "unknown option",
	"rdma://a:1?tos=256":      "from 0 to 255",
	"rdma://a:1?tos=1&tos=2":  "given twice",
	"tcp://a:1?tos=1":         "unknown option",
	"rdma://a:1?from=nowhere": "not an IP address",
}

func TestParseAddress(t *testing.T) {
	for uri, want := range goodAddresses {
		if got, err := ParseAddress(uri); got != want || err != nil {
			t.Errorf("%q gave %#v, %v", uri, got, err)
		}
	}
	for uri, want := range badAddresses {
		if _, err := ParseAddress(uri); !errors.Is(err, ErrBadAddress) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want an error that says %q", uri, err, want)
		}
	}
}

func TestWildcard(t *testing.T) {
	for uri, want := range map[string]bool{
		"tcp://:1": true, "tcp://0.0.0.0:1": true, "rdma://[::]:1": true, "tcp://[::ffff:0.0.0.0]:1": true,
		"tcp://[::%lo]:1": true, "tcp://[::1]:1": false, "tcp://a:1": false, "shm://a": false,
	} {
		if a, err := ParseAddress(uri); err != nil || a.Wildcard() != want {
			t.Errorf("%q: wildcard %v, %v", uri, a.Wildcard(), err)
		}
	}
}

func FuzzParseAddress(f *testing.F) {
	for uri := range goodAddresses {
		f.Add(uri)
	}
	for uri := range badAddresses {
		f.Add(uri)
	}
	f.Fuzz(func(t *testing.T, uri string) {
		a, err := ParseAddress(uri)
		if err != nil {
			if !errors.Is(err, ErrBadAddress) || a != (Address{}) {
				t.Errorf("got %#v, %v", a, err)
			}
			return
		}
		if again, err := ParseAddress(a.String()); again != a {
			t.Errorf("%#v came back as %#v, %v", a, again, err)
		}
	})
}
