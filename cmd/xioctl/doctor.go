package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/internal/inspect"
	"github.com/goxio/goxio/internal/transport/rdma"
	"github.com/goxio/goxio/internal/verbs"
)

// ampleMemlock lets a busy endpoint keep its pool registered; leastMemlock, open a device at all.
const (
	ampleMemlock = 1 << 30
	leastMemlock = 512 << 10
)

type doctorCommand struct{}

type verdict string

const (
	fine    verdict = "ok"
	warning verdict = "warn"
	broken  verdict = "FAIL"
)

type finding struct {
	verdict                verdict
	subject, state, remedy string
}

// A machine is all that the doctor looks at. It only reads.
type machine struct {
	root      fs.FS
	built     bool
	open      func() error // the connection manager
	survey    func(own netip.Addr) (rdma.Abilities, error)
	usable    func(device string) error
	addresses func(netdev string) []string
	memlock   func() (limit int64, binding bool)
}

func thisMachine() machine {
	return machine{
		root: os.DirFS("/"), built: verbs.Built, addresses: interfaceAddresses, memlock: verbs.System().Memlock,
		survey: func(own netip.Addr) (rdma.Abilities, error) {
			return rdma.Survey(context.Background(), verbs.System(), own)
		},
		usable: func(device string) error { return unix.Access("/"+device, unix.R_OK|unix.W_OK) },
		open: func() error {
			manager, err := verbs.System().Open(func(verbs.Event) {})
			if err != nil {
				return err
			}
			return manager.Close()
		},
	}
}

func interfaceAddresses(netdev string) (all []string) {
	if link, err := net.InterfaceByName(netdev); err == nil {
		addrs, _ := link.Addrs() // none is the finding
		for _, addr := range addrs {
			if ip, ok := addr.(*net.IPNet); ok && !ip.IP.IsLinkLocalUnicast() {
				all = append(all, ip.IP.String())
			}
		}
	}
	return all
}

func (doctorCommand) Run(con console) error { return thisMachine().examine(con) }

func (m machine) examine(con console) (err error) {
	findings := slices.Concat(m.libraries(), m.devices(), []finding{m.pinning(), m.hugePages()})
	if !slices.ContainsFunc(findings, func(f finding) bool { return f.verdict == broken }) && m.built {
		findings = append(findings, finding{fine, "rdma-core", "opens the connection manager", ""})
		if err := m.open(); err != nil {
			findings[len(findings)-1] = finding{broken, "rdma-core", err.Error(), ""}
		}
	}
	for _, f := range findings {
		if say(con.out, "%-4s  %-12s %s", f.verdict, f.subject, f.state); f.remedy != "" {
			say(con.out, "%19sremedy: %s", "", f.remedy)
		}
		if f.verdict == broken {
			err = errors.New("RDMA is not usable here; tcp://, tls:// and shm:// do not need it")
		}
	}
	return err
}

func (m machine) read(name ...string) string {
	text, _ := fs.ReadFile(m.root, path.Join(name...)) // a missing file says nothing
	return strings.TrimSpace(string(text))
}

func (m machine) glob(pattern ...string) []string {
	names, _ := fs.Glob(m.root, path.Join(pattern...)) // fails only for a device with a bracket in its name
	return names
}

func (m machine) libraries() []finding {
	findings := []finding{{fine, "build", "this binary has the RDMA binding", ""}}
	if !m.built {
		findings[0] = finding{warning, "build", "this binary was built without RDMA, so it cannot ping rdma:// or try the libraries",
			"install libibverbs-dev and librdmacm-dev, then build with CGO_ENABLED=1 and -tags rdma"}
	}
	// The loader's verdict counts for more than a search of the usual places.
	loads := m.built && m.open() == nil
	for _, library := range []struct{ file, pkg string }{
		{"libibverbs.so.1", "libibverbs1"}, {"librdmacm.so.1", "librdmacm1"}, {"libibverbs/lib*-rdmav*.so", "ibverbs-providers"},
	} {
		var found []string
		for _, dir := range []string{"usr/lib*", "usr/lib/*-linux-*", "usr/local/lib*"} {
			found = append(found, m.glob(dir, library.file)...)
		}
		switch {
		case len(found) > 1 && strings.Contains(library.file, "*"):
			findings = append(findings, finding{fine, "library", fmt.Sprintf("%d providers in /%s", len(found), path.Dir(found[0])), ""})
		case len(found) > 0:
			findings = append(findings, finding{fine, "library", "/" + found[0], ""})
		case !loads:
			findings = append(findings, finding{broken, "library", library.file + " was not found", "install rdma-core (on Debian: " + library.pkg + ")"})
		}
	}
	return findings
}

func (m machine) devices() (findings []finding) {
	devices := m.glob("sys/class/infiniband/*")
	if len(devices) == 0 {
		return []finding{{broken, "devices", "the kernel has no RDMA device",
			"load the adapter's driver, or make a Soft-RoCE device: rdma link add rxe0 type rxe netdev INTERFACE"}}
	}
	for _, node := range []struct{ pattern, module string }{{"dev/infiniband/rdma_cm", "rdma_ucm"}, {"dev/infiniband/uverbs*", "ib_uverbs"}} {
		nodes := m.glob(node.pattern)
		if len(nodes) == 0 {
			findings = append(findings, finding{broken, "device file", "/" + node.pattern + " is missing", "modprobe " + node.module + "; give a container /dev/infiniband"})
		} else if !slices.ContainsFunc(nodes, func(name string) bool { return m.usable(name) == nil }) {
			findings = append(findings, finding{broken, "device file", fmt.Sprintf("/%s: %v", nodes[0], m.usable(nodes[0])), "let this user read and write it, as rdma-core's udev rules do"})
		}
	}
	var ports []finding
	usable := false
	for _, device := range devices {
		for _, port := range m.glob(device, "ports/*") {
			f, own := m.port(device, port)
			if ports = append(ports, f); f.verdict == fine {
				ports, usable = append(ports, m.abilities(device, port, own)), true
			}
		}
	}
	if !usable {
		ports = append(ports, finding{broken, "ports", "none is both active and addressed", ""})
	}
	return append(findings, ports...)
}

