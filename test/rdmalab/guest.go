package rdmalab

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/rdma"
	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/internal/verbs/verbstest"
)

// InGuest reports whether this process runs under scripts/rdma-vm.
func InGuest() bool {
	mounts, _ := os.ReadFile("/proc/mounts")
	return strings.Contains(string(mounts), "job /run/vm 9p ")
}

// RequireGuest skips the test outside the guest, or fails it if RDMA is built in and
// GOXIO_REQUIRE is set.
func RequireGuest(t testing.TB) {
	t.Helper()
	const how = "needs Soft-RoCE or Soft-iWARP: run `go test -tags rdma -exec scripts/rdma-vm -run Guest`"
	switch {
	case InGuest() && verbs.Built:
	case verbs.Built && os.Getenv("GOXIO_REQUIRE") != "":
		t.Fatal(how)
	default:
		t.Skip(how)
	}
}

// Guest returns a Lab on the guest's devices. Tests that use one must not run in parallel.
func Guest(t testing.TB) *Lab {
	t.Helper()
	RequireGuest(t)
	profile := guestProfile()
	g := &guest{t: t, driver: profile.Name}
	l := &Lab{Rig: g, Provider: verbs.System(), Profile: profile, Windows: profile.Windows}
	for i, addr := range []string{"192.0.2.1", "192.0.2.2", "198.51.100.1", "198.51.100.2"} {
		l.addrs[i] = netip.MustParseAddr(addr)
	}
	g.addrs = l.addrs
	checkLeaks(t)
	t.Cleanup(g.repair)
	return l
}

func guestProfile() verbstest.Profile {
	if strings.HasPrefix(os.Getenv("RDMA_VM_GUEST"), "siw") {
		return verbstest.SoftIWARP
	}
	return verbstest.SoftRoCE
}

func checkLeaks(t testing.TB) {
	before := verbs.SystemCounts()
	t.Cleanup(func() {
		awaitStragglers(verbs.SystemCounts, before.Objects)
		if now := verbs.SystemCounts(); now.Objects != before.Objects || now.RegisteredBytes != before.RegisteredBytes {
			t.Errorf("leaked %d verbs objects and %d registered bytes", now.Objects-before.Objects, now.RegisteredBytes-before.RegisteredBytes)
		}
	})
}

type guest struct {
	t           testing.TB
	driver      string
	addrs       [4]netip.Addr
	down, lossy [4]bool
	removals    [4]*exec.Cmd
	repairing   bool // the test's transports are closed
}

func command(format string, args ...any) *exec.Cmd {
	cmd := exec.Command("/bin/sh", "-c", fmt.Sprintf(format, args...))
	cmd.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}
	return cmd
}

// Shell runs a command line in the guest, and returns its output.
func Shell(t testing.TB, format string, args ...any) string {
	t.Helper()
	RequireGuest(t)
	cmd := command(format, args...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
	return string(out)
}

func (g *guest) Counts() verbs.Counts { return verbs.SystemCounts() }

// knowNeighbour is a format for atBothEnds.
const knowNeighbour = "ip neigh replace %[2]v lladdr 02:00:00:00:00:0%[3]d dev veth%[1]d"

// atBothEnds formats a command for each end of a cable, with the end's number, the far
// address and the far number.
func (g *guest) atBothEnds(i int, format string) string {
	return fmt.Sprintf(format, i, g.addrs[i^1], i^1) + " && " + fmt.Sprintf(format, i^1, g.addrs[i], i)
}

func (g *guest) SetPort(i int, up bool) {
	if g.down[i] = !up; !up {
		Shell(g.t, "ip link set veth%d down", i)
		return
	}
	Shell(g.t, "ip link set veth%d up", i)
	// A link that goes down forgets its neighbours, and resolving them takes seconds.
	Shell(g.t, "%s", g.atBothEnds(i, knowNeighbour))
	// Soft-RoCE fails the QP of the connection manager when its link goes down, or when it
	// sends over a link that is down, and never mends it. So both ends need a new device.
	for _, end := range []int{i, i ^ 1} {
		g.RemoveAdapter(end)
		g.AddAdapter(end)
	}
}

func (g *guest) SetLoss(i int, total bool) {
	if g.lossy[i] = total; total {
		Shell(g.t, "%s", g.atBothEnds(i, "tc qdisc add dev veth%[1]d root netem loss 100%%"))
	} else {
		Shell(g.t, "%s", g.atBothEnds(i, "tc qdisc del dev veth%[1]d root && "+knowNeighbour))
	}
}

// RemoveAdapter only starts the removal, which ends when this process has let go of the device.
func (g *guest) RemoveAdapter(i int) {
	g.removals[i] = command("exec rdma link delete %s%d", g.driver, i)
	if err := g.removals[i].Start(); err != nil {
		g.t.Fatal(err)
	}
}

func (g *guest) AddAdapter(i int) {
	if g.repairing {
		defer verbsOpen(g.t)()
	}
	if err := g.removals[i].Wait(); err != nil {
		g.t.Errorf("removing %s%d: %v", g.driver, i, err)
	}
	g.removals[i] = nil
	Shell(g.t, "rdma link add %[1]s%[2]d type %[1]s netdev veth%[2]d", g.driver, i)
}

// verbsOpen lets go of removed devices, as an open transport would, until stop is called.
func verbsOpen(t testing.TB) (stop func()) {
	tr := rdma.New(rdma.Config{})
	ln, err := tr.Listen(context.Background(), transport.Address{Scheme: transport.RDMA})
	if err != nil {
		t.Fatal(err)
	}
	return func() { ln.Close(); tr.Close() }
}

func (g *guest) repair() {
	g.repairing = true
	for i := range g.addrs {
		if g.down[i] {
			g.SetPort(i, true)
		}
		if g.lossy[i] {
			g.SetLoss(i, false)
		}
		if g.removals[i] != nil {
			g.AddAdapter(i)
		}
	}
}
