package cephconf_test

import (
	"strings"
	"testing"

	"github.com/goxio/goxio/messenger/cephconf"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
)

func TestEachNetworkHasItsStack(t *testing.T) {
	for _, c := range []struct {
		local           string
		central         map[string]string
		public, cluster bool
	}{
		{"", nil, false, false},
		{"ms_type = async+rdma", nil, true, true},
		{"ms_public_type = async+rdma", nil, true, false},
		{"ms_cluster_type = async+rdma", nil, false, true},
		{"ms_type = async+rdma\nms_public_type = async+posix", nil, false, true},
		{"", map[string]string{"ms_type": "async+rdma"}, false, true},
		{"ms_async_rdma_sl = 99", nil, false, false},
	} {
		conf, err := cephconf.Parse([]byte("[global]\n"+c.local), "lab.conf", cephx.Name{Type: entity.TypeOSD, ID: "0"})
		if err != nil {
			t.Fatal(err)
		}
		for pair, want := range map[[2]entity.Type]bool{
			{entity.TypeOSD, entity.TypeOSD}: c.cluster, {entity.TypeOSD, entity.TypeClient}: c.public,
			{entity.TypeClient, entity.TypeOSD}: c.public, {entity.TypeOSD, entity.TypeMon}: c.public,
		} {
			if terms, err := conf.WithCentral(c.central).Terms(pair[0], pair[1]); err != nil || (terms.RDMA != nil) != want {
				t.Errorf("%q and %v, between %v: got %+v, %v", c.local, c.central, pair, terms.RDMA, err)
			}
		}
	}
}

func rdmaOf(t *testing.T, lines string) (*cephx.RDMA, error) {
	lines = "ms_async_rdma_" + strings.ReplaceAll(lines, "|", "|ms_async_rdma_")
	terms, err := termsOf(t, entity.TypeClient, entity.TypeMon, lines+"|ms_type = async+rdma")
	return terms.RDMA, err
}

func TestOptionsOfRDMA(t *testing.T) {
	for lines, want := range map[string]cephx.RDMA{
		"type = ib": {Port: 1, ServiceLevel: 3, TrafficClass: 96, BufferSize: 131072, SendBuffers: 1024, ReceiveBuffers: 4096},
		"device_name = mlx5_1|port_num = 2|gid_idx = 3|roce_ver = 2|sl = 0|dscp = 104|buffer_size = 64K|send_buffers = 1K|receive_queue_len = 128": {
			Device: "mlx5_1", Port: 2, GIDIndex: 3, TrafficClass: 104, BufferSize: 65536, SendBuffers: 1000, ReceiveBuffers: 128,
		},
		"cm = true|type = iwarp|buffer_size = 1Mi|receive_buffers = 8": {
			CM: true, Port: 1, ServiceLevel: 3, TrafficClass: 96, BufferSize: 1 << 20, SendBuffers: 1024, ReceiveBuffers: 8,
		},
	} {
		if got, err := rdmaOf(t, lines); err != nil || *got != want {
			t.Errorf("%s: got %+v, %v", lines, got, err)
		}
	}
}

func TestBadOptionsOfRDMAAreNamed(t *testing.T) {
	for _, line := range []string{
		"cm = true", "cm = perhaps", "type = iwarp", "type = roce", "port_num = 0", "gid_idx = 256", "gid_idx = -1", "sl = 16", "dscp = high",
		"buffer_size = 100", "buffer_size = 1G", "buffer_size = 4iK", "send_buffers = 0", "receive_queue_len = 0", "receive_buffers = many",
		"local_gid = fe80::1", "roce_ver = 2",
	} {
		option, _, _ := strings.Cut(line, " ")
		if _, err := rdmaOf(t, line); err == nil || !strings.HasPrefix(err.Error(), "lab.conf:2: ms_async_rdma_"+option) {
			t.Errorf("%s: got %v", line, err)
		}
	}
}
