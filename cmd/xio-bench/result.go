package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// resultVersion numbers the JSON output. Keys may be added within a version.
const resultVersion = 1

// A result is one measurement, or the median of its repeats.
type result struct {
	Version   int      `json:"version"`
	Transport string   `json:"transport"`
	Plan      workload `json:"plan"`

	Ops         uint64  `json:"ops"`
	Seconds     float64 `json:"seconds"`
	OpsPerSec   float64 `json:"ops_per_sec"`
	BytesPerSec float64 `json:"bytes_per_sec"`
	Latency     latency `json:"latency_ns"`
	Samples     int64   `json:"latency_samples"`
	Reverse     *pace   `json:"reverse,omitempty"`

	AllocsPerOp    float64 `json:"allocs_per_op"`
	CPUPerOp       float64 `json:"cpu_ns_per_op"`
	ServerCPUPerOp float64 `json:"server_cpu_ns_per_op"`

	Errors     uint64 `json:"errors"`
	Lost       uint64 `json:"lost"`
	Duplicated uint64 `json:"duplicated"`
	Corrupt    uint64 `json:"corrupt"`
	Reconnects uint64 `json:"reconnects"`

	Interrupted bool    `json:"interrupted,omitempty"`
	Spread      *spread `json:"spread,omitempty"`
	Host        host    `json:"host"`
}

// A pace is what the server sent in a bidirectional run.
type pace struct {
	Ops         uint64  `json:"ops"`
	OpsPerSec   float64 `json:"ops_per_sec"`
	BytesPerSec float64 `json:"bytes_per_sec"`
}

func (r *result) reverse() pace { return valueOr(r.Reverse, pace{}) }

type latency struct {
	P50  time.Duration `json:"p50"`
	P99  time.Duration `json:"p99"`
	P999 time.Duration `json:"p999"`
	Max  time.Duration `json:"max"`
}

// A spread gives the lowest and highest figures among repeats.
type spread struct {
	Repeats   int              `json:"repeats"`
	OpsPerSec [2]float64       `json:"ops_per_sec"`
	P50       [2]time.Duration `json:"p50_ns"`
}

// host describes the client.
type host struct {
	Name    string `json:"name"`
	System  string `json:"system"`
	Kernel  string `json:"kernel"`
	CPUs    int    `json:"cpus"`
	Go      string `json:"go"`
	Library string `json:"goxio"`
}

func newResult(w workload) *result {
	h := host{System: runtime.GOOS + "/" + runtime.GOARCH, CPUs: runtime.NumCPU(), Go: runtime.Version()}
	if system := new(unix.Utsname); unix.Uname(system) == nil {
		h.Name, h.Kernel = unix.ByteSliceToString(system.Nodename[:]), unix.ByteSliceToString(system.Release[:])
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		h.Library = build.Main.Version
	}
	return &result{Version: resultVersion, Plan: w, Host: h}
}

func (r *result) setPace(ops uint64, elapsed time.Duration, h *hdrhistogram.Histogram) {
	if ops == 0 {
		return
	}
	r.Ops, r.Seconds = ops, elapsed.Seconds()
	r.OpsPerSec = float64(ops) / r.Seconds
	r.BytesPerSec = r.OpsPerSec * float64(r.Plan.Size)
	at := func(percentile float64) time.Duration { return time.Duration(h.ValueAtQuantile(percentile)) }
	r.Latency, r.Samples = latency{at(50), at(99), at(99.9), time.Duration(h.Max())}, h.TotalCount()
}

func (r *result) setCost(client, server usage) {
	if ops := float64(r.Ops + r.reverse().Ops); ops > 0 {
		r.AllocsPerOp = float64(client.Allocs+server.Allocs) / ops
		r.CPUPerOp, r.ServerCPUPerOp = float64(client.CPU+server.CPU)/ops, float64(server.CPU)/ops
	}
}

// reconcile adds one session's faults. The server must have handled at least the
// operations that completed, and at most those that started.
func (r *result) reconcile(started, completed uint64, seen counts) {
	r.Lost += max(seen.Skipped, completed-min(completed, seen.Handled))
	r.Duplicated += max(seen.Duplicated, seen.Handled-min(started, seen.Handled))
	r.Corrupt += seen.Corrupt
}

func (r *result) damage() error {
	if r.Lost == 0 && r.Duplicated == 0 && r.Corrupt == 0 {
		return nil
	}
	return fmt.Errorf("%d messages were lost, %d duplicated and %d corrupt", r.Lost, r.Duplicated, r.Corrupt)
}

// summarize returns the repeat with the median rate, with the faults of all.
func summarize(repeats []*result) *result {
	if len(repeats) == 1 {
		return repeats[0]
	}
	last := repeats[len(repeats)-1]
	sorted := slices.Clone(repeats)
	if last.Interrupted || last.Errors > 0 {
		sorted = sorted[:len(sorted)-1] // It was cut short, so only its faults count.
	}
	slices.SortFunc(sorted, func(a, b *result) int { return cmp.Compare(a.OpsPerSec, b.OpsPerSec) })
	median := *sorted[(len(sorted)-1)/2]
	median.Interrupted = last.Interrupted
	median.Spread = &spread{
		Repeats:   len(sorted),
		OpsPerSec: [2]float64{sorted[0].OpsPerSec, sorted[len(sorted)-1].OpsPerSec},
		P50:       [2]time.Duration{median.Latency.P50, median.Latency.P50},
	}
	for _, r := range sorted {
		median.Spread.P50 = [2]time.Duration{min(median.Spread.P50[0], r.Latency.P50), max(median.Spread.P50[1], r.Latency.P50)}
	}
	median.Errors, median.Lost, median.Duplicated, median.Corrupt, median.Reconnects = 0, 0, 0, 0, 0
	for _, r := range repeats {
		median.Errors += r.Errors
		median.Lost += r.Lost
		median.Duplicated += r.Duplicated
		median.Corrupt += r.Corrupt
		median.Reconnects += r.Reconnects
	}
	return &median
}

// A series is the JSON output of more than one measurement.
type series struct {
	Version int       `json:"version"`
	Runs    []*result `json:"runs"`
}

// parseResults reads the output of --json, in either form.
func parseResults(text []byte) ([]*result, error) {
	var file struct {
		result
		Runs []result `json:"runs"`
	}
	if err := json.Unmarshal(text, &file); err != nil {
		return nil, fmt.Errorf("not the output of --json: %w", err)
	}
	if file.Version != resultVersion {
		return nil, fmt.Errorf("the result has version %d, and this xio-bench reads version %d", file.Version, resultVersion)
	}
	if len(file.Runs) == 0 {
		file.Runs = []result{file.result}
	}
	var results []*result
	for i := range file.Runs {
		if r := &file.Runs[i]; r.Ops > 0 && r.OpsPerSec > 0 && r.Latency.P50 > 0 && r.Latency.P99 > 0 {
			r.Transport, r.Plan.Style = printable(r.Transport), printable(r.Plan.Style)
			results = append(results, r)
		}
	}
	if len(results) == 0 {
		return nil, fmt.Errorf("none of its %d runs completed an operation", len(file.Runs))
	}
	return results, nil
}

func loadResults(path string) ([]*result, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	results, err := parseResults(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return results, nil
}
