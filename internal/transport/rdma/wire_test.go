package rdma

import (
	"bytes"
	"errors"
	"strings"
	"testing"
	"unicode"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/verbs"
)

func TestFormatsAreStable(t *testing.T) {
	if got := (offer{2, 8188}).encode(); string(got) != "xior\x01\x02\xfc\x1f\x00\x00" {
		t.Errorf("offer: %q", got)
	}
	if got := encodeRefusal(errors.New("no")); string(got) != "xior\x01\x02no" {
		t.Errorf("refusal: %q", got)
	}
}

func FuzzOffer(f *testing.F) {
	f.Add(offer{2, packetSize}.encode())
	f.Add(offer{255, 1<<31 - 1}.encode())
	f.Fuzz(func(t *testing.T, p []byte) {
		o, err := decodeOffer(p)
		if err != nil {
			return
		}
		again, err := decodeOffer(append(o.encode(), 0, 0, 0))
		if err != nil || again != o || o.credits < 1 || o.packetSize <= headerSize || o.packetSize > packetSize {
			t.Fatalf("%+v became %+v: %v", o, again, err)
		}
	})
}

func FuzzRefusal(f *testing.F) {
	f.Add([]byte("xior\x07\x02\x1b\n"))
	f.Add(bytes.Repeat([]byte("long "), 100))
	f.Fuzz(func(t *testing.T, p []byte) {
		if text, _ := decodeRefusal(p); strings.ContainsFunc(text, unicode.IsControl) {
			t.Fatalf("%q would reach the log", text)
		}
		encoded := encodeRefusal(errors.New(string(p)))
		if _, ok := decodeRefusal(encoded); !ok || len(encoded) > verbs.MaxRejectData {
			t.Fatalf("bad refusal %q", encoded)
		}
	})
}

// No run of headers gets a peer more packets accepted than it has receives.
func FuzzHeaders(f *testing.F) {
	f.Add([]byte{1, 1, 0, 0, 0, 2, 0, 0, 3, 0, 0, 0, 2, 0, 0, 0})
	f.Fuzz(func(t *testing.T, p []byte) {
		l := linkCredits{window: baseWindow, outstanding: baseWindow}
		for accepted := 1; ; accepted, p = accepted+1, p[headerSize:] {
			head, err := decodeHeader(p)
			if err != nil || l.receive(head, head.credits%2 == 1) != nil {
				return
			}
			if accepted > baseWindow+controlReceives {
				t.Fatalf("%d packets were accepted", accepted)
			}
		}
	})
}

func TestWithoutRDMATheErrorSaysWhy(t *testing.T) {
	if m, err := verbs.System().Open(func(verbs.Event) {}); err == nil {
		m.Close()
		t.Skip("this host has RDMA")
	}
	tr := New(Config{})
	defer tr.Close()
	addr := transport.Address{Scheme: transport.RDMA, Host: "127.0.0.1", Port: 1}
	_, dialErr := tr.Dial(t.Context(), addr, nil)
	_, listenErr := tr.Listen(t.Context(), addr)
	for _, err := range []error{dialErr, listenErr} {
		if !errors.Is(err, verbs.ErrUnavailable) || !strings.Contains(err.Error(), "; ") {
			t.Errorf("want a cause and a remedy, got %v", err)
		}
		t.Log(err)
	}
}
