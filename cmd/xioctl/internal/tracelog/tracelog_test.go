package tracelog

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/goxio/goxio/internal/trace"
)

const clean = `{"level":"warn","ts":"2026-01-01T12:00:00.5Z","msg":"still waiting","xio":1,"endpoint":"e1","for":"pool {é}","waited":"2s"}`

func scan(t testing.TB, log string) (lines []trace.Line, damaged int) {
	damaged, err := Scan(strings.NewReader(log), func(l trace.Line) { lines = append(lines, l) })
	if err != nil {
		t.Fatal(err)
	}
	return lines, damaged
}

func forms() map[string]string {
	quoted := strconv.Quote(clean)
	octets := strings.ReplaceAll(fmt.Sprintf("%d", []byte(clean)), " ", ",")
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean + "\r\n")
	return map[string]string{
		"among the daemon's lines":  "starting {\n" + `{"level":"warn","msg":"xio is slow"}` + "\n" + clean + "\n\npanic: xio\n",
		"after a line too long":     strings.Repeat("x", 3*maxLine) + "\n" + clean,
		"behind the daemon's words": `loading {"a": {b} ` + clean + " done",
		"journalctl":                "Jan 01 12:00:00 host osd[7]: " + clean,
		"journalctl -o json":        `{"_PID":"7","MESSAGE":` + quoted + `,"PRIORITY":"6"}`,
		"the same, in octets":       `{"MESSAGE":` + octets + `}`,
		"journalctl -o json-pretty": "{\n\t\"_PID\" : \"7\",\n\t\"MESSAGE\" : " + quoted + ",\n\t\"PRIORITY\" : \"6\"\n}\n",
		"journalctl -o export":      "_PID=7\nMESSAGE=" + clean + "\n",
		"a container's":             `{"log":` + strconv.Quote(clean+"\n") + `,"stream":"stderr","time":"2026-01-01T12:00:01Z"}`,
		"saved on Windows":          "\ufeff" + clean + "\r\n",
		"UTF-16":                    wide,
		"zap's production format":   `{"level":"warn","ts":1767268800.5,"msg":"still waiting","xio":1,"endpoint":"e1","for":"pool {é}","waited":2}`,
		"zap's console format":      "2026-01-01T13:00:00.500+0100\tWARN\tx.go:1\tstill waiting\t" + `{"xio": 1, "endpoint": "e1", "for": "pool {é}", "waited": "2s"}`,
		"slog's":                    `{"time":"2026-01-01T12:00:00.5Z","level":"WARN","msg":"still waiting","xio":1,"endpoint":"e1","for":"pool {é}","waited":2000000000}`,
	}
}

func TestEveryFormGivesTheSameLine(t *testing.T) {
	want := trace.Line{Time: time.Date(2026, 1, 1, 12, 0, 0, 5e8, time.UTC), Level: 1, Event: "still waiting"}
	want.Fields = []trace.Field{{Key: "xio", Value: "1"}, {Key: "endpoint", Value: "e1"}, {Key: "for", Value: "pool {é}"}, {Key: "waited", Value: "2s"}}
	for name, log := range forms() {
		if lines, damaged := scan(t, log); len(lines) != 1 || damaged != 0 || lines[0].Text(false) != want.Text(false) {
			t.Errorf("%s: %d damaged, and %+v", name, damaged, lines)
		}
	}
}

func TestACutLosesOnlyItsOwnLine(t *testing.T) {
	for cut := 1; cut < len(clean); cut++ {
		for _, log := range []string{clean + "\n" + clean[:cut], clean[cut:] + "\n" + clean, clean[:cut] + clean} {
			if lines, damaged := scan(t, log); len(lines) != 1 || damaged != strings.Count(log, `"xio":`)-1 {
				t.Fatalf("%d lines and %d damaged in %s", len(lines), damaged, log)
			}
		}
	}
}

// script makes lines of "SECONDS ENDPOINT LEVEL EVENT|KEY=VALUE|...".
func script(rows ...string) (lines []trace.Line) {
	for _, row := range rows {
		parts := strings.Split(row, "|")
		head := strings.SplitN(parts[0], " ", 4)
		seconds, _ := strconv.Atoi(head[0])
		l := trace.Line{Time: time.Date(2026, 1, 1, 12, 0, seconds, 0, time.Local), Level: parseLevel(head[2]), Event: head[3]}
		for _, pair := range append(parts[1:], "endpoint="+head[1]) {
			key, value, _ := strings.Cut(pair, "=")
			l.Fields = append(l.Fields, trace.Field{Key: key, Value: value})
		}
		lines = append(lines, l)
	}
	return lines
}

