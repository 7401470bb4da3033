package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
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

// stealing returns a lab whose turns lose the given shares of their time, and then none.
func stealing(shares ...float64) *lab {
	return &lab{steal: func(during func()) (share float64) {
		during()
		if len(shares) > 0 {
			share, shares = shares[0], shares[1:]
		}
		return share
	}}
}

func TestADisturbedTurnIsTakenAgain(t *testing.T) {
	// The first round calms down at its second try, and the second never does.
	l := stealing(0.2, 0.01, 0.3, 0.1, 0.2)
	rs := takeTurns(t.Context(), l, []contender{scripted("ours", new([]string), 9, 1, 8, 2, 7, 3)}, 3, io.Discard)
	var kept []float64
	for _, f := range rs[0].rounds {
		kept = append(kept, f.OpsPerSec)
	}
	if want := []float64{1, 2, 3}; !slices.Equal(kept, want) {
		t.Errorf("kept %v, want the calmest tries %v", kept, want)
	}
	if turns, of := rs.disturbed(); turns != 1 || of != 3 {
		t.Errorf("%d of %d turns count as disturbed, want 1 of 3", turns, of)
	}
}

func TestParseTicks(t *testing.T) {
	if got, err := parseTicks("cpu  1 2 4 8 16 32 64 128 0 0\ncpu0 1"); err != nil || got != (ticks{busy: 7, stolen: 128, total: 255}) {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := parseTicks("cpu  1 2 4\n"); err == nil {
		t.Error("a short line passed")
	}
}

func TestARowIsTheMedianOfPairedRatios(t *testing.T) {
	var order []string
	// The ratio of the medians would be 2.
	ours, slow, fast := scripted("ours", &order, 10, 40, 90), scripted("slow", &order, 1, 1, 1), scripted("fast", &order, 20, 10, 100)
	met, short := newRow("", "", rate, ours, atLeast(0.9), slow, fast), newRow("", "", rate, ours, atLeast(1), fast, slow)
	rs := takeTurns(t.Context(), stealing(), contendersOf([]row{met, short}), 3, io.Discard)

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
		rs := takeTurns(t.Context(), stealing(), contendersOf([]row{r}), 1, io.Discard)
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
	all, _ := os.ReadFile(filepath.Join(o.docs, allRowsPage))
	for _, r := range rows {
		if n := bytes.Count(all, []byte("\n| "+r.name+" |")); n != 1 {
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
	contenders := append(peersOn("tcp", "b")[:3], goxio("tcp", "b"), oneCore("shm", "a"), floor("frame+crc", "b"), floor("bulk+tls", "d"),
		onBusyHost(everyday("tcp", "a")), peer("grpc-tls", "a"), peer("drpc-unary", "a"), probe("", "links", "links-100", 1), probe("", "sessions", "sessions-1000", 1))
	for _, c := range contenders {
		if f, err := c.run(t.Context(), l); err != nil || f.OpsPerSec <= 0 {
			t.Errorf("%s: %+v, %v", c.name, f, err)
		}
	}
}
