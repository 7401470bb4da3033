package cephconf_test

import (
	"strings"
	"testing"

	"github.com/goxio/goxio/messenger/cephconf"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
)

func termsOf(t *testing.T, own, peer entity.Type, lines string) (cephx.Terms, error) {
	conf, err := cephconf.Parse([]byte("[global]\n"+strings.ReplaceAll(lines, "|", "\n")), "lab.conf", cephx.Name{Type: own, ID: "0"})
	if err != nil {
		t.Fatal(err)
	}
	terms, err := conf.Terms(own, peer)
	terms.Authentication, terms.Encryption, terms.Source = 0, 0, ""
	return terms, err
}

func TestOptionsOfTheWire(t *testing.T) {
	const unsigned, force = "cephx_sign_messages = false|", "ms_osd_compress_mode = force|"
	for lines, want := range map[string]cephx.Terms{
		"":                {},
		"ms_crc_data = 0": {NoDataCRC: true},
		unsigned:          {NoSignatures: true},
		unsigned + "cephx_require_signatures = true":         {},
		unsigned + "cephx_cluster_require_signatures = TRUE": {},
		unsigned + "cephx_service_require_signatures = true": {NoSignatures: true},
		force: {Compression: "snappy", CompressFrom: 1024},
		force + "ms_osd_compression_algorithm = lz4,zstd|ms_osd_compress_min_size = 4K|ms_compress_secure = true": {Compression: "lz4 zstd", CompressFrom: 4000, CompressSecure: true},
	} {
		if got, err := termsOf(t, entity.TypeOSD, entity.TypeOSD, lines); got != want || err != nil {
			t.Errorf("%s: got %+v, %v", lines, got, err)
		}
	}
	if got, err := termsOf(t, entity.TypeOSD, entity.TypeClient, force); got.Compression != "" || err != nil {
		t.Errorf("towards a client: got %+v, %v", got, err)
	}
}

func TestBadOptionsOfTheWireAreNamed(t *testing.T) {
	for _, line := range []string{
		"ms_crc_data = maybe",
		"ms_osd_compression_algorithm = brotli", "ms_osd_compress_min_size = large", "cephx_require_signatures = yes",
	} {
		option, _, _ := strings.Cut(line, " ")
		if _, err := termsOf(t, entity.TypeOSD, entity.TypeOSD, line+"|ms_osd_compress_mode = force"); err == nil || !strings.HasPrefix(err.Error(), "lab.conf:2: "+option) {
			t.Errorf("%s: got %v", line, err)
		}
	}
}
