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
	if got := (offer{2, 8188, 7, 1, token{9}}).encode(); string(got) != "xior\x01\x02\xfc\x1f\x00\x00\x07\x01\x09"+strings.Repeat("\x00", 15) {
		t.Errorf("offer: %q", got)
	}
	if got, err := decodeOffer([]byte("xior\x01\x02\xfc\x1f\x00\x00")); got != (offer{credits: 2, packetSize: 8188}) {
		t.Errorf("an offer without features: %+v, %v", got, err)
	}
	if got := (announcement{1, 2, 3}).append(nil); string(got) != "\x01\x00\x00\x00\x02\x00\x00\x00\x03\x00\x00\x00\x00\x00\x00\x00" {
		t.Errorf("announcement: %q", got)
	}
	if got := encodeRefusal(classWanted(8)); string(got) != "xior\x01\x18it wants traffic class 8\x01\x08" {
		t.Errorf("refusal with a class: %q", got)
	}
	if got := encodeRefusal(errors.New("no")); string(got) != "xior\x01\x02no" {
		t.Errorf("refusal: %q", got)
	}
}

func FuzzOffer(f *testing.F) {
	f.Add(offer{2, packetSize, featureSides, 1, token{1}}.encode())
	f.Add(offer{credits: 255, packetSize: 1<<31 - 1}.encode())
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
		if cause := decodeRefusal(p); cause != nil && strings.ContainsFunc(cause.Error(), unicode.IsControl) {
			t.Fatalf("%q would reach the log", cause)
		}
		encoded := encodeRefusal(errors.New(string(p)))
		if decodeRefusal(encoded) == nil || len(encoded) > verbs.MaxRejectData {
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
			head, err := decodeHeader(p, true)
			if err != nil || l.receive(head, head.credits%2 == 1) != nil {
				return
			}
			if accepted > baseWindow+controlReceives {
				t.Fatalf("%d packets were accepted", accepted)
			}
		}
	})
}

// No packet gets a receive posted outside the granted memory.
func FuzzAnnouncement(f *testing.F) {
	f.Add(announcement{1, 10, 90}.append([]byte{0, flagAnnouncement, 0, 0}))
	f.Add(announcement{1, 10, 1<<64 - 5}.append([]byte{0, flagAnnouncement, 0, 0}))
	f.Fuzz(func(t *testing.T, p []byte) {
		if head, err := decodeHeader(p, true); err != nil || head.flags&flagAnnouncement == 0 {
			return
		}
		memory, a := make([]byte, 200), decodeAnnouncement(p[headerSize:])
		ls := landings{granted: map[uint32]*landing{1: {memory: verbs.Segment{Bytes: memory[:100]}}}}
		if _, err := ls.expect(a); err == nil {
			copy(ls.unposted[0].Segment.Bytes, bytes.Repeat([]byte{1}, 200))
		}
		if bytes.Contains(memory[100:], []byte{1}) || a.key != 1 && len(ls.unposted) > 0 {
			t.Fatalf("%+v was accepted", a)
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
