// Package rig holds what the measuring programs share: their second process, their
// timing loop and their output.
package rig

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// A Workload is a closed loop of calls.
type Workload struct {
	Title                 string
	Request, Reply, Depth int
}

// Workloads are those of the floors, by the same letters.
var Workloads = map[string]Workload{
	"a": {"64 B, depth 1", 64, 64, 1},
	"b": {"64 B, depth 64", 64, 64, 64},
	"c": {"4 KiB, depth 64", 4096, 16, 64},
	"d": {"1 MiB, depth 8", 1 << 20, 16, 8},
}

// Figures are one run's output. Where xio-bench has the same figure, it has the same key.
type Figures struct {
	OpsPerSec   float64 `json:"ops_per_sec"`
	BytesPerSec float64 `json:"bytes_per_sec"`
	Latency     struct {
		P50 float64 `json:"p50"`
		P99 float64 `json:"p99"`
	} `json:"latency_ns"`
	AllocsPerOp    float64 `json:"allocs_per_op"`
	CPUPerOp       float64 `json:"cpu_ns_per_op"`
	ServerCPUPerOp float64 `json:"server_cpu_ns_per_op"`

	// Of the two processes, the one that spent more.
	CoreShare        float64 `json:"core_share"`
	MemoryPerSession float64 `json:"memory_per_session"`

	ServerGrowth float64 `json:"server_growth"` // of its resident set
	RoundTrips   float64 `json:"round_trips"`   // of the path, that a call takes

	// Per message, on RDMA.
	CgoCalls      float64 `json:"cgo_calls"`
	WorkRequests  float64 `json:"work_requests"`
	Registrations float64 `json:"registrations"`
	CopiedShare   float64 `json:"copied_share"` // of the payload's bytes
}

// A Program is a client that measures, and the server that it starts as a second process.
type Program struct {
	// Serve starts serving and returns its address. The process ends with the client's.
	Serve   func() (addr string, err error)
	Measure func(addr string) (Figures, error)
}

const serverEnv = "GOXIO_BENCH_SERVER"

// Run plays this process's part. The client prints its figures.
func (p Program) Run() error {
	if os.Getenv(serverEnv) != "" {
		addr, err := p.Serve()
		if err != nil {
			return err
		}
		fmt.Println(addr)
		_, err = io.Copy(io.Discard, os.Stdin)
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	server := exec.Command(self, os.Args[1:]...)
	server.Env, server.Stderr = append(os.Environ(), serverEnv+"=1"), os.Stderr
	stdin, err := server.StdinPipe()
	if err != nil {
		return err
	}
	addr, err := FirstLine(server)
	if err != nil {
		return err
	}
	figures, err := p.Measure(addr)
	if err := errors.Join(err, stdin.Close(), server.Wait()); err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(figures)
}

// FirstLine starts cmd and returns the first line that it prints.
func FirstLine(cmd *exec.Cmd) (string, error) {
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return "", err
	}
	if err := cmd.Start(); err != nil {
		return "", err
	}
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		return "", errors.Join(errors.New("the server did not start"), cmd.Wait())
	}
	return strings.TrimSpace(line), nil
}

// Warmup is how long every program runs before it measures.
const Warmup = 150 * time.Millisecond

// A Meter counts the operations of one closed loop, on one goroutine at a time.
type Meter struct {
	stop      *atomic.Bool
	ops       int
	epoch     time.Time
	previous  time.Duration
	latencies *hdrhistogram.Histogram
}

// Running reports whether the loop should start another operation.
func (m *Meter) Running() bool { return !m.stop.Load() }

// Count notes that an operation has ended. In a timed loop it began when the last one ended.
func (m *Meter) Count() {
	m.ops++
	if m.latencies != nil {
		now := time.Since(m.epoch)
		_ = m.latencies.RecordValue(int64(min(now-m.previous, time.Hour))) // It is in range.
		m.previous = now
	}
}

// A Loop runs operations while its meter is running, and returns when all have ended.
type Loop struct {
	Run func(*Meter) error
	// Timed marks the one loop, of depth 1, whose latency is wanted. Uncounted leaves a
	// loop out of the rate.
	Timed, Uncounted bool
}

// Repeat returns a loop of one blocking operation.
func Repeat(timed bool, op func() error) Loop {
	return Loop{Timed: timed, Run: func(m *Meter) error {
		for ; m.Running(); m.Count() {
			if err := op(); err != nil {
				return err
			}
		}
		return nil
	}}
}

// Pass runs the loops side by side for d, and returns their rate and latency and the
// number of all their operations.
func Pass(d time.Duration, loops ...Loop) (f Figures, ops int, err error) {
	var stop atomic.Bool
	meters, ended := make([]Meter, len(loops)), make(chan error)
	latencies := hdrhistogram.New(1, int64(time.Hour), 3)
	began := time.Now()
	defer time.AfterFunc(d, func() { stop.Store(true) }).Stop()
	for i, loop := range loops {
		meters[i] = Meter{stop: &stop, epoch: began}
		if loop.Timed {
			meters[i].latencies = latencies
		}
		go func() { ended <- loop.Run(&meters[i]) }()
	}
	for range loops {
		if loopErr := <-ended; loopErr != nil && err == nil {
			err = loopErr
			stop.Store(true)
		}
	}
	seconds := time.Since(began).Seconds()
	for i, loop := range loops {
		if ops += meters[i].ops; !loop.Uncounted {
			f.OpsPerSec += float64(meters[i].ops) / seconds
		}
	}
	f.Latency.P50, f.Latency.P99 = float64(latencies.ValueAtQuantile(50)), float64(latencies.ValueAtQuantile(99))
	return f, ops, err
}
