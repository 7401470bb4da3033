//go:build interop

package interop

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goxio/goxio/test/cephlab"
)

// Debian 12 does not ship the client, so this test runs only under scripts/interop.
func TestCephPerfClientCompletes(t *testing.T) {
	cephlab.Require(t, "ceph_perf_msgr_client")
	server := exec.CommandContext(t.Context(), build(t, "cmd/xio-bench"), "serve", "v2:127.0.0.1:0")
	out := must(server.StdoutPipe())
	log := must(os.Create(filepath.Join(t.TempDir(), "log")))
	defer log.Close()
	logged := func() string { return string(must(os.ReadFile(log.Name()))) }
	server.Stderr, server.Env = log, append(os.Environ(), "XIO_LOG=debug")
	check(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // The test's context has killed it.
	line, err := bufio.NewReader(out).ReadString('\n')
	addr, ok := strings.CutPrefix(strings.TrimSpace(line), "listening on ")
	if !ok {
		t.Fatalf("xio-bench says %q, %v: %s", line, err, logged())
	}
	// The client keeps 8 requests in flight and ends at the last, so a single lost reply does
	// not stop it. At depth 1 it would.
	for _, run := range []string{"8 5000 0 4096", "8 200 0 1048576", "1 2000 0 4096"} {
		for _, failures := range []string{"0", "500"} {
			args := strings.Fields(addr + " 1 " + run + " --no-mon-config --conf=/dev/null --ms_initial_backoff=0.01 --ms_inject_socket_failures=" + failures)
			if got := execute(t, nil, "ceph_perf_msgr_client", args...); got.status != 0 || !strings.Contains(got.out, "Total op") {
				t.Errorf("%v: %+v", args, got)
			}
		}
	}
	resumed := strings.Count(logged(), "msgr2 link up") - strings.Count(logged(), `"connect_seq":0`)
	if t.Logf("%d sessions were resumed", resumed); resumed == 0 {
		t.Error("the client injected no failure")
	}
}
