package cephconf

import (
	"cmp"
	"math"
	"strconv"
	"strings"

	"github.com/goxio/goxio/internal/transport/cephrdma"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
)

// This file reads the options that choose between TCP and Ceph's RDMA stack.

// readStack takes the cluster network for the one between OSDs. The public network's options
// are the local ones alone, since those are what reached the monitors.
func (c *Config) readStack(t *cephx.Terms, own, peer entity.Type) error {
	option := "ms_cluster_type"
	if own != entity.TypeOSD || peer != entity.TypeOSD {
		option, c = "ms_public_type", c.WithCentral(nil)
	}
	s, err := c.get(option)
	if err == nil && s.value == "" {
		s, err = c.get("ms_type")
	}
	if err != nil || !strings.Contains(s.value, "rdma") { // Ceph's other stacks are TCP on the wire.
		return err
	}
	t.RDMA, err = c.readRDMA()
	return err
}

// readRDMA gives an option that cannot be read its default.
func (c *Config) readRDMA() (*cephx.RDMA, error) {
	var first error
	number := func(name string, otherwise, least, most int) int {
		n, err := c.number("ms_async_rdma_"+name, otherwise, least, most)
		first = cmp.Or(first, err)
		return n
	}
	device, deviceErr := c.get("ms_async_rdma_device_name")
	managed, modeErr := c.readRDMAMode()
	r := &cephx.RDMA{
		CM:             managed,
		Device:         device.value,
		Port:           uint8(number("port_num", 1, 1, math.MaxUint8)),
		GIDIndex:       uint8(number("gid_idx", 0, 0, math.MaxUint8)),
		ServiceLevel:   uint8(number("sl", 3, 0, 15)),
		TrafficClass:   uint8(number("dscp", 96, 0, math.MaxUint8)),
		BufferSize:     number("buffer_size", 128<<10, cephrdma.MinBufferSize, cephrdma.MaxBufferSize),
		SendBuffers:    number("send_buffers", 1024, 1, math.MaxInt32),
		ReceiveBuffers: number("receive_queue_len", 4096, 1, math.MaxInt32),
	}
	if pool := number("receive_buffers", 0, 0, math.MaxInt32); pool > 0 {
		r.ReceiveBuffers = min(r.ReceiveBuffers, pool)
	}
	if !managed {
		first = cmp.Or(first, c.checkGIDChoice())
	}
	return r, cmp.Or(deviceErr, modeErr, first)
}

// readRDMAMode reports whether rdma_cm is to be used, for which Ceph needs two options.
func (c *Config) readRDMAMode() (bool, error) {
	managed, flagErr := c.flag("ms_async_rdma_cm", false)
	kind, err := c.get("ms_async_rdma_type")
	if err = cmp.Or(flagErr, err, kind.checkWords(strings.Fields(kind.value), "ib", "iwarp")); err != nil {
		return managed, err
	}
	switch iwarp := kind.value == "iwarp"; {
	case iwarp && !managed:
		err = kind.errorf("%s = iwarp needs ms_async_rdma_cm = true", kind.name)
	case managed && !iwarp:
		flag, _ := c.get("ms_async_rdma_cm")
		err = flag.errorf("%s needs ms_async_rdma_type = iwarp, on any kind of adapter", flag.name)
	}
	return managed, err
}

// checkGIDChoice refuses to take the first GID for a file that meant to choose another.
func (c *Config) checkGIDChoice() error {
	if index, err := c.get("ms_async_rdma_gid_idx"); err != nil || index.value != "" {
		return err
	}
	for _, option := range []string{"ms_async_rdma_local_gid", "ms_async_rdma_roce_ver"} {
		if s, err := c.get(option); err != nil {
			return err
		} else if s.value != "" {
			return s.errorf("%s chooses no GID, here as in Ceph's packages: set ms_async_rdma_gid_idx", s.name)
		}
	}
	return nil
}

// number returns otherwise for an option that is not set, or cannot be read.
func (c *Config) number(option string, otherwise, least, most int) (int, error) {
	s, err := c.get(option)
	if err != nil || s.value == "" {
		return otherwise, err
	}
	parse := parseCount
	if strings.HasSuffix(option, "_size") {
		parse = parseSize
	}
	if n, ok := parse(s.value); ok && n >= least && n <= most {
		return n, nil
	}
	return otherwise, s.errorf("%s: %q is not a number from %d to %d", s.name, s.value, least, most)
}

// parseSize reads a number of bytes, whose units are binary whether they are written K, Ki, KB or KiB.
func parseSize(text string) (int, bool) {
	digits := strings.TrimRight(text, "KMGiB")
	shift, known := map[string]int{"": 0, "K": 10, "Ki": 10, "M": 20, "Mi": 20, "G": 30, "Gi": 30}[strings.TrimSuffix(text[len(digits):], "B")]
	n, err := strconv.ParseUint(digits, 10, 32)
	return int(min(n<<shift, math.MaxInt32)), known && err == nil
}
