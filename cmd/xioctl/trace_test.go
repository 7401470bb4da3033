package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/goxio/goxio/xio"
)

func TestTraceMergesRealLogs(t *testing.T) {
	t.Parallel()
	var serverLog, clientLog lockedBuffer
	server := newNode(t, xio.Config{Name: "server", Logger: xio.NewSlogLogger(slog.NewJSONHandler(&serverLog, &slog.HandlerOptions{Level: slog.LevelDebug - 4}))})
	client := newNode(t, xio.Config{Name: "client", Logger: xio.NewLogger(&clientLog, xio.TraceLevel)})
	good := client.dial(server.serve(echo, loopback))
	call(t, good, 77)
	badURI := server.serve(xio.Handler{Message: func(r *xio.Request) { r.Session().Abort(errors.New(hostile)) }}, loopback)
	bad := client.dial(badURI)
	callLater(t, bad)
	<-bad.Done()
	if err := errors.Join(good.Close(t.Context()), client.Close(), server.Close()); err != nil {
		t.Fatal(err)
	}
	logs := []string{"trace", writeLog(t, serverLog.String()), writeLog(t, clientLog.String()+`{"xio":1,"endp`)}
	goodID, badID := fmt.Sprintf("%016x", good.ID())[:8], fmt.Sprintf("%016x", bad.ID())[:8]

	status, text := xioctl(t, logs...)
	expect(t, text, `(?s)client +\w+ `+goodID+` message sent +kind=call .*server +\w+ `+goodID+` message received +kind=call [^\n]*data_bytes=77`,
		`session `+goodID+` at client \w+, with tcp://.*\n  end +\S+ closed.*\n  first fault +none`,
		`session `+badID+` at client .*\n  end +\S+ failed: .*EVIL`, `skipped 1 line that is cut off`)
	lines, _, _ := strings.Cut(text, "\n\n")
	byTime := func(a, b string) int { return strings.Compare(a[:26], b[:26]) }
	if status != 0 || !slices.IsSortedFunc(strings.Split(lines, "\n"), byTime) || strings.ContainsAny(text, "\x1b\r\t\u202e") {
		t.Errorf("status %d; the lines must be in order, and printable:\n%s", status, text)
	}
	for _, filter := range [][]string{{"--session", strings.ToUpper(badID)}, {"--peer", badURI}} {
		_, text := xioctl(t, append(logs, filter...)...)
		if expect(t, text, "link established", "session "+badID+" at server"); strings.Contains(text, goodID) {
			t.Errorf("%v shows the other session:\n%s", filter, text)
		}
	}
	if _, text := xioctl(t, append(logs, "--summary")...); !strings.HasPrefix(text, "session "+goodID) {
		t.Errorf("--summary printed\n%s", text)
	}
	if _, text := xioctl(t, append(logs, "--level", "warn")...); strings.Contains(text, " debug ") || !strings.Contains(text, " warn ") {
		t.Errorf("--level warn printed\n%s", text)
	}
}

func logLine(second int, event string) string {
	return fmt.Sprintf(`{"level":"warn","ts":%d,"msg":%q,"xio":1,"endpoint":"e","session":"5e","tid":%[1]d}`+"\n", second, event)
}

func TestTraceSaysWhyItShowsNothing(t *testing.T) {
	t.Parallel()
	log := writeLog(t, logLine(1, "one"))
	for says, args := range map[string][]string{
		"no JSON line of goxio's": {writeLog(t, "2026-01-01 12:00:00.000000 warn  - e - link lost\n")},
		"no such file":            {log, log + ".absent"},
		"is a directory":          {t.TempDir()},
		"none of the 1 lines":     {log, "--tid", "2"},
		"unknown log level":       {log, "--level", "loud"},
	} {
		if status, text := xioctl(t, append([]string{"trace"}, args...)...); status == 0 || !strings.Contains(text, says) {
			t.Errorf("%v: status %d, and %q", args, status, text)
		}
	}
}

func TestTraceHoldsOnlyAWindowOfLongLogs(t *testing.T) {
	t.Parallel()
	const lines, window = 900, 10
	var logs [3]strings.Builder
	for i := range lines { // in runs that are longer than the window, and with neighbours swapped
		logs[i/50%3].WriteString(logLine(i^1, "step"))
	}
	merge := func(names ...string) (*merger, string) {
		var out strings.Builder
		m := &merger{out: bufio.NewWriter(&out), window: window}
		if err := errors.Join(must(openLogs(t.Context(), names, nil, false)).read(t.Context(), m), m.flush(0)); err != nil {
			t.Fatal(err)
		}
		return m, out.String()
	}
	m, text := merge(writeLog(t, logs[0].String()), writeLog(t, logs[1].String()), writeLog(t, logs[2].String()))
	if m.shown != lines || m.late > 0 || cap(m.held) > 4*window || !slices.IsSorted(slices.Collect(strings.Lines(text))) {
		t.Errorf("%d lines shown, %d late and up to %d held:\n%s", m.shown, m.late, cap(m.held), text)
	}
	m, _ = merge(writeLog(t, logs[0].String()+logs[1].String()))
	var remarks strings.Builder
	if err := new(traceCommand).remark(&remarks, nil, m); err != nil || m.shown != lines/3*2 {
		t.Errorf("%d lines shown, and %v", m.shown, err)
	}
	expect(t, remarks.String(), `\d+ lines are out of order by more than 10 lines`)
}

func TestTraceFollows(t *testing.T) {
	t.Parallel()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	second := logLine(2, "second")
	name := writeLog(t, logLine(1, "first")+second[:20])
	file := must(os.OpenFile(name, os.O_WRONLY|os.O_APPEND, 0))
	defer file.Close()
	stdin, pipe := io.Pipe()
	defer pipe.Close()
	ctx, interrupt := context.WithCancel(t.Context())
	var out lockedBuffer
	status := make(chan int)
	go func() { status <- run(ctx, []string{"trace", "-f", name, "-"}, console{stdin, &out, &out}) }()

	await(t, out.String, "first")
	must(file.WriteString(second[20:]))
	await(t, out.String, "second")
	must(io.WriteString(pipe, logLine(3, "piped")))
	await(t, out.String, "piped")
	check(os.Rename(name, name+".1"))
	must(file.WriteString(logLine(4, "late")))
	check(os.WriteFile(name, []byte(logLine(5, "rotated and rather long")), 0o600))
	await(t, out.String, "late", "rotated")
	check(os.WriteFile(name, []byte(logLine(6, "truncated")), 0o600))
	await(t, out.String, "truncated")
	interrupt()
	if got := <-status; got != 0 {
		t.Errorf("status %d", got)
	}
	expect(t, out.String(), `first fault +\S+ first \(the first of 6\)`)
}
