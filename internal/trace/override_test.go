package trace

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"go.uber.org/zap"
)

func TestOverride(t *testing.T) {
	var out, above bytes.Buffer
	root, _ := New(NewLogger(&out, zap.WarnLevel))
	upper, _ := New(NewLogger(&above, zap.WarnLevel))
	a, b := root.With(ID("session", 0xaaaaaaaa00000001)), root.With(ID("session", 2))
	named := upper.Under(root).With(zap.String("peer", "osd.3"))
	a.SetPeer("tcp://10.0.0.1:7000")
	child := a.With(zap.Int("connection", 1))
	check := func(want string) {
		t.Helper()
		got := ""
		for i, log := range []*Log{a, child, b, named} {
			out.Reset()
			above.Reset()
			if log.Trace("step"); log.On() != (out.Len()+above.Len() > 0) {
				t.Errorf("log %d: On is %v, and it wrote %q%q", i, log.On(), &out, &above)
			} else if log.On() {
				got += "acbn"[i : i+1]
			}
		}
		if got != want {
			t.Errorf("%q trace, want %q", got, want)
		}
	}
	check("")
	for peer, want := range map[string]string{
		"10.0.0.1": "ac", "10.0.0.1:7000": "ac", "tcp://10.0.0.1:7000": "ac", "aaaaaaaa": "ac", "osd.3": "n",
		"10.0.0.11": "", "10.0.0.": "", "aaaa": "", "osd.30": "", "": "",
	} {
		root.Override(Level, peer)
		check(want)
	}
	root.Override(Level, "::1")
	check("")
	b.SetPeer("rdma://[::1]:1?from=::2")
	check("b")
	root.Override(Level)
	check("acbn")
	root.Override(zap.ErrorLevel)
	if a.Warn("lost"); out.Len() != 0 {
		t.Errorf("a raised level let through %s", &out)
	}
	root.Restore()
	check("")
}

func TestHistoryIsBoundedAndKeepsWarningsThroughAFlood(t *testing.T) {
	t.Setenv(EnvVar, "")
	log, _ := New(nil)
	log.With(ID("session", 7)).Warn("link lost", zap.Error(errors.New(strings.Repeat("é", 4000))))
	for range 10 * historySize {
		log.Debug("link closed")
		log.Trace("step")
	}
	all := log.History()
	first, last := all[0], all[len(all)-1]
	if len(all) != historySize+1 || last.Number != 10*historySize+1 {
		t.Errorf("%d records, the last numbered %d", len(all), last.Number)
	}
	if first.Event != "link lost" || !first.Concerns("0000000000000007") || len(first.Fields["error"]) != maxValue+3 {
		t.Errorf("the first is %+v", first)
	}
}
