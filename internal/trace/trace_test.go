package trace

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"go.uber.org/zap"
)

func TestLineNamesItsLevelIDsAndCaller(t *testing.T) {
	var out bytes.Buffer
	root, _ := New(NewLogger(&out, Level).WithOptions(zap.AddCaller()))
	parent := root.With(ID("nexus", 1), ID("session", 2))
	parent.With(ID("session", 0xab)).Trace("hello", zap.Int("seq", 7))
	parent.Warn("lost")
	first, second, _ := strings.Cut(out.String(), "\n")
	for _, c := range [][2]string{
		{first, `"level":"trace"`},
		{first, `trace_test.go`},
		{first, `"msg":"hello","xio":1,"nexus":"0000000000000001","session":"00000000000000ab","seq":7}`},
		{second, `"level":"warn"`},
		{second, `"session":"0000000000000002"}`},
	} {
		if !strings.Contains(c[0], c[1]) {
			t.Errorf("%s lacks %s", c[0], c[1])
		}
	}
}

func TestOffCostsNoAllocation(t *testing.T) {
	var out bytes.Buffer
	quiet, _ := New(NewLogger(&out, zap.InfoLevel))
	forAnother, _ := New(NewLogger(&out, zap.InfoLevel))
	forAnother.Override(Level, "osd.1")
	t.Setenv(EnvVar, "")
	silent, _ := New(nil)
	for _, log := range []*Log{quiet, silent, forAnother.With(ID("session", 1<<40)), (*Log)(nil).With(ID("nexus", 1))} {
		allocs := testing.AllocsPerRun(100, func() { log.Trace("step", zap.Int("seq", 7)) })
		if log.On() || allocs != 0 || out.Len() != 0 {
			t.Errorf("on: %v, %v allocations, output %q", log.On(), allocs, &out)
		}
	}
}

func TestEnvironment(t *testing.T) {
	for value, want := range map[string]struct{ log, on, err bool }{
		"": {log: true}, "TRACE": {log: true, on: true}, "debug": {log: true}, "loud": {err: true},
	} {
		t.Setenv(EnvVar, value)
		if log, err := New(nil); (log != nil) != want.log || log.On() != want.on || (err != nil) != want.err {
			t.Errorf("%s=%s gave %v, %v", EnvVar, value, log, err)
		}
	}
}

func TestWorthThinsOutRepeats(t *testing.T) {
	lines := 0
	for n := range uint64(1024) {
		if Worth(n + 1) {
			lines++
		}
	}
	if lines != 11 || !Worth(1) {
		t.Errorf("%d lines for 1024 failures", lines)
	}
}

// BenchmarkOff times the check that per-message paths make before each line.
func BenchmarkOff(b *testing.B) {
	b.Setenv(EnvVar, "")
	for name, logger := range map[string]*zap.Logger{"silent": nil, "at warn": NewLogger(io.Discard, zap.WarnLevel)} {
		log, _ := New(logger)
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if log.On() {
					b.Fatal("the trace is on")
				}
			}
		})
	}
}
