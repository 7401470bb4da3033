package main

import (
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/raft"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func leaderOn(b *testing.B, snapshotEvery time.Duration, newTransport func() raft.Transport) *raft.Raft {
	nodes := must(startCluster([]raft.Transport{newTransport(), newTransport(), newTransport()}, snapshotEvery))
	b.Cleanup(func() {
		for _, node := range nodes {
			_ = node.Shutdown().Error() // it has no error to give
		}
	})
	return awaitLeader(nodes)
}

func cpuTime() time.Duration {
	var self syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &self) // it fails only on bad arguments
	return time.Duration(self.Utime.Nano() + self.Stime.Nano())
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

// commitRate returns commits for each second, and for each second of CPU.
func commitRate(b *testing.B, leader *raft.Raft, writers, size int) (rate, perCPU float64) {
	var commits atomic.Int64
	var all sync.WaitGroup
	entry, start, cpu := make([]byte, size), time.Now(), cpuTime()
	for range writers {
		all.Go(func() {
			for time.Since(start) < 25*time.Millisecond {
				if err := leader.Apply(entry, timeout).Error(); err != nil {
					b.Error(err)
					return
				}
				commits.Add(1)
			}
		})
	}
	all.Wait()
	return float64(commits.Load()) / time.Since(start).Seconds(), float64(commits.Load()) / (cpuTime() - cpu).Seconds()
}

type setup struct {
	name          string
	shm           bool // nodes that also listen on shared memory move there
	snapshotEvery time.Duration
}

// BenchmarkCommit has a cluster on goxio and one on raft's own TCP transport take turns, and reports the
// median of the ratios of their rates. A log that only grows costs both up to half their time in page faults.
func BenchmarkCommit(b *testing.B) {
	const often = 100 * time.Millisecond
	for _, s := range []setup{{"tcp", false, often}, {"tcp-growing-log", false, time.Hour}, {"shm", true, often}} {
		for _, load := range []struct{ writers, size int }{{1, 128}, {64, 128}, {16, 4096}} {
			b.Run(fmt.Sprintf("%s/%dx%dB", s.name, load.writers, load.size), func(b *testing.B) { compare(b, s, load.writers, load.size) })
		}
	}
}

func compare(b *testing.B, s setup, writers, size int) {
	ours := leaderOn(b, s.snapshotEvery, func() raft.Transport {
		uris := []string{"tcp://127.0.0.1:0"}
		if s.shm {
			uris = append(uris, "shm://"+b.TempDir()+"/node")
		}
		endpoint := must(newEndpoint())
		b.Cleanup(func() { endpoint.Close() })
		return must(newTransport(b.Context(), endpoint, uris...))
	})
	theirs := leaderOn(b, s.snapshotEvery, func() raft.Transport { return must(raft.NewTCPTransport("127.0.0.1:0", nil, 3, timeout, io.Discard)) })
	var rates, ratios, cpuRatios []float64
	for b.Loop() {
		rate, perCPU := commitRate(b, ours, writers, size)
		theirRate, theirPerCPU := commitRate(b, theirs, writers, size)
		rates, ratios, cpuRatios = append(rates, rate), append(ratios, rate/theirRate), append(cpuRatios, perCPU/theirPerCPU)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(rates), "commits/s")
	b.ReportMetric(median(ratios), "x-rate")
	b.ReportMetric(median(cpuRatios), "x-rate/cpu")
}
