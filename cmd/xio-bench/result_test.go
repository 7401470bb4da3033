package main

import (
	"encoding/json"
	"encoding/xml"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestSweeps(t *testing.T) {
	for text, want := range map[string]sweep{
		"64": {64}, "64B": {64}, "4KiB": {4096}, "4k": {4096}, "1M": {1 << 20}, "1MB": {1 << 20}, "1GiB": {1 << 30},
		"0..4,7": {0, 1, 2, 4, 7}, "3..20": {3, 6, 12}, "1K..1K": {1024},
		"1.5M": {3 << 19}, "0.1k": {102}, "4 KiB, 1e3": {4096, 1000}, ".5k..1.5K": {512, 1024},
		"": nil, "-1": nil, "1.5": nil, "NaN": nil, "1e99": nil, "1KM": nil, "K": nil, "4i": nil, "1,": nil, "1..": nil, "9000000000G": nil,
	} {
		var got sweep
		if err := got.UnmarshalText([]byte(text)); (err != nil) != (want == nil) || err == nil && !slices.Equal(got, want) {
			t.Errorf("%q gives %v (%v), want %v", text, got, err, want)
		}
	}
}

func TestCountsAndRates(t *testing.T) {
	for text, want := range map[string]count{
		"7": 7, "10k": 10_000, "1.1K": 1100, "1.5M": 1_500_000, "1e6": 1_000_000, "2Ki": 2048, "1_000": 1000, "18446744073709551615": 1<<64 - 1,
		"1.5": 0, "1.0005k": 0, "1,000": 0, "-1": 0, "k": 0, "Inf": 0, "10kB": 0,
	} {
		var got count
		if err := got.UnmarshalText([]byte(text)); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q gives %v (%v), want %v", text, got, err, want)
		}
	}
	r := expectClean(t, "run tcp --size 1.5k --reply-size 0.5KiB --count 0.01k --rate 2.5k/s --connections 2e0", "tcp", 10)
	if p := r.Plan; p.Size != 1536 || p.ReplySize != 512 || p.Rate != 2500 || p.Connections != 2 {
		t.Errorf("the plan is %+v", p)
	}
}

func FuzzSweep(f *testing.F) {
	f.Add("0..4KiB,1M")
	f.Add("1..9223372036854775807")
	f.Fuzz(func(t *testing.T, text string) {
		var c count
		if _ = new(rate).UnmarshalText([]byte(text)); c.UnmarshalText([]byte(text)) == nil && c.int() < 0 {
			t.Errorf("%q gives %v", text, c.int())
		}
		var s sweep
		if s.UnmarshalText([]byte(text)) == nil && (slices.Min(s) < 0 || len(s) > 64*len(text)) {
			t.Errorf("%q gives %v", text, s)
		}
	})
}

func sample(size int64, rate float64, p50 time.Duration) *result {
	r := newResult(workload{plan: plan{Size: size, Depth: 1}})
	r.Transport, r.Ops, r.OpsPerSec, r.Latency = "tcp", 1, rate, latency{p50, 2 * p50, 3 * p50, 4 * p50}
	return r
}

func TestRepeatsGiveTheMedianAndEveryFault(t *testing.T) {
	repeats := []*result{sample(64, 30, 1), sample(64, 10, 9), sample(64, 20, 5), sample(64, 1, 99)}
	repeats[0].Reconnects, repeats[3].Errors = 2, 3
	got := summarize(repeats)
	if got.OpsPerSec != 20 || *got.Spread != (spread{3, [2]float64{10, 30}, [2]time.Duration{1, 9}}) || got.Reconnects != 2 || got.Errors != 3 {
		t.Errorf("got %+v with %+v", got, got.Spread)
	}
}

