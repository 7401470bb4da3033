package cephrdma

import (
	"bytes"
	"net/netip"
	"strings"
	"testing"

	"github.com/goxio/goxio/internal/verbs"
)

// fromCeph is the answer of a ceph-mon 16.2.15.
const fromCeph = "0000:00000014:00204a16:00000013:00000000000000000000ffffc0000202\x00"

func TestRecordOfCeph(t *testing.T) {
	want := record{verbs.End{GID: netip.MustParseAddr("192.0.2.2").As16(), QP: 0x14, PSN: 0x204a16}, 0x13}
	if got, err := parseRecord([]byte(fromCeph)); got != want || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	if got := want.encode(); string(got) != fromCeph || len(got) != recordSize {
		t.Errorf("encoded as %q", got)
	}
}

func TestBadRecordsAreRefused(t *testing.T) {
	for _, change := range [][2]string{
		{"\x00", "\n"}, {":", ";"}, {"0000:0", "000:00"}, {"ffff", "fffg"}, {"00000014", "00000001"},
		{"00000014", "01000014"}, {"00204a16", "01204a16"}, {"00000013", "ffffffff"}, {fromCeph, ""},
	} {
		if got, err := parseRecord([]byte(strings.Replace(fromCeph, change[0], change[1], 1))); err == nil {
			t.Errorf("with %q: got %+v", change[1], got)
		}
	}
}

func FuzzRecord(f *testing.F) {
	f.Add([]byte(fromCeph))
	f.Add([]byte("ceph v2\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		r, err := parseRecord(text)
		if err == nil && (!bytes.EqualFold(r.encode(), text) || len(text) != recordSize || max(r.QP, r.PSN, r.peerQP) > maxNumber) {
			t.Errorf("%q was read as %+v", text, r)
		}
	})
}
