package conformance

import (
	"bytes"
	"fmt"
	"os"
	"testing"
	"time"
)

func sharedMappings(t *testing.T) int {
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		t.Fatal(err)
	}
	return bytes.Count(maps, []byte("/memfd:"))
}

var shm = Transport{Processes: true, CostlyLinks: true, Open: func(t *testing.T) Network {
	dir, err := os.MkdirTemp("", "xio") //nolint:usetesting // t.TempDir can be too long for a socket's path
	if err != nil {
		t.Fatal(err)
	}
	before, sockets := sharedMappings(t), 0
	t.Cleanup(func() {
		defer os.RemoveAll(dir)
		for deadline := time.Now().Add(patience / 4); sharedMappings(t) > before; time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("%d shared mappings are left", sharedMappings(t)-before)
			}
		}
	})
	return Network{Listen: func() string { sockets++; return fmt.Sprintf("shm://%s/%d", dir, sockets) }}
}}

func TestSharedMemory(t *testing.T) { Run(t, shm) }
