package rdma

import (
	"maps"
	"net/netip"
	"slices"
	"testing"
	"testing/fstest"
)

func TestNearSource(t *testing.T) {
	const status, policy = "proc/self/status", "proc/self/numa_maps"
	twoNodes := map[string]string{
		"sys/devices/system/node/online": "0-1\n", "sys/devices/system/node/node0/cpulist": "0-3,8-11\n", "sys/devices/system/node/node1/cpulist": "4-7\n",
		"sys/class/net/plain/device/numa_node": "1\n",
		"sys/class/net/ib0/device/numa_node":   "0\n", "sys/class/net/ib0/device/infiniband/mlx5_0": "",
		"sys/class/net/ib1/device/numa_node": "1\n", "sys/class/net/ib1/device/infiniband/mlx5_1": "",
		status: "Cpus_allowed_list:\t0-11\nMems_allowed_list:\t0-1\n", policy: "00400000 default file=/bin/a:1 N0=3\n",
	}
	networks := []network{{"plain", netip.MustParsePrefix("10.0.0.7/24")}, {"ib0", netip.MustParsePrefix("10.0.0.8/24")},
		{"ib1", netip.MustParsePrefix("10.0.1.9/24")}, {"ib1", netip.MustParsePrefix("10.0.0.9/24")}}
	for name, c := range map[string]struct {
		files map[string]string
		want  string
	}{
		"unbound":        {want: "invalid IP"},
		"cores of one":   {map[string]string{status: "Cpus_allowed_list:\t5-6\nMems_allowed_list:\t0-1\n"}, "10.0.0.9"},
		"cpuset":         {map[string]string{status: "Cpus_allowed_list:\t4\nMems_allowed_list:\t0\n"}, "10.0.0.8"},
		"policy":         {map[string]string{policy: "00400000 bind:1 file=/bin/a N0=3\n"}, "10.0.0.9"},
		"interleaved":    {map[string]string{policy: "00400000 interleave:0-1 anon=1\n"}, "invalid IP"},
		"node not known": {map[string]string{policy: "00400000 prefer:1\n", "sys/class/net/ib1/device/numa_node": "-1\n"}, "invalid IP"},
	} {
		files, root := maps.Clone(twoNodes), fstest.MapFS{}
		maps.Copy(files, c.files)
		for name, text := range files {
			root[name] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := (host{root, func() []network { return networks }}).nearSource(netip.MustParseAddr("10.0.0.1")); got.String() != c.want {
			t.Errorf("%s: %v, want %s", name, got, c.want)
		}
	}
}

func FuzzList(f *testing.F) {
	f.Add("0-3,8")
	f.Add("5-1,0-65535,0-65535")
	f.Fuzz(func(t *testing.T, list string) {
		if members := parseList(list); !slices.IsSorted(members) || len(members) > 1<<16 {
			t.Fatalf("%q has %d members", list, len(members))
		}
	})
}
