package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

func targetTable(rows []row, rs results) [][]string {
	table := [][]string{{"Row", "Work", "Figure", "goxio", "Against", "Ratio", "Spread", "Target", "Outcome"}}
	for _, r := range rows {
		v := r.judge(rs)
		table = append(table, []string{r.name, r.title, r.metric.name, v.value, v.against, v.result, v.spread, v.target, v.outcome})
	}
	return table
}

// figureTable lists each contender's medians.
func figureTable(rs results) [][]string {
	metrics := []metric{rate, bandwidth, p50, p99, cpuPerOp, serverCPU, allocs}
	table := [][]string{{"Work", "Program", "Calls a second", "Bandwidth", "p50", "p99", "CPU per call", "Server CPU", "Allocations", "Note"}}
	for _, heat := range rs.heats() {
		for _, r := range heat {
			line := []string{r.heat, r.label()}
			for _, m := range metrics {
				cell := ""
				// The guest's speed is the emulator's.
				if len(r.rounds) > 0 && !r.once && r.spread(m).median > 0 {
					cell = m.format(r.spread(m).median)
				}
				line = append(line, cell)
			}
			note := r.unlike
			if r.err != nil {
				note, _, _ = strings.Cut(r.err.Error(), "\n")
			}
			if !r.once || r.err != nil {
				table = append(table, append(line, note))
			}
		}
	}
	return table
}

func printResults(w io.Writer, rows []row, rs results) error {
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, line := range figureTable(rs) {
		fmt.Fprintln(columns, strings.Join(line, "\t"))
	}
	fmt.Fprintln(columns)
	for _, line := range targetTable(rows, rs) {
		fmt.Fprintln(columns, line[0]+"\t"+strings.Join(line[2:], "\t")) // A terminal has no room for the titles.
	}
	return columns.Flush()
}

func markdown(table [][]string) string {
	var b strings.Builder
	for i, line := range table {
		fmt.Fprintf(&b, "| %s |\n", strings.Join(line, " | "))
		if i == 0 {
			fmt.Fprintln(&b, strings.Repeat("|---", len(line))+"|")
		}
	}
	return b.String()
}

const (
	beginMark = "<!-- begin: written by make bench -->\n"
	endMark   = "<!-- end: written by make bench -->\n"
)

// writeDocs replaces the marked part of performance.md, its plots, and the page with every row.
func writeDocs(o options, rows []row, rs results) error {
	path := filepath.Join(o.docs, "performance.md")
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before, rest, hasBegin := bytes.Cut(page, []byte(beginMark))
	_, after, hasEnd := bytes.Cut(rest, []byte(endMark))
	if !hasBegin || !hasEnd {
		return errors.New(path + " lacks the marks that enclose the figures")
	}
	var b bytes.Buffer
	fmt.Fprintf(&b, "%s%s\nMeasured on %s, in %d rounds of %v: %s.\n", before, beginMark, time.Now().Format(time.DateOnly), o.rounds, o.duration, describeMachine())
	fmt.Fprintf(&b, "%s\n\n", describeSteal(rs))
	for _, transport := range []string{"tcp", "shm"} {
		name := "performance-" + transport + ".svg"
		svg, err := drawHeats(transport, rs)
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(o.docs, name), svg, 0o666); err != nil {
			return err
		}
		fmt.Fprintf(&b, "![goxio, the floors and the peers on %s](%s)\n\n", transport, name)
	}
	headlines := slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !headline.MatchString(r.name) })
	table := targetTable(headlines, rs)
	for i, line := range table {
		table[i] = slices.Delete(line, 6, 7)[1:] // the spread and the name are on the other page
	}
	fmt.Fprintf(&b, "%s\n%s%s", markdown(table), endMark, after)
	all := fmt.Sprintf("# Every row of the benchmark\n\n`make bench` writes this page. [Performance](performance.md) has the machine and the method.\n\n"+
		"## Targets\n\n%s\n## Every program's medians\n\n%s", markdown(targetTable(rows, rs)), markdown(figureTable(rs)))
	return errors.Join(os.WriteFile(path, b.Bytes(), 0o666), os.WriteFile(filepath.Join(o.docs, allRowsPage), []byte(all), 0o666))
}

const allRowsPage = "performance-rows.md"

// headline matches the rows that performance.md itself shows.
var headline = regexp.MustCompile(`^(everyday-(latency|latency-shm|rate|rate-grpc|4k|bulk)|flow-(stalled|round-trips|gigabit)|(tcp|shm)-(latency|rate|bulk))$`)

// describeMachine leaves out whatever it cannot learn.
func describeMachine() string {
	parts := []string{fmt.Sprintf("%d CPUs", runtime.NumCPU())}
	add := func(name, pattern string, text []byte, err error) {
		if match := regexp.MustCompile(pattern).FindSubmatch(text); err == nil && match != nil {
			parts = append(parts, name+string(match[1]))
		}
	}
	text, err := os.ReadFile("/proc/cpuinfo")
	add("", `model name\s*: (.*)`, text, err)
	text, err = os.ReadFile("/proc/sys/kernel/osrelease")
	add("Linux ", `^(\d+\.\d+)`, text, err)
	parts = append(parts, runtime.Version())
	text, err = os.ReadFile("go.mod")
	add("gRPC-Go ", `google.golang.org/grpc v(\S+)`, text, err)
	add("drpc ", `storj.io/drpc v(\S+)`, text, err)
	text, err = output(context.Background(), "ucx_info", "-v")
	add("UCX ", `(\d+\.\d+\.\d+)`, text, err)
	return strings.Join(parts, ", ")
}

func describeSteal(rs results) string {
	turns, of := rs.disturbed()
	return fmt.Sprintf("A hypervisor withheld more than %.0f%% of the CPU time in %d of the %d turns kept.", 100*maxStolen, turns, of)
}