func TestSummary(t *testing.T) {
	var s Summary
	for _, l := range script(
		"0 a debug connection established|session=s1|remote=tcp://b:1|name=client",
		"1 a trace waiting|session=s1|for=pool|setting=Config.Pool",
		"1 c warn still waiting|session=s2|for=throttle|setting=Handler.Throttle|waited=1s",
		"2 b trace waiting|session=s1|for=handlers|setting=Config.MaxHandlers",
		"4 a trace wait over|session=s1|for=pool|waited=3s",
		"5 a trace waiting|session=s1|for=pool|setting=Config.Pool",
		"6 a trace wait over|session=s1|for=pool|waited=1s",
		"6 a trace waiting|session=s1|for=calls",
		"7 a warn link lost|session=s1|error=reset",
		"7 b warn accept failed|error=too many open files",
		"8 a warn session failed|session=s1|error=the peer restarted",
		"9 c debug conn up|conn=k|session=s3|peer=osd.1",
		"10 c debug conn ended|conn=k|error=closed",
		"12 b debug listening",
		"30 a debug listening",
	) {
		s.Add(&l, true)
	}
	want := `session s1 at client a, with tcp://b:1
  end           12:00:08.000 failed: the peer restarted
  first fault   12:00:07.000 link lost: reset (the first of 2)
  longest wait  12:00:01.000 waited 3s for pool; see Config.Pool
  other wait    12:00:06.000 waited at least 2s for calls, and the logs show no end to it
session s1 at b
  end           not in the logs
  first fault   none
  longest wait  12:00:02.000 waited at least 10s for handlers, and the logs show no end to it; see Config.MaxHandlers
session s2 at c
  end           not in the logs
  first fault   none
  longest wait  12:00:00.000 waited at least 1s for throttle, and the logs show no end to it; see Handler.Throttle
session s3 at c, with osd.1
  end           12:00:10.000 its connection ended: closed
  first fault   none
  longest wait  none
endpoint b, outside its sessions
  first fault   12:00:07.000 accept failed: too many open files
  longest wait  none`
	if got := strings.Join(s.Lines(), "\n"); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestFilter(t *testing.T) {
	lines := script(
		"0 a trace nexus created|handle=1|remote=tcp://one:1",
		"1 a trace session created|session=aaaa",
		"2 a trace connection created|handle=1|session=aaaa|remote=tcp://one:1",
		"3 b trace link established|handle=1",
		"4 b trace msg received|handle=1|session=aaaa|tid=7",
		"5 a debug conn up|conn=k|session=00000000bbbbbbbb|peer=osd.2",
		"6 a trace msg sent|conn=k|session=00000000bbbbbbbb|tid=7",
		"7 a debug conn down|conn=k",
		"8 a trace link established|handle=2",
	)
	for _, c := range []struct {
		Filter
		want []int
	}{
		{Filter{Session: "aa"}, []int{0, 1, 2, 3, 4}},
		{Filter{Peer: "one"}, []int{0, 1, 2, 3, 4}},
		{Filter{Session: "bbb"}, []int{5, 6, 7}},
		{Filter{Peer: "osd.2"}, []int{5, 6, 7}},
		{Filter{Tid: "7"}, []int{4, 6}},
		{Filter{Tid: "7", Peer: "osd.2"}, []int{6}},
		{Filter{Peer: "osd"}, nil},
	} {
		var got []int
		for _, l := range lines {
			c.Learn(&l)
		}
		for i, l := range lines {
			if c.Wants(&l) {
				got = append(got, i)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("session %q, peer %q, tid %q: got lines %v, want %v", c.Session, c.Peer, c.Tid, got, c.want)
		}
	}
}

func FuzzLog(f *testing.F) {
	for _, log := range forms() {
		f.Add(log[max(0, len(log)-1000):])
	}
	f.Fuzz(func(t *testing.T, log string) {
		var summary Summary
		filter := Filter{Session: "a", Peer: "b"}
		lines, _ := scan(t, log)
		for _, l := range lines {
			filter.Learn(&l)
			summary.Add(&l, !filter.Wants(&l))
			if text := strings.TrimSuffix(l.Text(false), "\n"); trace.Printable(text) != text {
				t.Errorf("%q is not printable", text)
			}
		}
		summary.Lines()
	})
}
