package entity_test

import (
	"encoding/hex"
	"slices"
	"strings"
	"testing"

	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
)

// In ascending order.
var addresses = []string{
	"v1:10.0.0.9:6789",
	"v2::6800",
	"v2:mon-a.example:3300",
	"v2:10.0.0.2:3300",
	"v2:10.0.0.1:6800",
	"v2:[fd00::1]:3300",
	"v2:10.0.0.1:1/256",
	"v2:10.0.0.1:1/1",
	"any:10.0.0.1:0/4000000000",
	"rdma://10.0.0.1:1?from=10.0.0.2",
	"shm:///run/osd.sock",
	"tcp://:7000",
	"tls://osd1:7000",
}

func TestAddressesPrintAsParsedAndSortAsInCeph(t *testing.T) {
	var previous entity.Addr
	for _, s := range addresses {
		a := entity.MustParseAddr(s)
		if a.String() != s || !strings.HasPrefix(s, a.Scheme()+":") {
			t.Errorf("%s prints as %s, scheme %s", s, a, a.Scheme())
		}
		if previous.Compare(a) >= 0 || a.Compare(previous) <= 0 {
			t.Errorf("%s does not sort before %s", previous, a)
		}
		previous = a
	}
	list := "[" + strings.Join(addresses, ",") + "]"
	if v, err := entity.ParseAddrVec(list); err != nil || v.String() != list {
		t.Errorf("got %v, %v", v, err)
	}
}

func TestBadAddressesNameTheCause(t *testing.T) {
	for s, want := range map[string]string{
		"10.0.0.1:6800":          "want v2:HOST:PORT",
		"v2://10.0.0.1:6800":     "no slashes",
		"v2:10.0.0.1":            "want HOST:PORT",
		"v2:10.0.0.256:1":        "neither an IP address nor a host name",
		"v2:10.0.0.1:65536":      `port "65536"`,
		"v2:10.0.0.1:1/x":        `nonce "x"`,
		"v2:[fe80::1%eth0]:1":    "zone",
		"shm://":                 "path is missing",
		"tcp://a:1?from=1.1.1.1": "only option",
	} {
		if _, err := entity.ParseAddr(s); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", s, err)
		}
	}
}

func TestEncodingLeavesOutXioAddresses(t *testing.T) {
	v, _ := entity.ParseAddrVec("rdma://10.0.0.1:6801, v2:10.0.0.1:6800/7")
	want := "0201000000" + "0101011c000000" + "0200000007000000" + "1000000002001a900a0000010000000000000000"
	if got := hex.EncodeToString(denc.Encode(v.Encode)); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestLegacyAddress(t *testing.T) {
	raw, _ := hex.DecodeString("000000000500000000021a850a000001" + strings.Repeat("00", 120))
	d := denc.NewDecoder(raw)
	if got := entity.DecodeAddrVec(d).String(); got != "v1:10.0.0.1:6789/5" || d.Err() != nil || d.Remaining() != 0 {
		t.Errorf("got %s, %v", got, d.Err())
	}
}

func TestNames(t *testing.T) {
	for s, want := range map[string]entity.Name{"osd.3": entity.OSD(3), "client.?": entity.Client(entity.Unnumbered)} {
		got, err := entity.ParseName(s)
		if err != nil || got != want || got.String() != s || entity.DecodeName(denc.NewDecoder(denc.Encode(got.Encode))) != want {
			t.Errorf("%s: got %v, %v", s, got, err)
		}
	}
	for _, s := range []string{"osd", "disk.1", "client.admin", "osd.-2"} {
		if _, err := entity.ParseName(s); err == nil {
			t.Errorf("%s was accepted", s)
		}
	}
}

func FuzzParseAddr(f *testing.F) {
	for _, s := range addresses {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		_, _ = entity.ParseAddrVec(s)
		if a, err := entity.ParseAddr(s); err == nil {
			if again, err := entity.ParseAddr(a.String()); err != nil || again != a {
				t.Fatalf("%v became %v, %v", a, again, err)
			}
		}
	})
}

func FuzzDecodeAddrVec(f *testing.F) {
	v, _ := entity.ParseAddrVec("v2:[fd00::1]:3300/9,v1:10.0.0.1:6789")
	f.Add(denc.Encode(v.Encode))
	f.Fuzz(func(t *testing.T, raw []byte) {
		v := entity.DecodeAddrVec(denc.NewDecoder(raw))
		if again := entity.DecodeAddrVec(denc.NewDecoder(denc.Encode(v.Encode))); !slices.Equal(v, again) {
			t.Fatalf("%v became %v", v, again)
		}
	})
}