func save(t *testing.T, name string, v any) string {
	t.Helper()
	text, err := json.Marshal(v)
	path := filepath.Join(t.TempDir(), name)
	if err == nil {
		err = os.WriteFile(path, text, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func TestCompare(t *testing.T) {
	a := save(t, "a.json", series{resultVersion, []*result{sample(64, 1e6, time.Microsecond), sample(4096, 1e5, time.Millisecond)}})
	b := save(t, "b.json", sample(64, 1.5e6, 500))
	o := invoke(t.Context(), "compare "+a+" "+b).expect(t, 0, "only in "+a+": tcp 4 KiB at depth 1")
	if !regexp.MustCompile(`tcp +64 B +1 +1.00M +1.50M +1.50 +1.00 µs +500 ns +0.50`).MatchString(o.stdout) {
		t.Errorf("got\n%s", o.stdout)
	}
	invoke(t.Context(), "compare "+b+" "+save(t, "c.json", sample(1, 1, 1))).expect(t, exitFailed, "in common")
	invoke(t.Context(), "compare "+a+" "+save(t, "d.json", series{Version: 2})).expect(t, exitFailed, "d.json: the result has version 2")
	invoke(t.Context(), "compare "+a+" "+save(t, "e.json", "text")).expect(t, exitFailed, "not the output of --json")
}

func TestPlot(t *testing.T) {
	sweep := save(t, "sweep.json", series{resultVersion, []*result{sample(0, 1e6, time.Microsecond), sample(4096, 1e5, time.Millisecond)}})
	for files, wants := range map[string][]string{
		sweep: {"request size", "tcp, depth 1", "0 B", "100k", "1.00 ms", "bytes a second", "1.00 GB/s", "p99 round trip", origins([]*result{sample(0, 0, 0)})[0]},
		save(t, "one.json", sample(64, 1000, 1000)): {"depth", "tcp, request size 64 B"},
	} {
		svg := invoke(t.Context(), "plot "+files).expect(t, 0, "").stdout
		var texts []string
		for decoder := xml.NewDecoder(strings.NewReader(svg)); ; {
			token, err := decoder.Token()
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				t.Fatal(err)
			}
			if text, ok := token.(xml.CharData); ok {
				texts = append(texts, string(text))
			}
		}
		for _, want := range wants {
			if !slices.Contains(texts, want) {
				t.Errorf("the plot lacks %q: %q", want, texts)
			}
		}
	}
}

func TestPlotWritesTheFormatThatItsNameSays(t *testing.T) {
	r := sample(0, 1000, 1000)
	r.Host.Name, r.Transport = strings.Repeat("</text>\x1b", 200), "\x00"
	results, dir := save(t, "r.json", r), t.TempDir()
	for name, start := range map[string]string{"x.png": "\x89PNG", "x.PDF": "%PDF", "x.jpg": "\xff\xd8", "x.svg": "<?xml", "x": "<?xml"} {
		invoke(t.Context(), "plot "+results+" -o "+filepath.Join(dir, name)).expect(t, 0, "")
		picture, _ := os.ReadFile(filepath.Join(dir, name))
		if !strings.HasPrefix(string(picture), start) || start == "<?xml" && xml.Unmarshal(picture, new(struct{})) != nil {
			t.Errorf("%s is no such picture: it starts with %.8q", name, picture)
		}
	}
	invoke(t.Context(), "plot "+results+" -o "+filepath.Join(dir, "x.gif")).expect(t, exitUsage, "cannot write .gif")
}

func TestCompareKeepsStylesApart(t *testing.T) {
	async, everyday := sample(64, 1e6, 1000), sample(64, 1e5, 9000)
	async.Plan.Style, everyday.Plan.Op = styleAsync, opCall
	everyday.Plan.plan = everydayCall(everyday.Plan.plan)
	a, b := save(t, "a.json", series{resultVersion, []*result{async, everyday}}), save(t, "b.json", series{resultVersion, []*result{everyday, async}})
	text, _ := os.ReadFile(b)
	if err := os.WriteFile(b, append([]byte("\ufeff"), text...), 0o600); err != nil {
		t.Fatal(err)
	}
	o := invoke(t.Context(), "compare "+a+" "+b).expect(t, 0, "")
	if !regexp.MustCompile(`tcp async .* 1.00M +1.00M .*\n *tcp everyday .* 100k +100k `).MatchString(o.stdout) {
		t.Errorf("got\n%s", o.stdout)
	}
}

func FuzzResults(f *testing.F) {
	f.Add([]byte(`{"version":1,"ops":1,"ops_per_sec":5,"latency_ns":{"p50":1,"p99":1}}`))
	f.Add([]byte(`{"version":1,"runs":[null,{"ops":1}]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if results, err := parseResults(text); err == nil && (len(results) == 0 || results[0].OpsPerSec <= 0) {
			t.Errorf("accepted %s", text)
		}
	})
}

func TestProgressLine(t *testing.T) {
	var screen syncBuffer
	if newProgressLine(&screen) != nil {
		t.Error("a progress line on what is no terminal")
	}
	var ops atomic.Uint64
	erase := (&progressLine{&screen, time.Millisecond}).show(workload{plan: plan{Size: 4096, Depth: 8}}, ops.Load)
	ops.Store(42)
	eventually(t, "the count shows", func() bool { return strings.Contains(screen.String(), " 42 ops") })
	erase()
	if shown := screen.String(); !strings.Contains(shown, "4 KiB at depth 8") || !strings.HasSuffix(shown, eraseLine) {
		t.Errorf("got %q", shown)
	}
}
