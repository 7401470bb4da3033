package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/goxio/goxio/test/rdmalab"
)

func TestGuestMessengerAtEverySize(t *testing.T) {
	rdmalab.RequireGuest(t)
	for size, count := range map[string]uint64{"0": 100, "64": 100, "4KiB": 100, "1MiB": 4, "16MiB": 2} {
		t.Run(size, func(t *testing.T) {
			expectClean(t, fmt.Sprintf("run rdma --api messenger --verify --size %s --count %d", size, count), "rdma", count)
		})
	}
}

func TestGuestAcrossACable(t *testing.T) {
	rdmalab.RequireGuest(t)
	carried := func(counter string) int {
		text, err := os.ReadFile("/sys/class/net/veth0/statistics/" + counter)
		if err != nil {
			t.Fatal(err)
		}
		n, err := strconv.Atoi(strings.TrimSpace(string(text)))
		if err != nil {
			t.Fatal(err)
		}
		return n
	}
	server := startProcess(t, "serve rdma://192.0.2.2:0")
	target := server.listening(t) + "?from=192.0.2.1"
	for flags, counter := range map[string]string{
		"--api messenger": "tx_bytes", "--op send --style blocking": "tx_bytes", "--op write": "tx_bytes",
		"--op read": "rx_bytes", "--bidirectional": "tx_bytes",
	} {
		before := carried(counter)
		expectClean(t, "run "+target+" --verify --size 64KiB --depth 4 --count 32 "+flags, "rdma", 32)
		if crossed := carried(counter) - before; crossed < 32*64<<10 {
			t.Errorf("%s: only %d bytes crossed the cable", flags, crossed)
		}
	}
	server.interrupt(t).expect(t, 0, "")
}
