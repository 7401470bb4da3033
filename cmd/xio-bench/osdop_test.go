package main

import (
	"context"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// The client keeps 8 calls in flight, so it gets to its end only on replies that it can decode.
func TestCephsLoadGeneratorCompletes(t *testing.T) {
	client, err := exec.LookPath("ceph_perf_msgr_client")
	if err != nil {
		t.Skip("ceph_perf_msgr_client comes with Ceph 18 and later: run make interop")
	}
	uri := startProcess(t, "serve v2:127.0.0.1:0").listening(t)
	for _, args := range []string{"5000 0 4096", "100 0 1048576", "5000 0 4096 --ms_inject_socket_failures=500"} {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		said, err := exec.CommandContext(ctx, client, strings.Fields(uri+" 1 8 "+args+" --no-mon-config")...).CombinedOutput()
		cancel()
		if want := "Total op " + strings.Fields(args)[0]; err != nil || !strings.Contains(string(said), want) {
			t.Errorf("%s: want %q; got %v: %s", args, want, err, said)
		}
	}
}