// port also returns one of its addresses.
func (m machine) port(device, port string) (f finding, own netip.Addr) {
	f = finding{verdict: warning, subject: path.Base(device) + "/" + path.Base(port)}
	_, state, _ := strings.Cut(m.read(port, "state"), ": ")
	layer := m.read(port, "link_layer")
	netdevs := []string{m.read(port, "gid_attrs/ndevs/0"), m.read(device, "parent")}
	for _, name := range m.glob(port, "gid_attrs/ndevs/*") { // VLANs and bonds
		netdevs = append(netdevs, m.read(name))
	}
	if netdevs[0] == "" {
		for _, name := range m.glob(device, "device/net/*") {
			netdevs = append(netdevs, path.Base(name))
		}
	}
	slices.Sort(netdevs)
	netdevs = slices.DeleteFunc(slices.Compact(netdevs), func(name string) bool { return name == "" })
	var addresses []string
	for _, netdev := range netdevs {
		for _, address := range m.addresses(netdev) {
			if addresses = append(addresses, address+" on "+netdev); !own.IsValid() {
				own, _ = netip.ParseAddr(address)
			}
		}
	}
	f.state = fmt.Sprintf("%s, %s, %s", state, layer, m.read(port, "rate"))
	switch netdev := append(netdevs, "INTERFACE")[0]; {
	case state == "INIT" && layer == "InfiniBand":
		f.remedy = "start a subnet manager, such as opensm"
	case state != "ACTIVE":
		f.remedy = "check the cable and the switch, and: ip link set " + netdev + " up"
	case len(addresses) == 0:
		f.state += ", no IP address"
		f.remedy = either(len(netdevs) == 0 && layer == "InfiniBand", "modprobe ib_ipoib, then: ", "") + "ip address add ADDRESS/BITS dev " + netdev
	default:
		f.verdict, f.state = fine, f.state+", "+strings.Join(addresses, ", ")
	}
	return f, own
}

// abilities says what goxio gets from the adapter of a port that has the address own.
func (m machine) abilities(device, port string, own netip.Addr) finding {
	f := finding{verdict: fine, subject: path.Base(device) + "/" + path.Base(port), state: "NUMA node: unknown"}
	if node, err := strconv.Atoi(m.read(device, "device/numa_node")); err == nil && node >= 0 {
		f.state = fmt.Sprint("NUMA node: ", node)
	}
	if !m.built {
		return f
	}
	can, err := m.survey(own)
	if err != nil {
		f.verdict, f.state = warning, fmt.Sprintf("cannot be tried: %v; %s", err, f.state)
		return f
	}
	class := either(can.TrafficClass, "set by ?tos=", "ignored")
	if tos := m.read("sys/kernel/config/rdma_cm", path.Base(device), "ports", path.Base(port), "default_roce_tos"); tos != "" {
		class += ", or else " + tos
	}
	f.state = fmt.Sprintf("windows: %s; shared receives: %s; zero-copy: messages, %s; traffic class: %s; %s",
		either(can.Windows, "yes", "no"), either(can.SharedReceives, "yes", "no"),
		either(can.Reads, "remote reads and writes", "write-only remote memory"), class, f.state)
	return f
}

func (m machine) pinning() finding {
	const remedy = "raise it with `ulimit -l unlimited`, in /etc/security/limits.conf, or with LimitMEMLOCK=infinity under systemd"
	switch limit, binding := m.memlock(); {
	case !binding:
		return finding{fine, "memlock", "no limit binds this user", ""}
	case limit < leastMemlock:
		return finding{broken, "memlock", inspect.Size(limit) + " is too little for one connection", remedy}
	case limit < ampleMemlock:
		return finding{warning, "memlock", inspect.Size(limit) + " allows few connections, and large messages may be copied", remedy}
	default:
		return finding{fine, "memlock", inspect.Size(limit), ""}
	}
}

var freeHugePages = regexp.MustCompile(`HugePages_Free:\s*(\d+)`)

func (m machine) hugePages() finding {
	if match := freeHugePages.FindStringSubmatch(m.read("proc/meminfo")); match != nil {
		if free, _ := strconv.Atoi(match[1]); free > 0 {
			return finding{fine, "huge pages", match[1] + " reserved pages are free", ""}
		}
	}
	const setting = "sys/kernel/mm/transparent_hugepage/enabled"
	if mode := m.read(setting); mode != "" && !strings.Contains(mode, "[never]") {
		return finding{fine, "huge pages", "no reserved page is free, so the pool uses transparent ones", ""}
	}
	return finding{warning, "huge pages", "there are none, so large messages are slower to register and to copy",
		"sysctl vm.nr_hugepages=512, or: echo madvise > /" + setting}
}
