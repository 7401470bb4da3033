package rdma

import (
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
)

// A host is what the choice of a near adapter looks at.
type host struct {
	root     fs.FS
	networks func() []network
}

// A network is an address of an interface, with its subnet.
type network struct {
	netdev string
	prefix netip.Prefix
}

func thisHost() host {
	return host{os.DirFS("/"), func() (all []network) {
		links, _ := net.Interfaces() // without them there is no preference
		for _, link := range links {
			addrs, _ := link.Addrs()
			for _, addr := range addrs {
				if prefix, err := netip.ParsePrefix(addr.String()); err == nil && link.Flags&net.FlagRunning != 0 {
					all = append(all, network{link.Name, prefix})
				}
			}
		}
		return all
	}}
}

// nearSource returns the address of an adapter that shares a subnet with to, and a NUMA node
// with this process's memory. There is none unless that memory is kept to some of the nodes.
func (h host) nearSource(to netip.Addr) (from netip.Addr) {
	online := parseList(h.read("sys/devices/system/node/online"))
	if len(online) < 2 {
		return from
	}
	nodes := h.memoryNodes(online)
	if len(nodes) == len(online) {
		return from
	}
	for _, n := range h.networks() {
		device := "sys/class/net/" + n.netdev + "/device/"
		_, notRDMA := fs.Stat(h.root, device+"infiniband")
		node, unknown := strconv.Atoi(h.read(device + "numa_node"))
		if notRDMA == nil && unknown == nil && slices.Contains(nodes, node) && n.prefix.Contains(to) {
			return n.prefix.Addr()
		}
	}
	return from
}

// memoryNodes returns where new pages go: to the nodes of the memory policy, or else to
// those of the cores that may touch them first.
func (h host) memoryNodes(online []int) []int {
	mapping, _, _ := strings.Cut(h.read("proc/self/numa_maps"), "\n")
	if _, policy, bound := strings.Cut(mapping, ":"); bound && !strings.Contains(mapping, " default") {
		list, _, _ := strings.Cut(policy, " ")
		return parseList(list)
	}
	status := h.read("proc/self/status")
	allowed := func(key string) []int {
		_, rest, _ := strings.Cut(status, key+"_allowed_list:\t")
		list, _, _ := strings.Cut(rest, "\n")
		return parseList(list)
	}
	cores, mems := allowed("Cpus"), allowed("Mems")
	local := slices.DeleteFunc(slices.Clone(online), func(node int) bool {
		own := parseList(h.read("sys/devices/system/node/node" + strconv.Itoa(node) + "/cpulist"))
		return !slices.Contains(mems, node) || !slices.ContainsFunc(own, func(core int) bool { return slices.Contains(cores, core) })
	})
	if len(local) == 0 {
		return mems
	}
	return local
}

// read returns the start of a file: reading all of numa_maps would walk every page table.
func (h host) read(name string) string {
	f, err := h.root.Open(name)
	if err != nil {
		return ""
	}
	defer f.Close()
	text, _ := io.ReadAll(io.LimitReader(f, 4096))
	return strings.TrimSpace(string(text))
}

// parseList reads the kernel's form of a set, such as "0-3,8". It returns nil for any other.
func parseList(list string) (members []int) {
	for span := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.ParseUint(from, 10, 16)
		last, errLast := strconv.ParseUint(to, 10, 16)
		if errFirst != nil || errLast != nil || len(members) > 0 && int(first) <= members[len(members)-1] {
			return nil
		}
		for n := first; n <= last; n++ {
			members = append(members, int(n))
		}
	}
	return members
}
