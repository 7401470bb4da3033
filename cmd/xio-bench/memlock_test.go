package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/goxio/goxio/test/rdmalab"
)

func TestGuestUnprivilegedUnderAMemlockLimit(t *testing.T) {
	rdmalab.RequireGuest(t)
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	// The build directory is closed to other users.
	dir := t.TempDir()
	command := filepath.Join(dir, "xio-bench")
	rdmalab.Shell(t, "chmod 755 %q %q && install -m 755 %q %q", filepath.Dir(dir), dir, self, command)
	run := func(kib int, flags string) (string, error) {
		cmd := exec.CommandContext(t.Context(), "/bin/sh", "-c", fmt.Sprintf("ulimit -l %d && exec %q run rdma %s", kib, command, flags))
		cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	for _, flags := range []string{"", "--verify --size 1MiB --depth 8 --count 16"} {
		if out, err := run(8<<10, flags); err != nil {
			t.Errorf("under 8 MiB, with %q: %v\n%s", flags, err, out)
		}
	}
	out, err := run(64, "")
	for _, want := range []string{"need 512 KiB", "memlock limit is 64 KiB", "ulimit -l"} {
		if err == nil || !strings.Contains(out, want) {
			t.Fatalf("under 64 KiB: want a failure with %q, got %v\n%s", want, err, out)
		}
	}
}
