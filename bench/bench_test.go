package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goxio/goxio/bench/internal/rig"
)

// scripted returns a contender that reaches the given rates, and notes each turn.
func scripted(name string, order *[]string, rates ...float64) contender {
	return contender{id: id{"heat", name}, run: func(context.Context, *lab) (f rig.Figures, err error) {
		*order = append(*order, name)
		f.OpsPerSec, rates = rates[0], rates[1:]
		return f, nil
	}}
}

func TestARowIsTheMedianOfPairedRatios(t *testing.T) {
	var order []string
	// The ratio of the medians would be 2.
	ours, slow, fast := scripted("ours", &order, 10, 40, 90), scripted("slow", &order, 1, 1, 1), scripted("fast", &order, 20, 10, 100)
	met, short := newRow("", "", rate, ours, atLeast(0.9), slow, fast), newRow("", "", rate, ours, atLeast(1), fast, slow)
	rs := takeTurns(t.Context(), nil, contendersOf([]row{met, short}), 3, io.Discard)

	if got, want := strings.Join(order, " "), "ours slow fast fast slow ours ours slow fast"; got != want {
		t.Errorf("the turns were %s, want %s", got, want)
	}
	if got, want := met.judge(rs), (verdict{"40", "fast: 20", "0.90×", "0.50× to 4.00×", "at least 0.90×", "met"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got := short.judge(rs); got.outcome != "short" || got.result != "0.90×" {
		t.Errorf("got %+v", got)
	}
	worst := row{metric: timePerOp, target: under(1e9), subjects: []contender{ours, slow, fast}}
	if got := worst.judge(rs); got.outcome != "short" || got.value != "1 s" {
		t.Errorf("got %+v", got)
	}
}

func TestARowWithAFailedPartIsNotMeasured(t *testing.T) {
	for cause, fails := range map[error]bool{errors.New("crashed"): true, fmt.Errorf("%w: absent", errUnavailable): false} {
		broken := contender{id: id{"heat", "broken"}, run: func(context.Context, *lab) (rig.Figures, error) { return rig.Figures{}, cause }}
		r := newRow("", "", rate, scripted("ours", new([]string), 5), atLeast(1), scripted("slow", new([]string), 1), broken)
		rs := takeTurns(t.Context(), nil, contendersOf([]row{r}), 1, io.Discard)
		if got := r.judge(rs).outcome; got != "not measured" || (rs.failure() != nil) != fails {
			t.Errorf("%v: the row is %q, and the failure %v", cause, got, rs.failure())
		}
	}
}

func TestParseUCX(t *testing.T) {
	const text = "iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr\n1000,7.500,8.0,8.1,7.6,7.5,125000,124000\n"
	if f, err := parseUCX(text, rig.Workloads["a"]); err != nil || f.Latency.P50 != 15000 || f.OpsPerSec != 62000 {
		t.Errorf("got %+v, %v", f, err)
	}
	if f, err := parseUCX(text, rig.Workloads["c"]); err != nil || f.BytesPerSec != 124000*4096 {
		t.Errorf("got %+v, %v", f, err)
	}
	if _, err := parseUCX("UCX  ERROR no transport\n", rig.Workloads["a"]); err == nil {
		t.Error("an error message passed for figures")
	}
}

func TestWritingKeepsTheRestOfThePage(t *testing.T) {
	rows, o := allRows(), options{docs: t.TempDir()}
	var rs results
	for i, c := range contendersOf(rows) {
		f := rig.Figures{OpsPerSec: float64(1 + i), BytesPerSec: 1}
		f.Latency.P50 = 1
		rs = append(rs, &record{contender: c, rounds: []rig.Figures{f}})
	}
	path := filepath.Join(o.docs, "performance.md")
	if err := os.WriteFile(path, []byte("above\n"+beginMark+"stale\n"+endMark+"below\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := writeDocs(o, rows, rs); err != nil {
		t.Fatal(err)
	}
	page, err := os.ReadFile(path)
	if text := string(page); err != nil || !strings.HasPrefix(text, "above\n"+beginMark) || !strings.HasSuffix(text, endMark+"below\n") || strings.Contains(text, "stale") {
		t.Fatalf("got %s, %v", page, err)
	}
	for _, r := range rows {
		if n := bytes.Count(page, []byte("\n| "+r.name+" |")); n != 1 {
			t.Errorf("the page has %d rows named %s", n, r.name)
		}
	}
	if svg, err := os.ReadFile(filepath.Join(o.docs, "performance-tcp.svg")); err != nil || !bytes.Contains(svg, []byte("drpc, stream")) {
		t.Errorf("the plot lacks a peer: %v", err)
	}
	if page, err := os.ReadFile(filepath.Join(root, "docs/performance.md")); err != nil || !bytes.Contains(page, []byte(beginMark)) || !bytes.Contains(page, []byte(endMark)) {
		t.Errorf("the real page lacks its marks: %v", err)
	}
}

func TestWrongCalls(t *testing.T) {
	for _, line := range []string{"-rows (", "-rows nothing-like-it", "-rounds 0", "-rows tcp -write", "extra"} {
		var stderr bytes.Buffer
		if status := execute(t.Context(), strings.Fields(line), io.Discard, &stderr); status != 2 || stderr.Len() == 0 {
			t.Errorf("%s: status %d, %q", line, status, stderr.String())
		}
	}
}

// TestEveryKindOfProgramRuns asserts nothing about speed.
func TestEveryKindOfProgramRuns(t *testing.T) {
	l, err := newLab(rig.Warmup / 5)
	if err != nil {
		t.Fatal(err)
	}
	defer l.close()
	contenders := append(peersOn("tcp", "b")[:3], goxio("tcp", "b"), oneCore("shm", "a"), floor("frame+crc", "b"), probe("", "sessions", "sessions-1000", 1))
	for _, c := range contenders {
		if f, err := c.run(t.Context(), l); err != nil || f.OpsPerSec <= 0 {
			t.Errorf("%s: %+v, %v", c.name, f, err)
		}
	}
}
