package sim

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// Each bug replaces one piece of a copy of the source. BUG stands for "this one is switched on",
// so that one build serves them all.
var plantedBugs = []struct{ name, file, right, wrong string }{
	{"dropped replay", "session/internal/lane/pair.go", "l.rewind(int64",
		"if BUG && l.ring.Len() > 0 && l.message(l.ring.First()).Type == wire.TypeSend { p.x.Out.Void(l.message(l.ring.First())) }; l.rewind(int64"},
	{"early ack", "session/internal/lane/acks.go", "\tif a.toldHandled, a.want =", "if BUG { in[Requests].toldComplete = in[Requests].pending.Last() }; if a.toldHandled, a.want ="},
	{"lost credit", "session/internal/lane/receiver.go", "l.taken -= cost", "l.taken -= cost; if BUG && first.Void { l.used-- }"},
	{"handled on arrival", "session/internal/lane/receiver.go", "if l.unfinished == nil {\n\t\treturn l.pending.Last()", "if BUG { return l.complete() }; if l.unfinished == nil { return l.pending.Last()"},
	{"not sent after all", "session/internal/lane/output.go", "m.Exposed, l.risked = true, true", "m.Exposed, l.risked = !BUG, true"},
	{"cancel not repeated", "session/internal/lane/pair.go", "p.cancel(seq, expired)", "if !BUG { p.cancel(seq, expired) }"},
	{"chunk unchecked", "nexus/input.go", "in.verify && in.sum != chunk.After", "!BUG && in.verify && in.sum != chunk.After"},
	{"landing leaked", "nexus/sever.go", "n.in.dropLanding()", "if !BUG { n.in.dropLanding() }"},
	{"stream not replayed", "session/internal/stream/journal.go", "\tt.acknowledge(position)\n", "if BUG { position = t.journal.Last() }; t.acknowledge(position)\n"},
	{"stream's loss not reported", "session/machine.go", "!orderly && s.cutsStreams()", "!BUG && !orderly && s.cutsStreams()"},
	{"close passes streams", "session/close.go", "!s.streaming()", "(BUG || !s.streaming())"},
	{"lost piece forgotten", "session/internal/stripe/loss.go", "\tst.takeBack(Pulls)", "if !BUG { st.takeBack(Pulls) }"},
	{"parcel taken early", "session/internal/stream/parcels.go", "(*p.held.At(p.held.First())).missing == nil", "(BUG || (*p.held.At(p.held.First())).missing == nil)"},
	{"a silent stripe", "session/internal/stripe/loss.go", "case !st.busy():\n\tcase st.progress()", "case BUG || !st.busy():\n\tcase st.progress()"},
	{"send queue unbounded", "internal/engine/room.go", "|| used.bytes >= r.maxBytes", "|| !BUG && used.bytes >= r.maxBytes"},

	// Each of these breaches one rule of flow control, and must be caught by that rule's trial.
	{"one order", "internal/engine/room.go", "c.bytes == 0 && memory.HoldsArrivals()", "!BUG && c.bytes == 0 && memory.HoldsArrivals()"},
	{"fair shares", "internal/budget/share.go", "if !b.contended.Load() {", "if BUG || !b.contended.Load() {"},
	{"first come, first served", "internal/engine/room.go", "r.waiting[class][slot].First(); t != nil &&",
		"func() (t *Ticket) { for t = range r.waiting[class][slot].All() { if !BUG { break } }; return t }(); t != nil &&"},
	{"urgent messages", "internal/engine/queue.go", "(slotFree || m.Type == wire.TypeSend)", "(slotFree || !BUG && m.Type == wire.TypeSend)"},
	{"replies count", "internal/engine/replies.go", "|| r.bytes >= r.limit(r.bytes))", "|| !BUG && r.bytes >= r.limit(r.bytes))"},
	{"limits mean what they say", "internal/engine/inbox.go", "return !b.blocked && (waiting", "return !(BUG && x.Dispatch.running > 0) && !b.blocked && (waiting"},
	{"credit runs ahead", "session/internal/lane/transfer.go", "t.mayBeEager && t.pending+size <= t.credit", "!BUG && t.mayBeEager && t.pending+size <= t.credit"},
}

const plantedSwitch = `
import "os"

func planted(name string) bool { return os.Getenv("PLANTED_BUG") == name }
`

// buildWithBugs returns this package's test binary, built on copies that hold every bug.
func buildWithBugs(t *testing.T) string {
	root, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	sources := map[string]string{}
	for _, bug := range plantedBugs {
		if sources[bug.file] == "" {
			source, err := os.ReadFile(filepath.Join(root, bug.file))
			if err != nil {
				t.Fatal(err)
			}
			sources[bug.file] = string(source)
		}
		if n := strings.Count(sources[bug.file], bug.right); n != 1 {
			t.Fatalf("%s has %q %d times: plant %q anew", bug.file, bug.right, n, bug.name)
		}
		wrong := strings.ReplaceAll(bug.wrong, "BUG", fmt.Sprintf("planted(%q)", bug.name))
		sources[bug.file] = strings.Replace(sources[bug.file], bug.right, wrong, 1)
		pkg := filepath.Dir(bug.file)
		sources[pkg+"/planted.go"] = "package " + filepath.Base(pkg) + plantedSwitch
	}
	dir, copies := t.TempDir(), map[string]string{}
	write := func(name string, data []byte) string {
		path := filepath.Join(dir, strings.ReplaceAll(name, "/", "-"))
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	for file, source := range sources {
		copies[filepath.Join(root, file)] = write(file, []byte(source))
	}
	overlay, err := json.Marshal(map[string]any{"Replace": copies})
	if err != nil {
		t.Fatal(err)
	}
	binary := filepath.Join(dir, "sim.test")
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-overlay", write("overlay.json", overlay), "-o", binary)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building with the bugs: %v\n%s", err, output)
	}
	return binary
}

func TestPlantedBugsAreCaught(t *testing.T) {
	binary := buildWithBugs(t)
	run := func(bug, trial, seeds string) ([]byte, error) {
		cmd := exec.CommandContext(t.Context(), binary, "-test.run=TestSeeds", "-sim.failures=1", "-sim.seeds="+seeds, "-sim.trial="+trial)
		cmd.Env = append(os.Environ(), "PLANTED_BUG="+bug)
		return cmd.CombinedOutput()
	}
	finding := regexp.MustCompile(`seed (\d+), at .*`)
	for _, bug := range plantedBugs {
		var only string
		if slices.ContainsFunc(trials, func(t trial) bool { return t.rule == bug.name }) {
			only = bug.name
		}
		output, _ := run(bug.name, only, "1-999")
		found := finding.FindSubmatch(output)
		if found == nil {
			t.Errorf("%s: not caught\n%s", bug.name, output)
			continue
		}
		t.Logf("%s: %.140s", bug.name, found[0])
		if output, err := run("", only, string(found[1])); err != nil {
			t.Errorf("%s: that seed fails without the bug too\n%s", bug.name, output)
		}
	}
}
