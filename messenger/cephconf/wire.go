package cephconf

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
)

// This file reads the options that shape the bytes on a connection.

// flag returns otherwise for an option that is not set, or cannot be read.
func (c *Config) flag(option string, otherwise bool) (bool, error) {
	s, err := c.get(option)
	if err != nil || s.value == "" {
		return otherwise, err
	}
	if n, err := strconv.Atoi(s.value); err == nil {
		return n != 0, nil
	}
	if word := strings.ToLower(s.value); word == "true" || word == "false" {
		return word == "true", nil
	}
	return otherwise, s.errorf("%s: %q is neither true nor false", s.name, s.value)
}

// readChecks lets a demand for signatures outweigh cephx_sign_messages = false.
func (c *Config) readChecks(t *cephx.Terms, own, peer entity.Type) error {
	byRole := "cephx_cluster_require_signatures"
	if own == entity.TypeClient || peer == entity.TypeClient {
		byRole = "cephx_service_require_signatures"
	}
	sign, signErr := c.flag("cephx_sign_messages", true)
	always, alwaysErr := c.flag("cephx_require_signatures", false)
	here, hereErr := c.flag(byRole, false)
	crc, crcErr := c.flag("ms_crc_data", true)
	err := cmp.Or(signErr, alwaysErr, hereErr, crcErr)
	t.NoSignatures, t.NoDataCRC = err == nil && !sign && !always && !here, !crc
	return err
}

// readCompression follows Ceph, which compresses only what goes to an OSD.
func (c *Config) readCompression(t *cephx.Terms, peer entity.Type) error {
	mode, err := c.Choices("ms_osd_compress_mode", "none", "force")
	if err != nil || len(mode) == 0 || mode[0] == "none" || peer != entity.TypeOSD {
		return err
	}
	methods, methodsErr := c.Choices("ms_osd_compression_algorithm", "snappy", "zlib", "zstd", "lz4", "none")
	secure, secureErr := c.flag("ms_compress_secure", false)
	size, sizeErr := c.get("ms_osd_compress_min_size")
	if err := cmp.Or(methodsErr, secureErr, sizeErr); err != nil {
		return err
	}
	from, ok := parseCount(cmp.Or(size.value, "1024"))
	if !ok {
		return size.errorf("%s: %q is not a number of bytes", size.name, size.value)
	}
	t.Compression, t.CompressFrom, t.CompressSecure = cmp.Or(strings.Join(methods, " "), "snappy"), from, secure
	return nil
}

// parseCount reads a number that may end in a decimal unit.
func parseCount(text string) (int, bool) {
	unit := uint64(1)
	for suffix, size := range map[string]uint64{"K": 1e3, "M": 1e6, "G": 1e9} {
		if digits, ok := strings.CutSuffix(text, suffix); ok {
			text, unit = digits, size
			break
		}
	}
	n, err := strconv.ParseUint(text, 10, 32)
	return int(min(n*unit, 1<<31-1)), err == nil
}
