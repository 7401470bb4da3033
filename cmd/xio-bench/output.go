package main

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
)

// format holds the flags that choose between a table, JSON and CSV.
type format struct {
	JSON bool `xor:"format" help:"Print one JSON object."`
	CSV  bool `xor:"format" help:"Print CSV, with a heading."`
}

// A printer writes results as they come, or, for JSON, at the end.
type printer struct {
	format
	out     io.Writer
	several bool // more than one result is planned
	results []*result
}

func (p *printer) add(r *result) error {
	first := len(p.results) == 0
	p.results = append(p.results, r)
	switch {
	case p.JSON:
		return nil
	case p.CSV:
		names, values := csvRecord(r)
		if first {
			return csv.NewWriter(p.out).WriteAll([][]string{names, values})
		}
		return csv.NewWriter(p.out).WriteAll([][]string{values})
	case first:
		fmt.Fprintf(p.out, tableRow, "transport", "size", "depth", "ops/s", "MB/s", "p50", "p99", "p99.9", "max", "CPU/op", "allocs/op", "style", "")
	}
	_, err := fmt.Fprintf(p.out, tableRow, r.Transport, byteSize(r.Plan.Size), r.Plan.Depth,
		formatRate(r.OpsPerSec), fmt.Sprintf("%.1f", r.BytesPerSec/1e6),
		formatTime(r.Latency.P50), formatTime(r.Latency.P99), formatTime(r.Latency.P999), formatTime(r.Latency.Max),
		formatTime(time.Duration(r.CPUPerOp)), fmt.Sprintf("%.2f", r.AllocsPerOp), r.Plan.manner(), remarks(r))
	return err
}

const tableRow = "%-9s %8v %5v %7s %8s %8s %8s %8s %8s %8s %9s %8s%s\n"

func (p *printer) finish() error {
	if !p.JSON || len(p.results) == 0 {
		return nil
	}
	if p.several {
		return json.NewEncoder(p.out).Encode(series{resultVersion, p.results})
	}
	return json.NewEncoder(p.out).Encode(p.results[0])
}

func remarks(r *result) string {
	var notes []string
	if back := r.Reverse; back != nil {
		notes = append(notes, fmt.Sprintf("%s ops/s and %.1f MB/s the other way", formatRate(back.OpsPerSec), back.BytesPerSec/1e6))
	}
	if s := r.Spread; s != nil {
		notes = append(notes, fmt.Sprintf("%s to %s ops/s in %d runs", formatRate(s.OpsPerSec[0]), formatRate(s.OpsPerSec[1]), s.Repeats))
	}
	for i, n := range []uint64{r.Errors, r.Lost, r.Duplicated, r.Corrupt, r.Reconnects} {
		if n > 0 {
			notes = append(notes, fmt.Sprint(n, " ", []string{"errors", "lost", "duplicated", "corrupt", "reconnects"}[i]))
		}
	}
	if !r.Plan.Verify {
		notes = append(notes, "data not checked")
	} else if r.Errors == 0 && r.damage() == nil {
		notes = append(notes, fmt.Sprint(r.Ops+r.reverse().Ops, " verified"))
	}
	if r.Interrupted {
		notes = append(notes, "interrupted")
	}
	if len(notes) == 0 {
		return ""
	}
	return "  " + strings.Join(notes, ", ")
}

func csvRecord(r *result) (names, values []string) {
	rates := [2]float64{r.OpsPerSec, r.OpsPerSec}
	if r.Spread != nil {
		rates = r.Spread.OpsPerSec
	}
	for _, column := range []struct {
		name  string
		value any
	}{
		{"version", r.Version}, {"transport", r.Transport}, {"api", r.Plan.API}, {"op", r.Plan.Op}, {"style", r.Plan.Style},
		{"size", r.Plan.Size}, {"reply_size", r.Plan.ReplySize}, {"depth", r.Plan.Depth}, {"connections", r.Plan.Connections},
		{"ops", r.Ops}, {"ops_per_sec", r.OpsPerSec}, {"ops_per_sec_min", rates[0]}, {"ops_per_sec_max", rates[1]},
		{"bytes_per_sec", r.BytesPerSec},
		{"p50_ns", int64(r.Latency.P50)}, {"p99_ns", int64(r.Latency.P99)}, {"p999_ns", int64(r.Latency.P999)}, {"max_ns", int64(r.Latency.Max)},
		{"allocs_per_op", r.AllocsPerOp}, {"cpu_ns_per_op", r.CPUPerOp},
		{"errors", r.Errors}, {"lost", r.Lost}, {"duplicated", r.Duplicated}, {"corrupt", r.Corrupt}, {"reconnects", r.Reconnects},
		{"reverse_ops_per_sec", r.reverse().OpsPerSec},
		{"verify", r.Plan.Verify}, {"timeout_ns", int64(r.Plan.Timeout)}, {"plain", r.Plan.Plain}, {"work_ns", int64(r.Plan.Work)}, {"compute", r.Plan.Compute},
	} {
		value := fmt.Sprint(column.value)
		if f, ok := column.value.(float64); ok {
			value = strconv.FormatFloat(f, 'f', 3, 64)
		}
		names, values = append(names, column.name), append(values, value)
	}
	return names, values
}

// scaled writes v with three digits, in the first of units, a thousand apart, that fits.
func scaled(v float64, units ...string) string {
	for ; v >= 999.5 && len(units) > 1; units = units[1:] {
		v /= 1000
	}
	decimals := 0
	if v < 9.995 {
		decimals = 2
	} else if v < 99.95 {
		decimals = 1
	}
	return strconv.FormatFloat(v, 'f', decimals, 64) + units[0]
}

func formatRate(perSecond float64) string { return scaled(perSecond, "", "k", "M", "G") }

func formatTime(d time.Duration) string { return scaled(float64(d), " ns", " µs", " ms", " s") }

// printable keeps text from a file out of the control of a terminal, or of a picture.
func printable(text string) string {
	quoted := strconv.Quote(text)
	return strings.NewReplacer(`\"`, `"`, `\\`, `\`).Replace(quoted[1 : len(quoted)-1])
}
