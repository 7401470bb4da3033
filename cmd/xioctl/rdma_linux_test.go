package main

import (
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"testing"
	"testing/fstest"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/rdma"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/internal/verbs/verbstest"
	"github.com/goxio/goxio/xio"
)

func TestStatusAndPingNameARefusedRDMAUpgrade(t *testing.T) {
	t.Parallel()
	fabric := verbstest.New(t, verbstest.Config{Profile: verbstest.MLX5})
	onModel := func(pinned int64) *node {
		n := newNode(t, xio.Config{})
		inside := core.Unseal(n.Endpoint)
		inside.Host.Transports()[transport.RDMA] = rdma.New(rdma.Config{Log: inside.Log, Provider: fabric, MaxPinned: pinned})
		return n
	}
	server := onModel(512 << 10)
	uri := server.serve(echo, loopback, fmt.Sprintf("rdma://%v:7000", verbstest.Addr(0)))
	client := onModel(0)
	for range 100 { // until the server can pin no more
		s := must(client.DialWith(t.Context(), xio.DialConfig{OwnLink: true}, uri))
		if call(t, s, 64); s.Snapshot().Paths[0].Failures > 0 {
			break
		}
	}
	awaitStatus(t, client.socket, `! session \w+ stays on tcp://\S+, as it cannot use rdma://\S+ .*cannot pin memory`, `in use +a better path failed`)
	if !verbs.Built { // with the binding, the cause depends on the machine
		expect(t, ping(t, uri), `upgrade +failed: rdma://.* RDMA is unavailable: this binary was built without RDMA`, `path +tcp://.*a better path failed`, `status 0`)
	}
}

func TestDoctorGivesEachFaultItsRemedy(t *testing.T) {
	const port = "sys/class/infiniband/mlx5_0/ports/1/"
	healthy := map[string]string{
		"usr/lib64/libibverbs.so.1": "x", "usr/lib64/librdmacm.so.1": "x", "usr/lib64/libibverbs/libmlx5-rdmav34.so": "x",
		"dev/infiniband/rdma_cm": "x", "dev/infiniband/uverbs0": "x", "proc/meminfo": "HugePages_Free:      64\n",
		port + "state": "4: ACTIVE\n", port + "link_layer": "Ethernet\n", port + "rate": "100 Gb/sec\n", port + "gid_attrs/ndevs/0": "eth2\n",
	}
	for _, c := range []struct {
		files   map[string]string // "" removes one
		memlock int64
		denied  error
		want    string
	}{
		{want: `(?s)ok +mlx5_0/1 +ACTIVE, Ethernet, 100 Gb/sec, 192.0.2.1 on eth2.*64 reserved.*<nil>$`},
		{files: map[string]string{"usr/lib64/librdmacm.so.1": ""}, want: `FAIL +library +librdmacm.so.1 .*\n +remedy: .*librdmacm1`},
		{files: map[string]string{"dev/infiniband/rdma_cm": ""}, want: `FAIL .*rdma_cm is missing\n +remedy: modprobe rdma_ucm`},
		{files: map[string]string{port + "state": "1: DOWN"}, want: `(?s)DOWN.*remedy: .*ip link set eth2 up.*not usable`},
		{files: map[string]string{port + "state": "2: INIT", port + "link_layer": "InfiniBand"}, want: `remedy: start a subnet manager`},
		{files: map[string]string{port + "gid_attrs/ndevs/0": "eth3"}, want: `no IP address\n +remedy: ip address add .* eth3`},
		{files: map[string]string{port + "state": "", port + "link_layer": "", port + "rate": "", port + "gid_attrs/ndevs/0": ""}, want: `no RDMA device\n +remedy: .*rdma link add`},
		{files: map[string]string{"proc/meminfo": ""}, want: `(?s)warn +huge pages.*nr_hugepages.*<nil>$`},
		{memlock: 64 << 10, want: `FAIL +memlock +64KiB .*\n +remedy: .*ulimit -l`},
		{memlock: 8 << 20, want: `(?s)warn +memlock +8MiB.*<nil>$`},
		{denied: fs.ErrPermission, want: `FAIL .*permission denied\n +remedy: .*udev`},
	} {
		files, root := maps.Clone(healthy), fstest.MapFS{}
		maps.Copy(files, c.files)
		for name, text := range files {
			if text != "" {
				root[name] = &fstest.MapFile{Data: []byte(text)}
			}
		}
		var out lockedBuffer
		err := machine{
			root: root, usable: func(string) error { return c.denied },
			memlock:   func() (int64, bool) { return c.memlock, c.memlock > 0 },
			addresses: func(netdev string) []string { return map[string][]string{"eth2": {"192.0.2.1"}}[netdev] },
		}.examine(console{out: &out})
		expect(t, out.String()+fmt.Sprint(err), c.want)
	}
}

func TestDoctorSaysWhatEachAdapterGets(t *testing.T) {
	const device = "sys/class/infiniband/hca/"
	root := fstest.MapFS{
		device + "device/numa_node":                              {Data: []byte("1\n")},
		"sys/kernel/config/rdma_cm/hca/ports/1/default_roce_tos": {Data: []byte("106\n")},
	}
	for _, c := range []struct {
		profile verbstest.Profile
		own     netip.Addr
		want    string
	}{
		{verbstest.MLX5, verbstest.Addr(0), `^windows: yes; shared receives: yes; zero-copy: messages, remote reads and writes; traffic class: set by \?tos=, or else 106; NUMA node: 1$`},
		{verbstest.BNXT, verbstest.Addr(0), `^windows: no; shared receives: no; zero-copy: messages, remote reads and writes;`},
		{verbstest.CXGB4, verbstest.Addr(0), `zero-copy: messages, write-only remote memory;`},
		{verbstest.MLX5, verbstest.Addr(9), `^cannot be tried: no RDMA device has`},
	} {
		fabric := verbstest.New(t, verbstest.Config{Profile: c.profile})
		m := machine{root: root, built: true, survey: func(own netip.Addr) (rdma.Abilities, error) { return rdma.Survey(t.Context(), fabric, own) }}
		expect(t, m.abilities(device, device+"ports/1", c.own).state, c.want)
	}
}
